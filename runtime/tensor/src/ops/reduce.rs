//! Sums, means and extremes.

use oomph_kernels::{DType, Dims, Kernel, Layout, Reduction};
use smallvec::smallvec;

use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Op, dispatch, dispatch_with_extra};
use crate::error::fail;
use crate::{Tensor, context};

/// One dimension, such as `-1`, or several, such as `[2, 3]`.
#[derive(Debug, Clone)]
pub struct Axes(Vec<isize>);

impl Axes {
    pub(super) fn of(dims: &[usize]) -> Self {
        Self(dims.iter().map(|&dim| dim as isize).collect())
    }
}

impl From<isize> for Axes {
    fn from(dim: isize) -> Self {
        Self(vec![dim])
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(dims: [isize; N]) -> Self {
        Self(dims.into())
    }
}

impl From<&[isize]> for Axes {
    fn from(dims: &[isize]) -> Self {
        Self(dims.into())
    }
}

struct Reduce {
    name: &'static str,
    reduction: Reduction,
    dims: Dims,
    keepdim: bool,
    /// Whether the position of each extreme is a second result.
    with_indices: bool,
    /// The narrowest type of the result, which autocast raises for a sum.
    at_least: DType,
}

impl Reduce {
    fn new(name: &'static str, reduction: Reduction, dims: Dims, keepdim: bool) -> Self {
        let at_least = if context::is_mixed_precision() { DType::F32 } else { DType::I64 };
        Self { name, reduction, dims, keepdim, with_indices: false, at_least }
    }

    fn shape(&self, input: &[usize], keepdim: bool) -> Dims {
        reduced(input, &self.dims, keepdim)
    }
}

/// The shape that is left when `dims` are combined.
pub(super) fn reduced(shape: &[usize], dims: &[usize], keepdim: bool) -> Dims {
    let size = |(dim, &size)| if dims.contains(&dim) { keepdim.then_some(1) } else { Some(size) };
    shape.iter().enumerate().filter_map(size).collect()
}

impl Op for Reduce {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let dtype = match self.reduction {
            Reduction::Mean => call.float_type([0]),
            Reduction::Sum if input.dtype().is_floating_point() => {
                input.dtype().promote(self.at_least)
            }
            Reduction::Sum => input.dtype().promote(DType::I64),
            _ if self.dims.iter().any(|&dim| input.shape()[dim] == 0) => {
                fail!(InvalidShape, self.name, "has nothing to choose from in {:?}", input.shape())
            }
            _ => input.dtype(),
        };
        let shape = self.shape(input.shape(), self.keepdim);
        let kept = Layout::contiguous(&self.shape(input.shape(), false));
        let out = call.empty(&shape, dtype);
        let indices = self.with_indices.then(|| call.empty(&shape, DType::I64));
        call.launch(Kernel::Reduce {
            reduction: self.reduction,
            input: input.elements_as(input.layout().with_last(&self.dims)),
            indices: indices.as_ref().map(|indices| indices.elements_as(kept.clone())),
            out: out.elements_as(kept),
        });
        if let Some(indices) = indices {
            call.save_extra(indices);
        } else if matches!(self.reduction, Reduction::Max | Reduction::Min) {
            call.save(0);
            call.save_output();
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let (shape, kept) = (back.shape(0), self.shape(back.shape(0), true));
        let grad = grad.reshape(&kept);
        let count: usize = self.dims.iter().map(|&dim| shape[dim]).product();
        smallvec![Some(match self.reduction {
            Reduction::Sum => grad.expand(shape),
            Reduction::Mean => grad.expand(shape).div(count),
            _ if self.with_indices =>
                grad.scatter_into(self.name, shape, self.dims[0], &back.extra(0).view(&kept)),
            _ => {
                let is_extreme = back.input(0).eq(back.output());
                is_extreme.mul(grad.div(is_extreme.sum()))
            }
        })]
    }
}

impl Tensor {
    /// The sum of all elements. Saves nothing for backward.
    #[track_caller]
    pub fn sum(&self) -> Self {
        self.reduce_all("sum", Reduction::Sum)
    }

    /// The mean of all elements. Saves nothing.
    #[track_caller]
    pub fn mean(&self) -> Self {
        self.reduce_all("mean", Reduction::Mean)
    }

    /// The largest element. Saves its input and its result.
    #[track_caller]
    pub fn max(&self) -> Self {
        self.reduce_all("max", Reduction::Max)
    }

    /// The smallest element. Saves its input and its result.
    #[track_caller]
    pub fn min(&self) -> Self {
        self.reduce_all("min", Reduction::Min)
    }

    /// The sums over some dimensions, which stay with size 1 under `keepdim`.
    #[track_caller]
    pub fn sum_dim(&self, dims: impl Into<Axes>, keepdim: bool) -> Self {
        dispatch(
            Reduce::new("sum", Reduction::Sum, self.axes("sum", dims.into()), keepdim),
            &[self],
        )
    }

    /// The means over some dimensions, which stay with size 1 under `keepdim`.
    #[track_caller]
    pub fn mean_dim(&self, dims: impl Into<Axes>, keepdim: bool) -> Self {
        dispatch(
            Reduce::new("mean", Reduction::Mean, self.axes("mean", dims.into()), keepdim),
            &[self],
        )
    }

    /// The largest values along a dimension, and their indices. Saves the indices.
    #[track_caller]
    pub fn max_dim(&self, dim: isize, keepdim: bool) -> (Self, Self) {
        self.extremes("max", Reduction::Max, dim, keepdim)
    }

    /// The smallest values along a dimension, and their indices. Saves the indices.
    #[track_caller]
    pub fn min_dim(&self, dim: isize, keepdim: bool) -> (Self, Self) {
        self.extremes("min", Reduction::Min, dim, keepdim)
    }

    /// The index of the first largest value along a dimension.
    #[track_caller]
    pub fn argmax(&self, dim: isize) -> Self {
        self.detach().extremes("argmax", Reduction::Max, dim, false).1
    }

    /// The index of the first smallest value along a dimension.
    #[track_caller]
    pub fn argmin(&self, dim: isize) -> Self {
        self.detach().extremes("argmin", Reduction::Min, dim, false).1
    }

    /// Whether any element is not zero.
    #[track_caller]
    pub fn any(&self) -> Self {
        self.to_dtype(DType::Bool).sum().ne(0)
    }

    /// Whether no element is zero.
    #[track_caller]
    pub fn all(&self) -> Self {
        self.logical_not().sum().eq(0)
    }

    /// Undoes a broadcast from `shape`, by summing.
    pub(crate) fn sum_to_shape(&self, shape: &[usize]) -> Self {
        if self.shape() == shape {
            return self.clone();
        }
        let added = self.dim() - shape.len();
        let was_broadcast = |&dim: &usize| dim < added || shape[dim - added] != self.shape()[dim];
        let dims = (0..self.dim()).filter(was_broadcast).collect();
        let sums = dispatch(Reduce::new("sum", Reduction::Sum, dims, true), &[self]);
        if added == 0 { sums } else { sums.view(shape) }
    }

    #[track_caller]
    fn reduce_all(&self, name: &'static str, reduction: Reduction) -> Self {
        dispatch(Reduce::new(name, reduction, (0..self.dim()).collect(), false), &[self])
    }

    #[track_caller]
    fn extremes(
        &self,
        name: &'static str,
        reduction: Reduction,
        dim: isize,
        keepdim: bool,
    ) -> (Self, Self) {
        let reduce = Reduce::new(name, reduction, smallvec![self.axis(name, dim)], keepdim);
        dispatch_with_extra(Reduce { with_indices: true, ..reduce }, &[self])
    }

    #[track_caller]
    pub(super) fn axes(&self, operation: &str, axes: Axes) -> Dims {
        let mut dims = Dims::new();
        // As in PyTorch, a single number has a dimension 0 with nothing to combine.
        for dim in axes.0.into_iter().filter(|dim| self.dim() > 0 || ![0, -1].contains(dim)) {
            let dim = self.axis(operation, dim);
            if dims.contains(&dim) {
                fail!(InvalidIndex, operation, "was given dimension {dim} twice");
            }
            dims.push(dim);
        }
        dims.sort_unstable();
        dims
    }
}
