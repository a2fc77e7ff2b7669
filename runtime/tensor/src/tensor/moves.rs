//! Giving a tensor another device or type while it stays the same tensor.

use std::sync::atomic::Ordering;

use oomph_kernels::DType;
use oomph_memory::Role;

use super::Tensor;
use crate::context;
use crate::device::Device;
use crate::interceptor::{self, Event};

impl Tensor {
    /// PyTorch's `x.data = x.data.to(device, dtype)`, and then the same for its gradient. All clones
    /// see the change. Views and graphs keep the old memory.
    #[track_caller]
    pub(crate) fn convert_in_place(&self, device: &Device, dtype: DType) {
        if self.device() != device || self.dtype() != dtype {
            interceptor::notify(Event::Using { method: "to", tensor: self });
            // A computed tensor stays in its graph, as a buffer does in PyTorch.
            let is_leaf = self.is_leaf();
            let _grad_mode = context::set(|context| &mut context.modes.no_grad, is_leaf);
            self.become_copy(&self.to_dtype(dtype).to(device));
        }
        if let Some(grad) = self.grad() {
            grad.convert_in_place(device, dtype);
        }
    }

    fn become_copy(&self, copy: &Self) {
        let role = self.buffer().block().map_or(Role::Other, |block| block.origin.role);
        copy.set_role(role);

        // The version goes on, so that whatever was cached for the old values is out of date.
        let old_version = self.version();
        let storage = copy.storage().clone();
        storage.version.store(old_version + 1, Ordering::Relaxed);
        let old_storage = std::mem::replace(&mut *self.storage(), storage);
        self.0.forms.switch_to(copy.0.forms.current());
        drop(old_storage);

        self.take_place_of(copy, old_version);
        interceptor::notify(Event::TensorMade(self));
    }
}
