//! Checks of arguments that several families of operations take.

use oomph_kernels::{DType, Layout};

use crate::error::fail;
use crate::tensor::Tensor;

/// Fails unless the tensor is a mask of `bool`.
#[track_caller]
pub(super) fn check_mask(operation: &str, mask: &Tensor) {
    if mask.dtype() != DType::Bool {
        fail!(InvalidDType, operation, "needs a mask of bool, not of {}", mask.dtype());
    }
}

/// Fails unless the tensor has the type of indices, `i64`.
#[track_caller]
pub(super) fn check_indices(operation: &str, indices: &Tensor) {
    if indices.dtype() != DType::I64 {
        fail!(
            InvalidDType,
            operation,
            "needs indices of i64, not of {}. Convert them with `long()`",
            indices.dtype()
        );
    }
}

/// Fails on a simulated card, for an operation whose result gets its size from these values.
#[track_caller]
pub(super) fn check_has_values(operation: &str, deciding: &Tensor, way_out: &str) {
    if deciding.device().is_simulated() {
        fail!(
            Device,
            operation,
            "has a result whose size depends on values, and a simulated tensor has none. {way_out}"
        );
    }
}

/// Fails unless `share` is from 0 to 1.
/// The message calls it `described_as`, such as "a probability".
#[track_caller]
pub(crate) fn check_share(operation: &str, described_as: &str, share: f64) {
    if !(0.0..=1.0).contains(&share) {
        fail!(InvalidInput, operation, "needs {described_as} from 0 to 1, not {share}");
    }
}

/// Fails unless values of this shape can be written into `target`.
pub(super) fn check_fits_into(operation: &str, shape: &[usize], target: &Tensor) {
    if Layout::contiguous(shape).broadcast_to(target.shape()).is_none() {
        fail!(InvalidShape, operation, "cannot write {shape:?} into {:?}", target.shape());
    }
    check_writable(operation, target);
}

/// Fails unless each element of `target` has memory of its own.
pub(super) fn check_writable(operation: &str, target: &Tensor) {
    if target.layout().is_broadcast() {
        fail!(
            InvalidInput,
            operation,
            "cannot write into an expanded tensor, whose elements share memory. \
             Call `contiguous()` first"
        );
    }
}
