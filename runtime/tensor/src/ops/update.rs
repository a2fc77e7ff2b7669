//! An optimizer's whole step for one parameter, as one operation with no temporary.

use oomph_kernels::{Kernel, Update, UpdateRule};

use super::checks::check_writable;
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::tensor::Tensor;

/// `parameter -= step_size * direction`. The inputs are the parameter, its gradient and its state.
pub(crate) struct FusedStep {
    /// How the gradient and the state give the direction.
    pub(crate) rule: UpdateRule,
    /// The learning rate, with any correction.
    pub(crate) step_size: f64,
    /// This multiple of the parameter is first added to the gradient.
    pub(crate) weight_decay: f64,
    /// The parameter is first multiplied by this, as AdamW does.
    pub(crate) shrink: f64,
}

impl FusedStep {
    /// Changes the parameter and its state in place.
    pub(crate) fn run(self, parameter: &Tensor, grad: &Tensor, state: &[&Tensor]) {
        dispatch(self, &[&[parameter, grad], state].concat());
    }
}

impl Op for FusedStep {
    fn name(&self) -> &'static str {
        "step"
    }

    fn effect(&self) -> Effect {
        Effect::InPlace
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let parameter = call.input(0);
        let grad = call.input(1);
        let state: Vec<_> = call.inputs()[2..].iter().map(|state| state.elements()).collect();
        check_writable(self.name(), parameter);

        call.launch(Kernel::Update(Update {
            rule: self.rule,
            step_size: self.step_size,
            weight_decay: self.weight_decay,
            shrink: self.shrink,
            parameter: parameter.elements(),
            grad: grad.elements(),
            state: &state,
        }));
        parameter.clone()
    }
}
