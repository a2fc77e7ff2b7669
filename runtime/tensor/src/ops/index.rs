//! Operations that follow a tensor of indices. Each saves the indices for backward,
//! and `gather` and `index_add` their values too.

use oomph_kernels::{DType, Dims, Kernel, Layout};
use smallvec::smallvec;

use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;

#[track_caller]
pub(super) fn check_indices(operation: &str, indices: &Tensor) {
    if indices.dtype() != DType::I64 {
        fail!(
            InvalidDType,
            operation,
            "needs indices of i64, not of {}. Convert them with `long()`",
            indices.dtype()
        );
    }
}

/// The part of a table that indices of this shape can reach along `dim`.
fn reachable(table: &Layout, dim: usize, indices: &[usize]) -> Layout {
    let mut part = Layout { shape: indices.into(), ..table.clone() };
    part.shape[dim] = table.shape[dim];
    part
}

struct Gather {
    name: &'static str,
    dim: usize,
}

impl Op for Gather {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (table, index) = (call.input(0), call.input(1));
        check_indices(self.name, index);
        let out = call.empty(index.shape(), table.dtype());
        let table = table.elements_as(reachable(table.layout(), self.dim, index.shape()));
        call.launch(Kernel::Gather {
            dim: self.dim,
            table,
            index: index.elements(),
            out: out.elements(),
        });
        // PyTorch's `gather` keeps its table, though it needs only the shape.
        if self.name == "gather" {
            call.save(0);
        }
        call.save(1);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        smallvec![Some(grad.scatter_into(self.name, back.shape(0), self.dim, &back.input(1)))]
    }
}

/// Adds values where indices say, to a third input or else to zeros of `shape`.
struct Scatter {
    name: &'static str,
    shape: Dims,
    dim: usize,
}

impl Op for Scatter {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (values, index, start) = (call.input(0), call.input(1), call.inputs().get(2));
        check_indices(self.name, index);
        let out = call.empty(&self.shape, call.float_type([0].into_iter().chain(start.map(|_| 2))));
        match start {
            Some(start) => call.copy(start, &self.shape, out.elements()),
            None => call.fill(&out, 0.into()),
        }
        let table = out.elements_as(reachable(out.layout(), self.dim, index.shape()));
        call.launch(Kernel::ScatterAdd {
            dim: self.dim,
            table,
            index: index.elements(),
            values: values.elements(),
        });
        // PyTorch's `index_add` likewise keeps its values.
        if self.name == "index_add" && start.is_some() && call.needs(0) {
            call.save(0);
        }
        call.save(1);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let of_values =
            || dispatch(Gather { name: self.name, dim: self.dim }, &[grad, &back.input(1)]);
        smallvec![back.grad_of(0, of_values), None, back.grad_of(2, || grad.clone())]
    }
}

struct Flip(usize);

impl Op for Flip {
    fn name(&self) -> &'static str {
        "flip"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (input, length) = (call.input(0), call.input(0).shape()[self.0]);
        let backwards = input.positions(length).neg_().add_(length as i64 - 1);
        let (dim, index) = input.spread_indices(self.name(), self.0 as isize, &backwards);
        dispatch(Gather { name: self.name(), dim }, &[input, &index])
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        smallvec![Some(dispatch(Self(self.0), &[grad]))]
    }
}

/// The rows of the first input that the second names. Both are seen as `[..ids, width]`.
#[derive(Clone, Copy)]
struct Embedding {
    /// The row that gets no gradient.
    padding: Option<usize>,
}

impl Embedding {
    fn table(layout: &Layout, ids: &[usize]) -> Layout {
        let (mut shape, mut strides) = (Dims::from(ids), Dims::from_elem(0, ids.len()));
        (shape[0], strides[0]) = (layout.shape[0], layout.strides[0]);
        shape.push(layout.shape[1]);
        strides.push(layout.strides[1]);
        Layout { shape, strides, offset: layout.offset }
    }

    fn index(ids: &Tensor, width: usize) -> oomph_kernels::View<'_> {
        let mut layout = ids.layout().clone();
        layout.shape.push(width);
        layout.strides.push(0);
        ids.elements_as(layout)
    }
}

impl Op for Embedding {
    fn name(&self) -> &'static str {
        "embedding"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (weight, ids) = (call.input(0), call.input(1));
        let width = weight.shape()[1];
        let out = call.empty(&[ids.shape(), &[width]].concat(), weight.dtype());
        let table = weight.elements_as(Self::table(weight.layout(), ids.shape()));
        call.launch(Kernel::Gather {
            dim: 0,
            table,
            index: Self::index(ids, width),
            out: out.elements(),
        });
        call.save(1);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        smallvec![Some(dispatch(
            EmbeddingGrad(back.shape(0).into(), *self),
            &[grad, &back.input(1)]
        ))]
    }
}

struct EmbeddingGrad(Dims, Embedding);

impl Op for EmbeddingGrad {
    fn name(&self) -> &'static str {
        "embedding_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (grad, ids) = (call.input(0), call.input(1));
        // In bf16, the sum for a frequent word would stop growing after 256 of them.
        let out = call.empty(&self.0, grad.dtype().promote(DType::F32));
        call.fill(&out, 0.into());
        let table = out.elements_as(Embedding::table(out.layout(), ids.shape()));
        let index = Embedding::index(ids, self.0[1]);
        call.launch(Kernel::ScatterAdd { dim: 0, table, index, values: grad.elements() });
        if let Some(row) = self.1.padding {
            call.fill(&out.select(0, row), 0.into());
        }
        call.save(1);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let ids = back.input(1);
        let rows = dispatch(self.1, &[grad, &ids]);
        smallvec![Some(match self.1.padding {
            Some(row) => rows.masked_fill(&ids.eq(row).unsqueeze(-1), 0),
            None => rows,
        })]
    }
}

impl Tensor {
    /// For each of these ids, that row of `weight`.
    #[track_caller]
    pub fn embedding(&self, weight: &Self) -> Self {
        self.embedding_with(weight, None)
    }

    /// Like [`Tensor::embedding`], where the row `padding_idx` gets no gradient.
    #[track_caller]
    pub fn embedding_with(&self, weight: &Self, padding_idx: Option<usize>) -> Self {
        check_indices("embedding", self);
        if weight.dim() != 2 {
            fail!(
                InvalidShape,
                "embedding",
                "needs a weight of [words, width], not {:?}",
                weight.shape()
            );
        }
        if let Some(row) = padding_idx.filter(|&row| row >= weight.shape()[0]) {
            fail!(
                InvalidIndex,
                "embedding",
                "found no row {row} for padding in {:?}",
                weight.shape()
            );
        }
        if self.dim() == 0 {
            return self.unsqueeze(0).embedding_with(weight, padding_idx).squeeze(0);
        }
        dispatch(Embedding { padding: padding_idx }, &[weight, self])
    }

    /// For each element of `index`, the element that it names along `dim`.
    #[track_caller]
    pub fn gather(&self, dim: isize, index: &Self) -> Self {
        dispatch(
            Gather { name: "gather", dim: self.indexed_axis("gather", dim, index) },
            &[self, index],
        )
    }

    /// A copy with each of `values` added where the same element of `index` says along `dim`.
    #[track_caller]
    pub fn scatter_add(&self, dim: isize, index: &Self, values: &Self) -> Self {
        self.add_at("scatter_add", self.indexed_axis("scatter_add", dim, index), index, values)
    }

    /// The entries of one dimension that a list of indices names.
    #[track_caller]
    pub fn index_select(&self, dim: isize, index: &Self) -> Self {
        let (dim, index) = self.spread_indices("index_select", dim, index);
        dispatch(Gather { name: "index_select", dim }, &[self, &index])
    }

    /// A copy with the entries of `values` added to those that a list of indices names.
    #[track_caller]
    pub fn index_add(&self, dim: isize, index: &Self, values: &Self) -> Self {
        let (dim, index) = self.spread_indices("index_add", dim, index);
        self.add_at("index_add", dim, &index, values)
    }

    /// PyTorch's `x[ids]`: for each id, that entry of the first dimension.
    #[track_caller]
    pub fn index(&self, ids: &Self) -> Self {
        let (dim, index) = self.spread_indices("index", 0, &ids.flatten(0));
        dispatch(Gather { name: "index", dim }, &[self, &index])
            .view([ids.shape(), &self.shape()[1..]].concat())
            .without_base()
    }

    /// A copy with one dimension reversed.
    #[track_caller]
    pub fn flip(&self, dim: isize) -> Self {
        if self.dim() == 0 { self.copy() } else { dispatch(Flip(self.axis("flip", dim)), &[self]) }
    }

    #[track_caller]
    fn add_at(&self, name: &'static str, dim: usize, index: &Self, values: &Self) -> Self {
        if values.shape() != index.shape() {
            fail!(
                InvalidShape,
                name,
                "needs values of {:?}, not {:?}",
                index.shape(),
                values.shape()
            );
        }
        dispatch(Scatter { name, shape: self.shape().into(), dim }, &[values, index, self])
    }

    /// Resolves `dim`, and checks that the indices stay within the other dimensions.
    #[track_caller]
    fn indexed_axis(&self, name: &str, dim: isize, index: &Self) -> usize {
        let dim = self.axis(name, dim);
        let fits = |other: usize| other == dim || index.shape()[other] <= self.shape()[other];
        if index.dim() != self.dim() || !(0..self.dim()).all(fits) {
            fail!(
                InvalidShape,
                name,
                "cannot index {:?} with {:?} along dimension {dim}",
                self.shape(),
                index.shape()
            );
        }
        dim
    }

    /// Resolves `dim`, and repeats a list of indices over the other dimensions.
    #[track_caller]
    fn spread_indices(&self, name: &str, dim: isize, index: &Self) -> (usize, Self) {
        let dim = self.axis(name, dim);
        if index.dim() != 1 {
            fail!(InvalidShape, name, "needs indices of one dimension, not {:?}", index.shape());
        }
        let mut layout = Layout {
            shape: self.shape().into(),
            strides: smallvec![0; self.dim()],
            ..*index.layout()
        };
        (layout.shape[dim], layout.strides[dim]) = (index.numel(), index.stride()[0]);
        (dim, index.alias(layout))
    }

    /// Zeros of `shape`, with each of these values added where `index` says along `dim`.
    pub(super) fn scatter_into(
        &self,
        name: &'static str,
        shape: &[usize],
        dim: usize,
        index: &Self,
    ) -> Self {
        dispatch(Scatter { name, shape: shape.into(), dim }, &[self, index])
    }
}
