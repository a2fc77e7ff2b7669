//! The kernel's commands as functions. All of them concern the current device.

use std::path::Path;

use oomph_diagnosis::{
    CacheRelease, MemorySummary, Peak, Report, SavedSnapshot, Segments, SinceMark, Timeline, Who,
    Why,
};
use oomph_memory::{Ledger, MemoryStats};

use crate::budget::budget_report;
use crate::device::{Bookmark, Device, last_failure};
use crate::error::{Error, ErrorKind};
use crate::host::host_memory;
use crate::tracer::Tracer;
use crate::{front_end, holds};

/// Makes the device of this name the current one, as `:device` does. Tensors stay where they are.
///
/// The same name always gives the same device. [`Device::new`] has the syntax.
#[track_caller]
pub fn set_device(name: &str) -> Device {
    match Device::shared(name) {
        Ok(device) => {
            device.make_current();
            device
        }
        Err(error) => error.raise(),
    }
}

/// Sets the allocator's options in the syntax of `PYTORCH_CUDA_ALLOC_CONF`, as `:allocator` does.
#[track_caller]
pub fn set_allocator(options: &str) {
    match options.parse() {
        Ok(config) => Device::current().configure_allocator(config),
        Err(problem) => Error::from(problem).raise(),
    }
}

/// How full the device is, and with what.
pub fn memory_summary() -> MemorySummary {
    let host = host_memory();
    let device = Device::current();
    MemorySummary::new(&device.memory().inspect(Ledger::state), device.kind(), host)
}

/// The counters of `torch.cuda.memory_stats()`.
pub fn memory_stats() -> MemoryStats {
    Device::current().stats()
}

/// The bytes in live blocks.
pub fn memory_allocated() -> u64 {
    memory_stats().allocated_bytes.all.current
}

/// The most bytes in live blocks since [`reset_peak`].
pub fn max_memory_allocated() -> u64 {
    memory_stats().allocated_bytes.all.peak
}

/// The bytes taken from the driver, whether allocated or cached.
pub fn memory_reserved() -> u64 {
    memory_stats().reserved_bytes.all.current
}

/// The most bytes taken from the driver since [`reset_peak`].
pub fn max_memory_reserved() -> u64 {
    memory_stats().reserved_bytes.all.peak
}

/// Lowers every peak to its current value.
pub fn reset_peak() {
    Device::current().memory().reset_peaks();
}

/// Gives cached memory back to the driver, and says what pins the rest.
pub fn empty_cache() -> CacheRelease {
    let device = Device::current();
    let released = device.memory().empty_cache();
    CacheRelease::new(released, &device.memory().inspect(Ledger::state))
}

/// Marks this moment for [`since_mark`].
pub fn mark() {
    Device::current().set_bookmark(host_memory());
}

#[track_caller]
fn mark_of(device: &Device) -> Bookmark {
    let Some(mark) = device.bookmark() else {
        let message = format!(
            "There is no mark on {device}. Set one with `:mark`, or check a step with `:leak_check {{ code }}`."
        );
        Error::new(ErrorKind::InvalidInput, message).raise()
    };
    mark
}

/// What was allocated since [`mark`] and is still alive.
#[track_caller]
pub fn since_mark() -> SinceMark {
    let device = Device::current();
    let mark = mark_of(&device);
    let host_then_and_now = [mark.host, host_memory()];
    let state = device.memory().inspect(Ledger::state);
    SinceMark::new(mark.allocations, &state, host_then_and_now)
}

/// What these variables hold on the current device, and what dropping each would free, as a
/// [`Who`](crate::report::Who).
/// In a cell, it also covers the variables that the cell does not name.
///
/// ```
/// use oomph::prelude::*;
///
/// Device::new("sim t4").unwrap().scope(|| {
///     let first_row = Tensor::zeros([1024, 1024]).select(0, 0);
///     assert_eq!(who!(first_row).holders[0].freed_if_dropped, 4 * MIB);
/// });
/// ```
#[macro_export]
macro_rules! who {
    ($($variable:expr),* $(,)?) => {
        $crate::who_among(|_tracer| {
            $(_tracer.variable(::std::stringify!($variable), &$variable, $crate::__inside!(&$variable));)*
        })
    };
}

/// The function behind [`who!`](crate::who).
#[doc(hidden)]
pub fn who_among(variables: impl FnOnce(&mut Tracer)) -> Who {
    let device = Device::current();
    let holdings = holds::trace(&device, variables);
    let state = device.memory().inspect(Ledger::state);
    let mut who = Who::new(&holdings, &state);
    who.evicted_bytes = budget_report().evicted_bytes;
    last_failure::with(|last| match last {
        Some(last) => who.after(&last.report, &state),
        None => who,
    })
}

/// Why this thread's last failed request failed. In a notebook, that is the last of any thread.
pub fn why() -> Why {
    let last =
        last_failure::with(|last| last.as_ref().map(|last| (last.report.clone(), last.device())));
    let Some((mut report, device)) = last else { return Why::new(None) };
    if !report.holders.is_empty() {
        // No variable has a tensor on a device that is gone.
        let present = device.map(|device| holds::trace(&device, |_| ())).unwrap_or_default();
        report.note_released(present);
    }
    Why::new(Some(report))
}

/// What was alive when the most bytes were allocated since [`reset_peak`].
pub fn peak() -> Peak {
    let device = Device::current();
    let (moment, history) = device.memory().inspect(|ledger| (ledger.peak(), ledger.history()));
    Peak::new(moment, history, device.memory_kind())
}

/// Memory over time, as far back as the history goes.
pub fn timeline() -> Timeline {
    Timeline::new(&Device::current().memory().inspect(Ledger::history), 0)
}

/// Memory over time, since [`mark`].
#[track_caller]
pub fn timeline_since_mark() -> Timeline {
    let device = Device::current();
    let mark = mark_of(&device);
    Timeline::new(&device.memory().inspect(Ledger::history), mark.allocations)
}

/// The layout of blocks in segments.
pub fn segments() -> Segments {
    Segments::new(&Device::current().memory().inspect(Ledger::state))
}

/// Saves the device's segments and its history in the format of PyTorch's memory snapshots.
#[track_caller]
pub fn snapshot(file: impl AsRef<Path>) -> SavedSnapshot {
    let device = Device::current();
    let file = file.as_ref();
    let (recording, allocations_cut) = device.memory().inspect(Ledger::recording);
    let bytes = recording.to_pickle(&device.allocator());
    let report = SavedSnapshot::new(
        device.to_string(),
        file,
        bytes.len() as u64,
        &recording,
        allocations_cut,
    );
    if let Err(problem) = crate::user_file::replace(file, &bytes) {
        let message = format!("Cannot write {}: {problem}.", file.display());
        Error::new(ErrorKind::File, message).raise()
    }
    report
}

/// Shows a report: as a table in a notebook, and as text anywhere else.
pub fn display(report: &impl Report) {
    let rendered = report.render();
    let was_shown = front_end::attached().is_some_and(|front_end| front_end.display(&rendered));
    if !was_shown {
        println!("{}", rendered.text);
    }
}
