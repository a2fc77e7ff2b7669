//! Modules with no parameters of their own.

use std::fmt;

use super::{Forward, Mode, Module, Visitor};
use crate::ops::check_share;
use crate::{Interpolation, PoolOptions, Size2, Tensor, context};

macro_rules! functions {
    ($($(#[$doc:meta])* $layer:ident: |$input:ident| $result:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Module, crate::Holds)]
        pub struct $layer;

        impl Forward for $layer {
            fn compute(&self, $input: &Tensor) -> Tensor {
                $result
            }
        }
    )*};
}

functions! {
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

macro_rules! with_settings {
    ($($layer:ident $method:ident($($name:ident: $given:ty => $kept:ty),*);)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`].")]
        #[derive(Debug, Clone, Copy, Module, crate::Holds)]
        pub struct $layer {
            $($name: $kept),*
        }

        impl $layer {
            /// A layer that passes these on.
            pub fn new($($name: $given),*) -> Self {
                Self { $($name: $name.into()),* }
            }
        }

        impl Forward for $layer {
            fn compute(&self, input: &Tensor) -> Tensor {
                input.$method($(self.$name),*)
            }
        }
    )*};
}

with_settings! {
    MaxPool1d max_pool1d(window: impl Into<PoolOptions> => PoolOptions);
    MaxPool2d max_pool2d(window: impl Into<PoolOptions> => PoolOptions);
    AvgPool1d avg_pool1d(window: impl Into<PoolOptions> => PoolOptions);
    AvgPool2d avg_pool2d(window: impl Into<PoolOptions> => PoolOptions);
    AdaptiveAvgPool2d adaptive_avg_pool2d(size: impl Into<Size2> => Size2);
    Upsample upsample(factor: usize => usize, mode: Interpolation => Interpolation);
    LeakyReLU leaky_relu(slope: f64 => f64);
    ELU elu(alpha: f64 => f64);
    Softmax softmax(dim: isize => isize);
    LogSoftmax log_softmax(dim: isize => isize);
}

/// [`Tensor::dropout`], which [`Module::eval`] switches off.
#[derive(Debug, Clone, Module, crate::Holds)]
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

/// Layers that run one after another. [`sequential!`](super::sequential) makes one.
#[derive(Default)]
pub struct Sequential {
    layers: Vec<Box<dyn Forward + Send + Sync>>,
    /// The number of layers in each checkpoint, or 0 for none.
    checkpoint_every: usize,
}

impl Sequential {
    /// With one more layer at the end.
    pub fn then(mut self, layer: impl Forward + Send + Sync + 'static) -> Self {
        self.layers.push(Box::new(layer));
        self
    }

    /// Puts each run of so many layers into a [`checkpoint`](crate::checkpoint). 0 is none.
    pub fn checkpoint_every(self, layers: usize) -> Self {
        Self { checkpoint_every: layers, ..self }
    }

    /// Runs some of its layers.
    fn run(&self, input: Tensor, layers: std::ops::Range<usize>) -> Tensor {
        let path = context::read(|context| context.module.clone());
        layers.fold(input, |x, index| {
            // The hook cannot tell layers without fields apart, and leaves them the name in force.
            let name = path.as_ref().map(|path| format!("{path}.{index}").into());
            let _module = context::set(|context| &mut context.module, name);
            self.layers[index].forward(&x)
        })
    }
}

impl<L: Forward + Send + Sync + 'static> FromIterator<L> for Sequential {
    fn from_iter<I: IntoIterator<Item = L>>(layers: I) -> Self {
        layers.into_iter().fold(Self::default(), Self::then)
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.layers.visit(visitor);
    }
}

impl crate::Holds for Sequential {
    fn show_holdings(&self, tracer: &mut crate::Tracer) {
        self.show_module(tracer);
    }
}

impl Forward for Sequential {
    fn compute(&self, input: &Tensor) -> Tensor {
        let (count, each) = (self.layers.len(), self.checkpoint_every);
        if each == 0 {
            return self.run(input.clone(), 0..count);
        }
        (0..count).step_by(each).fold(input.clone(), |x, first| {
            crate::checkpoint(|| self.run(x, first..count.min(first.saturating_add(each))))
        })
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self
            .layers
            .iter()
            .map(|layer| (**layer).module_identity().1.rsplit("::").next().unwrap_or_default());
        write!(f, "Sequential({})", names.collect::<Vec<_>>().join(", "))
    }
}
