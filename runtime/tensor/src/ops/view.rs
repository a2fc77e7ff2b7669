//! Operations that share their input's storage. None of them saves anything for backward.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};

use oomph_kernels::{Dims, Layout};
use smallvec::smallvec;

use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::tensor::{check_shape, position};

/// An entry of a new shape: any integer. In a signed type, -1 stands for a size to be worked out.
pub trait Size: Copy + Debug + TryInto<i128> {}

impl<T: Copy + Debug + TryInto<i128>> Size for T {}

fn wide(size: impl Size) -> i128 {
    size.try_into().unwrap_or(i128::MAX)
}

#[derive(Clone)]
enum Rearrange {
    View(Dims),
    Expand(Dims),
    Permute(Dims),
    Narrow { dim: usize, start: usize, length: usize, step: usize },
    Select { dim: usize, index: usize },
    Unsqueeze(usize),
    Squeeze(usize),
}

impl Rearrange {
    fn layout(&self, input: &Layout) -> Layout {
        let without = |layout: &Layout, dim: usize| {
            layout.permuted(&(0..layout.rank()).filter(|&kept| kept != dim).collect::<Dims>())
        };
        match *self {
            Self::View(ref shape) => input.viewed_as(shape).unwrap_or_else(|| {
                fail!(InvalidShape, "view", "cannot show {:?} as {shape:?} without a copy, since its elements are not in order. Use `reshape`", input.shape)
            }),
            Self::Expand(ref shape) => input.broadcast_to(shape).unwrap_or_else(|| {
                fail!(InvalidShape, "expand", "cannot repeat {:?} to {shape:?}: only sizes of 1 can grow", input.shape)
            }),
            Self::Permute(ref order) => input.permuted(order),
            Self::Narrow { dim, start, length, step } => {
                let mut layout = input.narrowed(dim, start, length);
                layout.strides[dim] *= if length > 1 { step } else { 1 };
                layout
            }
            Self::Select { dim, index } => without(&input.narrowed(dim, index, 1), dim),
            Self::Unsqueeze(dim) => input.unsqueezed(dim),
            Self::Squeeze(dim) => without(input, dim),
        }
    }
}

impl Op for Rearrange {
    fn name(&self) -> &'static str {
        match self {
            Self::View(_) => "view",
            Self::Expand(_) => "expand",
            Self::Permute(_) => "permute",
            Self::Narrow { .. } => "narrow",
            Self::Select { .. } => "select",
            Self::Unsqueeze(_) => "unsqueeze",
            Self::Squeeze(_) => "squeeze",
        }
    }

    fn effect(&self) -> Effect {
        Effect::View
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let layout = self.layout(input.layout());
        check_shape(self.name(), &layout.shape, input.dtype());
        input.alias(layout)
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        smallvec![Some(match self {
            Self::View(_) => grad.reshape(back.shape(0)),
            Self::Expand(_) => grad.clone(),
            Self::Permute(order) => {
                let mut inverse: Dims = (0..order.len()).collect();
                inverse.sort_by_key(|&dim| order[dim]);
                dispatch(Self::Permute(inverse), &[grad])
            }
            Self::Narrow { .. } | Self::Select { .. } => {
                let whole = grad.new_zeros_as(Layout::contiguous(back.shape(0)));
                dispatch(self.clone(), &[&whole]).copy_(grad);
                whole
            }
            Self::Unsqueeze(dim) => dispatch(Self::Squeeze(*dim), &[grad]),
            Self::Squeeze(dim) => dispatch(Self::Unsqueeze(*dim), &[grad]),
        })]
    }
}

impl Tensor {
    /// The same memory under another shape. It fails where that would need a copy.
    #[track_caller]
    pub fn view<S: Size>(&self, shape: impl AsRef<[S]>) -> Self {
        dispatch(Rearrange::View(self.resolve("view", shape.as_ref())), &[self])
    }

    /// A view where one is possible, and else a copy.
    #[track_caller]
    pub fn reshape<S: Size>(&self, shape: impl AsRef<[S]>) -> Self {
        self.reshape_for("reshape", &self.resolve("reshape", shape.as_ref()))
    }

    /// Merges the dimensions from `start` on, as [`Tensor::reshape`] would.
    #[track_caller]
    pub fn flatten(&self, start: isize) -> Self {
        let start = if self.dim() == 0 { 0 } else { self.axis("flatten", start) };
        let (kept, merged) = self.shape().split_at(start);
        self.reshape_for("flatten", &[kept, &[merged.iter().product()]].concat())
    }

    /// Splits one dimension into several.
    #[track_caller]
    pub fn unflatten<S: Size>(&self, dim: isize, sizes: impl AsRef<[S]>) -> Self {
        let dim = self.axis("unflatten", dim);
        let mut shape = Vec::from_iter(self.shape().iter().map(|&size| wide(size)));
        shape.splice(dim..=dim, sizes.as_ref().iter().map(|&size| wide(size)));
        dispatch(Rearrange::View(self.resolve("unflatten", &shape)), &[self])
    }

    /// Repeats dimensions of size 1, and adds new ones in front, with no copy. -1 keeps a size.
    #[track_caller]
    pub fn expand<S: Size>(&self, shape: impl AsRef<[S]>) -> Self {
        let shape = shape.as_ref();
        let size = |(at, &size): (usize, &S)| match wide(size) {
            -1 => (at + self.dim()).checked_sub(shape.len()).map(|dim| self.shape()[dim]),
            size => usize::try_from(size).ok(),
        };
        match shape.iter().enumerate().map(size).collect() {
            Some(shape) => dispatch(Rearrange::Expand(shape), &[self]),
            None => fail!(InvalidShape, "expand", "cannot repeat {:?} to {shape:?}", self.shape()),
        }
    }

    /// Its dimensions in another order.
    #[track_caller]
    pub fn permute(&self, order: impl AsRef<[isize]>) -> Self {
        let order = order.as_ref();
        let dims: Dims = order.iter().filter_map(|&dim| position(dim, self.dim())).collect();
        if order.len() != self.dim() || !(0..self.dim()).all(|dim| dims.contains(&dim)) {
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
        let size = self.shape()[dim] as isize;
        let place = |at: isize, past: isize| {
            if at < 0 { at + size } else { at }.saturating_add(past).clamp(0, size) as usize
        };
        let start = match range.start_bound() {
            Bound::Included(&at) => place(at, 0),
            Bound::Excluded(&at) => place(at, 1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&at) => place(at, 1),
            Bound::Excluded(&at) => place(at, 0),
            Bound::Unbounded => size as usize,
        };
        dispatch(
            Rearrange::Narrow {
                dim,
                start,
                length: end.saturating_sub(start).div_ceil(step),
                step,
            },
            &[self],
        )
    }

    /// One entry of a dimension, without that dimension. A negative index counts from the end.
    #[track_caller]
    pub fn select(&self, dim: isize, index: impl Size) -> Self {
        let dim = self.axis("select", dim);
        match isize::try_from(wide(index)).ok().and_then(|index| position(index, self.shape()[dim]))
        {
            Some(index) => dispatch(Rearrange::Select { dim, index }, &[self]),
            None => fail!(
                InvalidIndex,
                "select",
                "found no entry {index:?} in dimension {dim} of {:?}",
                self.shape()
            ),
        }
    }

    /// With a new dimension of size 1.
    #[track_caller]
    pub fn unsqueeze(&self, dim: isize) -> Self {
        match position(dim, self.dim() + 1) {
            Some(dim) => dispatch(Rearrange::Unsqueeze(dim), &[self]),
            None => {
                fail!(InvalidIndex, "unsqueeze", "cannot add dimension {dim} to {:?}", self.shape())
            }
        }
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

    /// Like [`Tensor::reshape`], with any copy booked to another operation.
    #[track_caller]
    pub(super) fn reshape_for(&self, name: &'static str, shape: &[usize]) -> Self {
        let viewable = self.layout().viewed_as(shape).is_some();
        let source = if viewable { self.clone() } else { self.contiguous_for(name) };
        let view = dispatch(Rearrange::View(shape.into()), &[&source]);
        if viewable { view } else { view.without_base() }
    }

    /// Works out a size of -1, and checks that the number of elements stays the same.
    #[track_caller]
    fn resolve(&self, operation: &str, shape: &[impl Size]) -> Dims {
        let sizes = || shape.iter().map(|&size| wide(size));
        let times = |product: usize, size: i128| product.checked_mul(usize::try_from(size).ok()?);
        let known = sizes().filter(|&size| size != -1).try_fold(1, times);
        let rest = known.and_then(|known| match sizes().filter(|&size| size == -1).count() {
            0 => (known == self.numel()).then_some(1),
            1 => (self.numel().checked_rem(known)? == 0).then(|| self.numel() / known),
            _ => None,
        });
        let Some(rest) = rest else {
            fail!(
                InvalidShape,
                operation,
                "cannot turn {:?}, which has {} elements, into {shape:?}",
                self.shape(),
                self.numel()
            )
        };
        sizes().map(|size| usize::try_from(size).unwrap_or(rest)).collect()
    }
}
