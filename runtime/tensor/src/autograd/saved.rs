//! What an operation keeps for backward, and where.

use std::sync::Arc;

use oomph_diagnosis::Link;

use super::checkpoint::Deferred;
use crate::error::fail;
use crate::{Device, Tensor, Tracer, context, holds};

/// What a saved tensor was to its operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slot {
    Input(usize),
    Output,
    Extra(usize),
}

/// Values kept for backward. They are detached, so that a result cannot keep its own node alive.
#[derive(Clone)]
pub(crate) struct Saved {
    pub(super) slot: Slot,
    version: u64,
    pub(super) kept: Kept,
}

#[derive(Clone)]
pub(super) enum Kept {
    InPlace(Tensor),
    /// A copy, and the device that it goes back to.
    OnHost(Tensor, Device),
    Recomputed(Arc<Deferred>),
}

impl Saved {
    pub(crate) fn new(slot: Slot, tensor: &Tensor) -> Self {
        Self { slot, version: tensor.version(), kept: Kept::InPlace(tensor.detach()) }
    }

    /// The tensor itself, if that is what is kept.
    pub(crate) fn in_place(&self) -> Option<&Tensor> {
        match &self.kept {
            Kept::InPlace(values) => Some(values),
            _ => None,
        }
    }

    pub(crate) fn move_to_host(&mut self) {
        let _plain = context::plain();
        if let Some(values) = self.in_place().filter(|values| !values.device().is_host()) {
            self.kept = Kept::OnHost(values.cpu(), values.device().clone());
        }
    }

    /// Tells the ledger that a graph has saved it, or that backward has come for it.
    pub(super) fn set_awaits_backward(&self, awaits: bool) {
        if let Some(values) = self.in_place() {
            values.buffer().set_awaits_backward(awaits);
            values.buffer().note_use();
        }
    }

    pub(super) fn show(&self, tracer: &mut Tracer) {
        match &self.kept {
            Kept::InPlace(values) | Kept::OnHost(values, _) => tracer.tensor(Link::Saved, values),
            Kept::Recomputed(deferred) => {
                let at = holds::identity(deferred);
                tracer.shared(Link::Saved, at, &mut |tracer| deferred.show_parts(tracer));
            }
        }
    }

    pub(super) fn forget_recomputed(&self) {
        if let Kept::Recomputed(deferred) = &self.kept {
            deferred.forget();
        }
    }

    /// Fails if they were changed since. `owner` names the operation that saved them.
    pub(super) fn values(self, owner: impl FnOnce() -> String) -> Tensor {
        let values = match self.kept {
            Kept::InPlace(values) => values,
            Kept::OnHost(copy, device) => {
                let _plain = context::plain();
                return copy.to(&device);
            }
            Kept::Recomputed(deferred) => deferred.values(),
        };
        check_unchanged(&values, self.version, owner);
        values
    }
}

fn check_unchanged(values: &Tensor, version: u64, owner: impl FnOnce() -> String) {
    if values.version() != version {
        fail!(
            Autograd,
            "backward",
            "needs the {} {:?} that {} saved, but it was changed in place since{}",
            values.dtype(),
            values.shape(),
            owner(),
            values.last_change().map(|change| format!(", by {change}")).unwrap_or_default()
        );
    }
}

/// Runs `body` with everything that it saves for backward moved to the host, from where backward
/// fetches it one operation at a time.
pub fn save_on_cpu<T>(body: impl FnOnce() -> T) -> T {
    let _mode = context::set(|context| &mut context.modes.save_on_cpu, true);
    body()
}
