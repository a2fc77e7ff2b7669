//! The tensors that the library's optimizers keep for each parameter.

use oomph_kernels::{DType, STATE_BLOCK};

use super::state::as_state;
use crate::holds::Holds;
use crate::tensor::Tensor;
use crate::tracer::Tracer;

/// One such tensor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Slot {
    /// The name that it has in PyTorch or in bitsandbytes.
    pub(super) name: &'static str,
    pub(super) contents: Contents,
    /// Whether a parameter can have state without it.
    pub(super) is_optional: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Contents {
    /// The shape and the type of the parameter.
    LikeParameter,
    /// The shape of the parameter, in this type.
    Elements(DType),
    /// An `f32` for each block of the parameter's elements.
    Scales,
}

impl Slot {
    pub(super) const fn new(name: &'static str, contents: Contents) -> Self {
        Self { name, contents, is_optional: false }
    }

    pub(super) fn shape(self, parameter: &Tensor) -> Vec<usize> {
        match self.contents {
            Contents::LikeParameter | Contents::Elements(_) => parameter.shape().to_vec(),
            Contents::Scales => vec![parameter.numel().div_ceil(STATE_BLOCK)],
        }
    }

    pub(super) fn dtype(self, parameter: &Tensor) -> DType {
        match self.contents {
            Contents::LikeParameter => parameter.dtype(),
            Contents::Elements(dtype) => dtype,
            Contents::Scales => DType::F32,
        }
    }

    fn zeros(self, parameter: &Tensor) -> Tensor {
        if self.contents == Contents::LikeParameter {
            return parameter.zeros_like();
        }
        parameter.device().scope(|| Tensor::zeros_of(self.shape(parameter), self.dtype(parameter)))
    }
}

/// What an optimizer keeps for one parameter.
#[derive(Debug, Clone, Default)]
pub(super) struct State {
    /// How often the parameter was updated, if the rule needs to know.
    pub(super) steps: u64,
    pub(super) tensors: Vec<(Slot, Tensor)>,
}

impl State {
    pub(super) fn find(&self, slot: Slot) -> Option<&Tensor> {
        self.tensors.iter().find(|(own, _)| *own == slot).map(|(_, tensor)| tensor)
    }

    pub(super) fn get(&self, slot: Slot) -> &Tensor {
        self.find(slot).expect("the state was made")
    }

    pub(super) fn insert(&mut self, slot: Slot, tensor: Tensor) {
        self.tensors.push((slot, as_state(tensor)));
    }

    /// Fills those of the slots with zeros that are empty.
    pub(super) fn make(&mut self, slots: &[Slot], parameter: &Tensor) {
        for &slot in slots {
            if self.find(slot).is_none() {
                self.insert(slot, slot.zeros(parameter));
            }
        }
    }

    /// Goes after a parameter that has got another device or type.
    pub(super) fn follow(&self, parameter: &Tensor) {
        for (slot, tensor) in &self.tensors {
            tensor.convert_in_place(parameter.device(), slot.dtype(parameter));
        }
    }
}

impl Holds for State {
    fn show_holdings(&self, tracer: &mut Tracer) {
        tracer.heap(self.tensors.capacity() * size_of::<(Slot, Tensor)>());
        for (slot, tensor) in &self.tensors {
            tracer.part(slot.name, tensor);
        }
    }
}
