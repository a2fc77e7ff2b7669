//! Activations and losses, with their slopes. `map.cu` has the same formulas.

use std::f64::consts::FRAC_1_SQRT_2;

use crate::kernel::function::{GELU_CUBIC, GELU_SCALE, LEAST_LOG, LEAST_VARIANCE, SOFTPLUS_LIMIT};
use crate::kernel::{Activation, Loss};

/// Unlike the standard library's `clamp`, this takes bounds in any order.
pub(super) fn clamp<T: PartialOrd>(value: T, low: T, high: T) -> T {
    let raised = if value < low { low } else { value };
    if raised > high { high } else { raised }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// The share of a normal distribution that lies below `x`.
fn share_below(x: f64) -> f64 {
    0.5 * (1.0 + libm::erf(x * FRAC_1_SQRT_2))
}

fn gelu_tanh(x: f64) -> f64 {
    (GELU_SCALE * (x + GELU_CUBIC * x * x * x)).tanh()
}

pub(super) fn activate(kind: Activation, x: f64) -> f64 {
    match kind {
        Activation::LeakyRelu(_) | Activation::Elu(_) | Activation::EluFromResult(_) if x > 0.0 => {
            x
        }
        Activation::LeakyRelu(slope) => x * slope,
        Activation::Elu(alpha) | Activation::EluFromResult(alpha) => alpha * x.exp_m1(),
        Activation::Hardtanh(low, high) => clamp(x, low, high),
        Activation::Gelu => x * share_below(x),
        Activation::GeluTanh => 0.5 * x * (1.0 + gelu_tanh(x)),
        Activation::Silu => x * sigmoid(x),
        Activation::Softplus if x > SOFTPLUS_LIMIT => x,
        Activation::Softplus => x.exp().ln_1p(),
        Activation::Hardsigmoid => clamp(x + 3.0, 0.0, 6.0) / 6.0,
        Activation::Hardswish => x * clamp(x + 3.0, 0.0, 6.0) / 6.0,
    }
}

/// The derivative of [`activate`]. For `EluFromResult`, `x` is the activation's result.
pub(super) fn slope(kind: Activation, x: f64) -> f64 {
    match kind {
        Activation::LeakyRelu(_) | Activation::Elu(_) | Activation::EluFromResult(_) if x > 0.0 => {
            1.0
        }
        Activation::LeakyRelu(slope) => slope,
        Activation::Elu(alpha) => alpha * x.exp(),
        Activation::EluFromResult(alpha) => x + alpha,
        Activation::Hardtanh(low, high) => f64::from(!(x <= low || x >= high)),
        Activation::Gelu => share_below(x) + x * 0.5 * GELU_SCALE * (-0.5 * x * x).exp(),
        Activation::GeluTanh => {
            let tanh = gelu_tanh(x);
            let inner_slope = GELU_SCALE * (1.0 + 3.0 * GELU_CUBIC * x * x);
            0.5 * (1.0 + tanh + x * (1.0 - tanh * tanh) * inner_slope)
        }
        Activation::Silu => sigmoid(x) * (1.0 + x * (1.0 - sigmoid(x))),
        Activation::Softplus if x > SOFTPLUS_LIMIT => 1.0,
        Activation::Softplus => sigmoid(x),
        Activation::Hardsigmoid => f64::from(x.abs() < 3.0) / 6.0,
        Activation::Hardswish if x.abs() < 3.0 => x / 3.0 + 0.5,
        Activation::Hardswish => f64::from(x > 0.0),
    }
}

pub(super) fn loss(kind: Loss, x: f64, target: f64) -> f64 {
    let distance = (x - target).abs();
    let floored = |log: f64| clamp(log, LEAST_LOG, 0.0);
    match kind {
        Loss::Squared => distance * distance,
        Loss::SmoothL1(beta) if distance < beta => 0.5 * distance * distance / beta,
        Loss::SmoothL1(beta) => distance - 0.5 * beta,
        Loss::Binary => (target - 1.0) * floored((-x).ln_1p()) - target * floored(x.ln()),
        Loss::BinaryWithLogits => x.max(0.0) - x * target + (-x.abs()).exp().ln_1p(),
    }
}

/// The derivative of [`loss`] in the prediction `x`.
pub(super) fn loss_slope(kind: Loss, x: f64, target: f64) -> f64 {
    let difference = x - target;
    match kind {
        Loss::Squared => 2.0 * difference,
        Loss::SmoothL1(beta) if difference.abs() < beta => difference / beta,
        Loss::SmoothL1(_) => f64::from(difference > 0.0) - f64::from(difference < 0.0),
        Loss::Binary => difference / ((1.0 - x) * x).max(LEAST_VARIANCE),
        Loss::BinaryWithLogits => sigmoid(x) - target,
    }
}
