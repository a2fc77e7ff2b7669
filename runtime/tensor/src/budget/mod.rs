//! Running any code within a limit on reserved memory, by freeing tensors that can be computed again.
//!
//! This is Dynamic Tensor Rematerialization (Kirisame et al., 2021). The [`enforcer`] is the
//! interceptor: it records operations, and makes room before each request. A device's [`keeper`]
//! looks after the blocks of what was recorded, and its [`lineage`] says how each was made.

mod enforcer;
mod keeper;
mod lineage;
mod terms;

use std::sync::Arc;

use oomph_diagnosis::BudgetReport;
use oomph_memory::units::format_size;

pub(crate) use enforcer::enforce;
use keeper::Keeper;
use terms::TermId;

use crate::device::Device;
use crate::error::{Error, ErrorKind};
use crate::interceptor::{self, ForNewThreads};

/// Runs `body` within so many bytes of reserved memory on the current device.
///
/// When a tensor would not fit, others are freed, and computed again when they are needed. The
/// results are the same bit for bit. A tensor that is still freed when `body` returns comes back
/// when it is used.
///
/// ```
/// use oomph::prelude::*;
///
/// Device::new("sim t4").unwrap().scope(|| {
///     let x = Tensor::randn([1024, 1024]).requires_grad_(true);
///     // Backward needs each of these 100 results, which have 4 MiB each.
///     budget(100 * MIB, || (0..100).fold(x.clone(), |x, _| x.tanh()).sum().backward());
///     assert!(max_memory_reserved() <= 100 * MIB && budget_report().evictions > 0);
/// });
/// ```
///
/// It fails with [`ErrorKind::OutOfMemory`] if what cannot be freed leaves too little room.
#[track_caller]
pub fn budget<T>(bytes: u64, body: impl FnOnce() -> T) -> T {
    let _budget = Budget::start(&Device::current(), bytes).unwrap_or_else(|error| error.raise());
    let _enforced = enforce();
    body()
}

/// What the current device's budget has cost so far, or else what its last one did.
pub fn budget_report() -> BudgetReport {
    keeper::report_on(&Device::current())
}

/// The bytes that a device has for tensors, whether they are reserved already or not.
pub(crate) fn room_on(device: &Device) -> u64 {
    device.driver_memory().room(device.stats().reserved_bytes.all.current)
}

/// A limit on a device, until it is dropped. A thread keeps to it while it [`enforce`]s budgets.
pub(crate) struct Budget {
    keeper: Arc<Keeper>,
    term: TermId,
    _on_new_threads: ForNewThreads,
}

impl Budget {
    /// Fails if the device has more reserved than it can give back.
    pub(crate) fn start(device: &Device, bytes: u64) -> Result<Self, Error> {
        let keeper = Keeper::of(device);
        let term = keeper.start_term(bytes).map_err(|reserved| {
            let message = format!(
                "A budget of {} is too small: {device} cannot go below {} reserved, for {} of tensors that cannot be freed. `:who` shows them, and `:segments` what they pin.",
                format_size(bytes),
                format_size(reserved),
                format_size(device.stats().allocated_bytes.all.current),
            );
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let _on_new_threads = interceptor::install_on_new_threads(enforcer::new);
        Ok(Self { keeper, term, _on_new_threads })
    }

    /// The arithmetic that the device's latest budget has added, as a share of all other.
    pub(crate) fn extra_compute(&self) -> f64 {
        self.keeper.figures().map_or(0.0, |figures| figures.extra_compute())
    }

    #[cfg(feature = "cells")]
    pub(crate) fn device(&self) -> &Device {
        self.keeper.device()
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.keeper.end_term(self.term);
    }
}
