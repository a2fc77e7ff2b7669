//! An attention in terms of the card's memory, which either set of kernels can compute.

use crate::cuda::arguments::Images;
use crate::dtype::DType;

// The dimensions of all tensors.
pub(super) const BATCH: usize = 0;
pub(super) const HEADS: usize = 1;
pub(super) const ROWS: usize = 2;
pub(super) const COLUMNS: usize = 3;

/// The fields are those of [`crate::kernel::Attention`]. A tensor that is absent has no address.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub(super) dtype: DType,
    pub(super) causal: bool,
    pub(super) scale: f64,
    pub(super) kept_share: f64,
    pub(super) state: u64,
    pub(super) query: Images,
    pub(super) key: Images,
    pub(super) value: Images,
    pub(super) bias: Images,
    pub(super) log_sums: Images,
    pub(super) result: Images,
    pub(super) grad: Images,
    pub(super) out: Images,
}

impl Problem {
    /// The heads of all samples.
    pub(super) fn all_heads(&self) -> u64 {
        self.query.sizes[BATCH] * self.query.sizes[HEADS]
    }

    /// How many heads of queries share one of keys and values.
    pub(super) fn group_size(&self) -> u64 {
        self.query.sizes[HEADS].checked_div(self.key.sizes[HEADS]).unwrap_or(1)
    }
}
