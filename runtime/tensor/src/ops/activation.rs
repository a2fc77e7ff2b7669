//! The activations beyond `relu`, `tanh` and `sigmoid`.
//!
//! Most compute their slope from their input, so they save it. In place, they have to save a copy,
//! and so need as much memory as the plain form.

use oomph_kernels::{Activation, Function};

use super::pointwise::{apply, apply_in_place};
use crate::tensor::Tensor;

/// Each line `name, name_(parameters) = Activation;` makes a method and its form in place, which
/// both take those parameters as `f64`.
macro_rules! activations {
    ($($(#[$doc:meta])* $name:ident, $in_place:ident($($parameter:ident),*) = $kind:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, $($parameter: f64),*) -> Self {
            apply(stringify!($name), Function::Activate($kind), &[self.into()])
        }

        #[doc = concat!("[`Tensor::", stringify!($name), "`] in place.")]
        #[track_caller]
        pub fn $in_place(&self, $($parameter: f64),*) -> Self {
            apply_in_place(stringify!($in_place), Function::Activate($kind), &[self.into()])
        }
    )*};
}

impl Tensor {
    activations! {
        /// `x` above 0, and else `slope * x`. Saves its input, or in place its result.
        leaky_relu, leaky_relu_(slope) = Activation::LeakyRelu(slope);
        /// `x` between two bounds. Saves its input.
        hardtanh, hardtanh_(min, max) = Activation::Hardtanh(min, max);
        /// `x` between 0 and 6. Saves its input.
        relu6, relu6_() = Activation::Hardtanh(0.0, 6.0);
        /// `x` above 0, and else `alpha * (e^x - 1)`. Saves its input, or in place its result.
        elu, elu_(alpha) = Activation::Elu(alpha);
        /// The Gaussian error linear unit. Saves its input.
        gelu, gelu_() = Activation::Gelu;
        /// PyTorch's `gelu(approximate="tanh")`. Saves its input.
        gelu_tanh, gelu_tanh_() = Activation::GeluTanh;
        /// `x * sigmoid(x)`. Saves its input.
        silu, silu_() = Activation::Silu;
        /// `log(1 + e^x)`. Saves its input.
        softplus, softplus_() = Activation::Softplus;
        /// `x / 6 + 1 / 2`, between 0 and 1. Saves its input.
        hardsigmoid, hardsigmoid_() = Activation::Hardsigmoid;
        /// `x * hardsigmoid(x)`. Saves its input.
        hardswish, hardswish_() = Activation::Hardswish;
    }
}
