//! A language model's loss, without the logits of all tokens at once.

use crate::checkpoint::checkpoint;
use crate::context;
use crate::error::fail;
use crate::ops::{CrossEntropyOptions, DEFAULT_IGNORE_INDEX, Reduction};
use crate::tensor::Tensor;

/// The mean cross-entropy of the logits `hidden @ weight.T` against `labels`, for `chunk_rows` rows
/// at a time.
///
/// `hidden` is `[.., features]`, `weight` is `[classes, features]`, and `labels` has one entry for
/// each row of `hidden`. A label of -100 is skipped. Half-precision logits are widened to `f32`.
/// Only the three inputs are saved, and backward computes each chunk's logits again.
#[track_caller]
pub fn chunked_cross_entropy(
    hidden: &Tensor,
    weight: &Tensor,
    labels: &Tensor,
    chunk_rows: usize,
) -> Tensor {
    context::note_caller();
    let name = "chunked_cross_entropy";
    let features = match (hidden.shape().split_last(), weight.shape()) {
        (Some((features, rows)), [_, columns]) if features == columns && rows == labels.shape() => {
            *features
        }
        _ => fail!(
            InvalidShape,
            name,
            "needs hidden states of [.., features], a weight of [classes, features] and labels of \
             [..], not {:?}, {:?} and {:?}",
            hidden.shape(),
            weight.shape(),
            labels.shape()
        ),
    };
    if chunk_rows == 0 {
        fail!(InvalidInput, name, "needs chunks of at least 1 row");
    }

    let rows = hidden.reshape([labels.numel(), features]);
    let labels = labels.reshape([labels.numel()]);
    let mut sums = Vec::new();
    for (rows, labels) in rows.split(chunk_rows, 0).iter().zip(&labels.split(chunk_rows, 0)) {
        sums.push(checkpoint(|| summed_loss(rows, weight, labels)));
    }
    Tensor::stack(&sums, 0).sum() / labels.ne(DEFAULT_IGNORE_INDEX).sum()
}

fn summed_loss(rows: &Tensor, weight: &Tensor, labels: &Tensor) -> Tensor {
    let mut logits = rows.linear(weight, None);
    if logits.dtype().size() < size_of::<f32>() {
        logits = logits.float();
    }
    logits.cross_entropy_with(labels, CrossEntropyOptions::default().reduction(Reduction::Sum))
}
