//! Adam, with its weight decay in the gradient or apart from it.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;

use super::common::{
    Common, Form, Group, Recipe, Update, constructors, forms, optimizer, settings,
};
use super::groups::{ParamGroup, Setting};
use super::slots::{Contents, Slot, State};
use crate::ops::FusedStep;
use crate::tensor::Tensor;

/// The moving mean of the gradient.
const MEAN: Slot = Slot::new("exp_avg", Contents::LikeParameter);
/// The moving mean of its square.
const MEAN_SQUARE: Slot = Slot::new("exp_avg_sq", Contents::LikeParameter);

/// How the weight decay acts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decay {
    InGradient,
    /// It shrinks the parameters directly.
    Apart,
}

/// The numbers of one parameter's step.
pub(super) struct Coefficients {
    betas: [f64; 2],
    eps: f64,
    step_size: f64,
    correction: f64,
    weight_decay: f64,
    shrink: f64,
}

impl Decay {
    fn in_gradient(self, group: &Group<'_>) -> f64 {
        if self == Self::InGradient { group.get(Setting::WeightDecay) } else { 0.0 }
    }
}

impl Coefficients {
    /// Counts another step of a parameter.
    pub(super) fn advance(group: &Group<'_>, decay: Decay, state: &mut State) -> Self {
        state.steps += 1;
        let steps = state.steps as f64;
        let lr = group.get(Setting::Lr);
        let betas = [group.get(Setting::FirstBeta), group.get(Setting::SecondBeta)];
        let weight_decay = decay.in_gradient(group);
        Self {
            betas,
            eps: group.get(Setting::Eps),
            // Both means started from zero, which these two make up for.
            step_size: lr / (1.0 - betas[0].powf(steps)),
            correction: (1.0 - betas[1].powf(steps)).sqrt(),
            weight_decay,
            shrink: 1.0 - lr * (group.get(Setting::WeightDecay) - weight_decay),
        }
    }

    pub(super) fn kernel(self) -> FusedStep {
        let Self { betas, eps, step_size, correction, weight_decay, shrink } = self;
        let rule = UpdateRule::Adam { betas, eps, correction };
        FusedStep { rule, step_size, weight_decay, shrink }
    }
}

fn update_group(group: &Group<'_>, state: &mut [State], decay: Decay) {
    // PyTorch's foreach form holds the roots. Any decayed gradients are gone before they exist.
    const TEMPORARIES: usize = 1;
    group.make_state(state, &[MEAN, MEAN_SQUARE]);
    // In PyTorch's loop, one parameter's denominator lives until the next one's exists.
    let mut last_denominator = None;

    for mut batch in group.batches() {
        let _temporaries = group.prepare(&mut batch, decay.in_gradient(group), TEMPORARIES);
        for Update { index, parameter, grad } in &batch {
            let coefficients = Coefficients::advance(group, decay, &mut state[*index]);
            let mean = state[*index].get(MEAN);
            let mean_square = state[*index].get(MEAN_SQUARE);
            if group.form != Form::SingleTensor {
                coefficients.kernel().run(parameter, grad, &[mean, mean_square]);
                continue;
            }

            let Coefficients { betas: [beta1, beta2], eps, step_size, correction, shrink, .. } =
                coefficients;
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

/// The constructors and setters of any form of Adam, given its default weight decay.
macro_rules! adam_settings {
    ($(#[$decay_doc:meta])* $decay:literal) => {
        const DEFAULTS: &'static [(Setting, f64)] = &[
            (Setting::FirstBeta, 0.9),
            (Setting::SecondBeta, 0.999),
            (Setting::Eps, 1e-8),
            (Setting::WeightDecay, $decay),
        ];

        constructors! {
            #[doc = concat!("With betas of 0.9 and 0.999, an `eps` of 1e-8 and a weight decay of ", $decay, ".")]
        }

        /// Sets how slowly the means of the gradient and of its square move.
        #[track_caller]
        pub fn betas(mut self, first: f64, second: f64) -> Self {
            self.common.set_default(Setting::FirstBeta, first);
            self.common.set_default(Setting::SecondBeta, second);
            self
        }

        settings! {
            /// Sets what is added to the denominator.
            eps: Eps;
            $(#[$decay_doc])*
            weight_decay: WeightDecay;
        }
    };
}
pub(super) use adam_settings;

/// Defines an optimizer, given its name, how its weight decay acts, and that decay's default.
macro_rules! adam {
    ($(#[$doc:meta])* $name:ident, $acts:ident, $(#[$decay_doc:meta])* $decay:literal) => {
        $(#[$doc])*
        /// From its first step on, it keeps two tensors for each parameter.
        #[derive(Debug)]
        pub struct $name {
            common: Common,
        }

        impl $name {
            adam_settings!($(#[$decay_doc])* $decay);
            forms!();

            #[track_caller]
            fn from_groups(groups: Vec<ParamGroup>, lr: f64) -> Self {
                let recipe = Recipe {
                    name: stringify!($name),
                    kind: OptimizerKind::$name,
                    defaults: Self::DEFAULTS,
                    slots: |_| &[MEAN, MEAN_SQUARE],
                };
                Self { common: Common::new(recipe, groups, lr) }
            }

            fn update(&mut self) {
                self.common.each_group(&mut |group, state| update_group(group, state, Decay::$acts));
            }
        }

        optimizer!($name);
    };
}

adam! {
    /// Adam.
    Adam, InGradient,
    /// Adds this multiple of each parameter to its gradient.
    0.0
}

adam! {
    /// Adam with a weight decay that stays out of the moments.
    AdamW, Apart,
    /// Shrinks each parameter by this multiple of the learning rate.
    0.01
}
