//! Convolution layers. Their parameters start as PyTorch's do.

use oomph_macros::Holds;

use super::layers::Parameters;
use super::{Forward, Module};
use crate::error::fail;
use crate::ops::{Conv3dOptions, ConvOptions, PaddingMode, Size2, Size3};
use crate::tensor::Tensor;

/// What tells the convolution layers apart when one is made.
struct ConvKind {
    constructor: &'static str,
    /// The number of dimensions that the filters slide over.
    dims: usize,
    is_transposed: bool,
}

impl ConvKind {
    #[track_caller]
    fn parameters(
        &self,
        channels: usize,
        filters: usize,
        size: &[usize],
        groups: usize,
    ) -> Parameters {
        if channels.checked_rem(groups) != Some(0) || filters.checked_rem(groups) != Some(0) {
            fail!(
                InvalidShape,
                self.constructor,
                "cannot split {channels} channels and {filters} filters into {groups} groups"
            );
        }
        let mut shape = if self.is_transposed {
            vec![channels, filters / groups]
        } else {
            vec![filters, channels / groups]
        };
        shape.extend_from_slice(&size[size.len() - self.dims..]);
        Parameters::new(self.constructor, &shape, filters)
    }
}

/// Defines a convolution layer that calls this method of [`Tensor`].
macro_rules! convolution {
    (@own_setter $size:ident, is_transposed: true) => {
        /// Sets what is added to one side of the result.
        pub fn output_padding(self, padding: impl Into<$size>) -> Self {
            Self { options: self.options.output_padding(padding), ..self }
        }
    };
    (@own_setter $size:ident, is_transposed: false) => {
        /// Sets what it pads with. Any mode but zeros pads a copy of the input, as in PyTorch.
        pub fn padding_mode(self, padding_mode: PaddingMode) -> Self {
            Self { padding_mode, ..self }
        }
    };
    (
        $(#[$doc:meta])*
        $layer:ident {
            method: $method:ident, dims: $dims:literal, size: $size:ident, options: $options:ident,
            is_transposed: $is_transposed:tt
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Module, Holds)]
        pub struct $layer {
            /// `[filters, channels / groups, ..size]`, or if the layer is transposed
            /// `[channels, filters / groups, ..size]`.
            pub weight: Tensor,
            /// `[filters]`.
            pub bias: Option<Tensor>,
            options: $options,
            padding_mode: PaddingMode,
        }

        impl $layer {
            /// A layer with a bias, a stride of 1 and no padding.
            #[track_caller]
            pub fn new(channels: usize, filters: usize, size: impl Into<$size>) -> Self {
                Self::grouped(channels, filters, size, 1)
            }

            /// A layer whose channels fall into groups, each with its own filters.
            #[track_caller]
            pub fn grouped(
                channels: usize,
                filters: usize,
                size: impl Into<$size>,
                groups: usize,
            ) -> Self {
                let kind = ConvKind {
                    constructor: concat!(stringify!($layer), "::new"),
                    dims: $dims,
                    is_transposed: $is_transposed,
                };
                let Parameters { weight, bias } =
                    kind.parameters(channels, filters, &size.into().0, groups);
                let options = $options::default().groups(groups);
                Self { weight, bias: Some(bias), options, padding_mode: PaddingMode::Zeros }
            }

            /// Sets the distance between windows.
            pub fn stride(self, stride: impl Into<$size>) -> Self {
                Self { options: self.options.stride(stride), ..self }
            }

            /// Sets how many entries are added on each side.
            pub fn padding(self, padding: impl Into<$size>) -> Self {
                Self { options: self.options.padding(padding), ..self }
            }

            /// Sets the distance between a filter's taps.
            pub fn dilation(self, dilation: impl Into<$size>) -> Self {
                Self { options: self.options.dilation(dilation), ..self }
            }

            /// Drops the bias.
            pub fn without_bias(self) -> Self {
                Self { bias: None, ..self }
            }

            convolution!(@own_setter $size, is_transposed: $is_transposed);
        }

        impl Forward for $layer {
            fn compute(&self, input: &Tensor) -> Tensor {
                let bias = self.bias.as_ref();
                if self.padding_mode == PaddingMode::Zeros {
                    return input.$method(&self.weight, bias, self.options);
                }
                let (options, amounts) = self.options.split_off_padding();
                let padded = input.pad_with(&amounts[..2 * $dims], self.padding_mode);
                padded.$method(&self.weight, bias, options)
            }
        }
    };
}

convolution! {
    /// Filters that slide over `[batch, channels, length]`.
    Conv1d { method: conv1d, dims: 1, size: Size2, options: ConvOptions, is_transposed: false }
}

convolution! {
    /// Filters that slide over `[batch, channels, height, width]`.
    Conv2d { method: conv2d, dims: 2, size: Size2, options: ConvOptions, is_transposed: false }
}

convolution! {
    /// Filters that slide over `[batch, channels, depth, height, width]`.
    Conv3d { method: conv3d, dims: 3, size: Size3, options: Conv3dOptions, is_transposed: false }
}

convolution! {
    /// The transpose of [`Conv1d`], which a stride makes longer.
    ConvTranspose1d {
        method: conv_transpose1d, dims: 1, size: Size2, options: ConvOptions, is_transposed: true
    }
}

convolution! {
    /// The transpose of [`Conv2d`], which a stride makes larger.
    ConvTranspose2d {
        method: conv_transpose2d, dims: 2, size: Size2, options: ConvOptions, is_transposed: true
    }
}

convolution! {
    /// The transpose of [`Conv3d`], which a stride makes larger.
    ConvTranspose3d {
        method: conv_transpose3d, dims: 3, size: Size3, options: Conv3dOptions, is_transposed: true
    }
}
