//! The losses of a prediction against a target of its shape.

use oomph_kernels::{Function, Layout, Loss};

use super::pointwise::apply;
use super::shapes::layout_like;
use crate::context;
use crate::dispatch::{Call, Op, Precision, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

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

const PREDICTION: usize = 0;
const TARGET: usize = 1;

/// Computes a loss for each element of the prediction and the target, and combines them. It saves
/// both inputs.
struct ElementLoss {
    kind: Loss,
    reduction: Reduction,
}

impl ElementLoss {
    #[track_caller]
    fn run(self, prediction: &Tensor, target: &Tensor) -> Tensor {
        check_target_shape(self.name(), prediction, target);
        if let Loss::SmoothL1(beta) = self.kind
            && beta < 0.0
        {
            fail!(InvalidInput, self.name(), "needs a beta of at least 0, not {beta}");
        }
        dispatch(self, &[prediction, target])
    }
}

impl Op for ElementLoss {
    fn name(&self) -> &'static str {
        match self.kind {
            Loss::Squared => "mse_loss",
            Loss::SmoothL1(_) => "smooth_l1_loss",
            Loss::Binary => "binary_cross_entropy",
            Loss::BinaryWithLogits => "binary_cross_entropy_with_logits",
        }
    }

    fn precision(&self) -> Precision {
        Precision::Single
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let prediction = call.input(PREDICTION);
        let target = call.input(TARGET);
        let dtype = call.float_type([PREDICTION]).promote(call.float_type([TARGET]));
        let takes_logits = self.kind == Loss::BinaryWithLogits;

        // PyTorch computes the loss of logits from two tensors of their size, where we need one.
        let _second_temporary = takes_logits.then(|| prediction.reserve_like(self.name()));
        let losses = call.empty_as(layout_like(prediction.shape(), &[prediction]), dtype);
        call.map(Function::Loss(self.kind), &[prediction.into(), target.into()], dtype, &losses);
        call.save_inputs();

        let combined = self.reduction.apply(losses.clone());
        if takes_logits || combined.numel() >= losses.numel() {
            return combined;
        }
        // PyTorch writes each other loss over its first element. So that single number keeps the
        // memory of all elements alive.
        let first_element = losses.alias(Layout::default());
        call.copy(&combined, &first_element);
        first_element
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let prediction = back.input(PREDICTION);
        let target = back.input(TARGET);
        let factor = match self.reduction {
            Reduction::Mean => 1.0 / prediction.numel() as f64,
            Reduction::Sum | Reduction::None => 1.0,
        };
        let gradient_of_first = |first: &Tensor, second: &Tensor| {
            let operands = [grad.into(), first.into(), second.into()];
            apply("loss_backward", Function::LossGrad(self.kind, factor), &operands)
        };

        let of_prediction = back.grad_of(PREDICTION, || gradient_of_first(&prediction, &target));
        let of_target = back.grad_of(TARGET, || match self.kind {
            // These two are symmetric in their arguments.
            Loss::Squared | Loss::SmoothL1(_) => gradient_of_first(&target, &prediction),
            Loss::Binary => ((-&prediction).log1p() - prediction.log()) * grad * factor,
            Loss::BinaryWithLogits => &prediction * grad * -factor,
        });
        vec![of_prediction, of_target]
    }
}

/// Unlike PyTorch, a loss does not broadcast: `[n]` against `[n, 1]` is nearly always a mistake,
/// and makes a tensor of `[n, n]`.
#[track_caller]
fn check_target_shape(operation: &str, prediction: &Tensor, target: &Tensor) {
    if prediction.shape() != target.shape() {
        fail!(
            InvalidShape,
            operation,
            "needs a target of {:?}, not {:?}. To broadcast on purpose, call `expand`",
            prediction.shape(),
            target.shape()
        );
    }
}

impl Tensor {
    /// The mean squared difference. Saves both tensors. As in PyTorch, the result is a view of as
    /// much memory as the prediction has.
    #[track_caller]
    pub fn mse_loss(&self, target: &Self) -> Self {
        self.mse_loss_with(target, Reduction::Mean)
    }

    /// [`Tensor::mse_loss`] with another reduction.
    #[track_caller]
    pub fn mse_loss_with(&self, target: &Self, reduction: Reduction) -> Self {
        ElementLoss { kind: Loss::Squared, reduction }.run(self, target)
    }

    /// The mean absolute difference. Saves the differences.
    #[track_caller]
    pub fn l1_loss(&self, target: &Self) -> Self {
        self.l1_loss_with(target, Reduction::Mean)
    }

    /// [`Tensor::l1_loss`] with another reduction.
    #[track_caller]
    pub fn l1_loss_with(&self, target: &Self, reduction: Reduction) -> Self {
        context::note_caller();
        check_target_shape("l1_loss", self, target);
        // PyTorch composes this loss from plain operations.
        let prediction = self.cast_for(Precision::Single);
        let target = target.cast_for(Precision::Single);
        reduction.apply(prediction.sub(target).abs())
    }

    /// The mean absolute difference, rounded off within `beta` of 0. Its memory is that of
    /// [`Tensor::mse_loss`].
    #[track_caller]
    pub fn smooth_l1_loss(&self, target: &Self, beta: f64) -> Self {
        self.smooth_l1_loss_with(target, beta, Reduction::Mean)
    }

    /// [`Tensor::smooth_l1_loss`] with another reduction.
    #[track_caller]
    pub fn smooth_l1_loss_with(&self, target: &Self, beta: f64, reduction: Reduction) -> Self {
        ElementLoss { kind: Loss::SmoothL1(beta), reduction }.run(self, target)
    }

    /// The mean cross-entropy of probabilities. Its memory is that of [`Tensor::mse_loss`].
    #[track_caller]
    pub fn binary_cross_entropy(&self, target: &Self) -> Self {
        self.binary_cross_entropy_with(target, Reduction::Mean)
    }

    /// [`Tensor::binary_cross_entropy`] with another reduction.
    #[track_caller]
    pub fn binary_cross_entropy_with(&self, target: &Self, reduction: Reduction) -> Self {
        ElementLoss { kind: Loss::Binary, reduction }.run(self, target)
    }

    /// The mean cross-entropy of the sigmoid of these logits. Saves both tensors.
    #[track_caller]
    pub fn binary_cross_entropy_with_logits(&self, target: &Self) -> Self {
        self.binary_cross_entropy_with_logits_with(target, Reduction::Mean)
    }

    /// [`Tensor::binary_cross_entropy_with_logits`] with another reduction.
    #[track_caller]
    pub fn binary_cross_entropy_with_logits_with(
        &self,
        target: &Self,
        reduction: Reduction,
    ) -> Self {
        ElementLoss { kind: Loss::BinaryWithLogits, reduction }.run(self, target)
    }
}
