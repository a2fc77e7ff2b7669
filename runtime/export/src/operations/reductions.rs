//! Reductions and losses.

use oomph::imported::MemoryOnlyOp;
use oomph::{CrossEntropyOptions, DType, Reduction, Tensor};

use crate::call::Call;
use crate::operations::table::{Row, one, several};

/// The codes of ATen's `Reduction`. Any other is a sum.
const NO_REDUCTION: isize = 0;
const MEAN_REDUCTION: isize = 1;

/// The label that cross-entropy ignores by default.
const IGNORED_LABEL: i32 = -100;

pub const TABLE: &[Row] = &[
    one("sum", |call| call.converted_input().sum_dim(&dims(call)[..], call.flag("keepdim"))),
    one("mean", |call| call.converted_input().mean_dim(&dims(call)[..], call.flag("keepdim"))),
    one("max.default", |call| call.input().max()),
    one("min.default", |call| call.input().min()),
    several("max.dim", |call| {
        let (values, indices) = call.input().max_dim(call.int("dim", 0), call.flag("keepdim"));
        vec![values, indices]
    }),
    several("min.dim", |call| {
        let (values, indices) = call.input().min_dim(call.int("dim", 0), call.flag("keepdim"));
        vec![values, indices]
    }),
    one("amax amin", extremes),
    one("logsumexp", |call| {
        with_two_temporaries(call).saving([0]).saving_result().run(&[call.input()])
    }),
    one("cumsum", |call| call.converted_input().cumsum(call.int("dim", 0))),
    one("var", variance),
    one("std", |call| variance(call).sqrt()),
    several("var_mean", |call| {
        vec![variance(call), call.input().mean_dim(&dims(call)[..], call.flag("keepdim"))]
    }),
    one("linalg_vector_norm norm", norm),
    one("softmax _softmax _safe_softmax", |call| {
        call.converted_input().softmax(call.int("dim", -1))
    }),
    one("log_softmax _log_softmax", |call| call.converted_input().log_softmax(call.int("dim", -1))),
    // Losses.
    one("cross_entropy_loss", cross_entropy),
    one("nll_loss nll_loss_nd", |call| {
        fused_loss(call).run(&[call.input(), call.tensor("target")])
    }),
    one("mse_loss", |call| call.input().mse_loss_with(call.tensor("target"), reduction(call))),
    one("l1_loss", |call| call.input().l1_loss_with(call.tensor("target"), reduction(call))),
    one("smooth_l1_loss", |call| {
        call.input().smooth_l1_loss_with(call.tensor("target"), 1.0, reduction(call))
    }),
    one("binary_cross_entropy", |call| {
        call.input().binary_cross_entropy_with(call.tensor("target"), reduction(call))
    }),
    one("binary_cross_entropy_with_logits", loss_of_logits),
    one("huber_loss", |call| fused_loss(call).run(&[call.input(), call.tensor("target")])),
];

/// The dimensions to reduce. An empty list stands for all of them.
fn dims(call: &Call<'_>) -> Vec<isize> {
    let dims = call.ints("dim");
    if dims.is_empty() { (0..call.input().dim() as isize).collect() } else { dims }
}

/// An operation whose gradient comes by way of two other tensors of its size.
fn with_two_temporaries(call: &Call<'_>) -> MemoryOnlyOp {
    call.memory_only().widened().with_temporaries([call.input().nbytes(); 2])
}

/// Backward shares each gradient among equal extremes, with a mask, their counts and the quotients.
fn extremes(call: &Call<'_>) -> Tensor {
    let input = call.input();
    let results = call.result_shape().into_iter().fold(1, usize::saturating_mul);
    let mask_bytes = input.numel();
    let count_bytes = DType::I64.size().saturating_mul(results);
    let quotient_bytes = input.dtype().size().saturating_mul(results);
    let operation = call.memory_only().with_temporaries([mask_bytes, count_bytes, quotient_bytes]);
    operation.saving([0]).saving_result().run(&[input])
}

fn variance(call: &Call<'_>) -> Tensor {
    call.input().var_dim(&dims(call)[..], 0, call.flag("keepdim"))
}

fn norm(call: &Call<'_>) -> Tensor {
    const EUCLIDEAN: f64 = 2.0;
    let order = call.float("ord", call.float("p", EUCLIDEAN));
    if order != EUCLIDEAN {
        call.refuse("oomph has only the Euclidean norm");
    }
    call.converted_input().norm_dim(&dims(call)[..], call.flag("keepdim"))
}

fn reduction(call: &Call<'_>) -> Reduction {
    match call.int("reduction", MEAN_REDUCTION) {
        NO_REDUCTION => Reduction::None,
        MEAN_REDUCTION => Reduction::Mean,
        _ => Reduction::Sum,
    }
}

/// One kernel that saves the prediction and the target, whatever the reduction and the weights.
fn fused_loss(call: &Call<'_>) -> MemoryOnlyOp {
    call.memory_only().widened().saving([0, 1])
}

fn loss_of_logits(call: &Call<'_>) -> Tensor {
    let logits = call.input();
    let target = call.tensor("target");
    if call.has("pos_weight") {
        return fused_loss(call).with_temporaries([logits.nbytes(); 2]).run(&[logits, target]);
    }
    logits.binary_cross_entropy_with_logits_with(target, reduction(call))
}

fn cross_entropy(call: &Call<'_>) -> Tensor {
    let smoothing = call.float("label_smoothing", 0.0);
    let target = call.tensor("target");
    let is_plain = smoothing == 0.0 && !call.has("weight") && reduction(call) == Reduction::Mean;
    let has_labels = !target.dtype().is_floating_point();
    if has_labels && !is_plain {
        return cross_entropy_in_steps(call, target, smoothing);
    }

    let mut options = CrossEntropyOptions::default().reduction(reduction(call));
    if let Some(weight) = call.optional_tensor("weight") {
        options = options.weight(weight);
    }
    call.input().cross_entropy_with(target, options.label_smoothing(smoothing))
}

/// With these options the runtime's cross-entropy allocates otherwise,
/// so these are PyTorch's steps.
fn cross_entropy_in_steps(call: &Call<'_>, labels: &Tensor, smoothing: f64) -> Tensor {
    const CLASS_DIM: isize = 1;
    let log_probs = call.input().log_softmax(CLASS_DIM);
    let loss = fused_loss(call).run(&[&log_probs, labels]);
    if smoothing == 0.0 {
        return loss;
    }
    let spread =
        log_probs.sum_dim(CLASS_DIM, false).neg().masked_fill_(&labels.eq(IGNORED_LABEL), 0);
    loss + if reduction(call) == Reduction::None { spread } else { spread.sum() }
}
