//! Adagrad.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;

use super::common::{
    Common, Form, Group, Recipe, Update, constructors, forms, optimizer, settings,
};
use super::groups::{ParamGroup, Setting};
use super::slots::{Contents, Slot, State};
use crate::tensor::Tensor;

/// The sum of the squares of a parameter's gradients.
const SQUARES: Slot = Slot::new("sum", Contents::LikeParameter);

const RECIPE: Recipe = Recipe {
    name: "Adagrad",
    kind: OptimizerKind::Adagrad,
    defaults: &[(Setting::Eps, 1e-10), (Setting::WeightDecay, 0.0)],
    slots: |_| &[SQUARES],
};

/// Adagrad. From the moment it is made, it keeps one tensor for each parameter.
#[derive(Debug)]
pub struct Adagrad {
    common: Common,
}

impl Adagrad {
    constructors! {
        /// With an `eps` of 1e-10 and no weight decay.
    }

    settings! {
        /// Sets what is added to the denominator.
        eps: Eps;
        /// Adds this multiple of each parameter to its gradient.
        weight_decay: WeightDecay;
    }

    forms!();

    #[track_caller]
    fn from_groups(groups: Vec<ParamGroup>, lr: f64) -> Self {
        let mut common = Common::new(RECIPE, groups, lr);
        for (state, parameter) in common.state.iter_mut().zip(&common.parameters) {
            state.make(&[SQUARES], parameter);
        }
        Self { common }
    }

    fn update(&mut self) {
        self.common.each_group(&mut update_group);
    }
}

optimizer!(Adagrad);

fn update_group(group: &Group<'_>, state: &mut [State]) {
    // PyTorch's foreach form holds the roots and the scaled gradients.
    const TEMPORARIES: usize = 2;
    // A group that was added later has no state yet.
    group.make_state(state, &[SQUARES]);
    let eps = group.get(Setting::Eps);
    // In PyTorch's loop, one parameter's denominator lives until the next one's exists.
    let mut last_denominator = None;

    for mut batch in group.batches() {
        let _temporaries = group.prepare(&mut batch, group.get(Setting::WeightDecay), TEMPORARIES);
        for Update { index, parameter, grad } in &batch {
            let squares = state[*index].get(SQUARES);
            if group.form == Form::SingleTensor {
                squares.addcmul_(grad, grad, 1.0);
                let denominator = last_denominator.insert(squares.sqrt().add_(eps));
                parameter.addcdiv_(grad, denominator, -group.get(Setting::Lr));
            } else {
                let rule = UpdateRule::RootOfSquares { shares: [1.0; 2], eps, momentum: 0.0 };
                group.kernel(rule).run(parameter, grad, &[squares]);
            }
        }
    }
}
