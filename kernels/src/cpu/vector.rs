//! Single-precision functions that suit vector instructions.
//!
//! The C library's functions are calls, which keep the compiler from using vectors.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::curves::{GELU_CUBIC, GELU_SCALE};

/// The coefficients come highest first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding this rounds to a whole number, which then stands in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // The two add up to ln 2, and the first has so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    let vanishes = x < -104.0;
    let x = if vanishes {
        0.0
    } else if x > 89.0 {
        89.0
    } else {
        x
    };
    let shifted = x * LOG2_E + ROUNDER;
    let (whole, power) =
        (shifted - ROUNDER, shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32);
    let rest = x - whole * LN_2[0] - whole * LN_2[1];
    let series = polynomial(
        rest,
        [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0],
    );
    // In two halves, since the whole power of two may not be a normal number.
    let two_to = |power: i32| f32::from_bits((power.wrapping_add(127) << 23) as u32);
    let value = series * two_to(power >> 1) * two_to(power.wrapping_sub(power >> 1));
    if vanishes { 0.0 } else { value }
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    let series = [-1382.0 / 155_925.0, 62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];
    let (near, far) = (x * polynomial(x * x, series), 1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0));
    if x.abs() < 0.4 { near } else { far.copysign(x) }
}

/// The sigmoid and its slope.
#[inline(always)]
pub(super) fn logistic(x: f32) -> [f32; 2] {
    let share = 1.0 / (1.0 + exp(-x));
    [share, share * (1.0 - share)]
}

/// The share of a normal distribution below `x`, and its density there, by formula 7.1.26 of
/// Abramowitz and Stegun.
#[inline(always)]
pub(super) fn normal(x: f32) -> [f32; 2] {
    let (t, bell) = (1.0 / (1.0 + 0.327_591_1 * FRAC_1_SQRT_2 * x.abs()), exp(-0.5 * x * x));
    let tail = 0.5
        * bell
        * polynomial(t, [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0]);
    [if x < 0.0 { tail } else { 1.0 - tail }, 0.5 * GELU_SCALE as f32 * bell]
}

/// The same two as GELU's form with `tanh` has them.
#[inline(always)]
pub(super) fn normal_by_tanh(x: f32) -> [f32; 2] {
    let (scale, cubic) = (2.0 * GELU_SCALE as f32, GELU_CUBIC as f32);
    let [share, slope] = logistic(scale * (x + cubic * x * x * x));
    [share, slope * scale * (1.0 + 3.0 * cubic * x * x)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_functions_agree_with_double_precision() {
        let edges = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 0.0, 88.72, 88.73, -103.0, -104.1];
        for x in (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(edges) {
            let wide = f64::from(x);
            let share = 0.5 * libm::erfc(-wide * std::f64::consts::FRAC_1_SQRT_2);
            for (name, ours, exact, floor) in [
                ("exp", exp(x), wide.exp() as f32, f32::MIN_POSITIVE),
                ("tanh", tanh(x), wide.tanh() as f32, 0.0),
                ("normal", normal(x)[0], share as f32, 1.0),
            ] {
                let is_close = (ours - exact).abs() <= 3.0 * f32::EPSILON * exact.abs().max(floor);
                assert!(
                    is_close || ours == exact || ours.is_nan() && exact.is_nan(),
                    "{name}({x}) is {exact}, not {ours}"
                );
            }
        }
    }
}
