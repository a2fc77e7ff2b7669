//! Sorting, and the largest or smallest elements. A NaN is the largest, and equal elements keep
//! their order. The indices are saved.

use oomph_kernels::{DType, Dims, Kernel, Layout};

use super::index::scatter_to_extremes;
use crate::dispatch::{Call, Op, dispatch_with_extra};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// The first `count` elements along `dim` in sorted order. Their indices are a second result.
struct Sort {
    name: &'static str,
    dim: usize,
    count: usize,
    descending: bool,
}

impl Op for Sort {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let mut shape = Dims::from(input.shape());
        shape[self.dim] = self.count;
        let out = call.empty(&shape, input.dtype());
        let indices = call.empty(&shape, DType::I64);

        let as_rows = |tensor: &Tensor| -> Layout { tensor.layout().with_last(&[self.dim]) };
        call.launch(Kernel::Sort {
            descending: self.descending,
            input: input.elements_as(as_rows(input)),
            indices: indices.elements_as(as_rows(&indices)),
        });
        call.launch(Kernel::Gather {
            dim: self.dim,
            table: input.elements(),
            index: indices.elements(),
            from_end: false,
            out: out.elements(),
        });
        call.save_extra(indices);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        vec![Some(scatter_to_extremes(self.name, grad, back.shape(0), self.dim, &back.extra(0)))]
    }
}

impl Tensor {
    /// The values in order along a dimension, and their indices. Equal values keep their order, and
    /// a NaN is the largest. Saves the indices.
    #[track_caller]
    pub fn sort(&self, dim: isize, descending: bool) -> (Self, Self) {
        self.first_in_order("sort", None, dim, descending)
    }

    /// The indices of [`Tensor::sort`].
    #[track_caller]
    pub fn argsort(&self, dim: isize, descending: bool) -> Self {
        let (_values, indices) = self.detach().first_in_order("argsort", None, dim, descending);
        indices
    }

    /// The `k` largest values along a dimension, from the largest on, and their indices. Saves the
    /// indices.
    #[track_caller]
    pub fn topk(&self, k: usize, dim: isize) -> (Self, Self) {
        self.topk_with(k, dim, true)
    }

    /// Like [`Tensor::topk`], or without `largest` the smallest values, from the smallest on.
    #[track_caller]
    pub fn topk_with(&self, k: usize, dim: isize, largest: bool) -> (Self, Self) {
        self.first_in_order("topk", Some(k), dim, largest)
    }

    /// Without a count, it takes all elements.
    #[track_caller]
    fn first_in_order(
        &self,
        name: &'static str,
        count: Option<usize>,
        dim: isize,
        descending: bool,
    ) -> (Self, Self) {
        if self.dim() == 0 {
            let (values, indices) = self.unsqueeze(0).first_in_order(name, count, dim, descending);
            return (values.squeeze(0).without_base(), indices.squeeze(0));
        }
        let dim = self.axis(name, dim);
        let length = self.shape()[dim];
        let count = count.unwrap_or(length);
        if count > length {
            fail!(
                InvalidIndex,
                name,
                "cannot take {count} entries from dimension {dim} of {:?}",
                self.shape()
            );
        }
        dispatch_with_extra(Sort { name, dim, count, descending }, &[self])
    }
}
