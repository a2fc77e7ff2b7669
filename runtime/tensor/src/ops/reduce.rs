//! Sums, means and extremes.

use oomph_kernels::{DType, Dims, Kernel, Layout, Reduction};
use smallvec::smallvec;

use super::index::scatter_to_extremes;
use super::shapes::{count_over, reduced, with_ones_at, without_dims};
use crate::context;
use crate::dispatch::{Call, Op, dispatch, dispatch_with_extra};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// The `keepdim` under which the reduced dimensions stay, with size 1.
pub(super) const KEEP_DIMS: bool = true;
/// The `keepdim` under which they go.
pub(super) const DROP_DIMS: bool = false;

/// One dimension, such as `-1`, or several, such as `[2, 3]`.
#[derive(Debug, Clone)]
pub struct Axes(Vec<isize>);

impl Axes {
    /// Dimensions that are already resolved.
    pub(super) fn of(dims: &[usize]) -> Self {
        Self(dims.iter().map(|&dim| dim as isize).collect())
    }

    /// The dimensions of `tensor` that these name, in ascending order. Fails if one is missing or
    /// named twice.
    #[track_caller]
    pub(super) fn resolve(self, operation: &str, tensor: &Tensor) -> Dims {
        let mut dims = Dims::new();
        for dim in self.0 {
            // As in PyTorch, a single number has a first and last dimension with nothing to
            // combine.
            if tensor.dim() == 0 && matches!(dim, 0 | -1) {
                continue;
            }
            let dim = tensor.axis(operation, dim);
            if dims.contains(&dim) {
                fail!(InvalidIndex, operation, "was given dimension {dim} twice");
            }
            dims.push(dim);
        }
        dims.sort_unstable();
        dims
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

/// Combines the elements of its input over `dims`.
struct Reduce {
    name: &'static str,
    reduction: Reduction,
    dims: Dims,
    keepdim: bool,
    /// Whether the position of each extreme is a second result. Then `dims` is one dimension.
    with_indices: bool,
    /// Whether a floating-point sum is at least `f32`, as under autocast. PyTorch widens as it
    /// reads, so the input is not cast.
    widens_sum: bool,
}

impl Reduce {
    fn new(name: &'static str, reduction: Reduction, dims: Dims, keepdim: bool) -> Self {
        let widens_sum = context::is_mixed_precision();
        Self { name, reduction, dims, keepdim, with_indices: false, widens_sum }
    }

    fn is_extreme(&self) -> bool {
        matches!(self.reduction, Reduction::Max | Reduction::Min)
    }

    fn result_type(&self, call: &Call<'_>) -> DType {
        let dtype = call.input(0).dtype();
        match self.reduction {
            Reduction::Mean => call.float_type([0]),
            Reduction::Sum if !dtype.is_floating_point() => DType::I64,
            Reduction::Sum if self.widens_sum => dtype.promote(DType::F32),
            Reduction::Sum | Reduction::Max | Reduction::Min => dtype,
        }
    }
}

impl Op for Reduce {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        if self.is_extreme() && count_over(input.shape(), &self.dims) == 0 {
            fail!(InvalidShape, self.name, "has nothing to choose from in {:?}", input.shape());
        }

        let shape = reduced(input.shape(), &self.dims, self.keepdim);
        let out = call.empty(&shape, self.result_type(call));
        let indices = self.with_indices.then(|| call.empty(&shape, DType::I64));

        // The kernel combines the last dimensions of its input, which its results must lack.
        let result_layout = Layout::contiguous(&without_dims(input.shape(), &self.dims));
        call.launch(Kernel::Reduce {
            reduction: self.reduction,
            input: input.elements_as(input.layout().with_last(&self.dims)),
            indices: indices.as_ref().map(|indices| indices.elements_as(result_layout.clone())),
            out: out.elements_as(result_layout),
        });

        if let Some(indices) = indices {
            call.save_extra(indices);
        } else if self.is_extreme() {
            // Without indices, backward finds the extremes again by comparing these two.
            call.save(0);
            call.save_output();
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let input_shape = back.shape(0);
        let kept_shape = with_ones_at(input_shape, &self.dims);
        let grad = grad.reshape(&kept_shape);

        let of_input = match self.reduction {
            Reduction::Sum => grad.expand(input_shape),
            Reduction::Mean => grad.expand(input_shape).div(count_over(input_shape, &self.dims)),
            Reduction::Max | Reduction::Min if self.with_indices => {
                let indices = back.extra(0).view(&kept_shape);
                scatter_to_extremes(self.name, &grad, input_shape, self.dims[0], &indices)
            }
            // Elements that tie for the extreme share its gradient evenly.
            Reduction::Max | Reduction::Min => {
                let is_extreme = back.input(0).eq(back.output());
                is_extreme.mul(grad.div(is_extreme.sum()))
            }
        };
        vec![Some(of_input)]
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
        let dims = dims.into().resolve("sum", self);
        dispatch(Reduce::new("sum", Reduction::Sum, dims, keepdim), &[self])
    }

    /// The means over some dimensions, which stay with size 1 under `keepdim`.
    #[track_caller]
    pub fn mean_dim(&self, dims: impl Into<Axes>, keepdim: bool) -> Self {
        let dims = dims.into().resolve("mean", self);
        dispatch(Reduce::new("mean", Reduction::Mean, dims, keepdim), &[self])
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
        let (_values, indices) = self.detach().extremes("argmax", Reduction::Max, dim, DROP_DIMS);
        indices
    }

    /// The index of the first smallest value along a dimension.
    #[track_caller]
    pub fn argmin(&self, dim: isize) -> Self {
        let (_values, indices) = self.detach().extremes("argmin", Reduction::Min, dim, DROP_DIMS);
        indices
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
        let added_dims = self.dim() - shape.len();
        let was_broadcast =
            |&dim: &usize| dim < added_dims || shape[dim - added_dims] != self.shape()[dim];
        let dims = (0..self.dim()).filter(was_broadcast).collect();
        let sums = dispatch(Reduce::new("sum", Reduction::Sum, dims, KEEP_DIMS), &[self]);
        if added_dims == 0 { sums } else { sums.view(shape) }
    }

    /// The numbers of all of this tensor's dimensions.
    pub(super) fn all_dims(&self) -> Dims {
        (0..self.dim()).collect()
    }

    #[track_caller]
    fn reduce_all(&self, name: &'static str, reduction: Reduction) -> Self {
        dispatch(Reduce::new(name, reduction, self.all_dims(), DROP_DIMS), &[self])
    }

    /// The extremes along a dimension, and their indices.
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
}
