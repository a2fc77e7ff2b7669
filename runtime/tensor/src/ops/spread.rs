//! Variances and Euclidean norms. Like PyTorch's, they need no temporary of the input's size.

use oomph_kernels::{DType, Dims, Formula, Function};
use smallvec::smallvec;

use super::formula::{Terms, count, means};
use super::reduce::{Axes, reduced};
use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Op, dispatch};
use crate::{Tensor, context};

struct Spread {
    dims: Dims,
    keepdim: bool,
    /// For a variance, what is taken off the count. A norm has none.
    correction: Option<usize>,
    /// Whether autocast makes the result `f32`.
    widens: bool,
}

impl Op for Spread {
    fn name(&self) -> &'static str {
        if self.correction.is_some() { "var" } else { "norm" }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (x, dims, dtype) = (call.input(0), &self.dims[..], call.float_type([0]));
        let wide = dtype.promote(DType::F32);
        let out = call
            .empty(&reduced(x.shape(), dims, self.keepdim), if self.widens { wide } else { dtype });
        if let Some(correction) = self.correction {
            let (mean, divisor) =
                (means(call, x, dims), count(x.shape(), dims).saturating_sub(correction));
            Terms { mean: Some(&mean), ..Terms::of(x) }.write(
                call,
                Formula::Squares(divisor),
                dims,
                &out,
            );
        } else {
            // The squares could overflow half precision where their root does not.
            let squares = Terms::of(x).sums(call, Formula::Squares(1), dims);
            call.map(Function::Sqrt, &[squares.view(out.shape()).into()], wide, &out);
            call.save_output();
        }
        call.save(0);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let (x, kept) = (back.input(0), reduced(back.shape(0), &self.dims, true));
        let grad = grad.reshape(&kept);
        smallvec![Some(match self.correction {
            Some(correction) => {
                let divisor = count(x.shape(), &self.dims).saturating_sub(correction);
                let mean = x.mean_dim(Axes::of(&self.dims), true);
                grad * (2.0 / divisor as f64) * (&x - &mean)
            }
            None => {
                let norm = back.output().view(&kept);
                grad * (x / norm.masked_fill(&norm.eq(0), 1))
            }
        })]
    }
}

impl Tensor {
    /// The variance of all elements, divided by one less than their count. Saves its input.
    #[track_caller]
    pub fn var(&self) -> Self {
        self.spread((0..self.dim()).collect(), Some(1), false)
    }

    /// The square root of [`Tensor::var`].
    #[track_caller]
    pub fn std(&self) -> Self {
        self.var().sqrt()
    }

    /// The variances over some dimensions, divided by their count less `correction`. Saves its input.
    #[track_caller]
    pub fn var_dim(&self, dims: impl Into<Axes>, correction: usize, keepdim: bool) -> Self {
        self.spread(self.axes("var", dims.into()), Some(correction), keepdim)
    }

    /// The square root of [`Tensor::var_dim`].
    #[track_caller]
    pub fn std_dim(&self, dims: impl Into<Axes>, correction: usize, keepdim: bool) -> Self {
        self.var_dim(dims, correction, keepdim).sqrt()
    }

    /// The Euclidean norm of all elements. Saves its input and its result.
    #[track_caller]
    pub fn norm(&self) -> Self {
        self.spread((0..self.dim()).collect(), None, false)
    }

    /// The Euclidean norms over some dimensions. Saves its input and its result.
    #[track_caller]
    pub fn norm_dim(&self, dims: impl Into<Axes>, keepdim: bool) -> Self {
        self.spread(self.axes("norm", dims.into()), None, keepdim)
    }

    #[track_caller]
    fn spread(&self, dims: Dims, correction: Option<usize>, keepdim: bool) -> Self {
        dispatch(
            Spread {
                dims,
                keepdim,
                correction,
                widens: correction.is_none() && context::is_mixed_precision(),
            },
            &[self],
        )
    }
}
