//! What an operation keeps for backward, and in what form.

use std::sync::Arc;

use oomph_diagnosis::Link;

use crate::error::fail;
use crate::tensor::Tensor;
use crate::tracer::{SharedPointer, Tracer};

/// What a saved tensor was to its operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slot {
    Input(usize),
    Output,
    Extra(usize),
}

/// What an interceptor has the graph keep in place of a saved tensor.
pub(crate) trait StandIn: Send + Sync {
    /// Called when backward needs the values, on the device and in the layout that they had.
    fn restore(&self) -> Tensor;

    /// Called when backward has gone through the node and retains the graph. Whatever `restore` has
    /// cached can go.
    fn release(&self) {}

    /// Called when a report asks what it holds. `pointer` is the graph's pointer to it.
    fn show(&self, pointer: SharedPointer, tracer: &mut Tracer);
}

/// Values kept for backward. They are detached, so that a result cannot keep its own node alive.
#[derive(Clone)]
pub(crate) struct Saved {
    pub(super) slot: Slot,
    /// The version that the values must still have. `None` for a copy, which no change reaches.
    version: Option<u64>,
    kept: Kept,
}

#[derive(Clone)]
enum Kept {
    InPlace(Tensor),
    Replaced(Arc<dyn StandIn>),
}

impl Saved {
    pub(crate) fn new(slot: Slot, tensor: &Tensor) -> Self {
        Self { slot, version: Some(tensor.version()), kept: Kept::InPlace(tensor.detach()) }
    }

    /// The tensor itself, unless something stands in for it.
    pub(crate) fn in_place(&self) -> Option<&Tensor> {
        match &self.kept {
            Kept::InPlace(values) => Some(values),
            Kept::Replaced(_) => None,
        }
    }

    /// Lets go of the tensor, for a stand-in that restores it with all its changes in place.
    pub(crate) fn replace(&mut self, stand_in: Arc<dyn StandIn>) {
        self.kept = Kept::Replaced(stand_in);
    }

    /// Lets go of the tensor, for a stand-in that restores its values as they are now.
    pub(crate) fn replace_with_copy(&mut self, stand_in: Arc<dyn StandIn>) {
        self.replace(stand_in);
        self.version = None;
    }

    /// Tells the ledger that a graph has saved the tensor, or that backward has come for it.
    pub(super) fn set_awaits_backward(&self, awaits: bool) {
        if let Some(buffer) = self.in_place().and_then(Tensor::buffer_if_present) {
            buffer.set_awaits_backward(awaits);
            buffer.note_use();
        }
    }

    pub(crate) fn show(&self, tracer: &mut Tracer) {
        match &self.kept {
            Kept::InPlace(values) => tracer.tensor(Link::Saved, values),
            Kept::Replaced(stand_in) => stand_in.show(SharedPointer::of(stand_in), tracer),
        }
    }

    /// Lets go of what can be restored again.
    pub(super) fn release(&self) {
        if let Kept::Replaced(stand_in) = &self.kept {
            stand_in.release();
        }
    }

    /// Fails if the values were changed since. `owner` names the operation that saved them.
    pub(crate) fn values(self, owner: impl FnOnce() -> String) -> Tensor {
        let values = match self.kept {
            Kept::InPlace(values) => values,
            Kept::Replaced(stand_in) => stand_in.restore(),
        };
        if self.version.is_some_and(|version| version != values.version()) {
            let culprit = values.last_change().map(|change| format!(", by {change}"));
            fail!(
                Autograd,
                "backward",
                "needs the {} {:?} that {} saved, but it was changed in place since{}",
                values.dtype(),
                values.shape(),
                owner(),
                culprit.unwrap_or_default()
            );
        }
        values
    }
}
