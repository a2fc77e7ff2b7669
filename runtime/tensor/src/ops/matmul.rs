//! Matrix products.

use oomph_kernels::{Kernel, Layout};
use smallvec::smallvec;

use super::pointwise::broadcast;
use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::Precision;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;

/// The product of two matrices, or of two batches of them, plus a third input if there is one.
struct Product {
    name: &'static str,
    /// Which factors are transposed matrices. Their gradients are made to lie in memory as they do.
    column_major: [bool; 2],
}

#[track_caller]
fn product(name: &'static str, inputs: &[&Tensor]) -> Tensor {
    let column_major =
        [0, 1].map(|at| inputs[at].dim() == 2 && inputs[at].stride() == [1, inputs[at].shape()[0]]);
    dispatch(Product { name, column_major }, inputs)
}

/// BLAS takes rows or columns without gaps. PyTorch copies anything else.
fn for_blas(name: &'static str, factor: &Tensor) -> Tensor {
    let mut axes = factor.layout().axes().rev();
    let (Some(columns), Some(rows)) = (axes.next(), axes.next()) else { return factor.clone() };
    let is_major = |outer: (usize, usize), inner: (usize, usize)| {
        (inner.0 <= 1 || inner.1 == 1) && (outer.0 <= 1 || outer.1 >= inner.0)
    };
    if is_major(rows, columns) || is_major(columns, rows) {
        factor.clone()
    } else {
        factor.contiguous_for(name)
    }
}

impl Op for Product {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let dtype = call.float_type(0..call.inputs().len());
        let (left, right, bias) = (call.input(0), call.input(1), call.inputs().get(2));
        let last = left.dim() - 1;
        let shape = [&left.shape()[..last], &right.shape()[last..]].concat();
        let out = call.empty(&shape, dtype);
        let (left, right) = (for_blas(self.name, left), for_blas(self.name, right));
        let workspace = out.device().workspace(self.name);
        if let Some(bias) = bias {
            call.copy(bias, &shape, out.elements());
        }
        let batched =
            |layout: &Layout| if last == 1 { layout.unsqueezed(0) } else { layout.clone() };
        let [left, right, result] =
            [&left, &right, &out].map(|t| t.elements_as(batched(t.layout())));
        call.launch(Kernel::Matmul {
            left,
            right,
            out: result,
            accumulate: bias.is_some(),
            workspace,
        });
        for (needed, other) in [(0, 1), (1, 0)] {
            if call.needs(needed) {
                call.save(other);
            }
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let name = if self.name == "linear" { "linear_backward" } else { "matmul_backward" };
        let flip = |matrix: &Tensor| matrix.transpose(-1, -2);
        let times = |left: &Tensor, right: &Tensor, transposed: bool| match transposed {
            true => flip(&product(name, &[&flip(right), &flip(left)])),
            false => product(name, &[left, right]),
        };
        smallvec![
            back.grad_of(0, || times(grad, &flip(&back.input(1)), self.column_major[0])),
            back.grad_of(1, || times(&flip(&back.input(0)), grad, self.column_major[1])),
            back.grad_of(2, || grad.clone()),
        ]
    }
}

impl Tensor {
    /// The matrix product, with PyTorch's rules for vectors and batches. Saves each factor for the
    /// gradient of the other.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        let (ours, theirs) = (self.shape(), other.shape());
        let (Some(columns), Some(rows)) = (ours.last(), theirs.get(theirs.len().saturating_sub(2)))
        else {
            fail!(
                InvalidShape,
                "matmul",
                "cannot multiply {ours:?} by {theirs:?}: both need a dimension"
            )
        };
        if columns != rows {
            fail!(
                InvalidShape,
                "matmul",
                "cannot multiply {ours:?} by {theirs:?}: the inner sizes {columns} and {rows} differ"
            );
        }
        crate::context::note_caller();
        let [left, right] = [self, other].map(|factor| factor.cast_for(Precision::Half));
        match (left.dim(), right.dim()) {
            (_, 1) => left.matmul(&right.unsqueeze(1)).squeeze(-1),
            (1, _) => left.unsqueeze(0).matmul(&right).squeeze(-2),
            (_, 2) => left.rows_times("matmul", &right, None),
            _ => left.batches_times(&right),
        }
    }

    /// `self × weightᵀ + bias`, for a weight of `[out, in]`. Saves what [`Tensor::matmul`] saves.
    #[track_caller]
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Self {
        let &[outputs, inputs] = weight.shape() else {
            fail!(InvalidShape, "linear", "needs a weight of [out, in], not {:?}", weight.shape())
        };
        if self.shape().last() != Some(&inputs) {
            fail!(
                InvalidShape,
                "linear",
                "with a weight of {:?} needs an input whose last size is {inputs}, not {:?}",
                weight.shape(),
                self.shape()
            );
        }
        if let Some(bias) = bias.filter(|bias| bias.shape() != [outputs]) {
            fail!(InvalidShape, "linear", "needs a bias of [{outputs}], not {:?}", bias.shape());
        }
        crate::context::note_caller();
        let [input, weight] = [self, weight].map(|factor| factor.cast_for(Precision::Half));
        input.rows_times(
            "linear",
            &weight.t(),
            bias.map(|bias| bias.cast_for(Precision::Half)).as_ref(),
        )
    }

    /// Folds all but the last dimension into the rows of one matrix.
    #[track_caller]
    fn rows_times(&self, name: &'static str, matrix: &Self, bias: Option<&Self>) -> Self {
        let (leading, last) = self.shape().split_at(self.dim() - 1);
        let folds = self.dim() != 2;
        let rows = if folds {
            &self.reshape_for(name, &[leading.iter().product(), last[0]])
        } else {
            self
        };
        let inputs: Vec<_> = [rows, matrix].into_iter().chain(bias).collect();
        let out = product(name, &inputs);
        if !folds {
            return out;
        }
        let out = out.view([leading, &matrix.shape()[1..]].concat());
        // Only this case is a view in PyTorch, which matters to a later change in place.
        if bias.is_some() && self.is_contiguous() { out } else { out.without_base() }
    }

    #[track_caller]
    fn batches_times(&self, other: &Self) -> Self {
        let [ours, theirs] = [self, other].map(|factor| factor.shape().split_at(factor.dim() - 2));
        let Some(batch) = broadcast(&[ours.0, theirs.0]) else {
            fail!(
                InvalidShape,
                "matmul",
                "cannot multiply {:?} by {:?}: their batch sizes do not broadcast",
                self.shape(),
                other.shape()
            )
        };
        let [left, right] = [(self, ours.1), (other, theirs.1)].map(|(factor, matrix)| {
            let expanded = factor.expand([&batch, matrix].concat());
            expanded.reshape_for("matmul", &[batch.iter().product(), matrix[0], matrix[1]])
        });
        product("matmul", &[&left, &right])
            .view([&batch[..], &[ours.1[0], theirs.1[1]]].concat())
            .without_base()
    }
}
