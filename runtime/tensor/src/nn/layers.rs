//! Layers with parameters, which start as PyTorch's do.

use oomph_kernels::Distribution;

use super::{Forward, Module};
use crate::error::fail;
use crate::{ConvOptions, Size2, Tensor};

/// A weight of this shape and a bias, uniform within `1 / sqrt(all sizes but the first)`.
#[track_caller]
fn weight_and_bias(
    layer: &'static str,
    shape: &[usize],
    outputs: usize,
) -> (Tensor, Option<Tensor>) {
    let spread = within_root_of(shape[1..].iter().map(|&size| size as f64).product());
    (Tensor::parameter(layer, shape, spread), Some(Tensor::parameter(layer, &[outputs], spread)))
}

pub(super) fn within_root_of(inputs: f64) -> Distribution {
    let bound = if inputs == 0.0 { 0.0 } else { inputs.sqrt().recip() };
    Distribution::Uniform(-bound, bound)
}

/// `x × weightᵀ + bias`.
#[derive(Debug, Clone, Module, crate::Holds)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
}

impl Linear {
    /// A layer with a bias.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize) -> Self {
        let (weight, bias) = weight_and_bias("Linear::new", &[outputs, inputs], outputs);
        Self { weight, bias }
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl Forward for Linear {
    fn compute(&self, input: &Tensor) -> Tensor {
        input.linear(&self.weight, self.bias.as_ref())
    }
}

/// A table with a row for each id.
#[derive(Debug, Clone, Module, crate::Holds)]
pub struct Embedding {
    /// `[words, width]`.
    pub weight: Tensor,
    padding_idx: Option<usize>,
}

impl Embedding {
    /// A table of standard normal values.
    #[track_caller]
    pub fn new(words: usize, width: usize) -> Self {
        Self {
            weight: Tensor::parameter(
                "Embedding::new",
                &[words, width],
                Distribution::Normal(0.0, 1.0),
            ),
            padding_idx: None,
        }
    }

    /// Sets the row of this id to zeros, and gives it no gradient.
    #[track_caller]
    pub fn padding_idx(self, id: usize) -> Self {
        self.weight.detach().select(0, id).zero_();
        Self { padding_idx: Some(id), ..self }
    }
}

impl Forward for Embedding {
    fn compute(&self, ids: &Tensor) -> Tensor {
        ids.embedding_with(&self.weight, self.padding_idx)
    }
}

macro_rules! convolution {
    ($(#[$doc:meta])* $layer:ident, $method:ident, $dims:literal, transposed: $transposed:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Module, crate::Holds)]
        pub struct $layer {
            /// `[filters, channels / groups, ..size]`, or transposed `[channels, filters / groups, ..size]`.
            pub weight: Tensor,
            /// `[filters]`.
            pub bias: Option<Tensor>,
            options: ConvOptions,
        }

        impl $layer {
            /// A layer with a bias, a stride of 1 and no padding.
            #[track_caller]
            pub fn new(channels: usize, filters: usize, size: impl Into<Size2>) -> Self {
                Self::grouped(channels, filters, size, 1)
            }

            /// A layer whose channels fall into groups, each with its own filters.
            #[track_caller]
            pub fn grouped(channels: usize, filters: usize, size: impl Into<Size2>, groups: usize) -> Self {
                let name = concat!(stringify!($layer), "::new");
                if [channels, filters].iter().any(|count| count.checked_rem(groups) != Some(0)) {
                    fail!(InvalidShape, name, "cannot split {channels} channels and {filters} filters into {groups} groups");
                }
                let shape = if $transposed { [channels, filters / groups] } else { [filters, channels / groups] };
                let (weight, bias) = weight_and_bias(name, &[&shape, &size.into().0[2 - $dims..]].concat(), filters);
                Self { weight, bias, options: ConvOptions::default().groups(groups) }
            }

            /// Sets the distance between windows.
            pub fn stride(self, stride: impl Into<Size2>) -> Self {
                Self { options: self.options.stride(stride), ..self }
            }

            /// Sets how many zeros are added on each side.
            pub fn padding(self, padding: impl Into<Size2>) -> Self {
                Self { options: self.options.padding(padding), ..self }
            }

            /// Sets the distance between a filter's taps.
            pub fn dilation(self, dilation: impl Into<Size2>) -> Self {
                Self { options: self.options.dilation(dilation), ..self }
            }

            /// Drops the bias.
            pub fn without_bias(self) -> Self {
                Self { bias: None, ..self }
            }
        }

        impl Forward for $layer {
            fn compute(&self, input: &Tensor) -> Tensor {
                input.$method(&self.weight, self.bias.as_ref(), self.options)
            }
        }
    };
}

convolution! {
    /// Filters that slide over `[batch, channels, length]`.
    Conv1d, conv1d, 1, transposed: false
}

convolution! {
    /// Filters that slide over `[batch, channels, height, width]`.
    Conv2d, conv2d, 2, transposed: false
}

macro_rules! transposed {
    ($($(#[$doc:meta])* $layer:ident, $method:ident, $dims:literal;)*) => {$(
        convolution! { $(#[$doc])* $layer, $method, $dims, transposed: true }

        impl $layer {
            /// Sets what is added to one side of the result.
            pub fn output_padding(self, padding: impl Into<Size2>) -> Self {
                Self { options: self.options.output_padding(padding), ..self }
            }
        }
    )*};
}

transposed! {
    /// The transpose of [`Conv1d`], which a stride makes longer.
    ConvTranspose1d, conv_transpose1d, 1;
    /// The transpose of [`Conv2d`], which a stride makes larger.
    ConvTranspose2d, conv_transpose2d, 2;
}
