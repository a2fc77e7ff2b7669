//! Adam, with its weight decay in the gradient or apart from it.

use oomph_kernels::UpdateRule;

use super::Optimizer;
use super::common::{Common, Update, forms, methods, settings};
use crate::Tensor;
use crate::ops::FusedStep;

#[derive(Debug, Clone, crate::Holds)]
struct Moments {
    steps: f64,
    mean: Tensor,
    mean_square: Tensor,
}

#[derive(Debug, crate::Holds)]
struct Rule {
    moments: Vec<Option<Moments>>,
    betas: [f64; 2],
    eps: f64,
    /// The decay that shrinks parameters directly.
    weight_decay: f64,
}

impl Rule {
    #[track_caller]
    fn step(&mut self, common: &Common) {
        common.make_state(&mut self.moments, |zeros| Moments {
            steps: 0.0,
            mean: zeros(),
            mean_square: zeros(),
        });
        let (betas @ [beta1, beta2], eps, shrink) =
            (self.betas, self.eps, 1.0 - common.lr * self.weight_decay);
        // In PyTorch's loop, one parameter's denominator lives until the next one's exists.
        let mut denominator = None;
        common.in_groups(|group| {
            // Any decayed gradients are gone before the roots exist.
            let _roots = common.prepare(group, 1);
            for Update { index, parameter, grad } in group {
                let Moments { steps, mean, mean_square } =
                    self.moments[*index].as_mut().expect("the state was made");
                *steps += 1.0;
                let (step_size, correction) =
                    (common.lr / (1.0 - beta1.powf(*steps)), (1.0 - beta2.powf(*steps)).sqrt());
                if !common.is_single_tensor() {
                    let kernel = common.kernel(UpdateRule::Adam { betas, eps, correction });
                    FusedStep { step_size, shrink, ..kernel }.run(
                        parameter,
                        grad,
                        &[mean, mean_square],
                    );
                    continue;
                }
                if shrink != 1.0 {
                    parameter.mul_(shrink);
                }
                mean.lerp_(grad, 1.0 - beta1);
                mean_square.mul_(beta2).addcmul_(grad, &*grad, 1.0 - beta2);
                parameter.addcdiv_(
                    mean,
                    denominator.insert((mean_square.sqrt() / correction).add_(eps)),
                    -step_size,
                );
            }
        });
    }
}

macro_rules! adam {
    ($(#[$doc:meta])* $name:ident, $decay:literal, $(#[$decay_doc:meta])* $part:ident) => {
        $(#[$doc])*
        /// From its first step on, it keeps two tensors for each parameter.
        #[derive(Debug, crate::Holds)]
        pub struct $name {
            common: Common,
            rule: Rule,
        }

        impl $name {
            #[doc = concat!("With betas of 0.9 and 0.999, an `eps` of 1e-8 and a weight decay of ", $decay, ".")]
            #[track_caller]
            pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
                let common = Common::new(stringify!($name), parameters, lr);
                let moments = vec![None; common.parameters.len()];
                Self { common, rule: Rule { moments, betas: [0.9, 0.999], eps: 1e-8, weight_decay: $decay } }
            }

            /// Sets how slowly the means of the gradient and of its square move.
            #[track_caller]
            pub fn betas(mut self, first: f64, second: f64) -> Self {
                self.rule.betas = [self.common.below(1.0, "betas", first), self.common.below(1.0, "betas", second)];
                self
            }

            settings! {
                /// Sets what is added to the denominator.
                eps in rule;
                $(#[$decay_doc])*
                weight_decay in $part;
            }

            forms!();
        }

        impl Optimizer for $name {
            methods!();
        }

        impl $name {
            #[track_caller]
            fn update(&mut self) {
                self.rule.step(&self.common);
            }
        }
    };
}

adam! {
    /// Adam.
    Adam, 0.0,
    /// Adds this multiple of each parameter to its gradient.
    common
}

adam! {
    /// Adam with a weight decay that stays out of the moments.
    AdamW, 0.01,
    /// Shrinks each parameter by this multiple of the learning rate.
    rule
}
