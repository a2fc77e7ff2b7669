//! Attention that recomputes its scores wherever it needs them.

use crate::buffer::View;
use crate::coded::coded_enum;

/// The tensors of `softmax(scale * query × keyᵀ + bias) × value`, each
/// `[batch, heads, rows, width]`.
///
/// The keys and values may have fewer heads, each of which serves a group of neighbouring ones. All
/// else has the queries' heads, and so do the gradients of keys and of values.
pub struct Attention<'a> {
    /// What is written.
    pub pass: AttentionPass,
    /// A row for each query.
    pub query: View<'a>,
    /// A row for each key.
    pub key: View<'a>,
    /// A row for each key.
    pub value: View<'a>,
    /// Queries by keys.
    pub bias: Option<View<'a>>,
    /// The logarithm of each query's sum of exponentials, with a width of 1.
    pub log_sums: View<'a>,
    /// The result and its gradient, which only the gradients read.
    pub result_and_grad: Option<[View<'a>; 2]>,
    /// What the pass writes.
    pub out: View<'a>,
    /// The factor of the scores.
    pub scale: f64,
    /// Whether a query sees only the keys up to its own position.
    pub causal: bool,
    /// The share of weights that dropout keeps.
    pub kept_share: f64,
    /// The generator's state, from which there is one draw for each weight.
    pub state: u64,
}

impl<'a> Attention<'a> {
    /// The tensor whose rows are summed, with weights, into each row that the pass writes.
    pub(crate) fn summed(&self) -> &View<'a> {
        match self.pass {
            AttentionPass::LogSums | AttentionPass::QueryGrad => &self.key,
            AttentionPass::Result => &self.value,
            AttentionPass::KeyGrad => &self.query,
            AttentionPass::ValueGrad => {
                let [_, grad] = self.result_and_grad.as_ref().expect("a gradient has them");
                grad
            }
        }
    }
}

coded_enum! {
    /// What an [`Attention`] writes. The result needs the log-sums, and the gradients need both.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum AttentionPass {
        /// `log_sums`. The pass for the result follows on the same tensors, so a back end may
        /// leave them to that.
        LogSums,
        /// The result.
        Result,
        /// The queries' gradient.
        QueryGrad,
        /// The keys' gradient.
        KeyGrad,
        /// The values' gradient.
        ValueGrad,
    }
}
