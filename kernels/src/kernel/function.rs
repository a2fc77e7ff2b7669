//! The element-wise functions.
//!
//! A new function is named here. Its formula goes into `apply` in `cpu/map.rs`, which the compiler
//! asks for, and into `cuda/kernels/map.cu`, which this crate's tests ask for.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::coded::{Coded, coded_enum};

/// The most operands that a function has.
pub(crate) const MAP_OPERANDS: usize = 3;
/// The tensors of a walk over those operands and the result, which comes last.
pub(crate) const MAP_TENSORS: usize = MAP_OPERANDS + 1;

/// `sqrt(2 / π)`, by which GELU's approximation scales the argument of its `tanh`.
pub const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// The factor of `x³` in that argument.
pub const GELU_CUBIC: f64 = 0.044715;
/// Above this, softplus is `x` itself, as in PyTorch.
pub(crate) const SOFTPLUS_LIMIT: f64 = 20.0;
/// PyTorch's floor for the logarithms in binary cross-entropy, which keeps the loss finite.
pub(crate) const LEAST_LOG: f64 = -100.0;
/// PyTorch's floor for the `p * (1 - p)` that the slope of that loss divides by.
pub(crate) const LEAST_VARIANCE: f64 = 1e-12;

coded_enum! {
    /// A function of up to three numbers `a`, `b` and `c`. Comparisons give 1 or 0.
    #[derive(Debug, Clone, Copy, PartialEq)]
    pub enum Function {
        /// `a`.
        Copy,
        /// `-a`.
        Neg,
        /// `|a|`.
        Abs,
        /// -1, 0 or 1.
        Sign,
        /// `e^a`.
        Exp,
        /// The natural logarithm.
        Log,
        /// The square root.
        Sqrt,
        /// The hyperbolic tangent.
        Tanh,
        /// `1 / (1 + e^-a)`.
        Sigmoid,
        /// `max(a, 0)`.
        Relu,
        /// `a + b`.
        Add,
        /// `a - b`.
        Sub,
        /// `a * b`.
        Mul,
        /// `a / b`.
        Div,
        /// `a^b`.
        Pow,
        /// `a == b`.
        Eq,
        /// `a != b`.
        Ne,
        /// `a < b`.
        Lt,
        /// `a <= b`.
        Le,
        /// `a > b`.
        Gt,
        /// `a >= b`.
        Ge,
        /// `b` where `a` is not zero, and else `c`.
        Where,
        /// `a + c * (b - a)`.
        Lerp,
        /// `a * b * c`.
        MulMul,
        /// `a + factor * b * c`.
        AddCMul(f64),
        /// `a + factor * b / c`.
        AddCDiv(f64),
        /// The gradient `a` through a relu whose result was `b`.
        ReluGrad,
        /// The gradient `a` through a tanh whose result was `b`.
        TanhGrad,
        /// The gradient `a` through a sigmoid whose result was `b`.
        SigmoidGrad,
        /// The larger of `a` and `b`. A NaN wins.
        Maximum,
        /// The smaller of `a` and `b`. A NaN wins.
        Minimum,
        /// `a`, but at least `b` and then at most `c`.
        Clamp,
        /// Whether neither `a` nor `b` is zero.
        And,
        /// Whether `a` or `b` is not zero.
        Or,
        /// Whether `a` is neither infinite nor NaN.
        IsFinite,

        // The functions from here on are curves: see `Function::FIRST_CURVE`.
        /// `1 / a`.
        Reciprocal,
        /// `1 / sqrt(a)`.
        Rsqrt,
        /// `log(1 + a)`.
        Log1p,
        /// The sine.
        Sin,
        /// The cosine.
        Cos,
        /// The error function.
        Erf,
        /// The next whole number below.
        Floor,
        /// The nearest whole number, with ties to even.
        Round,
        /// An activation of `a`.
        Activate(Activation),
        /// The gradient `a` through an activation of `b`.
        ActivateGrad(Activation),
        /// How far the prediction `a` is from the target `b`.
        Loss(Loss),
        /// The gradient `a`, times a factor,
        /// through a loss of the prediction `b` and the target `c`.
        LossGrad(Loss, f64),
    }
}

impl Function {
    /// This function and those after it are *curves*. They take only floating-point numbers, and on
    /// a GPU they have kernels of their own, so that their registers do not slow the others.
    pub(crate) const FIRST_CURVE: Self = Self::Reciprocal;

    pub(crate) fn is_curve(self) -> bool {
        self.code() >= Self::FIRST_CURVE.code()
    }
}

coded_enum! {
    /// A function of `x` whose gradient is computed from `x`.
    #[derive(Debug, Clone, Copy, PartialEq)]
    pub enum Activation {
        /// `x` above 0, and else this multiple of it.
        LeakyRelu(f64),
        /// `x` between these bounds.
        Hardtanh(f64, f64),
        /// `x` above 0, and else this multiple of `e^x - 1`.
        Elu(f64),
        /// Like `Elu`, with a slope that is computed from its result rather than from `x`.
        EluFromResult(f64),
        /// `x` times the share of a normal distribution that lies below it.
        Gelu,
        /// The approximation of `Gelu` with a hyperbolic tangent.
        GeluTanh,
        /// `x * sigmoid(x)`.
        Silu,
        /// `log(1 + e^x)`, and above 20 just `x`.
        Softplus,
        /// `x / 6 + 1 / 2`, between 0 and 1.
        Hardsigmoid,
        /// `x` times `Hardsigmoid`.
        Hardswish,
    }
}

coded_enum! {
    /// A distance between a prediction and its target.
    #[derive(Debug, Clone, Copy, PartialEq)]
    pub enum Loss {
        /// The square of the difference.
        Squared,
        /// The absolute difference, rounded off within this distance of 0.
        SmoothL1(f64),
        /// Binary cross-entropy of a probability, with each logarithm at least -100.
        Binary,
        /// Binary cross-entropy of a logit.
        BinaryWithLogits,
    }
}
