//! Softmax and its logarithm.

use oomph_kernels::{DType, Kernel};
use smallvec::smallvec;

use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::context;
use crate::dispatch::Precision;
use crate::dispatch::{Call, Op, dispatch};

#[derive(Clone, Copy)]
struct Softmax {
    log: bool,
    dim: usize,
    /// The types of the scores and of the result.
    dtypes: [DType; 2],
}

impl Softmax {
    fn rows<'a>(&self, tensor: &'a Tensor) -> oomph_kernels::View<'a> {
        tensor.elements_as(tensor.layout().with_last(&[self.dim]))
    }
}

impl Op for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let out = call.empty(call.input(0).shape(), call.float_type([0]).promote(self.dtypes[1]));
        call.launch(Kernel::Softmax {
            log: self.log,
            input: self.rows(call.input(0)),
            out: self.rows(&out),
        });
        call.save_output();
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        smallvec![Some(dispatch(SoftmaxGrad(*self), &[grad, &back.output()]))]
    }
}

struct SoftmaxGrad(Softmax);

impl Op for SoftmaxGrad {
    fn name(&self) -> &'static str {
        "softmax_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let out = call.empty(call.input(1).shape(), self.0.dtypes[0]);
        let [grad, result, rows] =
            [call.input(0), call.input(1), &out].map(|tensor| self.0.rows(tensor));
        call.launch(Kernel::SoftmaxGrad { log: self.0.log, grad, result, out: rows });
        call.save_inputs();
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        back.through(grad, |inputs| {
            let (grad, result, dim) = (&inputs[0], &inputs[1], self.0.dim as isize);
            let of_scores = match self.0.log {
                true => grad - result.exp() * grad.sum_dim(dim, true),
                false => result * (grad - (grad * result).sum_dim(dim, true)),
            };
            of_scores.to_dtype(self.0.dtypes[0])
        })
    }
}

impl Tensor {
    /// Turns scores along a dimension into shares that sum to 1. Saves its result.
    #[track_caller]
    pub fn softmax(&self, dim: isize) -> Self {
        self.shares(false, dim, context::is_mixed_precision())
    }

    /// The logarithm of [`Tensor::softmax`]. Saves its result.
    #[track_caller]
    pub fn log_softmax(&self, dim: isize) -> Self {
        self.shares(true, dim, context::is_mixed_precision())
    }

    #[track_caller]
    pub(super) fn shares(&self, log: bool, dim: isize, widens: bool) -> Self {
        if self.dim() == 0 {
            return self.unsqueeze(0).shares(log, dim, widens).squeeze(0);
        }
        let dim = self.axis(if log { "log_softmax" } else { "softmax" }, dim);
        // PyTorch's kernel widens f16 as it reads, and takes a copy of bf16.
        let scores = self.cast_for(if widens && self.dtype() == DType::BF16 {
            Precision::Single
        } else {
            Precision::Any
        });
        let result = if widens { scores.dtype().promote(DType::F32) } else { scores.dtype() };
        dispatch(Softmax { log, dim, dtypes: [scores.dtype(), result] }, &[&scores])
    }
}
