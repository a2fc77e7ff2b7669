//! Values that depend only on an element's position. `fill.cu` has the same formulas.

use std::f64::consts::TAU;

use super::elements::{Access, RUN};
use super::number::Number;
use super::threads;
use crate::buffer::View;
use crate::dtype::Scalar;
use crate::kernel::Distribution;
use crate::walk::Walk;

pub(super) fn random(access: &Access<'_>, distribution: Distribution, state: u64, out: &View<'_>) {
    let bits = move |position| Distribution::bits(state, position);
    match distribution {
        Distribution::Uniform(low, high) => {
            let digits = out.dtype.digits();
            fill(access, out, move |position| {
                low + (high - low) * fraction(bits(position), digits)
            });
        }
        Distribution::Normal(mean, deviation) => {
            fill(access, out, |position| normal(bits(position), mean, deviation));
        }
        Distribution::Bernoulli(chance) => {
            fill(access, out, |position| i64::from(succeeds(state, position, chance)));
        }
        Distribution::Integer(low, high) => {
            let choices = high.abs_diff(low);
            fill(access, out, |position| low.wrapping_add((bits(position) % choices) as i64));
        }
    }
}

pub(super) fn arange(access: &Access<'_>, start: Scalar, step: Scalar, out: &View<'_>) {
    if out.dtype.is_floating_point() {
        fill(access, out, |position| start.to_f64() + position as f64 * step.to_f64());
    } else {
        fill(access, out, |position| start.to_i64().add(step.to_i64().mul(position as i64)));
    }
}

/// Whether the draw at `position` succeeds, which it does with this chance.
pub(super) fn succeeds(state: u64, position: u64, chance: f64) -> bool {
    fraction(Distribution::bits(state, position), f64::MANTISSA_DIGITS) < chance
}

/// A number in `[0, 1)` from the leading `digits` bits.
fn fraction(bits: u64, digits: u32) -> f64 {
    (bits >> (u64::BITS - digits)) as f64 / (1u64 << digits) as f64
}

/// The Box-Muller transform, which takes one uniform number from each half of the bits.
fn normal(bits: u64, mean: f64, deviation: f64) -> f64 {
    const HALF: u32 = u64::BITS / 2;
    let radius = (-2.0 * (1.0 - fraction(bits, HALF)).ln()).sqrt();
    let angle = TAU * fraction(bits << HALF, HALF);
    mean + deviation * radius * angle.cos()
}

/// Gives each element the value for its position in row-major order.
fn fill<T: Number>(access: &Access<'_>, out: &View<'_>, value_at: impl Fn(u64) -> T + Sync) {
    let walk = Walk::new(&out.layout.shape, [Some(&out.layout)]);
    let [step] = walk.steps();
    threads::share_ranges(walk.len(), 1, &|elements| {
        let target = access.elements(out);
        let mut run = [T::ZERO; RUN];
        let mut positions = elements.start as u64..;
        walk.runs_in(elements, RUN, |[place], length| {
            let run = &mut run[..length];
            // A `for` loop over this pair compiles to slower code.
            let elements = run.iter_mut().zip(&mut positions);
            elements.for_each(|(value, position)| *value = value_at(position));
            target.store(place, step, run);
        });
    });
}
