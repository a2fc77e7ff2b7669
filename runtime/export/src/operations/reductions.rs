//! Reductions and losses.

use oomph::imported::MemoryOnlyOp;
use oomph::{CrossEntropyOptions, DType, Reduction, Tensor};

use super::Operation::{One, Several};
use super::{Call, Table};

pub const TABLE: Table = &[
    ("sum", One(|c| c.converted().sum_dim(&dims(c)[..], c.flag("keepdim")))),
    ("mean", One(|c| c.converted().mean_dim(&dims(c)[..], c.flag("keepdim")))),
    ("max.default", One(|c| c.x().max())),
    ("min.default", One(|c| c.x().min())),
    (
        "max.dim",
        Several(|c| <[_; 2]>::from(c.x().max_dim(c.int("dim", 0), c.flag("keepdim"))).into()),
    ),
    (
        "min.dim",
        Several(|c| <[_; 2]>::from(c.x().min_dim(c.int("dim", 0), c.flag("keepdim"))).into()),
    ),
    ("amax amin", One(extremes)),
    ("logsumexp", One(|c| in_three_steps(c).saving([0]).saving_result().run(&[c.x()]))),
    ("cumsum", One(|c| in_three_steps(c).run(&[c.x()]))),
    ("var", One(variance)),
    ("std", One(|c| variance(c).sqrt())),
    ("var_mean", Several(|c| vec![variance(c), c.x().mean_dim(&dims(c)[..], c.flag("keepdim"))])),
    ("linalg_vector_norm norm", One(norm)),
    ("softmax _softmax _safe_softmax", One(|c| c.converted().softmax(c.int("dim", -1)))),
    ("log_softmax _log_softmax", One(|c| c.converted().log_softmax(c.int("dim", -1)))),
    ("cross_entropy_loss", One(cross_entropy)),
    ("nll_loss nll_loss_nd", One(|c| fused_loss(c).run(&[c.x(), c.tensor("target")]))),
    ("mse_loss", One(|c| c.x().mse_loss_with(c.tensor("target"), reduction(c)))),
    ("l1_loss", One(|c| c.x().l1_loss_with(c.tensor("target"), reduction(c)))),
    ("smooth_l1_loss", One(|c| c.x().smooth_l1_loss_with(c.tensor("target"), 1.0, reduction(c)))),
    (
        "binary_cross_entropy",
        One(|c| c.x().binary_cross_entropy_with(c.tensor("target"), reduction(c))),
    ),
    ("binary_cross_entropy_with_logits", One(loss_of_logits)),
    ("huber_loss", One(|c| fused_loss(c).run(&[c.x(), c.tensor("target")]))),
];

/// No dimension stands for all of them.
fn dims(call: &Call<'_>) -> Vec<isize> {
    let dims = call.ints("dim");
    if dims.is_empty() { (0..call.x().dim() as isize).collect() } else { dims }
}

/// An operation whose gradient comes by way of two other tensors of its size.
fn in_three_steps(call: &Call<'_>) -> MemoryOnlyOp {
    call.memory_only().widened().with_temporaries([call.x().nbytes(); 2])
}

/// Backward shares each gradient among equal extremes, with a mask, their counts and the quotients.
fn extremes(call: &Call<'_>) -> Tensor {
    let (x, results) = (call.x(), call.shape().into_iter().fold(1, usize::saturating_mul));
    let [counts, quotients] = [DType::I64, x.dtype()].map(|it| it.size().saturating_mul(results));
    let op = call.memory_only().with_temporaries([x.numel(), counts, quotients]);
    op.saving([0]).saving_result().run(&[x])
}

fn variance(call: &Call<'_>) -> Tensor {
    call.x().var_dim(&dims(call)[..], 0, call.flag("keepdim"))
}

fn norm(call: &Call<'_>) -> Tensor {
    if call.float("ord", call.float("p", 2.0)) != 2.0 {
        call.refuse("oomph has only the Euclidean norm");
    }
    call.converted().norm_dim(&dims(call)[..], call.flag("keepdim"))
}

fn reduction(call: &Call<'_>) -> Reduction {
    match call.int("reduction", 1) {
        0 => Reduction::None,
        1 => Reduction::Mean,
        _ => Reduction::Sum,
    }
}

/// One kernel that saves the prediction and the target, whatever the reduction and the weights.
fn fused_loss(call: &Call<'_>) -> MemoryOnlyOp {
    call.memory_only().widened().saving([0, 1])
}

fn loss_of_logits(call: &Call<'_>) -> Tensor {
    let (x, target) = (call.x(), call.tensor("target"));
    match call.has("pos_weight") {
        true => fused_loss(call).with_temporaries([x.nbytes(); 2]).run(&[x, target]),
        false => x.binary_cross_entropy_with_logits_with(target, reduction(call)),
    }
}

fn cross_entropy(call: &Call<'_>) -> Tensor {
    let (smoothing, target) = (call.float("label_smoothing", 0.0), call.tensor("target"));
    let is_plain = smoothing == 0.0 && !call.has("weight") && reduction(call) == Reduction::Mean;
    if is_plain || target.dtype().is_floating_point() {
        let options = CrossEntropyOptions::default().reduction(reduction(call));
        let options =
            call.optional("weight").into_iter().fold(options, CrossEntropyOptions::weight);
        return call.x().cross_entropy_with(target, options.label_smoothing(smoothing));
    }
    let log_probs = call.x().log_softmax(1);
    let loss = fused_loss(call).run(&[&log_probs, target]);
    if smoothing == 0.0 {
        return loss;
    }
    let spread = log_probs.sum_dim(1, false).neg().masked_fill_(&target.eq(-100), 0);
    loss + if reduction(call) == Reduction::None { spread } else { spread.sum() }
}
