//! The last failed request, for `:why`. It is plain data, and keeps nothing alive.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};

use oomph_diagnosis::OutOfMemory;

use super::{Device, Shared};
use crate::tensor::lock;
use crate::{context, trial};

pub(crate) struct LastFailure {
    pub(crate) report: OutOfMemory,
    #[cfg_attr(not(feature = "cells"), expect(dead_code, reason = "only cells have variables"))]
    device: Weak<Shared>,
    /// Whether it is still unwinding.
    pub(crate) is_unwinding: bool,
}

/// All threads of a notebook work for one user.
static IN_CELLS: Mutex<Option<LastFailure>> = Mutex::new(None);

thread_local! {
    /// Parallel tests do not.
    static ON_THREAD: RefCell<Option<LastFailure>> = const { RefCell::new(None) };
}

pub(crate) fn with<T>(work: impl FnOnce(&mut Option<LastFailure>) -> T) -> T {
    if context::is_in_cells() {
        work(&mut lock(&IN_CELLS))
    } else {
        ON_THREAD.with_borrow_mut(work)
    }
}

/// A trial fails on purpose, and is not what the user asks about.
pub(super) fn remember(device: &Device, report: &OutOfMemory) {
    if !trial::is_running() {
        let device = Arc::downgrade(&device.0);
        with(|last| {
            *last = Some(LastFailure { report: report.clone(), device, is_unwinding: true })
        });
    }
}

#[cfg(feature = "cells")]
impl LastFailure {
    /// The device that failed, while it exists and has not been taken.
    pub(crate) fn device(&self) -> Option<Device> {
        self.device.upgrade().map(Device)
    }

    pub(crate) fn take_device(&mut self) -> Option<Device> {
        std::mem::take(&mut self.device).upgrade().map(Device)
    }
}
