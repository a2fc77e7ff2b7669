//! An optimizer's whole step for one parameter, as one operation with no temporary.

use oomph_kernels::{Kernel, Update, UpdateRule};

use super::pointwise::check_target;
use crate::Tensor;
use crate::dispatch::{Call, Effect, Op, dispatch};

/// Its inputs are a parameter, its gradient and its state.
pub(crate) struct FusedStep {
    pub(crate) rule: UpdateRule,
    pub(crate) step_size: f64,
    pub(crate) weight_decay: f64,
    pub(crate) shrink: f64,
}

impl Op for FusedStep {
    fn name(&self) -> &'static str {
        "step"
    }

    fn effect(&self) -> Effect {
        Effect::InPlace
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let Self { rule, step_size, weight_decay, shrink } = *self;
        check_target(self.name(), call.input(0), &[]);
        let [parameter, grad] = [0, 1].map(|index| call.input(index).elements());
        let state: Vec<_> = call.inputs()[2..].iter().map(|state| state.elements()).collect();
        call.launch(Kernel::Update(Update {
            rule,
            step_size,
            weight_decay,
            shrink,
            parameter,
            grad,
            state: &state,
        }));
        call.input(0).clone()
    }
}

impl FusedStep {
    pub(crate) fn run(self, parameter: &Tensor, grad: &Tensor, state: &[&Tensor]) {
        dispatch(self, &[&[parameter, grad], state].concat());
    }
}
