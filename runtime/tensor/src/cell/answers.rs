//! The commands that run none of the user's code.

use oomph_diagnosis::{Document, Report};
use oomph_memory::AllocatorConfig;
use oomph_memory::units::{MIB, format_size};
use serde_json::{Value, json};

use super::protocol::Command;
use super::variables;
use crate::{Device, Error, display};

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
        Command::Allocator(options) => {
            let device = Device::current();
            if let Some(options) = options {
                device.memory().configure(options.parse::<AllocatorConfig>()?);
            }
            let options = device.allocator().to_string();
            confirm(
                format!("The allocator of {device} uses `{options}`."),
                json!({"options": options}),
            );
        }
        Command::MemorySummary { full: true } => display(&crate::memory_summary().full()),
        Command::MemorySummary { full: false } => display(&crate::memory_summary()),
        Command::EmptyCache => display(&crate::empty_cache()),
        Command::ResetPeak => {
            crate::reset_peak();
            let (allocated, reserved) = (crate::memory_allocated(), crate::memory_reserved());
            confirm(
                format!(
                    "The peaks start again from {} allocated and {} reserved.",
                    format_size(allocated),
                    format_size(reserved)
                ),
                json!({"peak_allocated": allocated, "peak_reserved": reserved}),
            );
        }
        Command::Delete(names) => delete(&names),
        Command::Mark => {
            crate::mark();
            let allocated = crate::memory_allocated();
            confirm(
                format!(
                    "Marked at {} allocated. `:leak_check` lists what appears from here on and stays.",
                    format_size(allocated)
                ),
                json!({"allocated_bytes": allocated}),
            );
        }
        Command::SinceMark => display(&crate::since_mark()),
        Command::Who(names) if names.is_empty() => display(&crate::who!()),
        Command::Who(names) => display(&crate::who!().only(&names)),
        Command::Why => display(&crate::why()),
        Command::Peak => display(&crate::peak()),
        Command::Timeline { since_mark: true } => display(&crate::timeline_since_mark()),
        Command::Timeline { since_mark: false } => display(&crate::timeline()),
        Command::Snapshot(file) => display(&crate::snapshot(file)),
        Command::Segments => display(&crate::segments()),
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
    for other in Device::all_shared().iter().filter(|other| **other != device) {
        let summary = other.scope(crate::memory_summary);
        let bytes = allocated_on(other) - summary.bytes_of(crate::Role::Workspace);
        if bytes > 0 {
            text += &format!(" {} of existing tensors stay on {other}.", format_size(bytes));
        }
    }
    let facts = json!({"device": device.to_string(), "capacity_bytes": driver.capacity, "free_bytes": driver.free});
    confirm(text, facts);
    Ok(())
}

/// The heap, and the tensors of a simulated host, which is no device that has a name.
fn host_bytes() -> u64 {
    let host = crate::host_memory();
    if Device::current().is_simulated() { host.in_use() } else { host.heap_bytes.unwrap_or(0) }
}

fn delete(names: &[String]) {
    let before: Vec<_> =
        Device::all_shared().into_iter().map(|device| (allocated_on(&device), device)).collect();
    let host_before = host_bytes();
    names.iter().for_each(|name| variables::forget(name));
    let on_host = host_before.saturating_sub(host_bytes());
    let freed =
        before.iter().map(|(before, device)| (before.saturating_sub(allocated_on(device)), device));
    let freed: Vec<_> = freed.filter(|freed| freed.0 > 0).collect();
    let on_devices =
        freed.iter().map(|(bytes, device)| format!("{} on {device}", format_size(*bytes)));
    let host = (on_host >= MIB).then(|| format!("{} on the host", format_size(on_host)));
    let (amounts, names) = (Vec::from_iter(on_devices.chain(host)), names.join("`, `"));
    let text = if amounts.is_empty() {
        format!(
            "Dropped `{names}`, which freed nothing: any tensor in there is also held by something else."
        )
    } else {
        format!("Dropped `{names}`, which freed {}.", amounts.join(" and "))
    };
    let freed_bytes: u64 = freed.iter().map(|freed| freed.0).sum();
    confirm(text, json!({"freed_bytes": freed_bytes, "host_freed_bytes": on_host}));
}
