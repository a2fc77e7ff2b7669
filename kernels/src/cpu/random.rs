//! Values that depend only on an element's position.

use std::f64::consts::TAU;

use super::elements::Access;
use super::number::Number;
use super::{RUN, threads};
use crate::walk::Walk;
use crate::{Distribution, Scalar, View};

fn fill<T: Number>(access: &Access<'_>, out: &View<'_>, value_at: impl Fn(u64) -> T + Sync) {
    let walk = Walk::new(&out.layout.shape, [Some(&out.layout)]);
    threads::share_ranges(walk.len(), 1, &|elements| {
        let (target, mut run) = (access.elements(out), [T::ZERO; RUN]);
        let mut positions = elements.start as u64..;
        walk.runs_in(elements, RUN, |[place], length| {
            let run = &mut run[..length];
            run.iter_mut().zip(&mut positions).for_each(|(value, at)| *value = value_at(at));
            target.store(place, walk.steps()[0], run);
        });
    });
}

/// A number in `[0, 1)` from the leading `digits` bits.
fn fraction(bits: u64, digits: u32) -> f64 {
    (bits >> (64 - digits)) as f64 / (1u64 << digits) as f64
}

/// Whether the draw at `position` succeeds, which it does with this chance.
pub(super) fn succeeds(state: u64, position: u64, chance: f64) -> bool {
    fraction(Distribution::bits(state, position), 53) < chance
}

pub(super) fn random(access: &Access<'_>, distribution: Distribution, state: u64, out: &View<'_>) {
    let digits = out.dtype.digits();
    match distribution {
        Distribution::Uniform(low, high) => {
            fill(access, out, |at| {
                low + (high - low) * fraction(Distribution::bits(state, at), digits)
            });
        }
        Distribution::Normal(mean, deviation) => fill(access, out, |at| {
            let bits = Distribution::bits(state, at);
            let radius = (-2.0 * (1.0 - fraction(bits, 32)).ln()).sqrt();
            mean + deviation * radius * (TAU * fraction(bits << 32, 32)).cos()
        }),
        Distribution::Bernoulli(chance) => {
            fill(access, out, |at| i64::from(succeeds(state, at, chance)));
        }
        Distribution::Integer(low, high) => {
            fill(access, out, |at| {
                low.wrapping_add((Distribution::bits(state, at) % high.abs_diff(low)) as i64)
            });
        }
    }
}

pub(super) fn arange(access: &Access<'_>, start: Scalar, step: Scalar, out: &View<'_>) {
    if out.dtype.is_floating_point() {
        fill(access, out, |at| start.to_f64() + at as f64 * step.to_f64());
    } else {
        fill(access, out, |at| start.to_i64().add(step.to_i64().mul(at as i64)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_gives_the_published_outputs_of_splitmix64() {
        assert_eq!(Distribution::bits(0, 0), 0xe220_a839_7b1d_cdaf);
        assert_eq!(Distribution::bits(0, 1), 0x6e78_9e6a_a1b9_65f4);
    }
}
