//! RMSprop.

use oomph_kernels::UpdateRule;

use super::Optimizer;
use super::common::{Common, Update, forms, methods, settings};
use crate::Tensor;

/// RMSprop. From its first step on, it keeps one tensor for each parameter, and with momentum two.
/// PyTorch's has no fused form.
#[derive(Debug, crate::Holds)]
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
        let common = Common::new("RMSprop", parameters, lr);
        let none = vec![None; common.parameters.len()];
        Self {
            common,
            mean_squares: none.clone(),
            velocities: none,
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
}

impl RMSprop {
    #[track_caller]
    fn update(&mut self) {
        let Self { ref common, alpha, eps, momentum, .. } = *self;
        common.make_state(&mut self.mean_squares, |zeros| zeros());
        if momentum != 0.0 {
            common.make_state(&mut self.velocities, |zeros| zeros());
        }
        // In PyTorch's loop, one parameter's denominator lives until the next one's exists.
        let mut denominator = None;
        common.in_groups(|group| {
            // The roots, and any decayed gradients.
            let _temporaries = common.prepare(group, 1 + usize::from(common.weight_decay != 0.0));
            for Update { index, parameter, grad } in group {
                let mean_square = self.mean_squares[*index].as_ref().expect("the state was made");
                let velocity = self.velocities[*index].as_ref().filter(|_| momentum != 0.0);
                if !common.is_single_tensor() {
                    let rule =
                        UpdateRule::RootOfSquares { shares: [alpha, 1.0 - alpha], eps, momentum };
                    common.kernel(rule).run(
                        parameter,
                        grad,
                        &[&[mean_square], velocity.as_slice()].concat(),
                    );
                    continue;
                }
                mean_square.mul_(alpha).addcmul_(grad, &*grad, 1.0 - alpha);
                let root = denominator.insert(mean_square.sqrt().add_(eps));
                match velocity {
                    Some(velocity) => parameter.addcmul_(
                        &velocity.mul_(momentum).addcdiv_(grad, root, 1.0),
                        1,
                        -common.lr,
                    ),
                    None => parameter.addcdiv_(grad, root, -common.lr),
                };
            }
        });
    }
}
