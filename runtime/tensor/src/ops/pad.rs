//! Larger copies of one tensor: padded or repeated. Nothing is saved for backward.

use oomph_kernels::{Dims, Layout, Scalar};

use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// How many entries are added at each end of one dimension.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Margin {
    pub(super) before: usize,
    pub(super) after: usize,
}

impl Margin {
    pub(super) const NONE: Self = Self { before: 0, after: 0 };

    pub(super) fn around(self, size: usize) -> usize {
        size.saturating_add(self.before).saturating_add(self.after)
    }
}

/// Copies its input into the middle of a larger tensor that is filled with `value`.
struct Pad {
    /// One for each dimension.
    margins: Vec<Margin>,
    value: Scalar,
}

impl Pad {
    /// The view of `padded` in which an input of this shape lies.
    fn interior(&self, padded: &Tensor, input_shape: &[usize]) -> Tensor {
        let mut interior = padded.clone();
        for (dim, &margin) in self.margins.iter().enumerate() {
            if margin != Margin::NONE {
                interior = interior.narrow(dim as isize, margin.before, input_shape[dim]);
            }
        }
        interior
    }
}

impl Op for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let dimensions = self.margins.iter().zip(input.shape());
        let shape: Dims = dimensions.map(|(margin, &size)| margin.around(size)).collect();

        let out = call.empty(&shape, input.dtype());
        call.fill(&out, self.value);
        call.copy(input, &self.interior(&out, input.shape()));
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        // PyTorch too makes a copy, so the larger gradient can be freed.
        vec![Some(self.interior(grad, back.shape(0)).copy())]
    }
}

impl Tensor {
    /// A copy with `value` around it. As in PyTorch, the amounts are pairs of before and after,
    /// starting from the last dimension: `[left, right, top, bottom]`.
    #[track_caller]
    pub fn pad(&self, amounts: impl AsRef<[usize]>, value: impl Into<Scalar>) -> Self {
        let margins = self.margins(amounts.as_ref());
        dispatch(Pad { margins, value: value.into() }, &[self])
    }

    /// The margin of each dimension, from the amounts of [`Tensor::pad`].
    #[track_caller]
    pub(super) fn margins(&self, amounts: &[usize]) -> Vec<Margin> {
        let (pairs, unpaired) = amounts.as_chunks::<2>();
        if !unpaired.is_empty() || pairs.len() > self.dim() {
            fail!(
                InvalidInput,
                "pad",
                "needs pairs for the last dimensions of {:?}, not {amounts:?}",
                self.shape()
            );
        }

        let mut margins = vec![Margin::NONE; self.dim()];
        for (margin, &[before, after]) in margins.iter_mut().rev().zip(pairs) {
            *margin = Margin { before, after };
        }
        margins
    }

    /// A copy that repeats it so many times along each dimension. Further counts add dimensions in
    /// front.
    #[track_caller]
    pub fn repeat(&self, counts: impl AsRef<[usize]>) -> Self {
        let counts = counts.as_ref();
        let Some(added_dims) = counts.len().checked_sub(self.dim()) else {
            fail!(
                InvalidShape,
                "repeat",
                "needs a count for each dimension of {:?}, not {counts:?}",
                self.shape()
            )
        };
        let sizes = std::iter::repeat_n(1, added_dims).chain(self.shape().iter().copied());

        // A dimension that repeats goes through three shapes: `[1, size]`, which expands to
        // `[count, size]`, whose copy merges into `[count * size]`.
        let mut one_tile = Dims::new();
        let mut all_tiles = Dims::new();
        let mut merged = Dims::new();
        for (&count, size) in counts.iter().zip(sizes) {
            if count != 1 {
                one_tile.push(1);
                all_tiles.push(count);
            }
            one_tile.push(size);
            all_tiles.push(size);
            merged.push(count.saturating_mul(size));
        }

        let expanded = self.view(one_tile).expand(&all_tiles);
        let copy = expanded.copy_as("repeat", Some(Layout::contiguous(&all_tiles)), self.dtype());
        copy.view(merged).without_base()
    }
}
