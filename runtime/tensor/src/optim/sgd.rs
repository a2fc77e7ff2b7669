//! Stochastic gradient descent.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;

use super::common::{Common, Form, Group, Recipe, constructors, forms, optimizer, settings};
use super::groups::{ParamGroup, Setting};
use super::slots::{Contents, Slot, State};
use crate::error::fail;
use crate::tensor::Tensor;

pub(super) const VELOCITY: Slot = Slot::new("momentum_buffer", Contents::LikeParameter);

const RECIPE: Recipe = Recipe {
    name: "SGD",
    kind: OptimizerKind::Sgd,
    defaults: &[(Setting::Momentum, 0.0), (Setting::WeightDecay, 0.0)],
    slots: |_| &[VELOCITY],
};

/// Stochastic gradient descent. With momentum, it keeps one tensor for each parameter.
#[derive(Debug)]
pub struct SGD {
    common: Common,
    nesterov: bool,
}

impl SGD {
    constructors! {
        /// Plain descent, with no momentum and no weight decay.
    }

    settings! {
        /// Sets how much of the last step's velocity carries over.
        momentum: Momentum;
        /// Adds this multiple of each parameter to its gradient.
        weight_decay: WeightDecay;
    }

    /// Chooses Nesterov's form of momentum.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    forms!();

    #[track_caller]
    fn from_groups(groups: Vec<ParamGroup>, lr: f64) -> Self {
        Self { common: Common::new(RECIPE, groups, lr), nesterov: false }
    }

    fn update(&mut self) {
        let Self { ref mut common, nesterov } = *self;
        let mut settings = common.groups.iter().map(|members| common.settings_of(members));
        if nesterov && settings.all(|settings| settings[&Setting::Momentum] == 0.0) {
            fail!(InvalidInput, "SGD", "needs a momentum for `nesterov`");
        }
        common.each_group(&mut |group, state| match group.form {
            Form::Fused if group.get(Setting::Momentum) == 0.0 => descend_fused(group),
            Form::Fused => update_fused(group, state, nesterov),
            Form::Foreach | Form::SingleTensor => update_unfused(group, state, nesterov),
        });
    }
}

optimizer!(SGD);

fn descend_fused(group: &Group<'_>) {
    for update in group.updates() {
        group.kernel(UpdateRule::Descent).run(update.parameter, &update.grad, &[]);
    }
}

pub(super) fn update_fused(group: &Group<'_>, state: &mut [State], nesterov: bool) {
    group.make_state(state, &[VELOCITY]);
    let rule = UpdateRule::Momentum { momentum: group.get(Setting::Momentum), nesterov };
    for update in group.updates() {
        group.kernel(rule).run(
            update.parameter,
            &update.grad,
            &[state[update.index].get(VELOCITY)],
        );
    }
}

fn update_unfused(group: &Group<'_>, state: &mut [State], nesterov: bool) {
    let momentum = group.get(Setting::Momentum);
    let is_foreach = group.form == Form::Foreach;
    for mut batch in group.batches() {
        group.decay(&mut batch, group.get(Setting::WeightDecay));
        // PyTorch's foreach form keeps its list of gradients until all velocities exist.
        let mut decayed = Vec::new();
        if is_foreach {
            decayed.extend(batch.iter().map(|update| update.grad.clone()));
        }

        if momentum != 0.0 {
            for update in &mut batch {
                let velocity = advance(&mut state[update.index], momentum, &update.grad);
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
        for update in &batch {
            update.parameter.addcmul_(&update.grad, 1, -group.get(Setting::Lr));
        }
    }
}

/// Adds a gradient to a velocity, and returns the velocity. The first is a copy of the gradient.
fn advance(state: &mut State, momentum: f64, grad: &Tensor) -> Tensor {
    if let Some(velocity) = state.find(VELOCITY) {
        return velocity.mul_(momentum).add_(grad);
    }
    state.insert(VELOCITY, grad.copy());
    state.get(VELOCITY).clone()
}
