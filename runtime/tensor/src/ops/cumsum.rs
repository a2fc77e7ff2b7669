//! Running sums. Nothing is saved for backward.

use oomph_kernels::{DType, Kernel};

use crate::context;
use crate::dispatch::{Call, Op, dispatch};
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

const NAME: &str = "cumsum";

struct RunningSum {
    dim: usize,
    /// Whether the sums run from the end, as those of the gradient do.
    reversed: bool,
    /// Whether a floating-point result is at least `f32`, as under autocast.
    widens: bool,
}

impl Op for RunningSum {
    fn name(&self) -> &'static str {
        NAME
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let dtype = match input.dtype() {
            whole if !whole.is_floating_point() => DType::I64,
            real if self.widens => real.promote(DType::F32),
            real => real,
        };
        let out = call.empty(input.shape(), dtype);
        call.launch(Kernel::RunningSum {
            reversed: self.reversed,
            input: input.elements_as(input.layout().with_last(&[self.dim])),
            out: out.elements_as(out.layout().with_last(&[self.dim])),
        });
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let grad = grad.to_dtype(back.dtype(0));
        if grad.shape()[self.dim] <= 1 {
            return vec![Some(grad)];
        }
        // PyTorch flips the gradient, sums that, and flips the sums.
        let _flipped = grad.reserve_like(NAME);
        let _sums = grad.reserve_like(NAME);
        let from_other_end = Self { dim: self.dim, reversed: !self.reversed, widens: false };
        vec![Some(dispatch(from_other_end, &[&grad]))]
    }
}

impl Tensor {
    /// For each element, the sum up to it along a dimension. Integers and masks give `i64`. Saves
    /// nothing.
    #[track_caller]
    pub fn cumsum(&self, dim: isize) -> Self {
        if self.dim() == 0 {
            return self.unsqueeze(0).cumsum(dim).squeeze(0).without_base();
        }
        let widens = context::is_mixed_precision();
        dispatch(RunningSum { dim: self.axis(NAME, dim), reversed: false, widens }, &[self])
    }
}
