//! The element-wise methods. A name that ends in `_` changes the tensor in place and returns it.

use oomph_kernels::{Function, Scalar};

use super::checks::check_mask;
use super::operand::Operand;
use super::pointwise::{apply, apply_in_place};
use crate::tensor::Tensor;

/// Each line `name, name_: Function;` makes a method of one tensor, and its form in place.
macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident, $in_place:ident: $function:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self) -> Self {
            apply(stringify!($name), Function::$function, &[self.into()])
        }

        #[doc = concat!("[`Tensor::", stringify!($name), "`] in place.")]
        #[track_caller]
        pub fn $in_place(&self) -> Self {
            apply_in_place(stringify!($in_place), Function::$function, &[self.into()])
        }
    )*};
}

/// Each line makes a method of a tensor and an [`Operand`]. The form in place is optional.
macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident $(, $in_place:ident)?: $function:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, other: impl Into<Operand>) -> Self {
            apply(stringify!($name), Function::$function, &[self.into(), other.into()])
        }

        $(
            #[doc = concat!("[`Tensor::", stringify!($name), "`] in place.")]
            #[track_caller]
            pub fn $in_place(&self, other: impl Into<Operand>) -> Self {
                apply_in_place(stringify!($in_place), Function::$function, &[self.into(), other.into()])
            }
        )?
    )*};
}

impl Tensor {
    unary! {
        /// The negative. Saves nothing for backward.
        neg, neg_: Neg;
        /// The absolute value. Saves its input.
        abs, abs_: Abs;
        /// -1, 0 or 1. Saves nothing.
        sign, sign_: Sign;
        /// `e` to the power of each element. Saves its result.
        exp, exp_: Exp;
        /// The natural logarithm. Saves its input.
        log, log_: Log;
        /// The square root. Saves its result.
        sqrt, sqrt_: Sqrt;
        /// The hyperbolic tangent. Saves its result.
        tanh, tanh_: Tanh;
        /// `1 / (1 + e^-x)`. Saves its result.
        sigmoid, sigmoid_: Sigmoid;
        /// `max(x, 0)`. Saves its result.
        relu, relu_: Relu;
        /// `1 / x`. Saves its result.
        reciprocal, reciprocal_: Reciprocal;
        /// `1 / sqrt(x)`. Saves its result.
        rsqrt, rsqrt_: Rsqrt;
        /// `log(1 + x)`. Saves its input.
        log1p, log1p_: Log1p;
        /// The sine. Saves its input.
        sin, sin_: Sin;
        /// The cosine. Saves its input.
        cos, cos_: Cos;
        /// The error function. Saves its input.
        erf, erf_: Erf;
        /// Rounded down. Saves nothing.
        floor, floor_: Floor;
        /// Rounded to the nearest whole number, and ties to even. Saves nothing.
        round, round_: Round;
    }

    binary! {
        /// The sum. Saves nothing for backward.
        add, add_: Add;
        /// The difference. Saves nothing.
        sub, sub_: Sub;
        /// The product. Saves each factor for the gradient of the other.
        mul, mul_: Mul;
        /// The true quotient. Saves the divisor, and for the divisor's gradient the dividend.
        div, div_: Div;
        /// The power. Saves the base and the exponent.
        pow, pow_: Pow;
        /// Where the elements are equal.
        eq: Eq;
        /// Where they differ.
        ne: Ne;
        /// Where they are less.
        lt: Lt;
        /// Where they are less or equal.
        le: Le;
        /// Where they are greater.
        gt: Gt;
        /// Where they are greater or equal.
        ge: Ge;
        /// The larger of each pair. Saves both.
        maximum: Maximum;
        /// The smaller of each pair. Saves both.
        minimum: Minimum;
        /// Where neither is zero.
        logical_and: And;
        /// Where either is not zero.
        logical_or: Or;
    }

    /// Where it is zero or false.
    #[track_caller]
    pub fn logical_not(&self) -> Self {
        apply("logical_not", Function::Eq, &[self.into(), false.into()])
    }

    /// Where it is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Self {
        // Only NaN differs from itself.
        apply("isnan", Function::Ne, &[self.into(), self.into()])
    }

    /// Where it is neither infinite nor NaN.
    #[track_caller]
    pub fn isfinite(&self) -> Self {
        apply("isfinite", Function::IsFinite, &[self.into()])
    }

    /// Each element, but at least `min` and at most `max`. Saves its input.
    #[track_caller]
    pub fn clamp(&self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Self {
        apply("clamp", Function::Clamp, &self.with_bounds(min.into(), max.into()))
    }

    /// [`Tensor::clamp`] in place.
    #[track_caller]
    pub fn clamp_(&self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Self {
        apply_in_place("clamp_", Function::Clamp, &self.with_bounds(min.into(), max.into()))
    }

    /// [`Tensor::clamp`] with no upper bound.
    #[track_caller]
    pub fn clamp_min(&self, min: impl Into<Scalar>) -> Self {
        let min = min.into();
        if self.clamps_as_float(min) {
            self.clamp(min, f64::INFINITY)
        } else {
            self.clamp(min, i64::MAX)
        }
    }

    /// [`Tensor::clamp`] with no lower bound.
    #[track_caller]
    pub fn clamp_max(&self, max: impl Into<Scalar>) -> Self {
        let max = max.into();
        if self.clamps_as_float(max) {
            self.clamp(f64::NEG_INFINITY, max)
        } else {
            self.clamp(i64::MIN, max)
        }
    }

    /// The operands of a clamp.
    fn with_bounds(&self, min: Scalar, max: Scalar) -> [Operand; 3] {
        [self.into(), min.into(), max.into()]
    }

    /// Whether a clamp with this bound gives floating-point values. If not, an infinite second
    /// bound would wrongly make it so.
    fn clamps_as_float(&self, bound: Scalar) -> bool {
        self.dtype().promote(bound.dtype()).is_floating_point()
    }

    /// Each element times itself. Saves its input.
    #[track_caller]
    pub fn square(&self) -> Self {
        self.pow(2)
    }

    /// `chosen` where `condition` is true and `otherwise` elsewhere. Saves the condition.
    #[track_caller]
    pub fn where_(
        condition: &Self,
        chosen: impl Into<Operand>,
        otherwise: impl Into<Operand>,
    ) -> Self {
        check_mask("where_", condition);
        apply("where_", Function::Where, &[condition.into(), chosen.into(), otherwise.into()])
    }

    /// Moves it towards `end` by the share `weight`, in place.
    #[track_caller]
    pub fn lerp_(&self, end: &Self, weight: f64) -> Self {
        apply_in_place("lerp_", Function::Lerp, &[self.into(), end.into(), weight.into()])
    }

    /// Adds `value * a * b` in place, with no temporary.
    #[track_caller]
    pub fn addcmul_(&self, a: &Self, b: impl Into<Operand>, value: f64) -> Self {
        apply_in_place("addcmul_", Function::AddCMul(value), &[self.into(), a.into(), b.into()])
    }

    /// Adds `value * a / b` in place, with no temporary.
    #[track_caller]
    pub fn addcdiv_(&self, a: &Self, b: &Self, value: f64) -> Self {
        apply_in_place("addcdiv_", Function::AddCDiv(value), &[self.into(), a.into(), b.into()])
    }

    /// `self + alpha * other`, with no temporary.
    pub(crate) fn add_scaled(&self, other: &Self, alpha: f64) -> Self {
        apply("add", Function::AddCMul(alpha), &[self.into(), other.into(), 1.into()])
    }
}
