//! The commands that run none of the user's code.

use oomph_diagnosis::{Document, Report, Section};
use oomph_memory::units::{MIB, format_size};
use oomph_memory::{Card, Role};
use serde_json::{Value, json};

use super::protocol::{Command, PageFiles};
use super::{budgets, variables};
use crate::budget::budget_report;
use crate::commands::{self, display};
use crate::device::Device;
use crate::error::{Error, ErrorKind};
use crate::host::host_memory;

/// The heap moves by less than this for reasons that are not the user's.
const NOTABLE_HOST_BYTES: u64 = MIB;

/// A sentence or two that confirm a command, with the same facts for `--json`.
#[derive(serde::Serialize)]
struct Confirmation {
    #[serde(skip)]
    text: String,
    #[serde(flatten)]
    facts: Value,
}

impl Report for Confirmation {
    fn document(&self) -> Document {
        Document::default().paragraph(&self.text)
    }
}

fn confirm(text: String, facts: Value) {
    display(&Confirmation { text, facts });
}

pub(super) fn answer(command: Command) -> Result<(), Error> {
    match command {
        Command::Device(name) => choose_device(name.as_deref())?,
        Command::Allocator(options) => choose_allocator(options.as_deref())?,
        Command::Budget(None) => display(&budget_report()),
        Command::Budget(Some(choice)) => choose_budget(&choice)?,
        Command::MemorySummary { full: true } => display(&commands::memory_summary().full()),
        Command::MemorySummary { full: false } => display(&commands::memory_summary()),
        Command::EmptyCache => display(&commands::empty_cache()),
        Command::ResetPeak => reset_peak(),
        Command::Delete(names) => delete(&names),
        Command::Mark => mark(),
        Command::SinceMark => display(&commands::since_mark()),
        Command::Who(names) if names.is_empty() => display(&commands::who_among(|_| ())),
        Command::Who(names) => display(&commands::who_among(|_| ()).only(&names)),
        Command::Why => display(&commands::why()),
        Command::Peak => display(&commands::peak()),
        Command::Timeline { since_mark: true } => display(&commands::timeline_since_mark()),
        Command::Timeline { since_mark: false } => display(&commands::timeline()),
        Command::Snapshot(file) => display(&commands::snapshot(file)),
        Command::SaveForPage(files) => save_for_page(&files)?,
        Command::Segments => display(&commands::segments()),
    }
    Ok(())
}

/// The page is about the device's last failure, or else about its peak.
fn save_for_page(files: &PageFiles) -> Result<(), Error> {
    let why = commands::why();
    let device = Device::current().to_string();
    let has_failed = why.failure.as_ref().is_some_and(|failure| failure.device == device);
    let report = if has_failed { why.document() } else { commands::peak().document() };

    commands::snapshot(&files.snapshot);
    for (path, section) in [(&files.answer, Section::Answer), (&files.notes, Section::Notes)] {
        std::fs::write(path, report.html_of(section)).map_err(|problem| {
            Error::new(ErrorKind::File, format!("Cannot write {}: {problem}.", path.display()))
        })?;
    }
    Ok(())
}

fn allocated_on(device: &Device) -> u64 {
    device.stats().allocated_bytes.all.current
}

fn choose_device(name: Option<&str>) -> Result<(), Error> {
    if let Some(name) = name {
        Device::shared(name)?.make_current();
    }
    let device = Device::current();
    let driver = device.driver_memory();
    let gpu = device.gpu_name().map(|name| format!(" ({name})")).unwrap_or_default();
    let mut text = format!(
        "New tensors go to {device}{gpu}, which has {}, of which {} is free.",
        format_size(driver.capacity),
        format_size(driver.free)
    );
    if device.is_simulated() {
        text += " It is simulated: its tensors have shapes and no values.";
    }
    if let Some(explanation) = device.card().and_then(Card::explain_size) {
        text += &format!(" {explanation}");
    }
    for other in Device::all_shared().iter().filter(|other| **other != device) {
        let summary = other.scope(commands::memory_summary);
        let bytes = allocated_on(other) - summary.bytes_of(Role::Workspace);
        if bytes > 0 {
            text += &format!(" {} of existing tensors stay on {other}.", format_size(bytes));
        }
    }
    let facts = json!({
        "device": device.to_string(),
        "capacity_bytes": driver.capacity,
        "free_bytes": driver.free,
    });
    confirm(text, facts);
    Ok(())
}

fn choose_allocator(options: Option<&str>) -> Result<(), Error> {
    let device = Device::current();
    if let Some(options) = options {
        device.memory().configure(options.parse()?);
    }
    let config = device.allocator();
    let notes = config.describe_unmodelled();
    let mut text = format!("The allocator of {device} uses `{config}`.");
    for note in &notes {
        text += &format!(" {note}");
    }
    confirm(text, json!({"options": config.to_string(), "notes": notes}));
    Ok(())
}

fn choose_budget(choice: &str) -> Result<(), Error> {
    budgets::choose(choice)?;
    let report = budget_report();
    let Some(bytes) = report.budget_bytes else {
        display(&report);
        return Ok(());
    };
    let text = format!(
        "{} now stays within {} of reserved memory. Tensors that do not fit are freed, and computed again when they are needed.",
        report.device,
        format_size(bytes)
    );
    confirm(text, json!(report));
    Ok(())
}

fn reset_peak() {
    commands::reset_peak();
    let allocated = commands::memory_allocated();
    let reserved = commands::memory_reserved();
    let text = format!(
        "The peaks start again from {} allocated and {} reserved.",
        format_size(allocated),
        format_size(reserved)
    );
    confirm(text, json!({"peak_allocated": allocated, "peak_reserved": reserved}));
}

fn mark() {
    commands::mark();
    let allocated = commands::memory_allocated();
    let text = format!(
        "Marked at {} allocated. `:leak_check` lists what appears from here on and stays.",
        format_size(allocated)
    );
    confirm(text, json!({"allocated_bytes": allocated}));
}

/// The heap, and the tensors of a simulated host, which is no device that has a name.
fn host_bytes() -> u64 {
    let host = host_memory();
    if Device::current().is_simulated() { host.in_use() } else { host.heap_bytes.unwrap_or(0) }
}

fn delete(names: &[String]) {
    let devices = Device::all_shared();
    let allocated_before: Vec<u64> = devices.iter().map(allocated_on).collect();
    let host_before = host_bytes();
    for name in names {
        variables::forget(name);
    }
    let host_freed_bytes = host_before.saturating_sub(host_bytes());

    let mut freed_bytes = 0;
    let mut amounts = Vec::new();
    for (device, before) in devices.iter().zip(allocated_before) {
        let bytes = before.saturating_sub(allocated_on(device));
        if bytes > 0 {
            freed_bytes += bytes;
            amounts.push(format!("{} on {device}", format_size(bytes)));
        }
    }
    if host_freed_bytes >= NOTABLE_HOST_BYTES {
        amounts.push(format!("{} on the host", format_size(host_freed_bytes)));
    }

    let names = names.join("`, `");
    let text = if amounts.is_empty() {
        format!(
            "Dropped `{names}`, which freed nothing: any tensor in there is also held by something else."
        )
    } else {
        format!("Dropped `{names}`, which freed {}.", amounts.join(" and "))
    };
    confirm(text, json!({"freed_bytes": freed_bytes, "host_freed_bytes": host_freed_bytes}));
}
