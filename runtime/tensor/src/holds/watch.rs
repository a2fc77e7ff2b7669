//! The tensors that some steps have made or changed. Their survivors show how memory is kept even
//! where no variable is known.

use std::cell::RefCell;

use crate::device::Device;
use crate::interceptor::{Event, Interceptor, Reach};
use crate::tensor::{Tensor, WeakTensor};

/// Lists this thread's new tensors while it is installed, without keeping them alive.
#[derive(Default)]
pub(crate) struct Watch {
    tensors: RefCell<Vec<WeakTensor>>,
}

impl Watch {
    /// A dead tensor's handle takes heap for as long as it is listed.
    pub(crate) fn forget_the_dead(&self) {
        self.tensors.borrow_mut().retain(WeakTensor::is_alive);
    }

    /// The devices on which a storage from this serial number on has survived, each with the serial
    /// number of the first such block.
    pub(crate) fn devices_with_survivors(&self, first_storage: u64) -> Vec<(Device, u64)> {
        let mut devices: Vec<(Device, u64)> = Vec::new();
        self.for_each_survivor(|tensor| {
            if tensor.storage_serial() >= first_storage
                && let Some(block) = tensor.buffer_if_present().and_then(|buffer| buffer.serial())
            {
                match devices.iter_mut().find(|(device, _)| device == tensor.device()) {
                    Some((_, first)) => *first = block.min(*first),
                    None => devices.push((tensor.device().clone(), block)),
                }
            }
        });
        devices
    }

    pub(super) fn for_each_survivor(&self, show: impl FnMut(Tensor)) {
        self.tensors.borrow().iter().filter_map(WeakTensor::upgrade).for_each(show);
    }
}

impl Interceptor for Watch {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    fn notice(&self, event: &Event<'_>) {
        let Event::TensorMade(tensor) = event else { return };
        let mut tensors = self.tensors.borrow_mut();
        // Pruning a full list and leaving half of it free costs a constant time for each tensor.
        if tensors.len() == tensors.capacity() {
            tensors.retain(WeakTensor::is_alive);
            let survivors = tensors.len();
            tensors.reserve(survivors);
        }
        tensors.push(tensor.downgrade());
    }
}
