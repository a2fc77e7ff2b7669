//! An optimizer's whole step for one parameter.

use super::elements::Access;
use super::number::Number;
use super::simd::widely;
use super::{RUN, threads};
use crate::walk::Walk;
use crate::{Update, UpdateRule};

pub(super) fn update<T: Number>(access: &Access<'_>, update: &Update<'_>) {
    let views = update.views();
    let walk =
        Walk::following(&update.parameter.layout, views.map(|view| view.map(|view| &view.layout)));
    let steps = walk.steps();
    threads::share_ranges(walk.len(), 1, &|elements| {
        let tensors = views.map(|view| view.map(|view| access.elements(view)));
        let present =
            || tensors.iter().enumerate().filter_map(|(at, tensor)| Some((at, (*tensor)?)));
        let mut runs = [[T::ZERO; RUN]; 4];
        walk.runs_in(elements, RUN, |places, length| {
            present().for_each(|(at, tensor)| {
                tensor.load(places[at], steps[at], &mut runs[at][..length])
            });
            widely(
                #[inline(always)]
                || apply(update, &mut runs),
            );
            present()
                .filter(|tensor| tensor.0 != 1)
                .for_each(|(at, tensor)| tensor.store(places[at], steps[at], &runs[at][..length]));
        });
    });
}

#[inline(always)]
fn apply<T: Number>(
    update: &Update<'_>,
    [parameters, directions, first_state, second_state]: &mut [[T; RUN]; 4],
) {
    let number = T::from_f64;
    if update.weight_decay != 0.0 {
        for (direction, &parameter) in directions.iter_mut().zip(&*parameters) {
            *direction = direction.add(number(update.weight_decay).mul(parameter));
        }
    }
    let state = directions.iter_mut().zip(first_state).zip(second_state);
    match update.rule {
        UpdateRule::Descent => {}
        UpdateRule::Momentum { momentum, nesterov } => state.for_each(|((direction, mean), _)| {
            *mean = number(momentum).mul(*mean).add(*direction);
            *direction = if nesterov { direction.add(number(momentum).mul(*mean)) } else { *mean };
        }),
        UpdateRule::Adam { betas, eps, correction } => {
            state.for_each(|((direction, mean), square)| {
                *mean = mean.add(number(1.0 - betas[0]).mul(direction.sub(*mean)));
                *square = number(betas[1])
                    .mul(*square)
                    .add(number(1.0 - betas[1]).mul(*direction).mul(*direction));
                *direction = mean.div(
                    square.real(f32::sqrt, f64::sqrt).div(number(correction)).add(number(eps)),
                );
            })
        }
        UpdateRule::RootOfSquares { shares, eps, momentum } => {
            state.for_each(|((direction, squares), velocity)| {
                *squares = number(shares[0])
                    .mul(*squares)
                    .add(number(shares[1]).mul(*direction).mul(*direction));
                *direction = direction.div(squares.real(f32::sqrt, f64::sqrt).add(number(eps)));
                if momentum != 0.0 {
                    *velocity = number(momentum).mul(*velocity).add(*direction);
                    *direction = *velocity;
                }
            })
        }
    }
    for (parameter, &direction) in parameters.iter_mut().zip(&*directions) {
        *parameter =
            parameter.mul(number(update.shrink)).sub(number(update.step_size).mul(direction));
    }
}
