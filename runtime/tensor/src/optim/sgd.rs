//! Stochastic gradient descent.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;
use oomph_macros::Holds;

use super::Optimizer;
use super::common::{Common, Form, forms, methods, settings, zero_state};
use super::state::as_state;
use crate::error::fail;
use crate::tensor::Tensor;

/// Stochastic gradient descent. With momentum, it keeps one tensor for each parameter.
#[derive(Debug, Holds)]
pub struct SGD {
    common: Common,
    velocities: Vec<Option<Tensor>>,
    momentum: f64,
    nesterov: bool,
}

impl SGD {
    /// Plain descent, with no momentum and no weight decay.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
        let common = Common::new(OptimizerKind::Sgd, parameters, lr);
        Self {
            velocities: vec![None; common.parameters.len()],
            common,
            momentum: 0.0,
            nesterov: false,
        }
    }

    settings! {
        /// Sets how much of the last step's velocity carries over.
        momentum;
        /// Adds this multiple of each parameter to its gradient.
        weight_decay in common;
    }

    /// Chooses Nesterov's form of momentum.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    forms!();

    fn update_fused(&mut self) {
        let Self { ref common, momentum, nesterov, .. } = *self;
        if momentum == 0.0 {
            for update in common.updates() {
                common.kernel(UpdateRule::Descent).run(update.parameter, &update.grad, &[]);
            }
            return;
        }

        common.make_state(&mut self.velocities, zero_state);
        let rule = UpdateRule::Momentum { momentum, nesterov };
        for update in common.updates() {
            let velocity = self.velocities[update.index].as_ref().expect("the state was made");
            common.kernel(rule).run(update.parameter, &update.grad, &[velocity]);
        }
    }

    fn update_unfused(&mut self) {
        let Self { ref common, momentum, nesterov, .. } = *self;
        let is_foreach = common.form() == Form::Foreach;
        for mut group in common.groups() {
            common.decay(&mut group);
            // PyTorch's foreach form keeps its list of gradients until all velocities exist.
            let mut decayed = Vec::new();
            if is_foreach {
                decayed.extend(group.iter().map(|update| update.grad.clone()));
            }

            if momentum != 0.0 {
                for update in &mut group {
                    let velocity =
                        advance(&mut self.velocities[update.index], momentum, &update.grad);
                    update.grad = if !nesterov {
                        velocity
                    } else if is_foreach {
                        // As in PyTorch, the foreach form overwrites the gradient.
                        update.grad.addcmul_(&velocity, 1, momentum)
                    } else {
                        update.grad.add_scaled(&velocity, momentum)
                    };
                }
            }
            for update in &group {
                update.parameter.addcmul_(&update.grad, 1, -common.lr);
            }
        }
    }
}

/// Adds a gradient to a velocity, and returns the velocity. The first is a copy of the gradient.
fn advance(velocity: &mut Option<Tensor>, momentum: f64, grad: &Tensor) -> Tensor {
    match velocity {
        Some(velocity) => velocity.mul_(momentum).add_(grad),
        None => velocity.insert(as_state(grad.copy())).clone(),
    }
}

impl Optimizer for SGD {
    methods!();

    fn update_params(&mut self) {
        if self.nesterov && self.momentum == 0.0 {
            fail!(InvalidInput, "SGD", "needs a momentum for `nesterov`");
        }
        match self.common.form() {
            Form::Fused => self.update_fused(),
            Form::Foreach | Form::SingleTensor => self.update_unfused(),
        }
    }
}
