//! Operations that follow a tensor of indices.
//!
//! There are two, and each is the gradient of the other. [`Gather`] reads from a table, and
//! [`Scatter`] adds into one. Both save the indices for backward. A method that takes a list of
//! indices repeats it over the other dimensions by strides of 0, which costs no memory.

use oomph_kernels::{DType, Dims, Kernel, Layout, View};
use smallvec::smallvec;

use super::checks::check_indices;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// The place of the indices among the inputs of both operations.
const INDEX: usize = 1;

/// The method that a gather or a scatter serves. Its gradients are booked to the same one.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    Gather,
    ScatterAdd,
    IndexSelect,
    IndexAdd,
    Index,
    Flip,
    /// The reduction of this name, whose gradient goes to where its extremes were found.
    Extremes(&'static str),
}

impl Method {
    fn name(self) -> &'static str {
        match self {
            Self::Gather => "gather",
            Self::ScatterAdd => "scatter_add",
            Self::IndexSelect => "index_select",
            Self::IndexAdd => "index_add",
            Self::Index => "index",
            Self::Flip => "flip",
            Self::Extremes(name) => name,
        }
    }

    /// As in PyTorch, only `x[ids]` takes negative indices.
    fn counts_from_end(self) -> bool {
        self == Self::Index
    }
}

/// The part of a table that these indices can reach: all of `dim`, and as much of each other
/// dimension as the indices have.
fn reachable<'a>(table: &'a Tensor, dim: usize, index: &Tensor) -> View<'a> {
    let mut part = Layout { shape: index.shape().into(), ..table.layout().clone() };
    part.shape[dim] = table.shape()[dim];
    table.elements_as(part)
}

/// Reads the elements that the indices name along `dim`. The inputs are the table and the indices.
struct Gather {
    method: Method,
    dim: usize,
}

impl Gather {
    const TABLE: usize = 0;
}

impl Op for Gather {
    fn name(&self) -> &'static str {
        self.method.name()
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let table = call.input(Self::TABLE);
        let index = call.input(INDEX);
        check_indices(self.name(), index);

        let out = call.empty(index.shape(), table.dtype());
        call.launch(Kernel::Gather {
            dim: self.dim,
            table: reachable(table, self.dim, index),
            index: index.elements(),
            from_end: self.method.counts_from_end(),
            out: out.elements(),
        });

        // PyTorch's `gather` keeps its table, though its gradient needs only the shape.
        if self.method == Method::Gather {
            call.save(Self::TABLE);
        }
        call.save(INDEX);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let shape = back.shape(Self::TABLE).into();
        let scatter = Scatter { method: self.method, shape, dim: self.dim };
        vec![Some(dispatch(scatter, &[grad, &back.input(INDEX)]))]
    }
}

/// Adds values to a new table, where the indices say along `dim`. The inputs are the values, the
/// indices, and what the table starts as. Without the third, it starts as zeros.
struct Scatter {
    method: Method,
    /// The shape of the table.
    shape: Dims,
    dim: usize,
}

impl Scatter {
    const VALUES: usize = 0;
    const START: usize = 2;
}

impl Op for Scatter {
    fn name(&self) -> &'static str {
        self.method.name()
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let values = call.input(Self::VALUES);
        let index = call.input(INDEX);
        let start = call.inputs().get(Self::START);
        check_indices(self.name(), index);
        let dtype = match start {
            Some(_) => call.float_type([Self::VALUES, Self::START]),
            None => call.float_type([Self::VALUES]),
        };

        let out = call.empty(&self.shape, dtype);
        match start {
            Some(start) => call.copy(start, &out),
            None => call.fill(&out, 0.into()),
        }
        call.launch(Kernel::ScatterAdd {
            dim: self.dim,
            table: reachable(&out, self.dim, index),
            index: index.elements(),
            from_end: self.method.counts_from_end(),
            values: values.elements(),
        });

        // PyTorch's `index_add` keeps its values, though their gradient needs only the shape.
        if self.method == Method::IndexAdd && start.is_some() && call.needs(Self::VALUES) {
            call.save(Self::VALUES);
        }
        call.save(INDEX);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let gather = Gather { method: self.method, dim: self.dim };
        let of_values =
            back.grad_of(Self::VALUES, || dispatch(gather, &[grad, &back.input(INDEX)]));
        let of_start = back.grad_of(Self::START, || grad.clone());
        vec![of_values, None, of_start]
    }
}

/// Reverses one dimension. That is its own gradient, so it saves no indices.
struct Flip {
    dim: usize,
}

impl Op for Flip {
    fn name(&self) -> &'static str {
        Method::Flip.name()
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let length = input.shape()[self.dim];
        let last_to_first = input.positions(length).neg_().add_(length as i64 - 1);
        input.take_entries(Method::Flip, self.dim as isize, &last_to_first)
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        vec![Some(dispatch(Self { dim: self.dim }, &[grad]))]
    }
}

/// The gradient of the reduction `name`, which found its extremes at `index` along `dim` of an
/// input of this shape. All other elements get zeros.
pub(super) fn scatter_to_extremes(
    name: &'static str,
    grad: &Tensor,
    shape: &[usize],
    dim: usize,
    index: &Tensor,
) -> Tensor {
    dispatch(Scatter { method: Method::Extremes(name), shape: shape.into(), dim }, &[grad, index])
}

impl Tensor {
    /// For each element of `index`, the element that it names along `dim`. Saves both tensors.
    #[track_caller]
    pub fn gather(&self, dim: isize, index: &Self) -> Self {
        let method = Method::Gather;
        let dim = self.indexed_axis(method, dim, index);
        dispatch(Gather { method, dim }, &[self, index])
    }

    /// A copy with each of `values` added where the same element of `index` says along `dim`.
    /// Saves the indices.
    #[track_caller]
    pub fn scatter_add(&self, dim: isize, index: &Self, values: &Self) -> Self {
        let method = Method::ScatterAdd;
        let dim = self.indexed_axis(method, dim, index);
        self.add_at(method, dim, index, values)
    }

    /// The entries of one dimension that a list of indices names. Saves the indices.
    #[track_caller]
    pub fn index_select(&self, dim: isize, index: &Self) -> Self {
        self.take_entries(Method::IndexSelect, dim, index)
    }

    /// A copy with the entries of `values` added to those that a list of indices names. Saves the
    /// indices and the values.
    #[track_caller]
    pub fn index_add(&self, dim: isize, index: &Self, values: &Self) -> Self {
        let method = Method::IndexAdd;
        let dim = self.axis(method.name(), dim);
        let index = self.repeat_list(method.name(), dim, index);
        self.add_at(method, dim, &index, values)
    }

    /// PyTorch's `x[ids]`: for each id, that entry of the first dimension. A negative id counts
    /// from the end. Saves the ids.
    ///
    /// A mask of `bool` has the shape of the first dimensions, and selects the entries where it is
    /// true. That fails on a simulated card, since the size of the result depends on values.
    #[track_caller]
    pub fn index(&self, ids: &Self) -> Self {
        if ids.dtype() == DType::Bool {
            return self.index_by_mask(ids);
        }
        let entries = self.take_entries(Method::Index, 0, &ids.flatten(0));
        let shape = [ids.shape(), &self.shape()[1..]].concat();
        entries.view(shape).without_base()
    }

    /// A copy with one dimension reversed. Saves nothing.
    #[track_caller]
    pub fn flip(&self, dim: isize) -> Self {
        if self.dim() == 0 {
            return self.copy();
        }
        dispatch(Flip { dim: self.axis("flip", dim) }, &[self])
    }

    /// The entries of `dim` that a list of indices names.
    #[track_caller]
    fn take_entries(&self, method: Method, dim: isize, list: &Self) -> Self {
        let dim = self.axis(method.name(), dim);
        let index = self.repeat_list(method.name(), dim, list);
        dispatch(Gather { method, dim }, &[self, &index])
    }

    #[track_caller]
    fn add_at(&self, method: Method, dim: usize, index: &Self, values: &Self) -> Self {
        if values.shape() != index.shape() {
            fail!(
                InvalidShape,
                method.name(),
                "needs values of {:?}, not {:?}",
                index.shape(),
                values.shape()
            );
        }
        dispatch(Scatter { method, shape: self.shape().into(), dim }, &[values, index, self])
    }

    /// Resolves `dim`, and fails unless the indices stay within the other dimensions.
    #[track_caller]
    fn indexed_axis(&self, method: Method, dim: isize, index: &Self) -> usize {
        let dim = self.axis(method.name(), dim);
        let fits = |other: usize| other == dim || index.shape()[other] <= self.shape()[other];
        if index.dim() != self.dim() || !(0..self.dim()).all(fits) {
            fail!(
                InvalidShape,
                method.name(),
                "cannot index {:?} with {:?} along dimension {dim}",
                self.shape(),
                index.shape()
            );
        }
        dim
    }

    /// A view of a list of indices that runs along `dim`, and repeats over this tensor's other
    /// dimensions.
    #[track_caller]
    pub(super) fn repeat_list(&self, operation: &str, dim: usize, list: &Self) -> Self {
        if list.dim() != 1 {
            fail!(
                InvalidShape,
                operation,
                "needs indices of one dimension, not {:?}",
                list.shape()
            );
        }
        let mut layout = Layout {
            shape: self.shape().into(),
            strides: smallvec![0; self.dim()],
            offset: list.layout().offset,
        };
        layout.shape[dim] = list.numel();
        layout.strides[dim] = list.stride()[0];
        list.alias(layout)
    }
}
