//! Operations that share their input's storage. None of them saves anything for backward.

use std::fmt::Debug;
use std::ops::{Bound, Range, RangeBounds};

use oomph_kernels::{Dims, Layout};

use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::{Tensor, check_shape, position};

/// An entry of a new shape: any integer. In a signed type, -1 stands for a size to be worked out.
pub trait Size: Copy + Debug + TryInto<i128> {}

impl<T: Copy + Debug + TryInto<i128>> Size for T {}

/// The [`Size`] that is to be worked out.
const INFERRED: i128 = -1;

/// A size in a type that holds both `usize` and `isize`.
fn widen(size: impl Size) -> i128 {
    size.try_into().unwrap_or(i128::MAX)
}

/// Another layout for the same storage. Dimensions and indices are already resolved.
#[derive(Clone)]
enum Rearrange {
    /// The same elements in the same order, under this shape.
    View(Dims),
    /// The elements repeated to this shape, by strides of 0.
    Expand(Dims),
    /// The dimensions in this order.
    Permute(Dims),
    /// `length` entries of a dimension, which lie `step` apart.
    Narrow { dim: usize, start: usize, length: usize, step: usize },
    /// One entry of a dimension, without that dimension.
    Select { dim: usize, index: usize },
    /// The entries at which two dimensions of one size agree, in the place of the first.
    Diagonal { first: usize, second: usize },
    /// With a new dimension of size 1 here.
    Unsqueeze(usize),
    /// Without this dimension, which has size 1.
    Squeeze(usize),
}

impl Rearrange {
    fn result_layout(&self, input: &Layout) -> Layout {
        match *self {
            Self::View(ref shape) => viewed(input, shape),
            Self::Expand(ref shape) => expanded(input, shape),
            Self::Permute(ref order) => input.permuted(order),
            Self::Narrow { dim, start, length, step } => {
                let mut layout = input.narrowed(dim, start, length);
                // A single entry uses no stride, and its step may be large enough to overflow one.
                if length > 1 {
                    layout.strides[dim] *= step;
                }
                layout
            }
            Self::Select { dim, index } => squeezed(&input.narrowed(dim, index, 1), dim),
            Self::Diagonal { first, second } => {
                let mut layout = input.clone();
                layout.strides[first] += input.strides[second];
                squeezed(&layout, second)
            }
            Self::Unsqueeze(dim) => input.unsqueezed(dim),
            Self::Squeeze(dim) => squeezed(input, dim),
        }
    }
}

fn viewed(input: &Layout, shape: &[usize]) -> Layout {
    let Some(layout) = input.viewed_as(shape) else {
        fail!(
            InvalidShape,
            "view",
            "cannot show {:?} as {shape:?} without a copy, since its elements are not in order. \
             Use `reshape`",
            input.shape
        )
    };
    layout
}

fn expanded(input: &Layout, shape: &[usize]) -> Layout {
    let Some(layout) = input.broadcast_to(shape) else {
        fail!(
            InvalidShape,
            "expand",
            "cannot repeat {:?} to {shape:?}: only sizes of 1 can grow",
            input.shape
        )
    };
    layout
}

fn squeezed(input: &Layout, dim: usize) -> Layout {
    let others: Dims = (0..input.rank()).filter(|&other| other != dim).collect();
    input.permuted(&others)
}

impl Op for Rearrange {
    fn name(&self) -> &'static str {
        match self {
            Self::View(_) => "view",
            Self::Expand(_) => "expand",
            Self::Permute(_) => "permute",
            Self::Narrow { .. } => "narrow",
            Self::Select { .. } => "select",
            Self::Diagonal { .. } => "diagonal",
            Self::Unsqueeze(_) => "unsqueeze",
            Self::Squeeze(_) => "squeeze",
        }
    }

    fn effect(&self) -> Effect {
        Effect::View
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let layout = self.result_layout(input.layout());
        check_shape(self.name(), &layout.shape, input.dtype());
        input.alias(layout)
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let of_input = match self {
            Self::View(_) => grad.reshape(back.shape(0)),
            // Autograd sums every gradient down to its input's shape.
            Self::Expand(_) => grad.clone(),
            Self::Permute(order) => {
                let mut inverse: Dims = (0..order.len()).collect();
                inverse.sort_by_key(|&dim| order[dim]);
                dispatch(Self::Permute(inverse), &[grad])
            }
            // As in PyTorch, the gradient of a part costs a tensor of the whole size.
            Self::Narrow { .. } | Self::Select { .. } | Self::Diagonal { .. } => {
                let whole = grad.new_zeros_as(Layout::contiguous(back.shape(0)));
                let part = dispatch(self.clone(), &[&whole]);
                part.copy_(grad);
                whole
            }
            Self::Unsqueeze(dim) => dispatch(Self::Squeeze(*dim), &[grad]),
            Self::Squeeze(dim) => dispatch(Self::Unsqueeze(*dim), &[grad]),
        };
        vec![Some(of_input)]
    }
}

/// The shape of `numel` elements that `requested` stands for, in which one size may be -1.
fn infer_shape(requested: &[impl Size], numel: usize) -> Option<Dims> {
    let mut shape = Dims::new();
    let mut known_elements: usize = 1;
    let mut inferred_dim = None;
    for (dim, &size) in requested.iter().enumerate() {
        if widen(size) == INFERRED && inferred_dim.is_none() {
            inferred_dim = Some(dim);
            shape.push(1);
        } else {
            let size = usize::try_from(widen(size)).ok()?;
            known_elements = known_elements.checked_mul(size)?;
            shape.push(size);
        }
    }

    match inferred_dim {
        None if known_elements == numel => Some(shape),
        Some(dim) if numel.checked_rem(known_elements) == Some(0) => {
            shape[dim] = numel / known_elements;
            Some(shape)
        }
        _ => None,
    }
}

/// The shape that `expand` is asked for. A size of -1 keeps the one that `current` has there,
/// counted from the end.
fn expansion_shape(requested: &[impl Size], current: &[usize]) -> Option<Dims> {
    let mut shape = Dims::new();
    for (dim, &size) in requested.iter().enumerate() {
        if widen(size) == INFERRED {
            let current_dim = (dim + current.len()).checked_sub(requested.len())?;
            shape.push(current[current_dim]);
        } else {
            shape.push(usize::try_from(widen(size)).ok()?);
        }
    }
    Some(shape)
}

/// The entries of a dimension that Python's slice covers. A negative bound counts from the end,
/// and a bound outside of the dimension is moved to its edge.
fn slice_range(range: impl RangeBounds<isize>, size: usize) -> Range<usize> {
    let size = size as isize;
    let from_start = |bound: isize| if bound < 0 { bound + size } else { bound };
    let start = match range.start_bound() {
        Bound::Included(&bound) => from_start(bound),
        Bound::Excluded(&bound) => from_start(bound).saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&bound) => from_start(bound).saturating_add(1),
        Bound::Excluded(&bound) => from_start(bound),
        Bound::Unbounded => size,
    };
    start.clamp(0, size) as usize..end.clamp(0, size) as usize
}

impl Tensor {
    /// The same memory under another shape. It fails where that would need a copy.
    #[track_caller]
    pub fn view<S: Size>(&self, shape: impl AsRef<[S]>) -> Self {
        let shape = self.resolve_shape("view", shape.as_ref());
        dispatch(Rearrange::View(shape), &[self])
    }

    /// A view where one is possible, and else a copy.
    #[track_caller]
    pub fn reshape<S: Size>(&self, shape: impl AsRef<[S]>) -> Self {
        let shape = self.resolve_shape("reshape", shape.as_ref());
        self.reshape_for("reshape", &shape)
    }

    /// Merges the dimensions from `start` on, as [`Tensor::reshape`] would.
    #[track_caller]
    pub fn flatten(&self, start: isize) -> Self {
        let start = if self.dim() == 0 { 0 } else { self.axis("flatten", start) };
        let (kept, merged) = self.shape().split_at(start);
        let mut shape = Dims::from(kept);
        shape.push(merged.iter().product());
        self.reshape_for("flatten", &shape)
    }

    /// Splits one dimension into several.
    #[track_caller]
    pub fn unflatten<S: Size>(&self, dim: isize, sizes: impl AsRef<[S]>) -> Self {
        let dim = self.axis("unflatten", dim);
        let mut shape: Vec<_> = self.shape().iter().copied().map(widen).collect();
        shape.splice(dim..=dim, sizes.as_ref().iter().copied().map(widen));
        dispatch(Rearrange::View(self.resolve_shape("unflatten", &shape)), &[self])
    }

    /// Repeats dimensions of size 1, and adds new ones in front, with no copy. -1 keeps a size.
    #[track_caller]
    pub fn expand<S: Size>(&self, shape: impl AsRef<[S]>) -> Self {
        let requested = shape.as_ref();
        let Some(shape) = expansion_shape(requested, self.shape()) else {
            fail!(InvalidShape, "expand", "cannot repeat {:?} to {requested:?}", self.shape())
        };
        dispatch(Rearrange::Expand(shape), &[self])
    }

    /// Its dimensions in another order.
    #[track_caller]
    pub fn permute(&self, order: impl AsRef<[isize]>) -> Self {
        let order = order.as_ref();
        let dims: Dims = order.iter().filter_map(|&dim| position(dim, self.dim())).collect();
        let names_every_dim = (0..self.dim()).all(|dim| dims.contains(&dim));
        if order.len() != self.dim() || !names_every_dim {
            fail!(
                InvalidIndex,
                "permute",
                "needs each dimension of {:?} once, not {order:?}",
                self.shape()
            );
        }
        dispatch(Rearrange::Permute(dims), &[self])
    }

    /// Two of its dimensions swapped.
    #[track_caller]
    pub fn transpose(&self, first: isize, second: isize) -> Self {
        let mut order: Dims = (0..self.dim()).collect();
        order.swap(self.axis("transpose", first), self.axis("transpose", second));
        dispatch(Rearrange::Permute(order), &[self])
    }

    /// The transpose of a matrix.
    #[track_caller]
    pub fn t(&self) -> Self {
        if self.dim() > 2 {
            fail!(
                InvalidShape,
                "t",
                "needs a matrix, not {:?}. Use `transpose` or `permute`",
                self.shape()
            );
        }
        dispatch(Rearrange::Permute((0..self.dim()).rev().collect()), &[self])
    }

    /// `length` entries of one dimension, from `start`. The view keeps all the storage alive.
    #[track_caller]
    pub fn narrow(&self, dim: isize, start: usize, length: usize) -> Self {
        let dim = self.axis("narrow", dim);
        if start.checked_add(length).is_none_or(|end| end > self.shape()[dim]) {
            fail!(
                InvalidIndex,
                "narrow",
                "cannot take {length} entries from {start} in dimension {dim} of {:?}",
                self.shape()
            );
        }
        dispatch(Rearrange::Narrow { dim, start, length, step: 1 }, &[self])
    }

    /// Python's slice of one dimension: `slice(1, ..-1, 1)` is `x[:, :-1]`, and `slice(0, .., 2)`
    /// is `x[::2]`. The view keeps all the storage alive.
    #[track_caller]
    pub fn slice(&self, dim: isize, range: impl RangeBounds<isize>, step: usize) -> Self {
        let dim = self.axis("slice", dim);
        if step == 0 {
            fail!(InvalidInput, "slice", "needs a step of at least 1");
        }
        let covered = slice_range(range, self.shape()[dim]);
        let length = covered.len().div_ceil(step);
        dispatch(Rearrange::Narrow { dim, start: covered.start, length, step }, &[self])
    }

    /// One entry of a dimension, without that dimension. A negative index counts from the end.
    #[track_caller]
    pub fn select(&self, dim: isize, index: impl Size) -> Self {
        let dim = self.axis("select", dim);
        let signed = isize::try_from(widen(index)).ok();
        let Some(index) = signed.and_then(|index| position(index, self.shape()[dim])) else {
            fail!(
                InvalidIndex,
                "select",
                "found no entry {index:?} in dimension {dim} of {:?}",
                self.shape()
            )
        };
        dispatch(Rearrange::Select { dim, index }, &[self])
    }

    /// With a new dimension of size 1.
    #[track_caller]
    pub fn unsqueeze(&self, dim: isize) -> Self {
        let Some(dim) = position(dim, self.dim() + 1) else {
            fail!(InvalidIndex, "unsqueeze", "cannot add dimension {dim} to {:?}", self.shape())
        };
        dispatch(Rearrange::Unsqueeze(dim), &[self])
    }

    /// Without this dimension, if its size is 1.
    #[track_caller]
    pub fn squeeze(&self, dim: isize) -> Self {
        let dim = self.axis("squeeze", dim);
        if self.shape()[dim] == 1 {
            dispatch(Rearrange::Squeeze(dim), &[self])
        } else {
            self.clone()
        }
    }

    /// The diagonal of two dimensions of one size, in the place of the first.
    #[track_caller]
    pub(super) fn diagonal_of(&self, first: usize, second: usize) -> Self {
        dispatch(Rearrange::Diagonal { first, second }, &[self])
    }

    /// Like [`Tensor::reshape`], with any copy booked to the operation `name`.
    #[track_caller]
    pub(super) fn reshape_for(&self, name: &'static str, shape: &[usize]) -> Self {
        let view = Rearrange::View(shape.into());
        if self.layout().viewed_as(shape).is_some() {
            return dispatch(view, &[self]);
        }
        let copy = self.contiguous_for(name);
        dispatch(view, &[&copy]).without_base()
    }

    /// Works out a size of -1, and fails unless the number of elements stays the same.
    #[track_caller]
    fn resolve_shape(&self, operation: &str, requested: &[impl Size]) -> Dims {
        let Some(shape) = infer_shape(requested, self.numel()) else {
            fail!(
                InvalidShape,
                operation,
                "cannot turn {:?}, which has {} elements, into {requested:?}",
                self.shape(),
                self.numel()
            )
        };
        shape
    }
}
