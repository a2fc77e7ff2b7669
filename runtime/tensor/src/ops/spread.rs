//! Variances and Euclidean norms. Like PyTorch's, they need no temporary of the input's size.

use oomph_kernels::{Dims, Formula, Function};

use super::formula::{Terms, means, statistics_type};
use super::reduce::{Axes, DROP_DIMS, KEEP_DIMS};
use super::shapes::{count_over, reduced, with_ones_at};
use crate::context;
use crate::dispatch::{Call, Op, dispatch};
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// Bessel's correction, which makes the variance of a sample unbiased. It is PyTorch's default.
const UNBIASED: usize = 1;

/// The sum of `(x - mean)²` over `dims`, divided by the count less `correction`.
struct Variance {
    dims: Dims,
    keepdim: bool,
    correction: usize,
}

impl Variance {
    fn divisor(&self, x: &Tensor) -> usize {
        count_over(x.shape(), &self.dims).saturating_sub(self.correction)
    }
}

impl Op for Variance {
    fn name(&self) -> &'static str {
        "var"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let x = call.input(0);
        let out = call.empty(&reduced(x.shape(), &self.dims, self.keepdim), call.float_type([0]));

        let mean = means(call, x, &self.dims);
        let deviations = Terms { mean: Some(&mean), ..Terms::of(x) };
        deviations.write_sums(call, Formula::Squares(self.divisor(x)), &self.dims, &out);

        // As in PyTorch, the mean is not saved. Backward computes it again.
        call.save(0);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let x = back.input(0);
        let grad = grad.reshape(with_ones_at(x.shape(), &self.dims));
        let mean = x.mean_dim(Axes::of(&self.dims), KEEP_DIMS);
        vec![Some(grad * (2.0 / self.divisor(&x) as f64) * (&x - &mean))]
    }
}

/// The root of the sum of `x²` over `dims`.
struct EuclideanNorm {
    dims: Dims,
    keepdim: bool,
    /// Whether the result is at least `f32`, as under autocast. The input is not cast for that.
    widens: bool,
}

impl EuclideanNorm {
    fn new(dims: Dims, keepdim: bool) -> Self {
        Self { dims, keepdim, widens: context::is_mixed_precision() }
    }
}

impl Op for EuclideanNorm {
    fn name(&self) -> &'static str {
        "norm"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let x = call.input(0);
        let own_type = call.float_type([0]);
        let wide_type = statistics_type(x);
        let dtype = if self.widens { wide_type } else { own_type };
        let out = call.empty(&reduced(x.shape(), &self.dims, self.keepdim), dtype);

        // The squares get a wider tensor, since they can overflow where their root does not.
        let squares = Terms::of(x).sums(call, Formula::Squares(1), &self.dims);
        call.map(Function::Sqrt, &[squares.view(out.shape()).into()], wide_type, &out);

        call.save(0);
        call.save_output();
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let x = back.input(0);
        let kept_shape = with_ones_at(x.shape(), &self.dims);
        let grad = grad.reshape(&kept_shape);
        let norm = back.output().view(&kept_shape);
        // Where the norm is 0, so is `x`. Dividing by 1 there gives a gradient of 0 and not NaN.
        let of_input = grad * (x / norm.masked_fill(&norm.eq(0), 1));
        vec![Some(of_input)]
    }
}

impl Tensor {
    /// The variance of all elements, divided by one less than their count. Saves its input.
    #[track_caller]
    pub fn var(&self) -> Self {
        let variance = Variance { dims: self.all_dims(), keepdim: DROP_DIMS, correction: UNBIASED };
        dispatch(variance, &[self])
    }

    /// The square root of [`Tensor::var`].
    #[track_caller]
    pub fn std(&self) -> Self {
        self.var().sqrt()
    }

    /// The variances over some dimensions, divided by their count less `correction`.
    /// Saves its input.
    #[track_caller]
    pub fn var_dim(&self, dims: impl Into<Axes>, correction: usize, keepdim: bool) -> Self {
        let dims = dims.into().resolve("var", self);
        dispatch(Variance { dims, keepdim, correction }, &[self])
    }

    /// The square root of [`Tensor::var_dim`].
    #[track_caller]
    pub fn std_dim(&self, dims: impl Into<Axes>, correction: usize, keepdim: bool) -> Self {
        self.var_dim(dims, correction, keepdim).sqrt()
    }

    /// The Euclidean norm of all elements. Saves its input and its result.
    #[track_caller]
    pub fn norm(&self) -> Self {
        dispatch(EuclideanNorm::new(self.all_dims(), DROP_DIMS), &[self])
    }

    /// The Euclidean norms over some dimensions. Saves its input and its result.
    #[track_caller]
    pub fn norm_dim(&self, dims: impl Into<Axes>, keepdim: bool) -> Self {
        let dims = dims.into().resolve("norm", self);
        dispatch(EuclideanNorm::new(dims, keepdim), &[self])
    }
}
