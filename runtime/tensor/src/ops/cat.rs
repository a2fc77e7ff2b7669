//! Joining, padding and repeating tensors. Nothing is saved for backward.

use std::borrow::Borrow;

use oomph_kernels::{DType, Dims, Layout, Scalar};

use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;

struct Cat {
    name: &'static str,
    dim: usize,
}

impl Op for Cat {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (first, dim) = (call.input(0).shape(), self.dim);
        let (mut shape, mut dtype) = (Dims::from(first), DType::Bool);
        shape[dim] = 0;
        for part in call.inputs() {
            if part.dim() != first.len()
                || (0..first.len()).any(|at| at != dim && part.shape()[at] != first[at])
            {
                fail!(
                    InvalidShape,
                    self.name,
                    "cannot join {first:?} and {:?} along dimension {dim}: their other sizes differ",
                    part.shape()
                );
            }
            shape[dim] = shape[dim].saturating_add(part.shape()[dim]);
            dtype = dtype.promote(part.dtype());
        }
        let (out, mut start) = (call.empty(&shape, dtype), 0);
        for part in call.inputs() {
            call.copy(
                part,
                part.shape(),
                out.elements_as(out.layout().narrowed(dim, start, part.shape()[dim])),
            );
            start += part.shape()[dim];
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mut end = 0;
        let part = |index| {
            let length = back.shape(index)[self.dim];
            end += length;
            back.grad_of(index, || grad.narrow(self.dim as isize, end - length, length))
        };
        (0..back.input_count()).map(part).collect()
    }
}

/// What comes before and after each dimension, and its value.
struct Pad(Vec<[usize; 2]>, Scalar);

impl Pad {
    fn inner(&self, padded: &Tensor, shape: &[usize]) -> Tensor {
        let sides =
            self.0.iter().zip(shape).enumerate().filter(|(_, (sides, _))| **sides != [0; 2]);
        sides.fold(padded.clone(), |part, (dim, (sides, &size))| {
            part.narrow(dim as isize, sides[0], size)
        })
    }
}

impl Op for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let padded = |(sides, size): (&[usize; 2], &usize)| {
            size.saturating_add(sides[0]).saturating_add(sides[1])
        };
        let out = call
            .empty(&Dims::from_iter(self.0.iter().zip(input.shape()).map(padded)), input.dtype());
        call.fill(&out, self.1);
        call.copy(input, input.shape(), self.inner(&out, input.shape()).elements());
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        smallvec::smallvec![Some(self.inner(grad, back.shape(0)).copy())]
    }
}

impl Tensor {
    /// A copy with `value` around it. As in PyTorch, the amounts are pairs of before and after,
    /// starting from the last dimension: `[left, right, top, bottom]`.
    #[track_caller]
    pub fn pad(&self, amounts: impl AsRef<[usize]>, value: impl Into<Scalar>) -> Self {
        let amounts = amounts.as_ref();
        let (pairs, odd) = amounts.as_chunks::<2>();
        if !odd.is_empty() || pairs.len() > self.dim() {
            fail!(
                InvalidInput,
                "pad",
                "needs pairs for the last dimensions of {:?}, not {amounts:?}",
                self.shape()
            );
        }
        let mut sides = vec![[0; 2]; self.dim() - pairs.len()];
        sides.extend(pairs.iter().rev());
        dispatch(Pad(sides, value.into()), &[self])
    }

    /// A copy that repeats it so many times along each dimension. Further counts add dimensions in front.
    #[track_caller]
    pub fn repeat(&self, counts: impl AsRef<[usize]>) -> Self {
        let counts = counts.as_ref();
        let Some(added) = counts.len().checked_sub(self.dim()) else {
            fail!(
                InvalidShape,
                "repeat",
                "needs a count for each dimension of {:?}, not {counts:?}",
                self.shape()
            )
        };
        let (mut apart, mut tiled, mut merged) = (Dims::new(), Dims::new(), Dims::new());
        for (&count, size) in
            counts.iter().zip(std::iter::repeat_n(1, added).chain(self.shape().iter().copied()))
        {
            apart.extend((count != 1).then_some(1).into_iter().chain([size]));
            tiled.extend((count != 1).then_some(count).into_iter().chain([size]));
            merged.push(count.saturating_mul(size));
        }
        let copy = self.view(apart).expand(&tiled).copy_as(
            "repeat",
            Some(Layout::contiguous(&tiled)),
            self.dtype(),
        );
        copy.view(merged).without_base()
    }

    /// Joins tensors along one of their dimensions.
    #[track_caller]
    pub fn cat(parts: &[impl Borrow<Self>], dim: isize) -> Self {
        let parts: Vec<&Self> = parts.iter().map(Borrow::borrow).collect();
        let Some(first) = parts.first() else {
            fail!(InvalidInput, "cat", "needs at least one tensor")
        };
        dispatch(Cat { name: "cat", dim: first.axis("cat", dim) }, &parts)
    }

    /// Joins tensors of one shape along a new dimension.
    #[track_caller]
    pub fn stack(parts: &[impl Borrow<Self>], dim: isize) -> Self {
        crate::context::note_caller();
        let Some(first) = parts.first().map(Borrow::borrow) else {
            fail!(InvalidInput, "stack", "needs at least one tensor")
        };
        if let Some(other) =
            parts.iter().map(Borrow::borrow).find(|part| part.shape() != first.shape())
        {
            fail!(
                InvalidShape,
                "stack",
                "needs equal shapes, not {:?} and {:?}",
                first.shape(),
                other.shape()
            );
        }
        let parts: Vec<_> = parts.iter().map(|part| part.borrow().unsqueeze(dim)).collect();
        dispatch(
            Cat { name: "stack", dim: parts[0].axis("stack", dim) },
            &parts.iter().collect::<Vec<_>>(),
        )
    }
}
