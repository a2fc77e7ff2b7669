//! The gradients of element-wise functions, as two tables: what each gradient reads,
//! and its formula.
//!
//! Both are indexed by a function and the position of the argument whose gradient is meant. The
//! formulas are PyTorch's, step by step, so they make the same temporaries.

use std::f64::consts::FRAC_2_SQRT_PI;

use oomph_kernels::{Activation, Function};

use super::curvature::{LossArgument, activation_curvature, is_piecewise_linear, loss_curvature};
use super::operand::{Operand, Value};
use super::pointwise::{Argument, Pointwise, apply};
use crate::dispatch::Effect;
use crate::error::fail;
use crate::graph::Backward;
use crate::tensor::Tensor;

/// What one gradient reads, and so what forward has to save for it.
pub(super) struct Reads {
    /// The positions of the arguments.
    pub(super) arguments: &'static [usize],
    pub(super) result: bool,
}

impl Reads {
    const NOTHING: Self = Self { arguments: &[], result: false };
    const RESULT: Self = Self { arguments: &[], result: true };

    fn arguments(positions: &'static [usize]) -> Self {
        Self { arguments: positions, result: false }
    }
}

impl Pointwise {
    /// What the gradient of the argument at `position` reads.
    pub(super) fn reads(&self, position: usize) -> Reads {
        use Function::*;
        match (self.function, position) {
            // Functions of one argument.
            (Exp | Sqrt | Rsqrt | Reciprocal | Tanh | Sigmoid | Relu, _) => Reads::RESULT,
            (Abs | Log | Log1p | Sin | Cos | Erf, _) => Reads::arguments(&[0]),
            (Activate(_), _) if self.slope_comes_from_result() => Reads::RESULT,
            (Activate(_), _) => Reads::arguments(&[0]),

            // Functions of two.
            (Mul | Div, 0) => Reads::arguments(&[1]),
            (Mul, 1) => Reads::arguments(&[0]),
            (Div, 1) | (Pow, 0) | (Maximum | Minimum, _) => Reads::arguments(&[0, 1]),
            (Pow, 1) => Reads { arguments: &[0], result: true },

            // Functions of three.
            (Where | Clamp, _) => Reads::arguments(&[0]),
            (AddCMul(_) | AddCDiv(_), 1) => Reads::arguments(&[2]),
            (AddCMul(_), 2) => Reads::arguments(&[1]),
            (AddCDiv(_), 2) => Reads::arguments(&[1, 2]),

            // Functions that are themselves gradients. Their first argument is the incoming one.
            (MulMul | ReluGrad | TanhGrad | SigmoidGrad | ActivateGrad(_), 0) => {
                Reads::arguments(&[1])
            }
            (ActivateGrad(kind), 1) if is_piecewise_linear(kind) => Reads::NOTHING,
            (TanhGrad | SigmoidGrad | ActivateGrad(_), 1) => Reads::arguments(&[0, 1]),
            (LossGrad(..), 0) => Reads::arguments(&[1, 2]),
            (LossGrad(..), _) => Reads::arguments(&[0, 1, 2]),

            _ => Reads::NOTHING,
        }
    }

    /// The gradient of the argument at `position`, where `grad` is that of the result.
    pub(super) fn gradient(&self, position: usize, grad: &Tensor, back: &Backward<'_>) -> Tensor {
        use Function::*;
        let saved = SavedValues { op: self, back };
        let x = || saved.tensor(0);
        let result = || back.output();
        let argument = |position| saved.argument(position);
        let fused = |name, function| apply(name, function, &[grad.into(), result().into()]);

        match (self.function, position) {
            // Functions of one argument, `x`.
            (Neg, _) => grad.neg(),
            (Abs, _) => grad.mul(x().sign()),
            (Sign | Floor | Round, _) => grad.zeros_like(),
            (Exp, _) => grad.mul(result()),
            (Log, _) => grad.div(x()),
            (Log1p, _) => grad.div(x().add(1)),
            (Sqrt, _) => grad.div(result().mul(2)),
            (Rsqrt, _) => grad.mul(-0.5).mul(result().pow(3)),
            (Reciprocal, _) => grad.neg().mul(result().mul(result())),
            (Sin, _) => grad.mul(x().cos()),
            (Cos, _) => grad.mul(x().sin().neg()),
            (Erf, _) => x().square().neg().exp().mul(FRAC_2_SQRT_PI).mul(grad),
            (Tanh, _) => fused("tanh_backward", TanhGrad),
            (Sigmoid, _) => fused("sigmoid_backward", SigmoidGrad),
            (Relu, _) => fused("relu_backward", ReluGrad),
            (Activate(kind), _) => activation_gradient(kind, grad, &saved),

            // Functions of two.
            (Add, _) | (Sub, 0) => grad.clone(),
            (Sub, _) => grad.neg(),
            (Mul, 0) => grad.mul(argument(1)),
            (Mul, _) => grad.mul(argument(0)),
            (Div, 0) => grad.div(argument(1)),
            (Div, _) => divisor_gradient(grad, &saved),
            (Pow, 0) => base_gradient(grad, &saved),
            (Pow, _) => grad.mul(result().mul(x().log())).masked_fill(&x().eq(0), 0),
            (Maximum, _) => extreme_gradient(position, Lt, grad, &saved),
            (Minimum, _) => extreme_gradient(position, Gt, grad, &saved),

            // Functions of three.
            (Clamp, _) => clamp_gradient(grad, &saved),
            (Where, 1) => Tensor::where_(&saved.tensor(0), grad, 0),
            (Where, _) => Tensor::where_(&saved.tensor(0), 0, grad),
            (Lerp, 0) => grad.sub(grad.mul(argument(2))),
            (Lerp, 1) => grad.mul(argument(2)),
            (AddCMul(_) | AddCDiv(_), 0) => grad.clone(),
            (AddCMul(factor), 1) => grad.mul(argument(2)) * factor,
            (AddCMul(factor), _) => grad.mul(argument(1)) * factor,
            (AddCDiv(factor), 1) => grad.div(argument(2)) * factor,
            (AddCDiv(factor), _) => grad.mul(argument(1)) / argument(2) / argument(2) * -factor,

            // Functions that are themselves gradients. Each is linear in its first argument.
            (MulMul | ReluGrad | TanhGrad | SigmoidGrad | ActivateGrad(_) | LossGrad(..), 0) => {
                self.apply_again(grad, &saved)
            }
            (ReluGrad, _) => grad.zeros_like(),
            (TanhGrad, _) => grad * -2.0 * argument(1) * argument(0),
            (SigmoidGrad, _) => grad * argument(0) * (saved.tensor(1) * -2.0 + 1.0),
            (ActivateGrad(kind), _) if is_piecewise_linear(kind) => grad.zeros_like(),
            (ActivateGrad(kind), _) => {
                grad * argument(0) * activation_curvature(kind, &saved.tensor(1))
            }
            (LossGrad(kind, factor), _) => {
                let by =
                    if position == 1 { LossArgument::Prediction } else { LossArgument::Target };
                let curvature = loss_curvature(kind, by, saved.tensor(1), saved.tensor(2));
                curvature * factor * argument(0) * grad
            }

            _ => fail!(Autograd, self.name, "has no gradient"),
        }
    }

    /// Whether an activation in place saves its result, and so needs no copy of its input. That
    /// works where the result has the sign of the input, which tells the two slopes apart.
    fn slope_comes_from_result(&self) -> bool {
        let keeps_signs = match self.function {
            Function::Activate(Activation::LeakyRelu(slope)) => slope >= 0.0,
            Function::Activate(Activation::Elu(alpha)) => alpha >= 0.0,
            _ => false,
        };
        self.effect == Effect::InPlace && keeps_signs
    }

    /// The same function, with `first` in place of its first argument.
    fn apply_again(&self, first: &Tensor, saved: &SavedValues<'_>) -> Tensor {
        let mut operands = vec![Operand::from(first)];
        for position in 1..self.arguments.len() {
            operands.push(saved.argument(position));
        }
        apply(self.name, self.function, &operands)
    }
}

/// The arguments of a function that has run, by their positions.
///
/// Fetching a tensor may copy it back from the host, so a formula asks for it where it reads it.
struct SavedValues<'a> {
    op: &'a Pointwise,
    back: &'a Backward<'a>,
}

impl SavedValues<'_> {
    fn argument(&self, position: usize) -> Operand {
        match self.op.arguments[position] {
            Argument::Input(index) => self.back.input(index).into(),
            Argument::Scalar(value) => value.into(),
        }
    }

    /// An argument that the function's methods only ever take as a tensor.
    fn tensor(&self, position: usize) -> Tensor {
        match self.op.arguments[position] {
            Argument::Input(index) => self.back.input(index),
            Argument::Scalar(_) => unreachable!("`{}` takes a tensor there", self.op.name),
        }
    }
}

fn activation_gradient(kind: Activation, grad: &Tensor, saved: &SavedValues<'_>) -> Tensor {
    let fused = |kind, point: Tensor| {
        apply("activation_backward", Function::ActivateGrad(kind), &[grad.into(), point.into()])
    };
    if !saved.op.slope_comes_from_result() {
        return fused(kind, saved.tensor(0));
    }
    match kind {
        Activation::Elu(alpha) => fused(Activation::EluFromResult(alpha), saved.back.output()),
        _ => fused(kind, saved.back.output()),
    }
}

/// The gradient of `b` in `a / b`, which is `-grad * (a / b / b)`.
fn divisor_gradient(grad: &Tensor, saved: &SavedValues<'_>) -> Tensor {
    let dividend = || saved.argument(0);
    let divisor = || saved.argument(1);
    grad.neg().mul(apply("div", Function::Div, &[dividend(), divisor()]).div(divisor()))
}

/// The gradient of the base of a power. Under an exponent of 0 it is 0, also for a base of 0.
fn base_gradient(grad: &Tensor, saved: &SavedValues<'_>) -> Tensor {
    let base = || saved.tensor(0);
    match saved.argument(1).0 {
        Value::Scalar(exponent) if exponent.to_f64() == 0.0 => grad.zeros_like(),
        Value::Scalar(exponent) => grad.mul(base().pow(exponent.to_f64() - 1.0).mul(exponent)),
        Value::Tensor(exponent) => {
            let slope = base().pow(exponent.sub(1)) * &exponent;
            grad.mul(slope).masked_fill(&exponent.eq(0), 0)
        }
    }
}

/// The gradient of one side of a maximum or a minimum: all of it where that side wins, half in a
/// tie, and none where the comparison `loses` holds against the other side.
fn extreme_gradient(
    position: usize,
    loses: Function,
    grad: &Tensor,
    saved: &SavedValues<'_>,
) -> Tensor {
    let sides = [saved.argument(position), saved.argument(1 - position)];
    Tensor::where_(&apply("eq", Function::Eq, &sides), grad.div(2), grad)
        .masked_fill_(&apply("lt", loses, &sides), 0)
}

/// The gradient passes where the input was within both bounds.
fn clamp_gradient(grad: &Tensor, saved: &SavedValues<'_>) -> Tensor {
    let (is_above_min, is_below_max) = compare_with_bounds(saved);
    Tensor::where_(&is_above_min.mul_(&is_below_max), grad, 0)
}

/// Where a clamp's input is at least its lower bound, and where it is at most its upper one.
fn compare_with_bounds(saved: &SavedValues<'_>) -> (Tensor, Tensor) {
    (saved.tensor(0).ge(saved.argument(1)), saved.tensor(0).le(saved.argument(2)))
}
