//! The losses of scores `[rows, classes, ..]` against labels `[rows, ..]`.
//!
//! Cross-entropy is a log-softmax, which saves a tensor of the scores' size, and then the negative
//! log-likelihood of that. The plain mean has a kernel, and the options are written in operations.

use oomph_kernels::{DType, Dims, Kernel, View};

use super::checks::{check_indices, check_share};
use super::loss::Reduction;
use super::reduce::DROP_DIMS;
use super::shapes::without_dims;
use crate::context;
use crate::dispatch::{Call, Op, Precision, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// The dimension of the scores that has an entry for each class.
const CLASS_DIM: isize = 1;

/// The label that PyTorch skips unless it is given another.
pub(crate) const DEFAULT_IGNORE_INDEX: i64 = -100;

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
        Self {
            reduction: Reduction::Mean,
            ignore_index: DEFAULT_IGNORE_INDEX,
            label_smoothing: 0.0,
            weight: None,
        }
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

    /// The loss against one label for each row.
    fn loss_of_labels(self, log_probs: &Tensor, labels: &Tensor) -> Tensor {
        let log_probs = log_probs.cast_for(Precision::Single);
        let is_plain_mean = self.reduction == Reduction::Mean
            && self.label_smoothing == 0.0
            && self.weight.is_none();
        if is_plain_mean {
            return dispatch(NllLoss { ignore_index: self.ignore_index }, &[&log_probs, labels]);
        }

        let (labels, is_ignored) = self.replace_ignored(labels);
        let mut losses =
            -log_probs.gather(CLASS_DIM, &labels.unsqueeze(CLASS_DIM)).squeeze(CLASS_DIM);
        let row_weights = match &self.weight {
            Some(weight) => weight.index(&labels),
            None => losses.ones_like(),
        };
        losses = losses.mul(&row_weights);

        if self.label_smoothing > 0.0 {
            let share_of_each_class = self.label_smoothing / log_probs.size(CLASS_DIM) as f64;
            let weighted = self.weighted_by_class(log_probs);
            losses = losses * (1.0 - self.label_smoothing)
                - weighted.sum_dim(CLASS_DIM, DROP_DIMS) * share_of_each_class;
        }
        losses = losses.masked_fill(&is_ignored, 0);

        match self.reduction {
            // The mean is weighted, and leaves out the ignored rows.
            Reduction::Mean => losses.sum() / row_weights.masked_fill(&is_ignored, 0).sum(),
            other => other.apply(losses),
        }
    }

    /// The loss against a probability for each class.
    fn loss_of_probabilities(self, log_probs: &Tensor, targets: &Tensor) -> Tensor {
        let classes = log_probs.size(CLASS_DIM);
        let targets = if self.label_smoothing > 0.0 {
            targets * (1.0 - self.label_smoothing) + self.label_smoothing / classes as f64
        } else {
            targets.clone()
        };

        let terms = self.weighted_by_class(log_probs * targets);
        let rows = terms.numel() / classes.max(1);
        match self.reduction {
            Reduction::None => -terms.sum_dim(CLASS_DIM, DROP_DIMS),
            Reduction::Sum => -terms.sum(),
            Reduction::Mean => -terms.sum() / rows,
        }
    }

    /// The labels with a valid class, 0, in place of each ignored one, and a mask of those.
    fn replace_ignored(&self, labels: &Tensor) -> (Tensor, Tensor) {
        let is_ignored = labels.eq(self.ignore_index);
        (labels.masked_fill(&is_ignored, 0), is_ignored)
    }

    /// Values of `[rows, classes, ..]`, each times any weight of its class.
    fn weighted_by_class(&self, values: Tensor) -> Tensor {
        let Some(weight) = &self.weight else { return values };
        // The shape `[classes, 1, ..]` broadcasts over the rows and the further dimensions.
        let mut shape = vec![1; values.dim() - 1];
        shape[0] = values.size(CLASS_DIM);
        values * weight.view(shape)
    }
}

/// The scores' elements with the classes last, which is where the kernels take them.
fn classes_last(scores: &Tensor) -> View<'_> {
    scores.elements_as(scores.layout().with_last(&[CLASS_DIM as usize]))
}

/// The place of the labels among the inputs of both operations.
const LABELS: usize = 1;

/// The mean of `-log_probs[row, labels[row]]` over the rows that are not ignored. The inputs are
/// the log-probabilities and the labels.
struct NllLoss {
    ignore_index: i64,
}

impl Op for NllLoss {
    fn name(&self) -> &'static str {
        "nll_loss"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let dtype = call.float_type([0]);
        let out = call.empty(&[], dtype);
        let counted_rows = call.empty(&[], dtype.promote(DType::F32));
        call.launch(Kernel::NllLoss {
            log_probs: classes_last(call.input(0)),
            labels: call.input(LABELS).elements(),
            ignore: self.ignore_index,
            out: out.elements(),
            count: counted_rows.elements(),
        });

        // PyTorch keeps the log-probabilities too, though the gradient needs only their shape.
        call.save_inputs();
        call.save_extra(counted_rows);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let op = NllLossGrad { ignore_index: self.ignore_index, shape: back.shape(0).into() };
        let labels = back.input(LABELS);
        let counted_rows = back.extra(0);
        vec![Some(dispatch(op, &[grad, &labels, &counted_rows]))]
    }
}

/// The gradient of the log-probabilities, which is 0 but at each row's label. The inputs are the
/// loss's gradient, the labels and the number of rows that counted.
struct NllLossGrad {
    ignore_index: i64,
    /// The shape of the log-probabilities.
    shape: Dims,
}

impl Op for NllLossGrad {
    fn name(&self) -> &'static str {
        "nll_loss_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let grad = call.input(0);
        let counted_rows = call.input(2);

        let out = call.empty(&self.shape, grad.dtype());
        call.launch(Kernel::NllLossGrad {
            grad: grad.elements(),
            labels: call.input(LABELS).elements(),
            ignore: self.ignore_index,
            count: counted_rows.elements(),
            out: classes_last(&out),
        });
        call.save(LABELS);
        out
    }

    /// The loss is linear, so the gradient of its gradient is the loss again.
    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let loss = NllLoss { ignore_index: self.ignore_index };
        vec![Some(dispatch(loss, &[grad, &back.input(LABELS)]))]
    }
}

/// Fails unless the labels are indices with the scores' shape, less the classes.
#[track_caller]
fn check_labels(operation: &str, scores: &Tensor, labels: &Tensor) {
    let row_shape = without_dims(scores.shape(), &[CLASS_DIM as usize]);
    if scores.dim() < 2 || *labels.shape() != *row_shape {
        fail!(
            InvalidShape,
            operation,
            "needs scores of [rows, classes] and labels of [rows], with any further sizes the \
             same, not {:?} and {:?}",
            scores.shape(),
            labels.shape()
        );
    }
    check_indices(operation, labels);
}

impl Tensor {
    /// The mean of the negated log-probabilities `[rows, classes, ..]` that the labels `[rows, ..]`
    /// name. A label of -100 is skipped. Saves both.
    #[track_caller]
    pub fn nll_loss(&self, labels: &Self) -> Self {
        context::note_caller();
        check_labels("nll_loss", self, labels);
        CrossEntropyOptions::default().loss_of_labels(self, labels)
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
        context::note_caller();
        let name = "cross_entropy";
        let are_probabilities =
            labels.dtype().is_floating_point() && labels.shape() == self.shape() && self.dim() > 1;
        if !are_probabilities {
            check_labels(name, self, labels);
        }
        check_share(name, "a label smoothing", options.label_smoothing);
        let classes = self.size(CLASS_DIM);
        if let Some(weight) = &options.weight
            && weight.shape() != [classes]
        {
            fail!(
                InvalidShape,
                name,
                "needs a weight for each of {classes} classes, not {:?}",
                weight.shape()
            );
        }

        // Under autocast, PyTorch widens only after the softmax.
        let log_probs = self.log_softmax_in_own_type(CLASS_DIM);
        if are_probabilities {
            options.loss_of_probabilities(&log_probs, labels)
        } else {
            options.loss_of_labels(&log_probs, labels)
        }
    }
}
