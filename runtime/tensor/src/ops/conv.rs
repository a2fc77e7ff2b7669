//! Convolution and its transpose. `conv3d.rs` has the methods over three dimensions.
//!
//! A convolution relates three tensors: an input, a weight and an output. One operation computes
//! any of them from the two others.
//! That covers the convolution, its transpose and all their gradients.

use oomph_kernels::{Convolution, ConvolutionPass, Dims, Function, Kernel, Layout, Window};

use super::planes::{self, Planes};
use super::reduce::{Axes, DROP_DIMS};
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
    pub(super) window: Window,
    pub(super) groups: usize,
    pub(super) output_padding: [usize; 2],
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

    /// These options without their padding, and that padding as [`Tensor::pad`] takes it.
    pub(crate) fn split_off_padding(self) -> (Self, Vec<usize>) {
        let from_last = self.window.padding.iter().rev();
        (self.padding(0), from_last.flat_map(|&amount| [amount; 2]).collect())
    }

    /// The options that the kernels get for a weight of this shape.
    pub(super) fn for_weight(mut self, spatial: Spatial, weight_shape: &[usize]) -> Self {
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
    /// For volumes, how the filters slide through their depth, which is this window's width.
    depth: Option<Window>,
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
            depth: self.depth,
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
        // Windows overlap in the input, so that pass adds to its result. So do those over volumes.
        let accumulate = self.depth.is_some();
        if accumulate || pass == ConvolutionPass::InputGrad {
            call.fill(&out, 0.into());
        }
        let tensor_of = |part| match self.factors.iter().position(|&factor| factor == part) {
            Some(index) => call.input(index),
            None => &out,
        };
        let [input, weight, output] = [Part::Input, Part::Weight, Part::Output].map(tensor_of);
        let launch = |planes: Planes| {
            call.launch(Kernel::Convolve(Convolution {
                pass,
                accumulate,
                window: self.options.window,
                groups: self.options.groups,
                input: input.elements_as(planes.input),
                weight: weight.elements_as(planes.weight),
                output: output.elements_as(planes.output),
            }));
        };
        let whole = Planes {
            input: input.layout().clone(),
            weight: weight.layout().clone(),
            output: output.layout().clone(),
        };
        match &self.depth {
            Some(depth) => planes::each_of_volumes(&whole, depth, launch),
            None => launch(whole),
        }

        if let Some(bias) = call.inputs().get(BIAS) {
            let add_dim = |layout: Layout, dim| layout.unsqueezed(dim);
            let per_channel = bias.alias((1..out.dim() - 1).fold(bias.layout().clone(), add_dim));
            call.map(Function::Add, &[(&out).into(), per_channel.into()], dtype, &out);
        }
        call.save(0);
        call.save(1);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let all_but_channels: Dims = std::iter::once(0).chain(2..grad.dim()).collect();
        vec![
            back.grad_of(0, || self.factor_gradient(0, grad, back)),
            back.grad_of(1, || self.factor_gradient(1, grad, back)),
            back.grad_of(BIAS, || grad.sum_dim(Axes::of(&all_but_channels), DROP_DIMS)),
        ]
    }
}

/// One of the public methods.
#[derive(Clone, Copy)]
pub(super) struct Method {
    pub(super) name: &'static str,
    pub(super) is_transposed: bool,
}

/// How many channels a convolution takes and gives.
struct Channels {
    taken: usize,
    given: usize,
}

/// The tensors of a convolution, in the type that it runs in.
pub(super) struct Arguments {
    pub(super) input: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    channels: Channels,
}

impl Method {
    /// Runs over one or two dimensions.
    #[track_caller]
    fn run(
        self,
        spatial: Spatial,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Tensor {
        context::note_caller();
        let arguments = self.arguments(spatial.rank(), input, weight, bias, options.groups);
        let options = options.for_weight(spatial, weight.shape());
        as_images(self.name, &arguments.input, spatial, |images| {
            self.check_channels(&arguments, images);
            let size = self.result_size(spatial, &options, ImageShape::of(images).size);
            self.dispatch(&arguments, images, options, None, &size)
        })
    }

    /// Checks a weight of `rank` dimensions and its bias. The casts come before any view, so that
    /// autocast knows the weight and casts it only once.
    pub(super) fn arguments(
        self,
        rank: usize,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        groups: usize,
    ) -> Arguments {
        let channels = self.channels(rank, weight.shape(), groups);
        if let Some(bias) = bias
            && bias.shape() != [channels.given]
        {
            fail!(
                InvalidShape,
                self.name,
                "needs a bias of [{}], not {:?}",
                channels.given,
                bias.shape()
            );
        }
        Arguments {
            input: input.cast_for(Precision::Half),
            weight: weight.cast_for(Precision::Half),
            bias: bias.map(|bias| bias.cast_for(Precision::Half)),
            channels,
        }
    }

    /// The channels of a weight of this shape. Fails if it is no weight for this method.
    fn channels(self, rank: usize, shape: &[usize], groups: usize) -> Channels {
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

    /// Fails unless `batch`, which is the input with all its dimensions, suits the weight.
    pub(super) fn check_channels(self, arguments: &Arguments, batch: &Tensor) {
        let taken = arguments.channels.taken;
        let found = batch.shape()[1];
        if found != taken {
            fail!(
                InvalidShape,
                self.name,
                "with a weight of {:?} needs {taken} input channels, and {:?} has {found}",
                arguments.weight.shape(),
                arguments.input.shape()
            );
        }
    }

    /// The height and the width of the result for images of this size.
    pub(super) fn result_size(
        self,
        spatial: Spatial,
        options: &ConvOptions,
        size: [usize; 2],
    ) -> [usize; 2] {
        if self.is_transposed {
            return options.transposed_size(self.name, size);
        }
        if options.output_padding != [0; 2] {
            fail!(
                InvalidInput,
                self.name,
                "takes no output padding; only a transposed convolution does"
            );
        }
        count_windows(self.name, spatial, &options.window, size)
    }

    /// Turns `batch` into one whose dimensions after the channels have this size.
    pub(super) fn dispatch(
        self,
        arguments: &Arguments,
        batch: &Tensor,
        options: ConvOptions,
        depth: Option<Window>,
        size: &[usize],
    ) -> Tensor {
        let Arguments { weight, bias, channels, .. } = arguments;
        let (given, result) = if self.is_transposed {
            (Part::Output, Part::Input)
        } else {
            (Part::Input, Part::Output)
        };
        let conv = Conv {
            name: self.name,
            options,
            depth,
            factors: [given, Part::Weight],
            result,
            result_shape: [&[batch.shape()[0], channels.given], size].concat().into(),
        };
        // Over one dimension, the weight is one row high as the images are.
        let weight = if weight.dim() < batch.dim() { &weight.unsqueeze(2) } else { weight };
        match bias {
            Some(bias) => dispatch(conv, &[batch, weight, bias]),
            None => dispatch(conv, &[batch, weight]),
        }
    }
}

impl Tensor {
    /// Convolves `[batch, channels, length]` with `[filters, channels / groups, width]`.
    /// Saves the input and the weight.
    #[track_caller]
    pub fn conv1d(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions) -> Self {
        let method = Method { name: "conv1d", is_transposed: false };
        method.run(Spatial::OneD, self, weight, bias, options)
    }

    /// Convolves `[batch, channels, height, width]` with `[filters, channels / groups, h, w]`.
    /// Saves the input and the weight.
    #[track_caller]
    pub fn conv2d(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions) -> Self {
        let method = Method { name: "conv2d", is_transposed: false };
        method.run(Spatial::TwoD, self, weight, bias, options)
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
        let method = Method { name: "conv_transpose1d", is_transposed: true };
        method.run(Spatial::OneD, self, weight, bias, options)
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
        let method = Method { name: "conv_transpose2d", is_transposed: true };
        method.run(Spatial::TwoD, self, weight, bias, options)
    }
}
