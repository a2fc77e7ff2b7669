//! Cutting a tensor into views.
//!
//! The views are the results of one node, whose backward joins their gradients. Separate calls of
//! `narrow` would instead make a gradient of the whole size for each part.

use std::sync::Arc;

use oomph_kernels::{Dims, Layout};

use crate::context;
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Edge, Grads};
use crate::tensor::Tensor;

struct Split {
    dim: usize,
    /// The length of each part along `dim`.
    sizes: Arc<[usize]>,
}

impl Op for Split {
    fn name(&self) -> &'static str {
        "split"
    }

    fn effect(&self) -> Effect {
        Effect::View
    }

    /// An operation returns one tensor, so this is the whole. [`Tensor::split_with_sizes`] cuts it.
    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        call.input(0).detach()
    }

    fn backward_of_all(&self, grads: &[Option<Tensor>], back: &Backward<'_>) -> Grads {
        let any_grad = grads.iter().flatten().next().expect("a node runs only with a gradient");
        let zeros = |size| {
            let mut shape = Dims::from(back.shape(0));
            shape[self.dim] = size;
            any_grad.new_zeros_as(Layout::contiguous(&shape))
        };

        let mut parts = Vec::with_capacity(self.sizes.len());
        for (number, &size) in self.sizes.iter().enumerate() {
            match grads.get(number) {
                Some(Some(grad)) => parts.push(grad.clone()),
                // Nothing used this part.
                _ => parts.push(zeros(size)),
            }
        }
        vec![Some(Tensor::cat(&parts, self.dim as isize))]
    }
}

impl Tensor {
    /// Views of these sizes along a dimension. Each keeps all the storage alive.
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: impl AsRef<[usize]>, dim: isize) -> Vec<Self> {
        let dim = self.axis("split", dim);
        let sizes = sizes.as_ref();
        let total = sizes.iter().try_fold(0, |sum: usize, &size| sum.checked_add(size));
        if total != Some(self.shape()[dim]) {
            fail!(
                InvalidShape,
                "split",
                "cannot cut dimension {dim} of {:?} into {sizes:?}",
                self.shape()
            );
        }

        let whole = dispatch(Split { dim, sizes: sizes.into() }, &[self]);
        let recorded = whole.edge();

        let mut parts = Vec::with_capacity(sizes.len());
        let mut start = 0;
        for (number, &size) in sizes.iter().enumerate() {
            let part = whole.alias(whole.layout().narrowed(dim, start, size));
            if context::is_grad_enabled() {
                part.become_view_of(self);
            }
            if let Some(Edge::Node(node, _)) = &recorded {
                part.set_history(Edge::Node(node.clone(), number));
            }
            parts.push(part);
            start += size;
        }
        parts
    }

    /// Views of `size` entries along a dimension, of which the last may be shorter.
    #[track_caller]
    pub fn split(&self, size: usize, dim: isize) -> Vec<Self> {
        let length = self.shape()[self.axis("split", dim)];
        // As in PyTorch, an empty dimension gives one empty part.
        if length == 0 {
            return self.split_with_sizes([0], dim);
        }
        if size == 0 {
            fail!(InvalidInput, "split", "needs a size of at least 1");
        }
        let starts = (0..length).step_by(size);
        let sizes: Vec<_> = starts.map(|start| size.min(length - start)).collect();
        self.split_with_sizes(sizes, dim)
    }

    /// At most `count` views of equal size along a dimension, of which the last may be shorter.
    #[track_caller]
    pub fn chunk(&self, count: usize, dim: isize) -> Vec<Self> {
        if count == 0 {
            fail!(InvalidInput, "chunk", "needs a count of at least 1");
        }
        let length = self.shape()[self.axis("chunk", dim)];
        self.split(length.div_ceil(count), dim)
    }

    /// Each entry of a dimension, without that dimension.
    #[track_caller]
    pub fn unbind(&self, dim: isize) -> Vec<Self> {
        let length = self.shape()[self.axis("unbind", dim)];
        let entries = self.split_with_sizes(vec![1; length], dim);
        entries.iter().map(|entry| entry.squeeze(dim)).collect()
    }
}
