//! The gradients of element-wise functions, and what each needs. They make the temporaries that
//! PyTorch's formulas make.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use oomph_kernels::{Activation, Function, Loss};

use super::pointwise::{Argument, Operand, Pointwise, Value, apply};
use crate::Tensor;
use crate::autograd::Backward;
use crate::dispatch::Effect;
use crate::error::fail;

impl Pointwise {
    /// These keep every sign, so in place their result will do for their gradient.
    fn result_has_the_slopes(&self) -> bool {
        self.effect == Effect::InPlace
            && matches!(
                self.function,
                Function::Activate(Activation::LeakyRelu(0.0..) | Activation::Elu(0.0..))
            )
    }

    /// The arguments, and whether the result, that one argument's gradient is computed from.
    pub(super) fn needed_for(&self, position: usize) -> (&'static [usize], bool) {
        use Function::*;
        match (self.function, position) {
            _ if self.result_has_the_slopes() => (&[], true),
            (Exp | Sqrt | Tanh | Sigmoid | Relu | Reciprocal | Rsqrt, _) => (&[], true),
            (Abs | Log | Log1p | Sin | Cos | Erf | Where | Clamp | Activate(_), _) | (Mul, 1) => {
                (&[0], false)
            }
            (Mul | Div | MulMul | ReluGrad | TanhGrad | SigmoidGrad | ActivateGrad(_), 0)
            | (AddCMul(_), 2) => (&[1], false),
            (ActivateGrad(kind), _) if is_piecewise_linear(kind) => (&[], false),
            (Div | TanhGrad | SigmoidGrad | ActivateGrad(_), 1)
            | (Pow, 0)
            | (Maximum | Minimum, _) => (&[0, 1], false),
            (Pow, 1) => (&[0], true),
            (AddCMul(_) | AddCDiv(_), 1) => (&[2], false),
            (AddCDiv(_), 2) | (LossGrad(..), 0) => (&[1, 2], false),
            (LossGrad(..), _) => (&[0, 1, 2], false),
            _ => (&[], false),
        }
    }

    pub(super) fn gradient(&self, position: usize, grad: &Tensor, back: &Backward<'_>) -> Tensor {
        use Function::*;
        let argument = |position: usize| match self.arguments[position] {
            Argument::Input(index) => Operand::from(back.input(index)),
            Argument::Scalar(value) => value.into(),
        };
        let through = |name, function| apply(name, function, &[grad.into(), back.output().into()]);
        match (self.function, position) {
            (Add, _) | (Sub | AddCMul(_) | AddCDiv(_), 0) => grad.clone(),
            (Neg | Sub, _) => grad.neg(),
            (Abs, _) => grad.mul(back.input(0).sign()),
            (Sign | Floor | Round, _) | (ReluGrad, 1) => grad.zeros_like(),
            (Exp, _) => grad.mul(back.output()),
            (Log, _) => grad.div(argument(0)),
            (Log1p, _) => grad.div(back.input(0).add(1)),
            (Sqrt, _) => grad.div(back.output().mul(2)),
            (Rsqrt, _) => grad.mul(-0.5).mul(back.output().pow(3)),
            (Reciprocal, _) => grad.neg().mul(back.output().mul(back.output())),
            (Sin, _) => grad.mul(back.input(0).cos()),
            (Cos, _) => grad.mul(back.input(0).sin().neg()),
            (Erf, _) => back.input(0).square().neg().exp().mul(FRAC_2_SQRT_PI).mul(grad),
            (Tanh, _) => through("tanh_backward", TanhGrad),
            (Sigmoid, _) => through("sigmoid_backward", SigmoidGrad),
            (Relu, _) => through("relu_backward", ReluGrad),
            (Activate(kind), _) => {
                let (kind, at) = match (kind, self.result_has_the_slopes()) {
                    (Activation::Elu(alpha), true) => {
                        (Activation::EluFromResult(alpha), back.output())
                    }
                    (_, true) => (kind, back.output()),
                    (_, false) => (kind, back.input(0)),
                };
                apply("activation_backward", ActivateGrad(kind), &[grad.into(), at.into()])
            }
            (Mul, _) => grad.mul(argument(1 - position)),
            (Div, 0) => grad.div(argument(1)),
            (Div, _) => {
                grad.neg().mul(apply("div", Div, &[argument(0), argument(1)]).div(argument(1)))
            }
            (Pow, 0) => match argument(1).0 {
                Value::Scalar(power) if power.to_f64() == 0.0 => grad.zeros_like(),
                Value::Scalar(power) => {
                    grad.mul(back.input(0).pow(power.to_f64() - 1.0).mul(power))
                }
                Value::Tensor(power) => {
                    let slope = back.input(0).pow(power.sub(1)) * &power;
                    grad.mul(slope).masked_fill(&power.eq(0), 0)
                }
            },
            (Pow, _) => grad
                .mul(back.output().mul(back.input(0).log()))
                .masked_fill(&back.input(0).eq(0), 0),
            (Maximum | Minimum, _) => {
                let pair = [argument(position), argument(1 - position)];
                let loses = if self.function == Maximum { Lt } else { Gt };
                Tensor::where_(&apply("eq", Eq, &pair), grad.div(2), grad)
                    .masked_fill_(&apply("lt", loses, &pair), 0)
            }
            (Clamp, _) => {
                let (above, below) = (back.input(0).ge(argument(1)), back.input(0).le(argument(2)));
                Tensor::where_(&above.mul_(&below), grad, 0)
            }
            (Where, 1) => Tensor::where_(&back.input(0), grad, 0),
            (Where, _) => Tensor::where_(&back.input(0), 0, grad),
            (Lerp, 0) => grad.sub(grad.mul(argument(2))),
            (Lerp, 1) => grad.mul(argument(2)),
            (AddCMul(factor), _) => grad.mul(argument(3 - position)) * factor,
            (AddCDiv(factor), 1) => grad.div(argument(2)) * factor,
            (AddCDiv(factor), _) => grad.mul(argument(1)) / argument(2) / argument(2) * -factor,
            // A gradient is linear in the gradient that it came from.
            (MulMul | ReluGrad | TanhGrad | SigmoidGrad | ActivateGrad(_) | LossGrad(..), 0) => {
                let operands =
                    [grad.into()].into_iter().chain((1..self.arguments.len()).map(argument));
                apply(self.name, self.function, &Vec::from_iter(operands))
            }
            (TanhGrad, _) => grad * -2.0 * argument(1) * argument(0),
            (SigmoidGrad, _) => grad * argument(0) * (back.input(1) * -2.0 + 1.0),
            (ActivateGrad(kind), _) if is_piecewise_linear(kind) => grad.zeros_like(),
            (ActivateGrad(kind), _) => grad * argument(0) * curvature(kind, &back.input(1)),
            (LossGrad(kind, factor), _) => {
                loss_curvature(kind, position == 2, [back.input(1), back.input(2)])
                    * factor
                    * argument(0)
                    * grad
            }
            _ => fail!(Autograd, self.name, "has no gradient"),
        }
    }
}

fn is_piecewise_linear(kind: Activation) -> bool {
    matches!(kind, Activation::LeakyRelu(_) | Activation::Hardtanh(..) | Activation::Hardsigmoid)
}

fn sigmoid_slope(x: &Tensor) -> Tensor {
    let gate = x.sigmoid();
    (1.0 - &gate) * gate
}

/// The second derivative of an activation.
fn curvature(kind: Activation, x: &Tensor) -> Tensor {
    const SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f64 = 0.044715;
    match kind {
        Activation::Elu(alpha) => Tensor::where_(&x.gt(0), 0, x.clamp_max(0).exp() * alpha),
        Activation::EluFromResult(_) => x.le(0).to_dtype(x.dtype()),
        Activation::Gelu => (x * x * -0.5).exp() * (2.0 - x * x) * (SCALE / 2.0),
        Activation::GeluTanh => {
            let (bent, inner) =
                (((x.pow(3) * CUBIC + x) * SCALE).tanh(), (x * x * (3.0 * CUBIC) + 1.0) * SCALE);
            (1.0 - &bent * &bent)
                * ((x * (3.0 * SCALE * CUBIC) - bent * &inner * &inner) * x + inner)
        }
        Activation::Silu => sigmoid_slope(x) * ((1.0 - x.sigmoid() * 2.0) * x + 2.0),
        Activation::Softplus => sigmoid_slope(x),
        Activation::Hardswish => x.abs().lt(3).to_dtype(x.dtype()) / 3.0,
        Activation::LeakyRelu(_) | Activation::Hardtanh(..) | Activation::Hardsigmoid => {
            x.zeros_like()
        }
    }
}

/// How a loss's slope changes with the prediction, or with the target.
fn loss_curvature(kind: Loss, by_target: bool, [x, target]: [Tensor; 2]) -> Tensor {
    let sign = if by_target { -1.0 } else { 1.0 };
    match kind {
        Loss::Squared => x.ones_like() * (2.0 * sign),
        Loss::SmoothL1(0.0) => x.zeros_like(),
        Loss::SmoothL1(beta) => (&x - target).abs().lt(beta).to_dtype(x.dtype()) * (sign / beta),
        Loss::Binary if by_target => ((&x - 1.0) * x).reciprocal(),
        Loss::Binary => (&x * (&x - &target * 2.0) + target) / ((1.0 - &x) * x).square(),
        Loss::BinaryWithLogits if by_target => -x.ones_like(),
        Loss::BinaryWithLogits => sigmoid_slope(&x),
    }
}
