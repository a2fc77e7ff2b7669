//! Gradient clipping. It works in place, and reads no value back from the device.

use oomph_kernels::DType;

use crate::context;
use crate::error::fail;
use crate::tensor::Tensor;

/// What PyTorch adds to the norm before it divides by it, since the norm can be 0.
const NORM_EPS: f64 = 1e-6;

/// Scales the gradients down so that their joint Euclidean norm is at most `max_norm`, and returns
/// the norm that they had.
#[track_caller]
pub fn clip_grad_norm_(parameters: &[Tensor], max_norm: f64) -> Tensor {
    context::note_caller();
    check_limit("clip_grad_norm_", max_norm);
    let grads: Vec<_> = parameters.iter().filter_map(Tensor::grad).collect();
    let Some(first) = grads.first() else { return Tensor::zeros([]) };

    // The norm of the gradients' norms is their joint norm, and needs no copy of them.
    let norms: Vec<_> = grads.iter().map(|grad| grad.norm().to(first.device())).collect();
    let norms = Tensor::stack(&norms, 0);
    let total = norms.to_dtype(norms.dtype().promote(DType::F32)).norm();

    // Multiplying by 1 where the norm is small spares waiting for the device to tell its value.
    let factor = (max_norm / (&total + NORM_EPS)).clamp_max(1.0);
    for grad in &grads {
        grad.mul_(factor.to(grad.device()));
    }
    total
}

/// Cuts each element of each gradient to at most `limit` in size.
#[track_caller]
pub fn clip_grad_value_(parameters: &[Tensor], limit: f64) {
    context::note_caller();
    check_limit("clip_grad_value_", limit);
    for grad in parameters.iter().filter_map(Tensor::grad) {
        grad.clamp_(-limit, limit);
    }
}

#[track_caller]
fn check_limit(operation: &str, limit: f64) {
    if limit.is_nan() || limit < 0.0 {
        fail!(InvalidInput, operation, "needs a limit of at least 0, not {limit}");
    }
}
