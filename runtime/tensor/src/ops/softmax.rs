//! Softmax and its logarithm. Their gradients need only their result, so the scores can be freed.

use oomph_kernels::{DType, Kernel, View};

use super::reduce::KEEP_DIMS;
use crate::context;
use crate::dispatch::{Call, Op, Precision, dispatch};
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// What a softmax gives.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Probabilities,
    Logarithms,
}

impl Form {
    fn name(self) -> &'static str {
        match self {
            Self::Probabilities => "softmax",
            Self::Logarithms => oomph_diagnosis::LOG_SOFTMAX,
        }
    }
}

/// The type of a softmax's result.
#[derive(Clone, Copy, PartialEq)]
enum ResultType {
    OfScores,
    AtLeastF32,
}

impl ResultType {
    /// Under autocast, a softmax gives `f32`.
    fn current() -> Self {
        if context::is_mixed_precision() { Self::AtLeastF32 } else { Self::OfScores }
    }
}

#[derive(Clone, Copy)]
struct Softmax {
    form: Form,
    dim: usize,
    result_type: ResultType,
}

impl Softmax {
    /// A tensor's elements with `dim` last, which is where the kernels take it.
    fn rows<'a>(&self, tensor: &'a Tensor) -> View<'a> {
        tensor.elements_as(tensor.layout().with_last(&[self.dim]))
    }
}

impl Op for Softmax {
    fn name(&self) -> &'static str {
        self.form.name()
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let scores = call.input(0);
        let dtype = match self.result_type {
            ResultType::OfScores => call.float_type([0]),
            ResultType::AtLeastF32 => call.float_type([0]).promote(DType::F32),
        };

        let out = call.empty(scores.shape(), dtype);
        call.launch(Kernel::Softmax {
            log: self.form == Form::Logarithms,
            input: self.rows(scores),
            out: self.rows(&out),
        });
        call.save_output();
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let op = SoftmaxGrad { softmax: *self, scores_type: back.dtype(0) };
        vec![Some(dispatch(op, &[grad, &back.output()]))]
    }
}

/// The gradient of the scores, with no temporary.
/// The inputs are the result's gradient and the result.
struct SoftmaxGrad {
    softmax: Softmax,
    scores_type: DType,
}

impl SoftmaxGrad {
    /// The same in plain operations, which can be differentiated.
    fn written_out(&self, grad: &Tensor, result: &Tensor) -> Tensor {
        let dim = self.softmax.dim as isize;
        let of_scores = match self.softmax.form {
            Form::Probabilities => result * (grad - (grad * result).sum_dim(dim, KEEP_DIMS)),
            Form::Logarithms => grad - result.exp() * grad.sum_dim(dim, KEEP_DIMS),
        };
        of_scores.to_dtype(self.scores_type)
    }
}

impl Op for SoftmaxGrad {
    fn name(&self) -> &'static str {
        "softmax_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let grad = call.input(0);
        let result = call.input(1);

        let out = call.empty(result.shape(), self.scores_type);
        call.launch(Kernel::SoftmaxGrad {
            log: self.softmax.form == Form::Logarithms,
            grad: self.softmax.rows(grad),
            result: self.softmax.rows(result),
            out: self.softmax.rows(&out),
        });
        call.save_inputs();
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        back.through(grad, |inputs| self.written_out(&inputs[0], &inputs[1]))
    }
}

impl Tensor {
    /// Turns scores along a dimension into shares that sum to 1. Saves its result.
    #[track_caller]
    pub fn softmax(&self, dim: isize) -> Self {
        self.softmax_as(Form::Probabilities, dim, ResultType::current())
    }

    /// The logarithm of [`Tensor::softmax`]. Saves its result.
    #[track_caller]
    pub fn log_softmax(&self, dim: isize) -> Self {
        self.softmax_as(Form::Logarithms, dim, ResultType::current())
    }

    /// [`Tensor::log_softmax`] in the type of the scores, also under autocast.
    #[track_caller]
    pub(super) fn log_softmax_in_own_type(&self, dim: isize) -> Self {
        self.softmax_as(Form::Logarithms, dim, ResultType::OfScores)
    }

    #[track_caller]
    fn softmax_as(&self, form: Form, dim: isize, result_type: ResultType) -> Self {
        if self.dim() == 0 {
            return self.unsqueeze(0).softmax_as(form, dim, result_type).squeeze(0);
        }
        let softmax = Softmax { form, dim: self.axis(form.name(), dim), result_type };

        // PyTorch's kernel widens f16 as it reads, but needs a wider copy of bf16.
        if result_type == ResultType::AtLeastF32 && self.dtype() == DType::BF16 {
            return dispatch(softmax, &[&self.cast_for(Precision::Single)]);
        }
        dispatch(softmax, &[self])
    }
}
