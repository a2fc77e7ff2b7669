//! Whose tensors were alive at a failure. Unwinding drops the cell's own variables, so each is
//! weighed as it goes. The earlier ones are looked at when the cell has put them back.

use std::cell::Cell;

use oomph_diagnosis::OutOfMemory;

use crate::Tracer;
use crate::device::last_failure;

thread_local! {
    /// The variable that unwinding drops next, and the bytes that are allocated before that.
    static NEXT: Cell<Option<(&'static str, u64)>> = const { Cell::new(None) };
}

/// Stands right after a `let`, and so is dropped right before its variables. One with no name
/// stands before them all.
pub struct Witness(pub &'static str);

impl Drop for Witness {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        last_failure::with(|last| {
            let last = last.as_mut().filter(|last| last.is_unwinding)?;
            let allocated = last.device()?.stats().allocated_bytes.all.current;
            let (name, before) =
                NEXT.replace((!self.0.is_empty()).then_some((self.0, allocated)))?;
            last.report.note_dropped(name, before.saturating_sub(allocated));
            Some(())
        });
    }
}

/// Completes the report of a failure that this cell has met, and returns it if it ended the cell.
pub(super) fn complete() -> Option<OutOfMemory> {
    NEXT.set(None);
    let device = last_failure::with(|last| last.as_mut()?.take_device());
    let holdings = device.map(|device| Tracer::trace(&device, |_| ()));
    last_failure::with(|last| {
        let last = last.as_mut()?;
        if let Some(holdings) = holdings {
            last.report.note_holders(holdings);
        }
        std::mem::take(&mut last.is_unwinding).then(|| last.report.clone())
    })
}
