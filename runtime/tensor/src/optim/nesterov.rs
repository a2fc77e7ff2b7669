//! Nesterov's update from separate operations, as MXNet 0.11 built it.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;
use oomph_macros::Holds;

use super::Optimizer;
use super::common::{Common, Form, Update, methods, settings, zero_state};
use crate::error::fail;
use crate::tensor::Tensor;

/// What [`SGD`](super::SGD) with `nesterov` computes, with the temporaries of MXNet 0.11: a copy of
/// the gradient, and beside it three products of the parameter's size, one after another.
#[derive(Debug, Holds)]
pub struct UnfusedNesterov {
    common: Common,
    velocities: Vec<Option<Tensor>>,
    momentum: f64,
    /// How many parameters are updated together.
    in_flight: usize,
}

impl UnfusedNesterov {
    /// With a momentum of 0.9, no weight decay, and one update at a time.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
        let common = Common::new(OptimizerKind::UnfusedNesterov, parameters, lr);
        Self {
            velocities: vec![None; common.parameters.len()],
            common,
            momentum: 0.9,
            in_flight: 1,
        }
    }

    settings! {
        /// Sets how much of the last step's velocity carries over.
        momentum;
        /// Adds this multiple of each parameter to its gradient.
        weight_decay in common;
    }

    /// Lets the updates of so many parameters advance together, each with its temporaries. That is
    /// a model of an asynchronous engine; the results stay the same.
    #[track_caller]
    pub fn set_in_flight(&mut self, updates: usize) {
        if updates == 0 {
            fail!(InvalidInput, self.common.kind.name(), "needs at least one update in flight");
        }
        self.in_flight = updates;
    }

    fn velocity(&self, update: &Update<'_>) -> &Tensor {
        self.velocities[update.index].as_ref().expect("the state was made")
    }

    fn update_together(&self, group: &[Update<'_>]) {
        let weights: Vec<Tensor> = group.iter().map(|update| update.parameter.clone()).collect();
        let velocities: Vec<Tensor> =
            group.iter().map(|update| self.velocity(update).clone()).collect();
        let grads: Vec<Tensor> = group.iter().map(|update| update.grad.copy()).collect();

        add_products(&grads, self.common.weight_decay, &weights);
        for (velocity, grad) in velocities.iter().zip(&grads) {
            velocity.mul_(self.momentum).add_(grad);
        }
        add_products(&grads, self.momentum, &velocities);
        add_products(&weights, -self.common.lr, &grads);
    }
}

/// `target += factor * source` for each pair, where all products exist before any is added.
fn add_products(targets: &[Tensor], factor: f64, sources: &[Tensor]) {
    let products: Vec<Tensor> = sources.iter().map(|source| source * factor).collect();
    for (target, product) in targets.iter().zip(products) {
        target.add_(product);
    }
}

impl Optimizer for UnfusedNesterov {
    methods!();

    fn update_params(&mut self) {
        self.common.make_state(&mut self.velocities, zero_state);
        // Its lean form is SGD's fused kernel, which computes the same.
        if self.common.form() == Form::Fused {
            let rule = UpdateRule::Momentum { momentum: self.momentum, nesterov: true };
            for update in self.common.updates() {
                let velocity = self.velocity(&update);
                self.common.kernel(rule).run(update.parameter, &update.grad, &[velocity]);
            }
            return;
        }
        for group in self.common.groups_of(self.in_flight) {
            self.update_together(&group);
        }
    }
}
