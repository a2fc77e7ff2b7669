//! Convolution over three dimensions, and its transpose. `planes.rs` says how it is computed.

use super::conv::{ConvOptions, Method};
use super::window::{Spatial, WIDTH};
use crate::context;
use crate::error::fail;
use crate::tensor::Tensor;

/// The number of dimensions of a batch of volumes, and of a weight for them.
const RANK: usize = 5;

/// A depth, a height and a width: `[1, 3, 3]`, or `3` for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size3(pub(crate) [usize; 3]);

impl From<usize> for Size3 {
    fn from(all: usize) -> Self {
        Self([all; 3])
    }
}

impl From<[usize; 3]> for Size3 {
    fn from(sizes: [usize; 3]) -> Self {
        Self(sizes)
    }
}

impl From<(usize, usize, usize)> for Size3 {
    fn from(sizes: (usize, usize, usize)) -> Self {
        Self(sizes.into())
    }
}

/// How filters slide through volumes: `Conv3dOptions::default().stride([1, 2, 2]).padding(1)`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Conv3dOptions {
    /// As for a convolution over one dimension.
    depth: ConvOptions,
    plane: ConvOptions,
}

impl Conv3dOptions {
    /// Sets the distance between windows.
    pub fn stride(self, stride: impl Into<Size3>) -> Self {
        let Size3([depth, height, width]) = stride.into();
        Self { depth: self.depth.stride(depth), plane: self.plane.stride([height, width]) }
    }

    /// Sets what is added on each side.
    pub fn padding(self, padding: impl Into<Size3>) -> Self {
        let Size3([depth, height, width]) = padding.into();
        Self { depth: self.depth.padding(depth), plane: self.plane.padding([height, width]) }
    }

    /// Sets the distance between a window's taps.
    pub fn dilation(self, dilation: impl Into<Size3>) -> Self {
        let Size3([depth, height, width]) = dilation.into();
        Self { depth: self.depth.dilation(depth), plane: self.plane.dilation([height, width]) }
    }

    /// Sets what a transposed convolution adds to one side of its result.
    pub fn output_padding(self, padding: impl Into<Size3>) -> Self {
        let Size3([depth, height, width]) = padding.into();
        Self {
            depth: self.depth.output_padding(depth),
            plane: self.plane.output_padding([height, width]),
        }
    }

    /// Splits the channels into groups, each with its own filters.
    pub fn groups(self, groups: usize) -> Self {
        Self { plane: self.plane.groups(groups), ..self }
    }

    /// These options without their padding, and that padding as [`Tensor::pad`] takes it.
    pub(crate) fn split_off_padding(self) -> (Self, Vec<usize>) {
        let (depth, of_depth) = self.depth.split_off_padding();
        let (plane, of_plane) = self.plane.split_off_padding();
        (Self { depth, plane }, [&of_plane[..], &of_depth[..2]].concat())
    }
}

#[track_caller]
fn convolve(
    method: Method,
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: Conv3dOptions,
) -> Tensor {
    context::note_caller();
    let arguments = method.arguments(RANK, input, weight, bias, options.plane.groups);
    let lacks_batch = input.dim() == RANK - 1;
    let volumes = if lacks_batch { &arguments.input.unsqueeze(0) } else { &arguments.input };
    let &[_, _, depth, height, width] = volumes.shape() else {
        fail!(
            InvalidShape,
            method.name,
            "needs an input of [batch, channels, depth, height, width], not {:?}",
            input.shape()
        )
    };
    method.check_channels(&arguments, volumes);

    let through_depth = options.depth.for_weight(Spatial::OneD, &weight.shape()[..RANK - 2]);
    let over_plane = options.plane.for_weight(Spatial::TwoD, weight.shape());
    let depth = method.result_size(Spatial::OneD, &through_depth, [1, depth])[WIDTH];
    let [height, width] = method.result_size(Spatial::TwoD, &over_plane, [height, width]);

    let size = [depth, height, width];
    let out = method.dispatch(&arguments, volumes, over_plane, Some(through_depth.window), &size);
    if lacks_batch { out.squeeze(0) } else { out }
}

impl Tensor {
    /// Convolves `[batch, channels, depth, height, width]` with
    /// `[filters, channels / groups, d, h, w]`. Saves the input and the weight.
    #[track_caller]
    pub fn conv3d(&self, weight: &Self, bias: Option<&Self>, options: Conv3dOptions) -> Self {
        convolve(Method { name: "conv3d", is_transposed: false }, self, weight, bias, options)
    }

    /// The transpose of [`Tensor::conv3d`], with a weight of
    /// `[channels, filters / groups, d, h, w]`. Saves the input and the weight.
    #[track_caller]
    pub fn conv_transpose3d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: Conv3dOptions,
    ) -> Self {
        let method = Method { name: "conv_transpose3d", is_transposed: true };
        convolve(method, self, weight, bias, options)
    }
}
