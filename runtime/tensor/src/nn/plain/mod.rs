//! Modules with no parameters of their own.

mod sequential;

use oomph_macros::Holds;
pub use sequential::Sequential;

use super::{Forward, Mode, Module};
use crate::ops::{Interpolation, PoolOptions, Size2, check_share};
use crate::tensor::Tensor;

/// Each line `Layer: |input| result;` makes a module that has no fields.
macro_rules! layers_without_settings {
    ($($(#[$doc:meta])* $layer:ident: |$input:ident| $result:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Module, Holds)]
        pub struct $layer;

        impl Forward for $layer {
            fn compute(&self, $input: &Tensor) -> Tensor {
                $result
            }
        }
    )*};
}

layers_without_settings! {
    /// [`Tensor::relu`], out of place.
    ReLU: |input| input.relu();
    /// [`Tensor::tanh`].
    Tanh: |input| input.tanh();
    /// [`Tensor::sigmoid`].
    Sigmoid: |input| input.sigmoid();
    /// [`Tensor::relu_`]: PyTorch's `ReLU(inplace=True)`.
    ReLUInPlace: |input| input.relu_();
    /// [`Tensor::relu6`].
    ReLU6: |input| input.relu6();
    /// [`Tensor::gelu`].
    GELU: |input| input.gelu();
    /// [`Tensor::silu`].
    SiLU: |input| input.silu();
    /// [`Tensor::softplus`].
    Softplus: |input| input.softplus();
    /// [`Tensor::hardswish`].
    Hardswish: |input| input.hardswish();
    /// [`Tensor::hardsigmoid`].
    Hardsigmoid: |input| input.hardsigmoid();
    /// Returns its input.
    Identity: |input| input.clone();
    /// Merges all dimensions after the first.
    Flatten: |input| input.flatten(1);
}

/// Each line `Layer: method(setting: Given => Kept);` makes a module that passes its settings to
/// that method of [`Tensor`].
/// Its `new` takes a setting as the type `Given`, and stores it as `Kept`.
macro_rules! layers_with_settings {
    ($($layer:ident: $method:ident($($setting:ident: $given:ty => $kept:ty),*);)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`].")]
        #[derive(Debug, Clone, Copy, Module, Holds)]
        pub struct $layer {
            $($setting: $kept),*
        }

        impl $layer {
            #[doc = concat!("A layer that passes these to [`Tensor::", stringify!($method), "`].")]
            pub fn new($($setting: $given),*) -> Self {
                Self { $($setting: $setting.into()),* }
            }
        }

        impl Forward for $layer {
            fn compute(&self, input: &Tensor) -> Tensor {
                input.$method($(self.$setting),*)
            }
        }
    )*};
}

layers_with_settings! {
    MaxPool1d: max_pool1d(window: impl Into<PoolOptions> => PoolOptions);
    MaxPool2d: max_pool2d(window: impl Into<PoolOptions> => PoolOptions);
    AvgPool1d: avg_pool1d(window: impl Into<PoolOptions> => PoolOptions);
    AvgPool2d: avg_pool2d(window: impl Into<PoolOptions> => PoolOptions);
    AdaptiveAvgPool2d: adaptive_avg_pool2d(size: impl Into<Size2> => Size2);
    Upsample: upsample(factor: usize => usize, mode: Interpolation => Interpolation);
    LeakyReLU: leaky_relu(slope: f64 => f64);
    ELU: elu(alpha: f64 => f64);
    Softmax: softmax(dim: isize => isize);
    LogSoftmax: log_softmax(dim: isize => isize);
}

/// [`Tensor::dropout`], which [`Module::eval`] switches off.
#[derive(Debug, Clone, Module, Holds)]
pub struct Dropout {
    p: f64,
    mode: Mode,
}

impl Dropout {
    /// A layer that zeroes each element with probability `p`.
    #[track_caller]
    pub fn new(p: f64) -> Self {
        check_share("Dropout::new", "a probability", p);
        Self { p, mode: Mode::default() }
    }

    /// The probability while training, and else 0.
    pub fn current_p(&self) -> f64 {
        if self.mode.is_training() { self.p } else { 0.0 }
    }
}

impl Forward for Dropout {
    fn compute(&self, input: &Tensor) -> Tensor {
        input.dropout(self.p, self.mode.is_training())
    }
}
