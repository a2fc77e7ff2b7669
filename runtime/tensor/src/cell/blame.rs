//! Whose tensors were alive at a failure. Unwinding drops the cell's own variables, so each is
//! weighed as it goes. The earlier ones are looked at when the cell has put them back.

use std::sync::Mutex;

use oomph_diagnosis::OutOfMemory;

use crate::device::last_failure::{self, LastFailure};
use crate::holds;
use crate::tensor::lock;

/// The variables that unwinding drops next.
static BEING_DROPPED: Mutex<Option<BeingDropped>> = Mutex::new(None);

struct BeingDropped {
    names: &'static str,
    allocated_before: u64,
}

/// Stands right after a `let`, and so is dropped right before the variables that it names. One with
/// no name stands before them all.
pub struct Witness(pub &'static str);

impl Witness {
    /// Books what was freed since the last witness to that one's variables.
    fn weigh(&self, failure: &mut LastFailure) {
        let Self(names) = *self;
        let Some(device) = failure.device() else { return };
        let allocated = device.stats().allocated_bytes.all.current;

        let mut being_dropped = lock(&BEING_DROPPED);
        if let Some(dropped) = being_dropped.take() {
            let freed = dropped.allocated_before.saturating_sub(allocated);
            failure.report.note_dropped(dropped.names, freed);
        }
        if !names.is_empty() {
            *being_dropped = Some(BeingDropped { names, allocated_before: allocated });
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        last_failure::with(|last| {
            if let Some(failure) = last
                && failure.is_unwinding
            {
                self.weigh(failure);
            }
        });
    }
}

/// Completes the report of a failure that this cell has met, and returns it if it ended the cell.
pub(super) fn complete() -> Option<OutOfMemory> {
    *lock(&BEING_DROPPED) = None;
    let device = last_failure::with(|last| last.as_mut()?.take_device());
    let holdings = device.map(|device| holds::trace(&device, |_| ()));
    last_failure::with(|last| {
        let failure = last.as_mut()?;
        if let Some(holdings) = holdings {
            failure.report.note_holders(holdings);
        }
        let has_ended_cell = std::mem::take(&mut failure.is_unwinding);
        if has_ended_cell { Some(failure.report.clone()) } else { None }
    })
}
