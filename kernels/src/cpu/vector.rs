//! Single-precision functions that suit vector instructions.
//!
//! The C library's functions are calls, which keep the compiler from using vectors.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use crate::kernel::function::{GELU_CUBIC, GELU_SCALE};

/// The coefficients come highest first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

/// Splits `x` into `power * ln 2 + rest`, and sums the series of `e^rest`.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    /// Below this, the result rounds to 0.
    const UNDERFLOW: f32 = -104.0;
    /// From here on, the result is infinite.
    const OVERFLOW: f32 = 89.0;
    /// Adding this rounds to a whole number, which then stands in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    /// A part of `ln 2` with so few bits that its multiples are exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    const TAYLOR_SERIES: [f32; 8] =
        [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let vanishes = x < UNDERFLOW;
    let x = if vanishes {
        0.0
    } else if x > OVERFLOW {
        OVERFLOW
    } else {
        x
    };

    let shifted = x * LOG2_E + ROUNDER;
    let whole = shifted - ROUNDER;
    let power = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    let rest = x - whole * LN_2_HIGH - whole * LN_2_LOW;

    // The power is applied in two halves, since the whole may not be a normal number.
    let half = power >> 1;
    let value = polynomial(rest, TAYLOR_SERIES) * two_to(half) * two_to(power.wrapping_sub(half));
    if vanishes { 0.0 } else { value }
}

#[inline(always)]
fn two_to(power: i32) -> f32 {
    const EXPONENT_BIAS: i32 = 127;
    const FRACTION_BITS: u32 = 23;
    f32::from_bits((power.wrapping_add(EXPONENT_BIAS) << FRACTION_BITS) as u32)
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    /// Nearer to 0, the form with `exp` would lose digits to cancellation.
    const SERIES_LIMIT: f32 = 0.4;
    /// The series of `tanh(x) / x`, in powers of `x²`.
    const TAYLOR_SERIES: [f32; 6] =
        [-1382.0 / 155_925.0, 62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];

    let near = x * polynomial(x * x, TAYLOR_SERIES);
    let far = 1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0);
    if x.abs() < SERIES_LIMIT { near } else { far.copysign(x) }
}

/// A number between 0 and 1 that an activation multiplies `x` by, and its slope in `x`.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub(super) share: f32,
    pub(super) slope: f32,
}

/// The gate of SiLU, which is the sigmoid.
#[inline(always)]
pub(super) fn logistic(x: f32) -> Gate {
    let share = 1.0 / (1.0 + exp(-x));
    Gate { share, slope: share * (1.0 - share) }
}

/// The gate of GELU, which is the share of a normal distribution below `x`.
#[inline(always)]
pub(super) fn normal(x: f32) -> Gate {
    // The constants of formula 7.1.26 of Abramowitz and Stegun.
    const P: f32 = 0.327_591_1;
    const A: [f32; 6] = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0];

    let t = 1.0 / (1.0 + P * FRAC_1_SQRT_2 * x.abs());
    let bell = exp(-0.5 * x * x);
    let tail = 0.5 * bell * polynomial(t, A);
    Gate { share: if x < 0.0 { tail } else { 1.0 - tail }, slope: 0.5 * GELU_SCALE as f32 * bell }
}

/// The gate of GELU's approximation, since `(1 + tanh(y)) / 2` is the sigmoid of `2 * y`.
#[inline(always)]
pub(super) fn normal_by_tanh(x: f32) -> Gate {
    let scale = 2.0 * GELU_SCALE as f32;
    let cubic = GELU_CUBIC as f32;
    let Gate { share, slope } = logistic(scale * (x + cubic * x * x * x));
    Gate { share, slope: slope * scale * (1.0 + 3.0 * cubic * x * x) }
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
                ("normal", normal(x).share, share as f32, 1.0),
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
