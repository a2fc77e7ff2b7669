//! Padding with a tensor's own entries: reflected, replicated or from its other end.

use oomph_kernels::{Dims, Kernel, Layout};

use super::pad::Margin;
use crate::context;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

const NAME: &str = "pad";

/// What a tensor is padded with. The examples add two entries on each side of `a b c`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaddingMode {
    /// `0 0 a b c 0 0`.
    #[default]
    Zeros,
    /// `c b a b c b a`.
    Reflect,
    /// `a a a b c c c`.
    Replicate,
    /// `b c a b c a b`.
    Circular,
}

/// One side of the padding of one dimension.
#[derive(Clone, Copy)]
enum Side {
    Before,
    After,
}

/// Padding that repeats the entries near each edge. It saves its input, as PyTorch's does.
#[derive(Clone)]
struct EdgePad {
    /// One for each dimension.
    margins: Vec<Margin>,
    reflects: bool,
}

impl EdgePad {
    /// The part of `padded` that a side of `dim` takes, and for each of its elements the entry of
    /// the unpadded dimension that it repeats.
    fn strip(&self, padded: &Tensor, dim: usize, side: Side) -> Option<(Tensor, Tensor)> {
        let Margin { before, after } = self.margins[dim];
        let length = padded.shape()[dim] - before - after;
        let last = length as i64 - 1;
        // The strip's place and width, and the entries that its first element reflects or repeats.
        let (start, width, reflected, edge) = match side {
            Side::Before => (0, before, before as i64, 0),
            Side::After => (before + length, after, last - 1, last),
        };
        if width == 0 {
            return None;
        }
        let entries = padded.positions(width);
        if self.reflects {
            entries.neg_().add_(reflected);
        } else {
            entries.fill_(edge);
        }
        let strip = padded.narrow(dim as isize, start, width);
        let index = strip.repeat_list(NAME, dim, &entries);
        Some((strip, index))
    }

    /// The view of `padded` without its margins in `dim`.
    fn interior(&self, padded: &Tensor, dim: usize) -> Tensor {
        let Margin { before, after } = self.margins[dim];
        padded.narrow(dim as isize, before, padded.shape()[dim] - before - after)
    }

    /// Copies `input` into the middle of `out`, and fills the margins of the dimensions from `dim`.
    fn spread(&self, call: &Call<'_>, input: &Tensor, out: &Tensor, dim: usize) {
        if dim == out.dim() {
            return call.copy(input, out);
        }
        let interior = self.interior(out, dim);
        self.spread(call, input, &interior, dim + 1);
        for side in [Side::Before, Side::After] {
            let Some((strip, index)) = self.strip(out, dim, side) else { continue };
            call.launch(Kernel::Gather {
                dim,
                table: interior.elements(),
                index: index.elements(),
                from_end: false,
                out: strip.elements(),
            });
        }
    }

    /// A new tensor without the margins of the dimensions from `dim`, in which each element of those
    /// is added to the one that it repeats. No temporary is larger than a margin.
    fn fold(&self, call: &Call<'_>, padded: &Tensor, dim: usize) -> Tensor {
        if dim == padded.dim() {
            let out = call.empty(padded.shape(), padded.dtype());
            call.copy(padded, &out);
            return out;
        }
        let out = self.fold(call, &self.interior(padded, dim), dim + 1);
        for side in [Side::Before, Side::After] {
            let Some((strip, index)) = self.strip(padded, dim, side) else { continue };
            let values = self.fold(call, &strip, dim + 1);
            let shape = values.shape().into();
            call.launch(Kernel::ScatterAdd {
                dim,
                table: out.elements(),
                index: index.elements_as(Layout { shape, ..index.layout().clone() }),
                from_end: false,
                values: values.elements(),
            });
        }
        out
    }
}

fn padded_shape(shape: &[usize], margins: &[Margin]) -> Dims {
    margins.iter().zip(shape).map(|(margin, &size)| margin.around(size)).collect()
}

impl Op for EdgePad {
    fn name(&self) -> &'static str {
        NAME
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let out = call.empty(&padded_shape(input.shape(), &self.margins), input.dtype());
        self.spread(call, input, &out, 0);
        call.save(0);
        out
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        vec![Some(dispatch(EdgePadGrad(self.clone()), &[grad]))]
    }
}

struct EdgePadGrad(EdgePad);

impl Op for EdgePadGrad {
    fn name(&self) -> &'static str {
        "pad_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        self.0.fold(call, call.input(0), 0)
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        vec![Some(dispatch(self.0.clone(), &[grad]))]
    }
}

/// PyTorch's steps, which are copies between views. They save nothing.
fn pad_circularly(input: &Tensor, margins: &[Margin]) -> Tensor {
    let out = input.new_zeros_as(Layout::contiguous(&padded_shape(input.shape(), margins)));
    let dimensions = || (0isize..).zip(margins.iter().zip(input.shape()));

    let mut interior = out.clone();
    for (dim, (margin, &length)) in dimensions() {
        interior = interior.narrow(dim, margin.before, length);
    }
    interior.copy_(input);

    for (dim, (&Margin { before, after }, &length)) in dimensions() {
        if before > 0 {
            out.narrow(dim, 0, before).copy_(out.narrow(dim, length, before));
        }
        if after > 0 {
            out.narrow(dim, before + length, after).copy_(out.narrow(dim, before, after));
        }
    }
    out
}

/// Fails unless a dimension of this length has the entries that its margin repeats.
fn check_margin(mode: PaddingMode, margin: Margin, length: usize) {
    let most = match mode {
        PaddingMode::Reflect => length.saturating_sub(1),
        PaddingMode::Circular => length,
        PaddingMode::Replicate if length == 0 => 0,
        PaddingMode::Replicate | PaddingMode::Zeros => usize::MAX,
    };
    let widest = margin.before.max(margin.after);
    if widest > most {
        fail!(
            InvalidShape,
            NAME,
            "with `{mode:?}` can add at most {most} entries to a side of a dimension of {length}, \
             not {widest}"
        );
    }
}

impl Tensor {
    /// Like [`Tensor::pad`], in one of PyTorch's modes. Reflecting and replicating save the input.
    #[track_caller]
    pub fn pad_with(&self, amounts: impl AsRef<[usize]>, mode: PaddingMode) -> Self {
        context::note_caller();
        let margins = self.margins(amounts.as_ref());
        for (&margin, &length) in margins.iter().zip(self.shape()) {
            check_margin(mode, margin, length);
        }
        match mode {
            PaddingMode::Zeros => self.pad(amounts, 0),
            PaddingMode::Reflect => dispatch(EdgePad { margins, reflects: true }, &[self]),
            PaddingMode::Replicate => dispatch(EdgePad { margins, reflects: false }, &[self]),
            PaddingMode::Circular => pad_circularly(self, &margins),
        }
    }
}
