//! Adam, with its weight decay in the gradient or apart from it.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;
use oomph_macros::Holds;

use super::Optimizer;
use super::common::{Common, Form, Update, forms, methods, settings, zero_state};
use crate::ops::FusedStep;
use crate::tensor::Tensor;

/// The state of one parameter.
#[derive(Debug, Clone, Holds)]
struct Moments {
    steps: f64,
    /// The moving mean of the gradient.
    mean: Tensor,
    /// The moving mean of its square.
    mean_square: Tensor,
}

impl Moments {
    fn new(parameter: &Tensor) -> Self {
        Self { steps: 0.0, mean: zero_state(parameter), mean_square: zero_state(parameter) }
    }
}

/// The update that both optimizers share.
#[derive(Debug, Holds)]
struct Rule {
    moments: Vec<Option<Moments>>,
    betas: [f64; 2],
    eps: f64,
    /// The decay that shrinks parameters directly.
    weight_decay: f64,
}

impl Rule {
    fn update(&mut self, common: &Common) {
        // PyTorch's foreach form holds the roots. Any decayed gradients are gone before they exist.
        const TEMPORARIES: usize = 1;
        common.make_state(&mut self.moments, Moments::new);
        let Self { betas, eps, .. } = *self;
        let [beta1, beta2] = betas;
        let shrink = 1.0 - common.lr * self.weight_decay;
        // In PyTorch's loop, one parameter's denominator lives until the next one's exists.
        let mut last_denominator = None;

        for mut group in common.groups() {
            let _temporaries = common.prepare(&mut group, TEMPORARIES);
            for Update { index, parameter, grad } in &group {
                let Moments { steps, mean, mean_square } =
                    self.moments[*index].as_mut().expect("the state was made");
                *steps += 1.0;
                // Both means started from zero, which these two make up for.
                let step_size = common.lr / (1.0 - beta1.powf(*steps));
                let correction = (1.0 - beta2.powf(*steps)).sqrt();

                if common.form() != Form::SingleTensor {
                    let rule = UpdateRule::Adam { betas, eps, correction };
                    let kernel = FusedStep { step_size, shrink, ..common.kernel(rule) };
                    kernel.run(parameter, grad, &[mean, mean_square]);
                    continue;
                }

                if shrink != 1.0 {
                    parameter.mul_(shrink);
                }
                mean.lerp_(grad, 1.0 - beta1);
                mean_square.mul_(beta2).addcmul_(grad, grad, 1.0 - beta2);
                let denominator = (mean_square.sqrt() / correction).add_(eps);
                parameter.addcdiv_(mean, last_denominator.insert(denominator), -step_size);
            }
        }
    }
}

/// Defines an optimizer, given its name, its default weight decay,
/// and the field that takes the decay.
macro_rules! adam {
    ($(#[$doc:meta])* $name:ident, $decay:literal, $(#[$decay_doc:meta])* $part:ident) => {
        $(#[$doc])*
        /// From its first step on, it keeps two tensors for each parameter.
        #[derive(Debug, Holds)]
        pub struct $name {
            common: Common,
            rule: Rule,
        }

        impl $name {
            #[doc = concat!("With betas of 0.9 and 0.999, an `eps` of 1e-8 and a weight decay of ", $decay, ".")]
            #[track_caller]
            pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
                let common = Common::new(OptimizerKind::$name, parameters, lr);
                let moments = vec![None; common.parameters.len()];
                let rule = Rule { moments, betas: [0.9, 0.999], eps: 1e-8, weight_decay: $decay };
                Self { common, rule }
            }

            /// Sets how slowly the means of the gradient and of its square move.
            #[track_caller]
            pub fn betas(mut self, first: f64, second: f64) -> Self {
                let first = self.common.below(1.0, "betas", first);
                let second = self.common.below(1.0, "betas", second);
                self.rule.betas = [first, second];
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

            fn update_params(&mut self) {
                self.rule.update(&self.common);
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
