//! The second derivatives of activations and losses, which only gradients of gradients need.

use oomph_kernels::{Activation, GELU_CUBIC, GELU_SCALE, Loss};

use crate::tensor::Tensor;

/// The standard normal density at 0.
const NORMAL_PEAK: f64 = GELU_SCALE / 2.0;

/// Hardswish is the parabola `x * (x + 3) / 6` within this distance of 0, and straight outside.
const HARDSWISH_REACH: i64 = 3;

/// Whether the second derivative is 0 wherever it exists.
pub(super) fn is_piecewise_linear(kind: Activation) -> bool {
    matches!(kind, Activation::LeakyRelu(_) | Activation::Hardtanh(..) | Activation::Hardsigmoid)
}

/// How an activation's slope changes with `x`.
pub(super) fn activation_curvature(kind: Activation, x: &Tensor) -> Tensor {
    match kind {
        Activation::Elu(alpha) => Tensor::where_(&x.gt(0), 0, x.clamp_max(0).exp() * alpha),
        // Here `x` is the result, and below 0 the slope is `x + alpha`.
        Activation::EluFromResult(_) => x.le(0).to_dtype(x.dtype()),
        Activation::Gelu => (x * x * -0.5).exp() * (2.0 - x * x) * NORMAL_PEAK,
        Activation::GeluTanh => gelu_tanh_curvature(x),
        Activation::Silu => sigmoid_slope(x) * ((1.0 - x.sigmoid() * 2.0) * x + 2.0),
        Activation::Softplus => sigmoid_slope(x),
        // The parabola's second derivative is 2 / 6.
        Activation::Hardswish => x.abs().lt(HARDSWISH_REACH).to_dtype(x.dtype()) / 3.0,
        Activation::LeakyRelu(_) | Activation::Hardtanh(..) | Activation::Hardsigmoid => {
            x.zeros_like()
        }
    }
}

/// The second derivative of `x * (1 + tanh(inner)) / 2`, where `inner` is a cubic of `x`.
fn gelu_tanh_curvature(x: &Tensor) -> Tensor {
    let inner = (x.pow(3) * GELU_CUBIC + x) * GELU_SCALE;
    let tanh = inner.tanh();
    let inner_slope = (x * x * (3.0 * GELU_CUBIC) + 1.0) * GELU_SCALE;
    drop(inner);
    // Half of the second derivative of `inner` is `x` times this.
    let half_bend_per_x = 3.0 * GELU_SCALE * GELU_CUBIC;
    (1.0 - &tanh * &tanh)
        * ((x * half_bend_per_x - tanh * &inner_slope * &inner_slope) * x + inner_slope)
}

fn sigmoid_slope(x: &Tensor) -> Tensor {
    let sigmoid = x.sigmoid();
    (1.0 - &sigmoid) * sigmoid
}

/// One of the two tensors that a loss compares.
#[derive(Clone, Copy)]
pub(super) enum LossArgument {
    Prediction,
    Target,
}

/// How a loss's slope in the prediction `x` changes with the argument `by`.
pub(super) fn loss_curvature(kind: Loss, by: LossArgument, x: Tensor, target: Tensor) -> Tensor {
    use LossArgument::{Prediction, Target};
    // `Squared` and `SmoothL1` depend only on `x - target`.
    let sign = match by {
        Prediction => 1.0,
        Target => -1.0,
    };
    match (kind, by) {
        (Loss::Squared, _) => x.ones_like() * (2.0 * sign),
        (Loss::SmoothL1(0.0), _) => x.zeros_like(),
        (Loss::SmoothL1(beta), _) => {
            (&x - target).abs().lt(beta).to_dtype(x.dtype()) * (sign / beta)
        }
        (Loss::Binary, Prediction) => {
            (&x * (&x - &target * 2.0) + target) / ((1.0 - &x) * x).square()
        }
        (Loss::Binary, Target) => ((&x - 1.0) * x).reciprocal(),
        (Loss::BinaryWithLogits, Prediction) => sigmoid_slope(&x),
        (Loss::BinaryWithLogits, Target) => -x.ones_like(),
    }
}
