//! Dropout, as PyTorch's fused CUDA kernel does it.

use oomph_kernels::{DType, Distribution, Function};

use super::checks::check_share;
use super::create::draw;
use super::pointwise::apply;
use super::shapes::layout_like;
use crate::dispatch::{Call, Op, dispatch};
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// `input * mask * scale`, with a random mask. The gradient is the same product, so only the mask
/// is saved.
struct Dropout {
    /// The probability that an element stays.
    kept_share: f64,
}

impl Dropout {
    /// The factor that keeps the expected value of each element.
    fn scale(&self) -> f64 {
        if self.kept_share == 0.0 { 0.0 } else { 1.0 / self.kept_share }
    }
}

impl Op for Dropout {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        // This fails unless input 0 is floating-point.
        let dtype = call.float_type([0]);
        let layout = layout_like(input.shape(), &[input]);
        let mask = call.empty_as(layout.clone(), DType::Bool);
        let out = call.empty_as(layout, dtype);

        draw(self.name(), call, Distribution::Bernoulli(self.kept_share), &mask);
        let factors = [input.into(), (&mask).into(), self.scale().into()];
        call.map(Function::MulMul, &factors, dtype, &out);

        call.save_extra(mask);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mask = back.extra(0);
        let factors = [grad.into(), mask.into(), self.scale().into()];
        vec![Some(apply("dropout_backward", Function::MulMul, &factors))]
    }
}

impl Tensor {
    /// While `training`, zeroes each element with probability `p` and scales up the rest. Saves a
    /// mask of one byte for each element.
    #[track_caller]
    pub fn dropout(&self, p: f64, training: bool) -> Self {
        check_share("dropout", "a probability", p);
        if training && p > 0.0 {
            dispatch(Dropout { kept_share: 1.0 - p }, &[self])
        } else {
            self.clone()
        }
    }
}
