//! An optimizer's whole step for one parameter, as one operation with no temporary.

use oomph_kernels::{Coding, Kernel, Update, UpdateRule};

use super::checks::check_writable;
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::tensor::Tensor;

/// `parameter -= step_size * direction`. The inputs are the parameter, its gradient and its state.
/// Two tensors of state in bytes are followed by the levels and the scales of each.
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

fn coding<'a>(levels: &'a Tensor, scales: &'a Tensor) -> Coding<'a> {
    Coding { levels: levels.elements(), scales: scales.elements() }
}

impl Op for FusedStep {
    fn name(&self) -> &'static str {
        "step"
    }

    fn effect(&self) -> Effect {
        Effect::InPlace
    }

    fn is_repeatable(&self) -> bool {
        false
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let parameter = call.input(0);
        let grad = call.input(1);
        for state in &call.inputs()[2..] {
            state.prepare_change();
        }
        let (state, codings) = match &call.inputs()[2..] {
            [state @ .., first_levels, first_scales, second_levels, second_scales] => {
                let first = coding(first_levels, first_scales);
                (state, Some([first, coding(second_levels, second_scales)]))
            }
            state => (state, None),
        };
        let state: Vec<_> = state.iter().map(|state| state.elements()).collect();
        check_writable(self.name(), parameter);

        call.launch(Kernel::Update(Update {
            rule: self.rule,
            step_size: self.step_size,
            weight_decay: self.weight_decay,
            shrink: self.shrink,
            parameter: parameter.elements(),
            grad: grad.elements(),
            state: &state,
            codings,
        }));
        parameter.clone()
    }
}
