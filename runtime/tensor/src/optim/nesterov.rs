//! Nesterov's update from separate operations, as MXNet 0.11 built it.

use oomph_kernels::UpdateRule;

use super::Optimizer;
use super::common::{Common, Update, methods, settings};
use crate::Tensor;
use crate::error::fail;

/// What [`SGD`](super::SGD) with `nesterov` computes, with the temporaries of MXNet 0.11: a copy of
/// the gradient, and beside it three products of the parameter's size, one after another.
#[derive(Debug, crate::Holds)]
pub struct UnfusedNesterov {
    common: Common,
    velocities: Vec<Option<Tensor>>,
    momentum: f64,
    in_flight: usize,
}

impl UnfusedNesterov {
    /// With a momentum of 0.9, no weight decay, and one update at a time.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
        let common = Common::new("UnfusedNesterov", parameters, lr);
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
            fail!(InvalidInput, self.common.name, "needs at least one update in flight");
        }
        self.in_flight = updates;
    }
}

/// `target += factor * source` for each pair, where all products exist before any is added.
fn add_products(targets: &[Tensor], factor: f64, sources: &[Tensor]) {
    let products = Vec::from_iter(sources.iter().map(|source| source * factor));
    targets.iter().zip(products).for_each(|(target, product)| _ = target.add_(product));
}

impl Optimizer for UnfusedNesterov {
    methods!();
}

impl UnfusedNesterov {
    #[track_caller]
    fn update(&mut self) {
        let Self { ref common, momentum, .. } = *self;
        common.make_state(&mut self.velocities, |zeros| zeros());
        if common.fused {
            let rule = UpdateRule::Momentum { momentum, nesterov: true };
            return common.in_groups_of(1, |group| {
                let Update { index, parameter, grad } = &group[0];
                common.kernel(rule).run(
                    parameter,
                    grad,
                    self.velocities[*index].as_ref().as_slice(),
                );
            });
        }
        common.in_groups_of(self.in_flight, |group| {
            let each =
                |part: &dyn Fn(&Update<'_>) -> Tensor| Vec::from_iter(group.iter().map(part));
            let weights = each(&|update| update.parameter.clone());
            let velocities =
                each(&|update| self.velocities[update.index].clone().expect("the state was made"));
            let grads = each(&|update| update.grad.copy());
            add_products(&grads, common.weight_decay, &weights);
            velocities
                .iter()
                .zip(&grads)
                .for_each(|(velocity, grad)| _ = velocity.mul_(momentum).add_(grad));
            add_products(&grads, momentum, &velocities);
            add_products(&weights, -common.lr, &grads);
        });
    }
}
