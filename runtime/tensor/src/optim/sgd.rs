//! Stochastic gradient descent.

use oomph_kernels::UpdateRule;

use super::Optimizer;
use super::common::{Common, as_state, forms, methods, settings};
use crate::Tensor;
use crate::error::fail;

/// Stochastic gradient descent. With momentum, it keeps one tensor for each parameter.
#[derive(Debug, crate::Holds)]
pub struct SGD {
    common: Common,
    velocities: Vec<Option<Tensor>>,
    momentum: f64,
    nesterov: bool,
}

impl SGD {
    /// Plain descent, with no momentum and no weight decay.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
        let common = Common::new("SGD", parameters, lr);
        Self {
            velocities: vec![None; common.parameters.len()],
            common,
            momentum: 0.0,
            nesterov: false,
        }
    }

    settings! {
        /// Sets how much of the last step's velocity carries over.
        momentum;
        /// Adds this multiple of each parameter to its gradient.
        weight_decay in common;
    }

    /// Chooses Nesterov's form of momentum.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    forms!();

    #[track_caller]
    fn fused_step(&mut self) {
        let Self { common, velocities, momentum, nesterov } = self;
        let mut rule = UpdateRule::Descent;
        if *momentum != 0.0 {
            common.make_state(velocities, |zeros| zeros());
            rule = UpdateRule::Momentum { momentum: *momentum, nesterov: *nesterov };
        }
        common.in_groups(|group| {
            for update in group {
                let velocity = velocities[update.index].as_ref().filter(|_| *momentum != 0.0);
                common.kernel(rule).run(update.parameter, &update.grad, velocity.as_slice());
            }
        });
    }
}

impl Optimizer for SGD {
    methods!();
}

impl SGD {
    #[track_caller]
    fn update(&mut self) {
        if self.nesterov && self.momentum == 0.0 {
            fail!(InvalidInput, "SGD", "needs a momentum for `nesterov`");
        }
        if self.common.fused {
            return self.fused_step();
        }
        self.common.in_groups(|group| {
            self.common.decay(group);
            // PyTorch's foreach form keeps its list of gradients until all velocities exist.
            let _decayed = Vec::from_iter(
                group.iter().filter(|_| self.common.foreach).map(|update| update.grad.clone()),
            );
            for update in group.iter_mut().filter(|_| self.momentum != 0.0) {
                let velocity = match &mut self.velocities[update.index] {
                    Some(velocity) => velocity.mul_(self.momentum).add_(&update.grad),
                    none => none.insert(as_state(update.grad.copy())).clone(),
                };
                update.grad = match (self.nesterov, self.common.foreach) {
                    (false, _) => velocity,
                    // As in PyTorch, the foreach form overwrites the gradient.
                    (true, true) => update.grad.addcmul_(&velocity, 1, self.momentum),
                    (true, false) => update.grad.add_scaled(&velocity, self.momentum),
                };
            }
            for update in group {
                update.parameter.addcmul_(&update.grad, 1, -self.common.lr);
            }
        });
    }
}
