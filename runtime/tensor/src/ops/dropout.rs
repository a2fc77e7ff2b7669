//! Dropout, as PyTorch's fused CUDA kernel does it.

use oomph_kernels::{DType, Distribution, Function, Kernel};
use smallvec::smallvec;

use super::pointwise::{apply, layout_like};
use crate::autograd::{Backward, Grads};
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::{Tensor, random};

struct Dropout {
    kept_share: f64,
}

impl Dropout {
    fn scale(&self) -> f64 {
        if self.kept_share == 0.0 { 0.0 } else { 1.0 / self.kept_share }
    }
}

impl Op for Dropout {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (input, compute) = (call.input(0), call.float_type([0]));
        let layout = layout_like(input.shape(), &[input]);
        let (mask, out) =
            (call.empty_as(layout.clone(), DType::Bool), call.empty_as(layout, compute));
        let (distribution, state) =
            (Distribution::Bernoulli(self.kept_share), random::draw(mask.numel()));
        call.launch(Kernel::Random { distribution, state, out: mask.elements() });
        call.map(
            Function::MulMul,
            &[input.into(), (&mask).into(), self.scale().into()],
            compute,
            &out,
        );
        call.save_extra(mask);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let operands = [grad.into(), back.extra(0).into(), self.scale().into()];
        smallvec![Some(apply("dropout_backward", Function::MulMul, &operands))]
    }
}

#[track_caller]
pub(crate) fn check_share(operation: &str, what: &str, share: f64) {
    if !(0.0..=1.0).contains(&share) {
        fail!(InvalidInput, operation, "needs {what} from 0 to 1, not {share}");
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
