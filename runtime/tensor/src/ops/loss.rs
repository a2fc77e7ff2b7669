//! The losses of a prediction against a target of its shape.

use oomph_kernels::{Function, Layout, Loss};
use smallvec::smallvec;

use super::pointwise::{apply, layout_like};
use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::Precision;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;

/// How the losses of single elements are combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Into their mean.
    Mean,
    /// Into their sum.
    Sum,
    /// Not at all.
    None,
}

impl Reduction {
    pub(super) fn apply(self, losses: Tensor) -> Tensor {
        match self {
            Self::Mean => losses.mean(),
            Self::Sum => losses.sum(),
            Self::None => losses,
        }
    }
}

struct Distance {
    name: &'static str,
    kind: Loss,
    reduction: Reduction,
}

impl Distance {
    /// PyTorch computes the loss of logits from two tensors of their size.
    fn second_temporary(&self, like: &Tensor) -> Option<Tensor> {
        (self.kind == Loss::BinaryWithLogits).then(|| like.reserve_like(self.name))
    }
}

impl Op for Distance {
    fn name(&self) -> &'static str {
        self.name
    }

    fn precision(&self) -> Precision {
        Precision::Single
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (x, target) = (call.input(0), call.input(1));
        let (dtype, _temporary) =
            (call.float_type([0]).promote(call.float_type([1])), self.second_temporary(x));
        let losses = call.empty_as(layout_like(x.shape(), &[x]), dtype);
        call.map(Function::Loss(self.kind), &[x.into(), target.into()], dtype, &losses);
        call.save_inputs();
        let out = self.reduction.apply(losses.clone());
        // PyTorch writes the others over their first term, so the number pins the memory of all.
        if self.kind != Loss::BinaryWithLogits && out.numel() < losses.numel() {
            let first = losses.alias(Layout::default());
            call.copy(&out, &[], first.elements());
            return first;
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let (x, target) = (back.input(0), back.input(1));
        let factor = if self.reduction == Reduction::Mean { 1.0 / x.numel() as f64 } else { 1.0 };
        let slope = |of: &Tensor, other: &Tensor| {
            apply(
                "loss_backward",
                Function::LossGrad(self.kind, factor),
                &[grad.into(), of.into(), other.into()],
            )
        };
        let of_target = || match self.kind {
            Loss::Squared | Loss::SmoothL1(_) => slope(&target, &x),
            Loss::Binary => ((-&x).log1p() - x.log()) * grad * factor,
            Loss::BinaryWithLogits => &x * grad * -factor,
        };
        smallvec![back.grad_of(0, || slope(&x, &target)), back.grad_of(1, of_target)]
    }
}

macro_rules! losses {
    ($($(#[$doc:meta])* $name:ident, $with:ident($($parameter:ident),*) = $kind:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, target: &Self, $($parameter: f64),*) -> Self {
            self.$with(target, $($parameter,)* Reduction::Mean)
        }

        #[doc = concat!("[`Tensor::", stringify!($name), "`] with another reduction.")]
        #[track_caller]
        pub fn $with(&self, target: &Self, $($parameter: f64,)* reduction: Reduction) -> Self {
            self.distance(stringify!($name), $kind, target, reduction)
        }
    )*};
}

impl Tensor {
    losses! {
        /// The mean squared difference. Saves both tensors. As in PyTorch, the result is a view of
        /// as much memory as the prediction has.
        mse_loss, mse_loss_with() = Some(Loss::Squared);
        /// The mean absolute difference. Saves the differences.
        l1_loss, l1_loss_with() = None;
        /// The mean absolute difference, rounded off within `beta` of 0. Its memory is that of
        /// [`Tensor::mse_loss`].
        smooth_l1_loss, smooth_l1_loss_with(beta) = Some(Loss::SmoothL1(beta));
        /// The mean cross-entropy of probabilities. Its memory is that of [`Tensor::mse_loss`].
        binary_cross_entropy, binary_cross_entropy_with() = Some(Loss::Binary);
        /// The mean cross-entropy of the sigmoid of these logits. Saves both tensors.
        binary_cross_entropy_with_logits, binary_cross_entropy_with_logits_with() = Some(Loss::BinaryWithLogits);
    }

    /// No `kind` is the absolute difference, which PyTorch composes from plain operations.
    #[track_caller]
    fn distance(
        &self,
        name: &'static str,
        kind: Option<Loss>,
        target: &Self,
        reduction: Reduction,
    ) -> Self {
        crate::context::note_caller();
        if self.shape() != target.shape() {
            fail!(
                InvalidShape,
                name,
                "needs a target of {:?}, not {:?}. To broadcast on purpose, call `expand`",
                self.shape(),
                target.shape()
            );
        }
        match kind {
            Some(Loss::SmoothL1(beta)) if beta < 0.0 => {
                fail!(InvalidInput, name, "needs a beta of at least 0, not {beta}")
            }
            Some(kind) => dispatch(Distance { name, kind, reduction }, &[self, target]),
            None => {
                let [x, target] = [self, target].map(|tensor| tensor.cast_for(Precision::Single));
                reduction.apply(x.sub(target).abs())
            }
        }
    }
}
