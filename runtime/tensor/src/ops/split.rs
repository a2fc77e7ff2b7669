//! Cutting a tensor into views. They share one node, whose gradient joins theirs, so that backward
//! does not make a whole tensor for each.

use std::sync::Arc;

use oomph_kernels::{Dims, Layout};
use smallvec::smallvec;

use crate::autograd::{Backward, Edge, Grads, Node};
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::{Tensor, context};

#[derive(Clone)]
struct Split {
    dim: usize,
    sizes: Arc<[usize]>,
}

impl Op for Split {
    fn name(&self) -> &'static str {
        "split"
    }

    fn effect(&self) -> Effect {
        Effect::View
    }

    /// The whole, of which the results are parts.
    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        call.input(0).detach()
    }

    fn backward_of_all(&self, grads: &[Option<Tensor>], back: &Backward<'_>) -> Grads {
        let any = grads.iter().flatten().next().expect("a node runs only with a gradient");
        let part = |(at, &size): (usize, &usize)| {
            grads.get(at).cloned().flatten().unwrap_or_else(|| {
                let mut shape = Dims::from(back.shape(0));
                shape[self.dim] = size;
                any.new_zeros_as(Layout::contiguous(&shape))
            })
        };
        smallvec![Some(Tensor::cat(
            &Vec::from_iter(self.sizes.iter().enumerate().map(part)),
            self.dim as isize
        ))]
    }
}

impl Tensor {
    /// Views of these sizes along a dimension. Each keeps all the storage alive.
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: impl AsRef<[usize]>, dim: isize) -> Vec<Self> {
        let split = Split { dim: self.axis("split", dim), sizes: sizes.as_ref().into() };
        let Split { dim, sizes } = split.clone();
        if sizes.iter().try_fold(0, |sum: usize, &size| sum.checked_add(size))
            != Some(self.shape()[dim])
        {
            fail!(
                InvalidShape,
                "split",
                "cannot cut dimension {dim} of {:?} into {sizes:?}",
                self.shape()
            );
        }
        let (whole, mut start) = (dispatch(split, &[self]), 0);
        let node: Option<Arc<Node>> = match whole.edge() {
            Some(Edge::Node(node, _)) => Some(node),
            _ => None,
        };
        let part = |(result, &size): (usize, &usize)| {
            let part = whole.alias(whole.layout().narrowed(dim, start, size));
            start += size;
            if context::is_grad_enabled() {
                part.become_view_of(self);
            }
            node.iter().for_each(|node| part.set_history(Edge::Node(node.clone(), result)));
            part
        };
        sizes.iter().enumerate().map(part).collect()
    }

    /// Views of `size` entries along a dimension, of which the last may be shorter.
    #[track_caller]
    pub fn split(&self, size: usize, dim: isize) -> Vec<Self> {
        let length = self.shape()[self.axis("split", dim)];
        if size == 0 && length > 0 {
            fail!(InvalidInput, "split", "needs a size of at least 1");
        }
        let sizes = (0..length.max(1)).step_by(size.max(1)).map(|start| size.min(length - start));
        self.split_with_sizes(Vec::from_iter(sizes), dim)
    }

    /// At most `count` views of equal size along a dimension, of which the last may be shorter.
    #[track_caller]
    pub fn chunk(&self, count: usize, dim: isize) -> Vec<Self> {
        if count == 0 {
            fail!(InvalidInput, "chunk", "needs a count of at least 1");
        }
        self.split(self.shape()[self.axis("chunk", dim)].div_ceil(count), dim)
    }

    /// Each entry of a dimension, without that dimension.
    #[track_caller]
    pub fn unbind(&self, dim: isize) -> Vec<Self> {
        let sizes = vec![1; self.shape()[self.axis("unbind", dim)]];
        self.split_with_sizes(sizes, dim).iter().map(|part| part.squeeze(dim)).collect()
    }
}
