//! Adagrad.

use oomph_kernels::UpdateRule;

use super::Optimizer;
use super::common::{Common, Update, as_state, forms, methods, settings};
use crate::Tensor;

/// Adagrad. From the moment it is made, it keeps one tensor for each parameter.
#[derive(Debug, crate::Holds)]
pub struct Adagrad {
    common: Common,
    squares: Vec<Tensor>,
    eps: f64,
}

impl Adagrad {
    /// With an `eps` of 1e-10 and no weight decay.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
        let common = Common::new("Adagrad", parameters, lr);
        let squares =
            common.parameters.iter().map(|parameter| as_state(parameter.zeros_like())).collect();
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
}

impl Adagrad {
    #[track_caller]
    fn update(&mut self) {
        let (common, eps) = (&self.common, self.eps);
        // In PyTorch's loop, one parameter's denominator lives until the next one's exists.
        let mut denominator = None;
        common.in_groups(|group| {
            // The roots and the scaled gradients.
            let _temporaries = common.prepare(group, 2);
            for Update { index, parameter, grad } in group {
                let squares = &self.squares[*index];
                if common.is_single_tensor() {
                    squares.addcmul_(grad, &*grad, 1.0);
                    parameter.addcdiv_(
                        grad,
                        denominator.insert(squares.sqrt().add_(eps)),
                        -common.lr,
                    );
                } else {
                    let rule = UpdateRule::RootOfSquares { shares: [1.0; 2], eps, momentum: 0.0 };
                    common.kernel(rule).run(parameter, grad, &[squares]);
                }
            }
        });
    }
}
