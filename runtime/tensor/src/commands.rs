//! The kernel's commands as functions. All of them concern the current device.

use oomph_memory::report::{CacheRelease, LeakReport, LeakWatch, MemorySummary, Report, SinceMark};
use oomph_memory::{HostMemory, Ledger, MemoryStats};

use crate::error::fail;
use crate::{Device, Error, context};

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
        Ok(config) => Device::current().memory().configure(config),
        Err(problem) => Error::from(problem).raise(),
    }
}

/// How full the device is, and with what.
pub fn memory_summary() -> MemorySummary {
    let host = host_memory();
    MemorySummary::new(&Device::current().memory().inspect(Ledger::state), host)
}

/// What the whole process holds on the host.
pub fn host_memory() -> HostMemory {
    let (mut host, device) = (HostMemory::default(), Device::current());
    if !device.is_host() {
        host.tensor_bytes = device.host().scope(memory_allocated);
    }
    (host.resident_bytes, host.heap_bytes) =
        (oomph_kernels::resident_bytes(), oomph_kernels::heap_bytes());
    host
}

/// The counters of `torch.cuda.memory_stats()`.
pub fn memory_stats() -> MemoryStats {
    Device::current().memory().inspect(|ledger| ledger.stats().clone())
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
    Device::current().set_mark(host_memory());
}

/// What was allocated since [`mark`] and is still alive.
#[track_caller]
pub fn since_mark() -> SinceMark {
    let device = Device::current();
    let Some((mark, host)) = device.mark() else {
        let message = format!(
            "There is no mark on {device}. Set one with `:mark`, or check a step with `:leak_check {{ code }}`."
        );
        Error::new(crate::ErrorKind::InvalidInput, message).raise()
    };
    let host = [host, host_memory()];
    SinceMark::new(mark, &device.memory().inspect(Ledger::state), host)
}

/// Runs `step` this many times, at least 3, and reports what keeps growing after warm-up.
///
/// The heap belongs to the whole process. So outside cells, the host gets no verdict if other
/// threads computed meanwhile, as those of parallel tests do.
#[track_caller]
pub fn leak_check<T>(steps: usize, mut step: impl FnMut() -> T) -> LeakReport {
    context::note_caller();
    if steps < LeakWatch::MIN_STEPS {
        let least = LeakWatch::MIN_STEPS;
        fail!(
            InvalidInput,
            "leak_check",
            "needs at least {least} steps to tell growth from warm-up"
        );
    }
    let device = Device::current();
    let state = || device.memory().inspect(Ledger::state);
    let mut watch = LeakWatch::new(steps, &state());
    let (started, others_at_start) =
        (std::time::Instant::now(), oomph_kernels::other_threads_time());
    loop {
        crate::dispatch::check_interrupt();
        let before = host_memory();
        step();
        let around = [before, host_memory()];
        if let Some(report) = watch.after_step(&state(), around) {
            let others = oomph_kernels::other_threads_time().saturating_sub(others_at_start);
            // A driver's threads wake up now and then.
            let was_alone = context::is_in_cells() || others <= started.elapsed() / 20;
            return if was_alone { report } else { report.without_host_verdict() };
        }
    }
}

/// Like [`leak_check`], but a leak is a failure. It suits an ordinary `#[test]`.
#[track_caller]
pub fn assert_no_leak<T>(steps: usize, step: impl FnMut() -> T) -> LeakReport {
    let report = leak_check(steps, step);
    if report.leaking {
        Error::leak(report).raise()
    }
    report
}

/// Shows a report: as a table in a notebook, and as text anywhere else.
pub fn display(report: &impl Report) {
    let rendered = report.render();
    #[cfg(feature = "cells")]
    if crate::cell::display(&rendered) {
        return;
    }
    println!("{}", rendered.text);
}
