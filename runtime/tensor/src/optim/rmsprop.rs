//! RMSprop.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;
use oomph_macros::Holds;

use super::Optimizer;
use super::common::{Common, Form, Update, forms, methods, settings, zero_state};
use crate::tensor::Tensor;

/// RMSprop. From its first step on, it keeps one tensor for each parameter, and with momentum two.
/// PyTorch's has no fused form.
#[derive(Debug, Holds)]
pub struct RMSprop {
    common: Common,
    mean_squares: Vec<Option<Tensor>>,
    velocities: Vec<Option<Tensor>>,
    alpha: f64,
    eps: f64,
    momentum: f64,
}

impl RMSprop {
    /// With an `alpha` of 0.99, an `eps` of 1e-8, no momentum and no weight decay.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
        let common = Common::new(OptimizerKind::RmsProp, parameters, lr);
        let no_state = vec![None; common.parameters.len()];
        Self {
            common,
            mean_squares: no_state.clone(),
            velocities: no_state,
            alpha: 0.99,
            eps: 1e-8,
            momentum: 0.0,
        }
    }

    settings! {
        /// Sets how slowly the mean of the gradient's square moves.
        alpha;
        /// Sets what is added to the denominator.
        eps;
        /// Sets how much of the last step's velocity carries over.
        momentum;
        /// Adds this multiple of each parameter to its gradient.
        weight_decay in common;
    }

    forms!();
}

impl Optimizer for RMSprop {
    methods!();

    fn update_params(&mut self) {
        let Self { ref common, alpha, eps, momentum, .. } = *self;
        let has_momentum = momentum != 0.0;
        common.make_state(&mut self.mean_squares, zero_state);
        if has_momentum {
            common.make_state(&mut self.velocities, zero_state);
        }
        // PyTorch's foreach form holds the roots, and any decayed gradients.
        let temporaries = if common.weight_decay == 0.0 { 1 } else { 2 };
        // In PyTorch's loop, one parameter's denominator lives until the next one's exists.
        let mut last_denominator = None;

        for mut group in common.groups() {
            let _temporaries = common.prepare(&mut group, temporaries);
            for Update { index, parameter, grad } in &group {
                let mean_square = self.mean_squares[*index].as_ref().expect("the state was made");
                let velocity = if has_momentum { self.velocities[*index].as_ref() } else { None };
                if common.form() != Form::SingleTensor {
                    let shares = [alpha, 1.0 - alpha];
                    let rule = UpdateRule::RootOfSquares { shares, eps, momentum };
                    let state = [&[mean_square], velocity.as_slice()].concat();
                    common.kernel(rule).run(parameter, grad, &state);
                    continue;
                }

                mean_square.mul_(alpha).addcmul_(grad, grad, 1.0 - alpha);
                let denominator = last_denominator.insert(mean_square.sqrt().add_(eps));
                if let Some(velocity) = velocity {
                    velocity.mul_(momentum).addcdiv_(grad, denominator, 1.0);
                    parameter.addcmul_(velocity, 1, -common.lr);
                } else {
                    parameter.addcdiv_(grad, denominator, -common.lr);
                }
            }
        }
    }
}
