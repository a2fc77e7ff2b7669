//! How a storage, or a running operation, keeps a value in the lineage.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use oomph_diagnosis::Link;
use oomph_kernels::Buffer;

use super::Keeper;
use crate::budget::lineage::ValueId;
use crate::tensor::{Custodian, Reclaim, Tensor, lock};
use crate::tracer::Tracer;

/// A storage's right to a value. The value is live for as long as the claim lasts.
pub(super) struct Claim {
    keeper: Arc<Keeper>,
    value: ValueId,
    /// The block, once the storage has taken it back to change it. That ends the claim.
    returned: OnceLock<Arc<Buffer>>,
}

impl Claim {
    /// Leaves a tensor's block to the keeper, as a value that has been given one claim for this.
    /// Returns the tensor's value, which is another if a second thread has come first.
    pub(super) fn entrust(keeper: &Arc<Keeper>, tensor: &Tensor, value: ValueId) -> ValueId {
        let claim = Arc::new(Self { keeper: keeper.clone(), value, returned: OnceLock::new() });
        Self::value_of_custodian(&*tensor.entrust(claim)).unwrap_or(value)
    }

    /// The value of a tensor that a keeper looks after.
    pub(super) fn value_of(tensor: &Tensor) -> Option<ValueId> {
        Self::value_of_custodian(&*tensor.custodian()?)
    }

    fn value_of_custodian(custodian: &dyn Custodian) -> Option<ValueId> {
        (custodian as &dyn Any).downcast_ref::<Self>().map(|claim| claim.value)
    }
}

impl Custodian for Claim {
    fn block(&self) -> Arc<Buffer> {
        self.returned.get().cloned().unwrap_or_else(|| self.keeper.restore(self.value))
    }

    fn block_if_present(&self) -> Option<Arc<Buffer>> {
        self.returned.get().cloned().or_else(|| lock(&self.keeper.state).lineage.block(self.value))
    }

    fn give_back(&self, reason: Reclaim) -> Arc<Buffer> {
        let block = self.block();
        if reason == Reclaim::ForGood {
            self.keeper.with(|state| state.lineage.make_constant(&[self.value]));
            return block;
        }
        let copy = self.keeper.copy_or_release(self.value, &block);
        if self.returned.set(block.clone()).is_ok() {
            self.keeper.with(|state| state.lineage.overwrite(self.value, copy));
        }
        block
    }

    fn show(&self, tensor: &Tensor, tracer: &mut Tracer) {
        let shares = lock(&self.keeper.state).lineage.shares_of(self.value);
        for share in shares {
            let link = if share.is_own { Link::Within } else { Link::Saved };
            tracer.block(link, share.pointer, tensor.device(), &share.block);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.returned.get().is_none() {
            self.keeper.with(|state| state.lineage.drop_claim(self.value));
        }
    }
}

/// Keeps a value's recipe while an operation overwrites it, so that the result can be made from it.
pub(in crate::budget) struct Hold {
    keeper: Arc<Keeper>,
    pub(super) value: ValueId,
}

impl Keeper {
    /// Holds a tensor's value, if that can be computed again.
    pub(in crate::budget) fn hold(self: &Arc<Self>, tensor: &Tensor) -> Option<Hold> {
        let value = Claim::value_of(tensor)?;
        let is_held = self.with(|state| state.lineage.hold(value));
        is_held.then(|| Hold { keeper: self.clone(), value })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.keeper.with(|state| state.lineage.drop_hold(self.value));
    }
}
