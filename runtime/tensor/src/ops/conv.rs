//! Convolution over one or two dimensions, and its transpose.

use oomph_kernels::{Convolution, ConvolutionPass, Dims, Function, Kernel, Window};
use smallvec::smallvec;

use super::window::{Size2, as_images, check_window, one_row, slide, window_setters};
use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::Precision;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;

/// How a convolution's filters slide: `ConvOptions::default().stride(2).padding(1)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConvOptions {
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
}

/// The three tensors of a convolution. A transposed one goes from the output to the input.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Input,
    Weight,
    Output,
}

/// Computes one part from the two others, and adds a third input as a bias. The gradient of any
/// part is again such an operation.
struct Conv {
    name: &'static str,
    options: ConvOptions,
    given: [Part; 2],
    written: Part,
    shape: Dims,
}

impl Op for Conv {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let dtype = call.float_type(0..call.inputs().len());
        let out = call.empty(&self.shape, dtype);
        let pass = match self.written {
            Part::Input => ConvolutionPass::InputGrad,
            Part::Weight => ConvolutionPass::WeightGrad,
            Part::Output => ConvolutionPass::Forward,
        };
        if pass == ConvolutionPass::InputGrad {
            call.fill(&out, 0.into());
        }
        let [input, weight, output] = [Part::Input, Part::Weight, Part::Output].map(|part| {
            self.given
                .iter()
                .position(|&given| given == part)
                .map_or(&out, |at| call.input(at))
                .elements()
        });
        let ConvOptions { window, groups, .. } = self.options;
        call.launch(Kernel::Convolve(Convolution { pass, window, groups, input, weight, output }));
        if let Some(bias) = call.inputs().get(2) {
            let bias = bias.alias(bias.layout().unsqueezed(1).unsqueezed(2));
            call.map(Function::Add, &[(&out).into(), bias.into()], dtype, &out);
        }
        call.save(0);
        call.save(1);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let of_factor = |at: usize| {
            let (given, written) = ([self.written, self.given[1 - at]], self.given[at]);
            let pass = Self {
                name: "conv_backward",
                given,
                written,
                shape: back.shape(at).into(),
                ..*self
            };
            dispatch(pass, &[grad, &back.input(1 - at)])
        };
        smallvec![
            back.grad_of(0, || of_factor(0)),
            back.grad_of(1, || of_factor(1)),
            back.grad_of(2, || grad.sum_dim([0, 2, 3], false)),
        ]
    }
}

/// The shape of images that a convolution would turn into `input`.
fn spread(name: &str, options: &ConvOptions, input: &[usize], channels: usize) -> Dims {
    let ConvOptions { window, output_padding, .. } = options;
    check_window(name, window);
    if (0..2).any(|axis| output_padding[axis] >= window.stride[axis].max(window.dilation[axis])) {
        fail!(InvalidInput, name, "needs an output padding below the stride or the dilation");
    }
    let [Some(height @ 1..), Some(width @ 1..)] = [0, 1].map(|axis| {
        let starts = input[2 + axis].checked_sub(1)?.checked_mul(window.stride[axis])?;
        let reach = window.dilation[axis].checked_mul(window.size[axis] - 1)?;
        starts
            .checked_add(reach)?
            .checked_add(output_padding[axis] + 1)?
            .checked_sub(window.padding[axis].checked_mul(2)?)
    }) else {
        fail!(
            InvalidShape,
            name,
            "has no result for {:?} with a padding of {:?}",
            &input[2..],
            window.padding
        )
    };
    smallvec![input[0], channels, height, width]
}

macro_rules! convolutions {
    ($($(#[$doc:meta])* $name:ident: $dims:literal, $written:ident;)*) => {$(
        $(#[$doc])*
        /// Saves the input and the weight.
        #[track_caller]
        pub fn $name(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions) -> Self {
            self.convolve((stringify!($name), $dims, Part::$written), weight, bias, options)
        }
    )*};
}

impl Tensor {
    convolutions! {
        /// Convolves `[batch, channels, length]` with `[filters, channels / groups, width]`.
        conv1d: 1, Output;
        /// Convolves `[batch, channels, height, width]` with `[filters, channels / groups, h, w]`.
        conv2d: 2, Output;
        /// The transpose of [`Tensor::conv1d`], with a weight of `[channels, filters / groups, width]`.
        conv_transpose1d: 1, Input;
        /// The transpose of [`Tensor::conv2d`], with a weight of `[channels, filters / groups, h, w]`.
        conv_transpose2d: 2, Input;
    }

    #[track_caller]
    fn convolve(
        &self,
        (name, dims, written): (&'static str, usize, Part),
        weight: &Self,
        bias: Option<&Self>,
        mut options: ConvOptions,
    ) -> Self {
        let (shape, groups) = (weight.shape(), options.groups);
        if shape.len() != dims + 2 {
            fail!(InvalidShape, name, "needs a weight of {} dimensions, not {shape:?}", dims + 2);
        }
        if shape[0].checked_rem(groups) != Some(0) {
            fail!(InvalidShape, name, "cannot split {} filters into {groups} groups", shape[0]);
        }
        let (given, channels, filters) = match written {
            Part::Output => (Part::Input, shape[1].saturating_mul(groups), shape[0]),
            _ => (Part::Output, shape[0], shape[1].saturating_mul(groups)),
        };
        if let Some(bias) = bias.filter(|bias| bias.shape() != [filters]) {
            fail!(InvalidShape, name, "needs a bias of [{filters}], not {:?}", bias.shape());
        }
        if written == Part::Output && options.output_padding != [0; 2] {
            fail!(
                InvalidInput,
                name,
                "takes no output padding; only a transposed convolution does"
            );
        }
        options.window.size = [shape[shape.len() - 2], shape[dims + 1]];
        if dims == 1 {
            (options.window, options.output_padding[0]) = (one_row(options.window), 0);
        }
        crate::context::note_caller();
        let [input, weight] = [self, weight].map(|factor| factor.cast_for(Precision::Half));
        let bias = bias.map(|bias| bias.cast_for(Precision::Half));
        let weight = if dims == 1 { weight.unsqueeze(2) } else { weight };
        as_images(name, &input, dims, |images| {
            if images.shape()[1] != channels {
                let (input, has) = (self.shape(), images.shape()[1]);
                fail!(
                    InvalidShape,
                    name,
                    "with a weight of {shape:?} needs {channels} input channels, and {input:?} has {has}"
                );
            }
            let shape = match written {
                Part::Output => slide(name, &options.window, images.shape(), filters),
                _ => spread(name, &options, images.shape(), filters),
            };
            let inputs: Vec<_> = [images, &weight].into_iter().chain(&bias).collect();
            dispatch(Conv { name, options, given: [given, Part::Weight], written, shape }, &inputs)
        })
    }
}
