//! The losses of scores `[rows, classes, ..]` against labels `[rows, ..]`.

use oomph_kernels::{DType, Dims, Kernel};
use smallvec::smallvec;

use super::dropout::check_share;
use super::index::check_indices;
use super::loss::Reduction;
use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::Precision;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;

/// The keyword arguments of PyTorch's `cross_entropy`.
#[derive(Debug, Clone)]
pub struct CrossEntropyOptions {
    reduction: Reduction,
    ignore_index: i64,
    label_smoothing: f64,
    weight: Option<Tensor>,
}

impl Default for CrossEntropyOptions {
    fn default() -> Self {
        Self { reduction: Reduction::Mean, ignore_index: -100, label_smoothing: 0.0, weight: None }
    }
}

impl CrossEntropyOptions {
    /// Sets how the rows' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// Sets the label of rows that do not count, which is -100 at first.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self { ignore_index, ..self }
    }

    /// Spreads this share of each label over all classes.
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }

    /// Gives each class a weight.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// Each row's label, or 0 where it is ignored, and where that is.
    fn split(&self, labels: &Tensor) -> (Tensor, Tensor) {
        let is_ignored = labels.eq(self.ignore_index);
        (labels.masked_fill(&is_ignored, 0), is_ignored)
    }

    /// The loss against a share for each class rather than a label.
    fn soft_loss(self, log_probs: &Tensor, shares: &Tensor) -> Tensor {
        let (classes, mut shares) = (log_probs.size(1), shares.clone());
        if self.label_smoothing > 0.0 {
            shares = shares * (1.0 - self.label_smoothing) + self.label_smoothing / classes as f64;
        }
        let terms = self.weighted(log_probs * shares);
        match self.reduction {
            Reduction::None => -terms.sum_dim(1, false),
            Reduction::Sum => -terms.sum(),
            Reduction::Mean => -terms.sum() / (terms.numel() / classes.max(1)),
        }
    }

    fn weighted(&self, scores: Tensor) -> Tensor {
        let along_classes = [&[scores.size(1)][..], &vec![1; scores.dim() - 2]].concat();
        self.weight.as_ref().map_or(scores.clone(), |weight| scores * weight.view(along_classes))
    }

    fn loss(self, log_probs: &Tensor, labels: &Tensor) -> Tensor {
        let log_probs = log_probs.cast_for(Precision::Single);
        if self.reduction == Reduction::Mean && self.label_smoothing == 0.0 && self.weight.is_none()
        {
            return dispatch(NllLoss(self.ignore_index), &[&log_probs, labels]);
        }
        let ((labels, is_ignored), classes) = (self.split(labels), log_probs.size(1));
        let mut losses = -log_probs.gather(1, &labels.unsqueeze(1)).squeeze(1);
        let weights =
            self.weight.as_ref().map_or_else(|| losses.ones_like(), |weight| weight.index(&labels));
        losses = losses.mul(&weights);
        if self.label_smoothing > 0.0 {
            let weighted = self.weighted(log_probs);
            losses = losses * (1.0 - self.label_smoothing)
                - weighted.sum_dim(1, false) * (self.label_smoothing / classes as f64);
        }
        losses = losses.masked_fill(&is_ignored, 0);
        match self.reduction {
            Reduction::Mean => losses.sum() / weights.masked_fill(&is_ignored, 0).sum(),
            other => other.apply(losses),
        }
    }
}

fn classes_last(scores: &Tensor) -> oomph_kernels::View<'_> {
    scores.elements_as(scores.layout().with_last(&[1]))
}

/// The mean over the rows whose label is not this one.
struct NllLoss(i64);

impl Op for NllLoss {
    fn name(&self) -> &'static str {
        "nll_loss"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let dtype = call.float_type([0]);
        let (out, count) = (call.empty(&[], dtype), call.empty(&[], dtype.promote(DType::F32)));
        call.launch(Kernel::NllLoss {
            log_probs: classes_last(call.input(0)),
            labels: call.input(1).elements(),
            ignore: self.0,
            out: out.elements(),
            count: count.elements(),
        });
        call.save_inputs();
        call.save_extra(count);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        smallvec![Some(dispatch(
            NllLossGrad(self.0, back.shape(0).into()),
            &[grad, &back.input(1), &back.extra(0)]
        ))]
    }
}

struct NllLossGrad(i64, Dims);

impl Op for NllLossGrad {
    fn name(&self) -> &'static str {
        "nll_loss_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let out = call.empty(&self.1, call.input(0).dtype());
        let [grad, labels, count] = [0, 1, 2].map(|index| call.input(index).elements());
        call.launch(Kernel::NllLossGrad {
            grad,
            labels,
            ignore: self.0,
            count,
            out: classes_last(&out),
        });
        call.save(1);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        smallvec![Some(dispatch(NllLoss(self.0), &[grad, &back.input(1)]))]
    }
}

impl Tensor {
    /// The mean of the negated log-probabilities `[rows, classes, ..]` that the labels `[rows, ..]`
    /// name. A label of -100 is skipped. Saves both.
    #[track_caller]
    pub fn nll_loss(&self, labels: &Self) -> Self {
        self.check_labels("nll_loss", labels);
        CrossEntropyOptions::default().loss(self, labels)
    }

    /// The mean cross-entropy of scores `[rows, classes, ..]` against labels `[rows, ..]`. A label
    /// of -100 is skipped. The labels can also be probabilities of the scores' shape. Saves the
    /// log-probabilities and the labels.
    #[track_caller]
    pub fn cross_entropy(&self, labels: &Self) -> Self {
        self.cross_entropy_with(labels, CrossEntropyOptions::default())
    }

    /// [`Tensor::cross_entropy`] with options.
    #[track_caller]
    pub fn cross_entropy_with(&self, labels: &Self, options: CrossEntropyOptions) -> Self {
        let is_soft =
            labels.dtype().is_floating_point() && labels.shape() == self.shape() && self.dim() > 1;
        if !is_soft {
            self.check_labels("cross_entropy", labels);
        }
        check_share("cross_entropy", "a label smoothing", options.label_smoothing);
        if let Some(weight) =
            options.weight.as_ref().filter(|weight| weight.shape() != &self.shape()[1..2])
        {
            fail!(
                InvalidShape,
                "cross_entropy",
                "needs a weight for each of {} classes, not {:?}",
                self.size(1),
                weight.shape()
            );
        }
        // Under autocast, PyTorch widens only after the softmax.
        let log_probs = self.shares(true, 1, false);
        if is_soft {
            options.soft_loss(&log_probs, labels)
        } else {
            options.loss(&log_probs, labels)
        }
    }

    #[track_caller]
    fn check_labels(&self, operation: &str, labels: &Self) {
        crate::context::note_caller();
        if !matches!(self.shape(), [rows, _, rest @ ..] if labels.shape() == [&[*rows], rest].concat())
        {
            fail!(
                InvalidShape,
                operation,
                "needs scores of [rows, classes] and labels of [rows], with any further sizes the same, not {:?} and {:?}",
                self.shape(),
                labels.shape()
            );
        }
        check_indices(operation, labels);
    }
}
