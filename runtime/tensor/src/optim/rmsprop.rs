//! RMSprop.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;

use super::common::{
    Common, Form, Group, Recipe, Update, constructors, forms, optimizer, settings,
};
use super::groups::{ParamGroup, Setting};
use super::slots::{Contents, Slot, State};
use crate::tensor::Tensor;

const MEAN_SQUARE: Slot = Slot::new("square_avg", Contents::LikeParameter);
const VELOCITY: Slot =
    Slot { is_optional: true, ..Slot::new("momentum_buffer", Contents::LikeParameter) };

const RECIPE: Recipe = Recipe {
    name: "RMSprop",
    kind: OptimizerKind::RmsProp,
    defaults: &[
        (Setting::Alpha, 0.99),
        (Setting::Eps, 1e-8),
        (Setting::Momentum, 0.0),
        (Setting::WeightDecay, 0.0),
    ],
    slots: |_| &[MEAN_SQUARE, VELOCITY],
};

/// RMSprop. From its first step on, it keeps one tensor for each parameter, and with momentum two.
/// PyTorch's has no fused form.
#[derive(Debug)]
pub struct RMSprop {
    common: Common,
}

impl RMSprop {
    constructors! {
        /// With an `alpha` of 0.99, an `eps` of 1e-8, no momentum and no weight decay.
    }

    settings! {
        /// Sets how slowly the mean of the gradient's square moves.
        alpha: Alpha;
        /// Sets what is added to the denominator.
        eps: Eps;
        /// Sets how much of the last step's velocity carries over.
        momentum: Momentum;
        /// Adds this multiple of each parameter to its gradient.
        weight_decay: WeightDecay;
    }

    forms!();

    #[track_caller]
    fn from_groups(groups: Vec<ParamGroup>, lr: f64) -> Self {
        Self { common: Common::new(RECIPE, groups, lr) }
    }

    fn update(&mut self) {
        self.common.each_group(&mut update_group);
    }
}

optimizer!(RMSprop);

fn update_group(group: &Group<'_>, state: &mut [State]) {
    let lr = group.get(Setting::Lr);
    let alpha = group.get(Setting::Alpha);
    let eps = group.get(Setting::Eps);
    let momentum = group.get(Setting::Momentum);
    let weight_decay = group.get(Setting::WeightDecay);
    let has_momentum = momentum != 0.0;
    group.make_state(state, &[MEAN_SQUARE]);
    if has_momentum {
        group.make_state(state, &[VELOCITY]);
    }
    // PyTorch's foreach form holds the roots, and any decayed gradients.
    let temporaries = if weight_decay == 0.0 { 1 } else { 2 };
    // In PyTorch's loop, one parameter's denominator lives until the next one's exists.
    let mut last_denominator = None;

    for mut batch in group.batches() {
        let _temporaries = group.prepare(&mut batch, weight_decay, temporaries);
        for Update { index, parameter, grad } in &batch {
            let mean_square = state[*index].get(MEAN_SQUARE);
            let velocity = has_momentum.then(|| state[*index].get(VELOCITY));
            if group.form != Form::SingleTensor {
                let shares = [alpha, 1.0 - alpha];
                let rule = UpdateRule::RootOfSquares { shares, eps, momentum };
                let state = [&[mean_square], velocity.as_slice()].concat();
                group.kernel(rule).run(parameter, grad, &state);
                continue;
            }

            mean_square.mul_(alpha).addcmul_(grad, grad, 1.0 - alpha);
            let denominator = last_denominator.insert(mean_square.sqrt().add_(eps));
            if let Some(velocity) = velocity {
                velocity.mul_(momentum).addcdiv_(grad, denominator, 1.0);
                parameter.addcmul_(velocity, 1, -lr);
            } else {
                parameter.addcdiv_(grad, denominator, -lr);
            }
        }
    }
}
