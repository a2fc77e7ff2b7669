//! Selecting the entries that a mask marks.
//!
//! The size of the result depends on the mask's values. So a GPU waits here, as in PyTorch, and a
//! simulated card refuses. Only the mask is saved, and backward finds its positions again.

use oomph_kernels::{Dims, Kernel};

use super::checks::{check_has_values, check_mask};
use super::shapes::broadcast;
use crate::context;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// The place of the mask among the inputs of both operations.
const MASK: usize = 1;

/// The method that a selection serves.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    MaskedSelect,
    Index,
}

impl Method {
    fn name(self) -> &'static str {
        match self {
            Self::MaskedSelect => "masked_select",
            Self::Index => "index",
        }
    }
}

/// The positions at which a mask is true, in row-major order.
fn marked_positions(operation: &'static str, mask: &Tensor) -> Tensor {
    let way_out = "Keep the shape with `masked_fill`, or take as many entries as you expect \
                   with `narrow`";
    check_has_values(operation, mask, way_out);
    let marks = mask.to_vec::<bool>();
    let count = marks.iter().filter(|&&is_marked| is_marked).count();
    let positions = (0i64..).zip(marks).filter(|&(_, is_marked)| is_marked).map(|(at, _)| at);
    mask.device().scope(|| Tensor::upload(operation, positions, &[count]))
}

/// A shape in which the dimensions that the mask covers are merged into the first.
fn merged(shape: &[usize], mask: &Tensor) -> Dims {
    std::iter::once(mask.numel()).chain(shape[mask.dim()..].iter().copied()).collect()
}

/// The entries of its first input that the mask marks, one after another.
struct Select {
    method: Method,
}

impl Op for Select {
    fn name(&self) -> &'static str {
        self.method.name()
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let name = self.name();
        let input = call.input(0);
        let mask = call.input(MASK);
        let positions = marked_positions(name, mask);
        let entries = input.reshape_for(name, &merged(input.shape(), mask));
        let index = entries.repeat_list(name, 0, &positions);

        let out = call.empty(index.shape(), input.dtype());
        call.launch(Kernel::Gather {
            dim: 0,
            table: entries.elements(),
            index: index.elements(),
            from_end: false,
            out: out.elements(),
        });

        // PyTorch's `masked_select` keeps its input, though its gradient needs only the shape.
        if self.method == Method::MaskedSelect {
            call.save(0);
        }
        call.save(MASK);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let put_back = PutBack { method: self.method, shape: back.shape(0).into() };
        vec![Some(dispatch(put_back, &[grad, &back.input(MASK)]))]
    }
}

/// Zeros of this shape, with the entries of its first input where the mask is true.
struct PutBack {
    method: Method,
    shape: Dims,
}

impl Op for PutBack {
    fn name(&self) -> &'static str {
        self.method.name()
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let name = self.name();
        let values = call.input(0);
        let mask = call.input(MASK);
        let out = call.empty(&self.shape, values.dtype());
        call.fill(&out, 0.into());

        let entries = out.view(merged(&self.shape, mask));
        let index = entries.repeat_list(name, 0, &marked_positions(name, mask));
        call.launch(Kernel::Scatter {
            dim: 0,
            table: entries.elements(),
            index: index.elements(),
            values: values.elements(),
        });
        call.save(MASK);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        vec![Some(dispatch(Select { method: self.method }, &[grad, &back.input(MASK)]))]
    }
}

impl Tensor {
    /// The elements where `mask` is true, in one dimension. The two broadcast, and both are saved.
    ///
    /// It fails on a simulated card, since the size of the result depends on values.
    #[track_caller]
    pub fn masked_select(&self, mask: &Self) -> Self {
        context::note_caller();
        let method = Method::MaskedSelect;
        check_mask(method.name(), mask);
        let Some(shape) = broadcast(&[self.shape(), mask.shape()]) else {
            fail!(
                InvalidShape,
                method.name(),
                "cannot mask {:?} with {:?}",
                self.shape(),
                mask.shape()
            )
        };
        dispatch(Select { method }, &[&self.expand(&shape), &mask.expand(&shape)])
    }

    /// PyTorch's `x[mask]`.
    #[track_caller]
    pub(super) fn index_by_mask(&self, mask: &Self) -> Self {
        let method = Method::Index;
        if !self.shape().starts_with(mask.shape()) {
            fail!(
                InvalidShape,
                method.name(),
                "needs a mask with the first sizes of {:?}, not {:?}",
                self.shape(),
                mask.shape()
            );
        }
        dispatch(Select { method }, &[self, mask])
    }
}
