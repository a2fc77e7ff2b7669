//! Convolution over one or two dimensions, and its transpose.
//!
//! A convolution relates three tensors: an input, a weight and an output. One operation computes
//! any of them from the two others.
//! That covers the convolution, its transpose and all their gradients.

use oomph_kernels::{Convolution, ConvolutionPass, Dims, Function, Kernel, Window};

use super::reduce::DROP_DIMS;
use super::window::{
    HEIGHT, ImageShape, Size2, Spatial, WIDTH, as_images, check_window, count_windows,
    window_setters,
};
use crate::context;
use crate::dispatch::{Call, Op, Precision, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// How a convolution's filters slide: `ConvOptions::default().stride(2).padding(1)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConvOptions {
    /// Its size comes from the weight, when the convolution runs.
    window: Window,
    groups: usize,
    output_padding: [usize; 2],
}

impl Default for ConvOptions {
    fn default() -> Self {
        let window = Window { size: [1; 2], stride: [1; 2], padding: [0; 2], dilation: [1; 2] };
        Self { window, groups: 1, output_padding: [0; 2] }
    }
}

impl ConvOptions {
    window_setters!();

    /// Splits the channels into groups, each with its own filters.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Sets what a transposed convolution adds to one side of its result.
    pub fn output_padding(self, padding: impl Into<Size2>) -> Self {
        Self { output_padding: padding.into().0, ..self }
    }

    /// The options that the kernels get for a weight of this shape.
    fn for_weight(mut self, spatial: Spatial, weight_shape: &[usize]) -> Self {
        let &[.., height, width] = weight_shape else { unreachable!("the weight was checked") };
        self.window.size = [height, width];
        self.window = spatial.window(self.window);
        if spatial == Spatial::OneD {
            self.output_padding[HEIGHT] = 0;
        }
        self
    }

    /// The size of a transposed convolution's result, which a convolution would turn into `size`.
    fn transposed_size(&self, operation: &str, size: [usize; 2]) -> [usize; 2] {
        let window = &self.window;
        check_window(operation, window);
        for axis in [HEIGHT, WIDTH] {
            if self.output_padding[axis] >= window.stride[axis].max(window.dilation[axis]) {
                fail!(
                    InvalidInput,
                    operation,
                    "needs an output padding below the stride or the dilation"
                );
            }
        }

        let height = self.transposed_length(HEIGHT, size[HEIGHT]);
        let width = self.transposed_length(WIDTH, size[WIDTH]);
        match height.zip(width) {
            Some((height, width)) => [height, width],
            None => fail!(
                InvalidShape,
                operation,
                "has no result for {size:?} with a padding of {:?}",
                window.padding
            ),
        }
    }

    /// One side of that size, or `None` if it would be empty or overflow.
    fn transposed_length(&self, axis: usize, length: usize) -> Option<usize> {
        let window = &self.window;
        let last_window = length.checked_sub(1)?.checked_mul(window.stride[axis])?;
        let last_tap = window.dilation[axis].checked_mul(window.size[axis] - 1)?;
        let covered =
            last_window.checked_add(last_tap)?.checked_add(self.output_padding[axis] + 1)?;
        let unpadded = covered.checked_sub(window.padding[axis].checked_mul(2)?)?;
        if unpadded == 0 { None } else { Some(unpadded) }
    }
}

/// The three tensors of a convolution. A transposed one goes from the output to the input.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Input,
    Weight,
    Output,
}

/// The place of any bias among the inputs, after the two factors.
const BIAS: usize = 2;

/// Computes one [`Part`] from the two others, its factors, and adds any bias. It saves both
/// factors, as PyTorch does even where only one needs a gradient.
struct Conv {
    name: &'static str,
    options: ConvOptions,
    /// The parts that the first two inputs are.
    factors: [Part; 2],
    /// The part that the result is.
    result: Part,
    result_shape: Dims,
}

impl Conv {
    /// The gradient of a factor is that part again,
    /// from the result's gradient and the other factor.
    fn factor_gradient(&self, index: usize, grad: &Tensor, back: &Backward<'_>) -> Tensor {
        let other = 1 - index;
        let pass = Self {
            name: "conv_backward",
            options: self.options,
            factors: [self.result, self.factors[other]],
            result: self.factors[index],
            result_shape: back.shape(index).into(),
        };
        dispatch(pass, &[grad, &back.input(other)])
    }
}

impl Op for Conv {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let dtype = call.float_type(0..call.inputs().len());
        let out = call.empty(&self.result_shape, dtype);

        let pass = match self.result {
            Part::Input => ConvolutionPass::InputGrad,
            Part::Weight => ConvolutionPass::WeightGrad,
            Part::Output => ConvolutionPass::Forward,
        };
        // Windows overlap in the input, so that pass adds to its result.
        if pass == ConvolutionPass::InputGrad {
            call.fill(&out, 0.into());
        }
        let elements_of = |part| match self.factors.iter().position(|&factor| factor == part) {
            Some(index) => call.input(index).elements(),
            None => out.elements(),
        };
        call.launch(Kernel::Convolve(Convolution {
            pass,
            window: self.options.window,
            groups: self.options.groups,
            input: elements_of(Part::Input),
            weight: elements_of(Part::Weight),
            output: elements_of(Part::Output),
        }));

        if let Some(bias) = call.inputs().get(BIAS) {
            let per_channel = bias.alias(bias.layout().unsqueezed(1).unsqueezed(2));
            call.map(Function::Add, &[(&out).into(), per_channel.into()], dtype, &out);
        }
        call.save(0);
        call.save(1);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let all_but_channels = [0, 2, 3];
        vec![
            back.grad_of(0, || self.factor_gradient(0, grad, back)),
            back.grad_of(1, || self.factor_gradient(1, grad, back)),
            back.grad_of(BIAS, || grad.sum_dim(all_but_channels, DROP_DIMS)),
        ]
    }
}

/// One of the four public methods.
#[derive(Clone, Copy)]
struct Method {
    name: &'static str,
    spatial: Spatial,
    is_transposed: bool,
}

/// How many channels a convolution takes and gives.
struct Channels {
    taken: usize,
    given: usize,
}

impl Method {
    #[track_caller]
    fn run(
        self,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Tensor {
        context::note_caller();
        let name = self.name;
        let weight_shape = weight.shape();
        let channels = self.channels(weight_shape, options.groups);
        if let Some(bias) = bias
            && bias.shape() != [channels.given]
        {
            fail!(
                InvalidShape,
                name,
                "needs a bias of [{}], not {:?}",
                channels.given,
                bias.shape()
            );
        }
        if !self.is_transposed && options.output_padding != [0; 2] {
            fail!(
                InvalidInput,
                name,
                "takes no output padding; only a transposed convolution does"
            );
        }
        let options = options.for_weight(self.spatial, weight_shape);

        // The casts come before any view, so that autocast knows the weight and casts it only once.
        let input = input.cast_for(Precision::Half);
        let weight = weight.cast_for(Precision::Half);
        let bias = bias.map(|bias| bias.cast_for(Precision::Half));
        let weight = if self.spatial == Spatial::OneD { weight.unsqueeze(2) } else { weight };

        as_images(name, &input, self.spatial, |images| {
            let image_shape = ImageShape::of(images);
            if image_shape.channels != channels.taken {
                fail!(
                    InvalidShape,
                    name,
                    "with a weight of {weight_shape:?} needs {} input channels, and {:?} has {}",
                    channels.taken,
                    input.shape(),
                    image_shape.channels
                );
            }
            let conv = self.operation(options, image_shape, channels.given);
            match &bias {
                Some(bias) => dispatch(conv, &[images, &weight, bias]),
                None => dispatch(conv, &[images, &weight]),
            }
        })
    }

    /// The channels of a weight of this shape. Fails if it is no weight for this method.
    fn channels(self, shape: &[usize], groups: usize) -> Channels {
        let rank = self.spatial.rank();
        if shape.len() != rank {
            fail!(InvalidShape, self.name, "needs a weight of {rank} dimensions, not {shape:?}");
        }
        // A weight starts with all channels of one side, and then one group of the other side's.
        let first = shape[0];
        let second = shape[1].saturating_mul(groups);
        if first.checked_rem(groups) != Some(0) {
            fail!(InvalidShape, self.name, "cannot split {first} filters into {groups} groups");
        }
        if self.is_transposed {
            Channels { taken: first, given: second }
        } else {
            Channels { taken: second, given: first }
        }
    }

    /// The operation that turns such images into ones of `channels`.
    fn operation(self, options: ConvOptions, images: ImageShape, channels: usize) -> Conv {
        let name = self.name;
        let conv = |given, result, size| Conv {
            name,
            options,
            factors: [given, Part::Weight],
            result,
            result_shape: ImageShape { batch: images.batch, channels, size }.dims(),
        };
        if self.is_transposed {
            conv(Part::Output, Part::Input, options.transposed_size(name, images.size))
        } else {
            let size = count_windows(name, self.spatial, &options.window, images.size);
            conv(Part::Input, Part::Output, size)
        }
    }
}

impl Tensor {
    /// Convolves `[batch, channels, length]` with `[filters, channels / groups, width]`.
    /// Saves the input and the weight.
    #[track_caller]
    pub fn conv1d(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions) -> Self {
        let method = Method { name: "conv1d", spatial: Spatial::OneD, is_transposed: false };
        method.run(self, weight, bias, options)
    }

    /// Convolves `[batch, channels, height, width]` with `[filters, channels / groups, h, w]`.
    /// Saves the input and the weight.
    #[track_caller]
    pub fn conv2d(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions) -> Self {
        let method = Method { name: "conv2d", spatial: Spatial::TwoD, is_transposed: false };
        method.run(self, weight, bias, options)
    }

    /// The transpose of [`Tensor::conv1d`], with a weight of `[channels, filters / groups, width]`.
    /// Saves the input and the weight.
    #[track_caller]
    pub fn conv_transpose1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions,
    ) -> Self {
        let method =
            Method { name: "conv_transpose1d", spatial: Spatial::OneD, is_transposed: true };
        method.run(self, weight, bias, options)
    }

    /// The transpose of [`Tensor::conv2d`], with a weight of `[channels, filters / groups, h, w]`.
    /// Saves the input and the weight.
    #[track_caller]
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ConvOptions,
    ) -> Self {
        let method =
            Method { name: "conv_transpose2d", spatial: Spatial::TwoD, is_transposed: true };
        method.run(self, weight, bias, options)
    }
}
