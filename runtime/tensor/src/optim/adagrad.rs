//! Adagrad.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;
use oomph_macros::Holds;

use super::Optimizer;
use super::common::{Common, Form, Update, forms, methods, settings, zero_state};
use crate::tensor::Tensor;

/// Adagrad. From the moment it is made, it keeps one tensor for each parameter.
#[derive(Debug, Holds)]
pub struct Adagrad {
    common: Common,
    /// The sum of the squares of each parameter's gradients.
    squares: Vec<Tensor>,
    eps: f64,
}

impl Adagrad {
    /// With an `eps` of 1e-10 and no weight decay.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
        let common = Common::new(OptimizerKind::Adagrad, parameters, lr);
        let squares = common.parameters.iter().map(zero_state).collect();
        Self { common, squares, eps: 1e-10 }
    }

    settings! {
        /// Sets what is added to the denominator.
        eps;
        /// Adds this multiple of each parameter to its gradient.
        weight_decay in common;
    }

    forms!();
}

impl Optimizer for Adagrad {
    methods!();

    fn update_params(&mut self) {
        // PyTorch's foreach form holds the roots and the scaled gradients.
        const TEMPORARIES: usize = 2;
        let Self { ref common, eps, .. } = *self;
        // In PyTorch's loop, one parameter's denominator lives until the next one's exists.
        let mut last_denominator = None;

        for mut group in common.groups() {
            let _temporaries = common.prepare(&mut group, TEMPORARIES);
            for Update { index, parameter, grad } in &group {
                let squares = &self.squares[*index];
                if common.form() == Form::SingleTensor {
                    squares.addcmul_(grad, grad, 1.0);
                    let denominator = last_denominator.insert(squares.sqrt().add_(eps));
                    parameter.addcdiv_(grad, denominator, -common.lr);
                } else {
                    let rule = UpdateRule::RootOfSquares { shares: [1.0; 2], eps, momentum: 0.0 };
                    common.kernel(rule).run(parameter, grad, &[squares]);
                }
            }
        }
    }
}
