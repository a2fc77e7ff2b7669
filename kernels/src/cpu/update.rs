//! An optimizer's whole step for one parameter.

use super::elements::{Access, RUN};
use super::number::Number;
use super::simd::widely;
use super::threads;
use crate::kernel::update::{UPDATE_GRAD, UPDATE_TENSORS};
use crate::kernel::{Update, UpdateRule};

pub(super) fn update<T: Number>(access: &Access<'_>, update: &Update<'_>) {
    let walk = update.walk();
    let steps = walk.steps();
    threads::share_ranges(walk.len(), 1, &|elements| {
        let tensors = update.views().map(|view| view.map(|view| access.elements(view)));
        let mut runs = [[T::ZERO; RUN]; UPDATE_TENSORS];
        walk.runs_in(elements, RUN, |places, length| {
            for (position, tensor) in tensors.iter().enumerate() {
                if let Some(tensor) = tensor {
                    tensor.load(places[position], steps[position], &mut runs[position][..length]);
                }
            }
            widely(
                #[inline(always)]
                || apply(update, &mut runs),
            );
            for (position, tensor) in tensors.iter().enumerate() {
                if let Some(tensor) = tensor
                    && position != UPDATE_GRAD
                {
                    tensor.store(places[position], steps[position], &runs[position][..length]);
                }
            }
        });
    });
}

/// The run of gradients turns into the directions of the step.
#[inline(always)]
fn apply<T: Number>(update: &Update<'_>, runs: &mut [[T; RUN]; UPDATE_TENSORS]) {
    let [parameters, directions, first_state, second_state] = runs;

    if update.weight_decay != 0.0 {
        let weight_decay = T::from_f64(update.weight_decay);
        for (direction, &parameter) in directions.iter_mut().zip(&*parameters) {
            *direction = direction.add(weight_decay.mul(parameter));
        }
    }

    apply_rule(update.rule, directions, first_state, second_state);

    let shrink = T::from_f64(update.shrink);
    let step_size = T::from_f64(update.step_size);
    for (parameter, &direction) in parameters.iter_mut().zip(&*directions) {
        *parameter = parameter.mul(shrink).sub(step_size.mul(direction));
    }
}

/// Turns gradients into directions, and moves the rule's state on.
#[inline(always)]
fn apply_rule<T: Number>(
    rule: UpdateRule,
    directions: &mut [T; RUN],
    first_state: &mut [T; RUN],
    second_state: &mut [T; RUN],
) {
    let elements = directions.iter_mut().zip(first_state).zip(second_state);
    match rule {
        UpdateRule::Descent => {}
        UpdateRule::Momentum { momentum, nesterov } => {
            let momentum = T::from_f64(momentum);
            for ((direction, velocity), _) in elements {
                let grad = *direction;
                *velocity = momentum.mul(*velocity).add(grad);
                *direction = if nesterov { grad.add(momentum.mul(*velocity)) } else { *velocity };
            }
        }
        UpdateRule::Adam { betas: [mean_beta, square_beta], eps, correction } => {
            let new_mean_share = T::from_f64(1.0 - mean_beta);
            let old_square_share = T::from_f64(square_beta);
            let new_square_share = T::from_f64(1.0 - square_beta);
            let correction = T::from_f64(correction);
            let eps = T::from_f64(eps);
            for ((direction, mean), square) in elements {
                let grad = *direction;
                *mean = mean.add(new_mean_share.mul(grad.sub(*mean)));
                *square = old_square_share.mul(*square).add(new_square_share.mul(grad).mul(grad));
                *direction = mean.div(square.sqrt().div(correction).add(eps));
            }
        }
        UpdateRule::RootOfSquares { shares, eps, momentum } => {
            let [old_share, new_share] = shares.map(T::from_f64);
            let eps = T::from_f64(eps);
            let has_momentum = momentum != 0.0;
            let momentum = T::from_f64(momentum);
            for ((direction, squares), velocity) in elements {
                let grad = *direction;
                *squares = old_share.mul(*squares).add(new_share.mul(grad).mul(grad));
                *direction = grad.div(squares.sqrt().add(eps));
                if has_momentum {
                    *velocity = momentum.mul(*velocity).add(*direction);
                    *direction = *velocity;
                }
            }
        }
    }
}
