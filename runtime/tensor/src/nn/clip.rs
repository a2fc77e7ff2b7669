//! Gradient clipping. It works in place, and reads no value back from the device.

use crate::error::fail;
use crate::{DType, Tensor, context};

#[track_caller]
fn gradients(operation: &str, parameters: &[Tensor], limit: f64) -> Vec<Tensor> {
    context::note_caller();
    if limit.is_nan() || limit < 0.0 {
        fail!(InvalidInput, operation, "needs a limit of at least 0, not {limit}");
    }
    parameters.iter().filter_map(Tensor::grad).collect()
}

/// Scales the gradients down so that their joint Euclidean norm is at most `max_norm`, and returns
/// the norm that they had.
#[track_caller]
pub fn clip_grad_norm_(parameters: &[Tensor], max_norm: f64) -> Tensor {
    let grads = gradients("clip_grad_norm_", parameters, max_norm);
    let Some(first) = grads.first() else { return Tensor::zeros([]) };
    let norms = Vec::from_iter(grads.iter().map(|grad| grad.norm().to(first.device())));
    let norms = Tensor::stack(&norms, 0);
    let total = norms.to_dtype(norms.dtype().promote(DType::F32)).norm();
    let factor = (max_norm / (&total + 1e-6)).clamp_max(1.0);
    grads.iter().for_each(|grad| _ = grad.mul_(factor.to(grad.device())));
    total
}

/// Cuts each element of each gradient to at most `limit` in size.
#[track_caller]
pub fn clip_grad_value_(parameters: &[Tensor], limit: f64) {
    gradients("clip_grad_value_", parameters, limit)
        .iter()
        .for_each(|grad| _ = grad.clamp_(-limit, limit));
}
