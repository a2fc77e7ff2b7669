//! The element-wise functions.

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
    /// An activation of `a`.
    Activate(Activation),
    /// The gradient `a` through an activation of `b`.
    ActivateGrad(Activation),
    /// How far the prediction `a` is from the target `b`.
    Loss(Loss),
    /// The gradient `a`, times a factor, through a loss of the prediction `b` and the target `c`.
    LossGrad(Loss, f64),
}

/// A function of `x` whose gradient is computed from `x`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activation {
    /// `x` above 0, and else this multiple of it.
    LeakyRelu(f64),
    /// `x` between these bounds.
    Hardtanh(f64, f64),
    /// `x` above 0, and else this multiple of `e^x - 1`.
    Elu(f64),
    /// The same, with a slope that is computed from its result rather than from `x`.
    EluFromResult(f64),
    /// `x` times the share of a normal distribution that lies below it.
    Gelu,
    /// The approximation of that with a hyperbolic tangent.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `log(1 + e^x)`, and above 20 just `x`.
    Softplus,
    /// `x / 6 + 1 / 2`, between 0 and 1.
    Hardsigmoid,
    /// `x` times that.
    Hardswish,
}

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
