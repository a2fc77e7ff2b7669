//! An optimizer's whole step for one parameter.

use super::elements::{Access, Elements, RUN};
use super::number::Number;
use super::simd::widely;
use super::threads;
use crate::kernel::update::{UPDATE_GRAD, UPDATE_STATE, UPDATE_TENSORS};
use crate::kernel::{Coding, STATE_BLOCK, STATE_LEVELS, Update, UpdateRule};

pub(super) fn update<T: Number>(access: &Access<'_>, update: &Update<'_>) {
    if let Some(codings) = &update.codings {
        return update_coded::<T>(access, update, codings);
    }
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

/// An update whose state is bytes. Only one block at a time exists as numbers.
fn update_coded<T: Number>(access: &Access<'_>, update: &Update<'_>, codings: &[Coding<'_>; 2]) {
    let walk = update.walk();
    let steps = walk.steps();
    threads::share_ranges(walk.len().div_ceil(STATE_BLOCK), STATE_BLOCK, &|blocks| {
        let views = update.views().map(|view| view.expect("coded state has two tensors"));
        let tensors = views.map(|view| access.elements(view));
        let coders = codings.each_ref().map(|coding| Coder::new(access, coding));
        let mut runs = [[T::ZERO; RUN]; UPDATE_TENSORS];
        for block in blocks {
            let elements = block * STATE_BLOCK..walk.len().min((block + 1) * STATE_BLOCK);
            let mut count = 0;
            walk.runs_in(elements.clone(), RUN, |places, length| {
                for (position, tensor) in tensors.iter().enumerate() {
                    let run = &mut runs[position][count..][..length];
                    tensor.load(places[position], steps[position], run);
                }
                count += length;
            });

            for (coder, run) in coders.iter().zip(&mut runs[UPDATE_STATE..]) {
                coder.decode(block, &mut run[..count]);
            }
            apply(update, &mut runs);
            for (coder, run) in coders.iter().zip(&mut runs[UPDATE_STATE..]) {
                coder.encode(block, &mut run[..count]);
            }

            let mut stored = 0;
            walk.runs_in(elements, RUN, |places, length| {
                for (position, tensor) in tensors.iter().enumerate() {
                    if position != UPDATE_GRAD {
                        let run = &runs[position][stored..][..length];
                        tensor.store(places[position], steps[position], run);
                    }
                }
                stored += length;
            });
        }
    });
}

/// Turns the bytes of one tensor of state into numbers, and back.
struct Coder<'a> {
    levels: [f32; STATE_LEVELS],
    scales: Elements<'a>,
    first_scale: usize,
}

impl<'a> Coder<'a> {
    fn new(access: &'a Access<'_>, coding: &'a Coding<'_>) -> Self {
        let mut levels = [0.0; STATE_LEVELS];
        access.elements(&coding.levels).load(coding.levels.layout.offset, 1, &mut levels);
        let scales = access.elements(&coding.scales);
        Self { levels, scales, first_scale: coding.scales.layout.offset }
    }

    fn decode<T: Number>(&self, block: usize, values: &mut [T]) {
        let scale: f32 = self.scales.get(self.first_scale + block);
        for value in values {
            *value = T::from_f64((self.levels[value.to_f64() as usize] * scale).into());
        }
    }

    fn encode<T: Number>(&self, block: usize, values: &mut [T]) {
        let scale = values.iter().map(|value| (value.to_f64() as f32).abs()).fold(0.0, f32::max);
        self.scales.set(self.first_scale + block, scale);
        for value in values {
            let share = if scale > 0.0 { value.to_f64() as f32 / scale } else { 0.0 };
            *value = T::from_f64(self.nearest_level(share) as f64);
        }
    }

    fn nearest_level(&self, share: f32) -> usize {
        let above = self.levels.partition_point(|&level| level <= share).clamp(1, STATE_LEVELS - 1);
        let is_nearer_above = self.levels[above] - share < share - self.levels[above - 1];
        if is_nearer_above { above } else { above - 1 }
    }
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
