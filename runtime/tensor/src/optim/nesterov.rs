//! Nesterov's update from separate operations, as MXNet 0.11 built it.

use oomph_diagnosis::OptimizerKind;

use super::common::{Common, Form, Group, Recipe, Update, constructors, optimizer, settings};
use super::groups::{ParamGroup, Setting};
use super::sgd::{VELOCITY, update_fused};
use super::slots::State;
use crate::error::fail;
use crate::tensor::Tensor;

const RECIPE: Recipe = Recipe {
    name: "UnfusedNesterov",
    kind: OptimizerKind::UnfusedNesterov,
    defaults: &[(Setting::Momentum, 0.9), (Setting::WeightDecay, 0.0)],
    slots: |_| &[VELOCITY],
};

/// What [`SGD`](super::SGD) with `nesterov` computes, with the temporaries of MXNet 0.11: a copy of
/// the gradient, and beside it three products of the parameter's size, one after another.
#[derive(Debug)]
pub struct UnfusedNesterov {
    common: Common,
    /// How many parameters are updated together.
    in_flight: usize,
}

impl UnfusedNesterov {
    constructors! {
        /// With a momentum of 0.9, no weight decay, and one update at a time.
    }

    settings! {
        /// Sets how much of the last step's velocity carries over.
        momentum: Momentum;
        /// Adds this multiple of each parameter to its gradient.
        weight_decay: WeightDecay;
    }

    /// Lets the updates of so many parameters advance together, each with its temporaries. That is
    /// a model of an asynchronous engine; the results stay the same.
    #[track_caller]
    pub fn set_in_flight(&mut self, updates: usize) {
        if updates == 0 {
            fail!(InvalidInput, RECIPE.name, "needs at least one update in flight");
        }
        self.in_flight = updates;
    }

    #[track_caller]
    fn from_groups(groups: Vec<ParamGroup>, lr: f64) -> Self {
        Self { common: Common::new(RECIPE, groups, lr), in_flight: 1 }
    }

    fn update(&mut self) {
        self.common.each_group(&mut |group, state| {
            // Its lean form is SGD's fused kernel, which computes the same.
            if group.form == Form::Fused {
                let nesterov = true;
                return update_fused(group, state, nesterov);
            }
            group.make_state(state, &[VELOCITY]);
            for batch in group.batches_of(self.in_flight) {
                update_together(group, state, &batch);
            }
        });
    }
}

optimizer!(UnfusedNesterov);

fn update_together(group: &Group<'_>, state: &[State], batch: &[Update<'_>]) {
    let momentum = group.get(Setting::Momentum);
    let weights: Vec<Tensor> = batch.iter().map(|update| update.parameter.clone()).collect();
    let velocities: Vec<Tensor> =
        batch.iter().map(|update| state[update.index].get(VELOCITY).clone()).collect();
    let grads: Vec<Tensor> = batch.iter().map(|update| update.grad.copy()).collect();

    add_products(&grads, group.get(Setting::WeightDecay), &weights);
    for (velocity, grad) in velocities.iter().zip(&grads) {
        velocity.mul_(momentum).add_(grad);
    }
    add_products(&grads, momentum, &velocities);
    add_products(&weights, -group.get(Setting::Lr), &grads);
}

/// `target += factor * source` for each pair, where all products exist before any is added.
fn add_products(targets: &[Tensor], factor: f64, sources: &[Tensor]) {
    let products: Vec<Tensor> = sources.iter().map(|source| source * factor).collect();
    for (target, product) in targets.iter().zip(products) {
        target.add_(product);
    }
}
