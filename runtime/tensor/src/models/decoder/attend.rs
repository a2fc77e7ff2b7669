//! Causal attention with grouped queries, by the kernel that transformers and PyTorch choose on a GPU.

use oomph_kernels::DType;
use oomph_memory::Card;

use super::cache::visible;
use crate::autocast::autocast;
use crate::dispatch::{Call, Op, Precision};
use crate::graph::{Backward, Grads};
use crate::ops::AttentionOptions;
use crate::tensor::Tensor;

/// FlashAttention takes no wider head.
const WIDEST_FLASH_HEAD: usize = 256;
/// The memory-efficient kernel copies a mask whose rows are no multiple of this.
const MASK_ALIGNMENT: usize = 8;

/// Which keys each token of `hidden` sees, after so many earlier ones. There is no mask where the
/// kernels' own rule will do.
pub(super) fn mask(hidden: &Tensor, earlier: usize, window: Option<usize>) -> Option<Tensor> {
    let queries = hidden.size(1);
    let keys = visible(earlier, window) + queries;
    let fills_window = window.is_some_and(|window| keys >= window);
    if !fills_window && (queries == 1 || queries == keys) {
        return None;
    }
    let key_positions = hidden.positions(keys);
    let query_positions = key_positions.narrow(0, keys - queries, queries).unsqueeze(1);
    let mut is_seen = key_positions.le(&query_positions);
    if let Some(window) = window {
        is_seen = is_seen.logical_and(key_positions.gt(&query_positions - window));
    }
    Some(is_seen.expand([hidden.size(0), 1, queries, keys]))
}

/// The heads of one layer, each `[batch, heads, length, head_width]`.
pub(super) struct Heads<'a> {
    pub(super) query: &'a Tensor,
    pub(super) key: &'a Tensor,
    pub(super) value: &'a Tensor,
}

impl Heads<'_> {
    pub(super) fn attend(&self, mask: Option<&Tensor>, dropout: f64) -> Tensor {
        let Self { query, key, value } = *self;
        let group_size = query.size(1) / key.size(1);
        let is_causal = mask.is_none() && query.size(2) > 1;
        if group_size == 1 {
            return self.attend_ungrouped(mask, is_causal, dropout);
        }
        if mask.is_none() && dropout == 0.0 && query.size(-1) <= WIDEST_FLASH_HEAD {
            let [query, key, value] = self.cast();
            let heads = Heads { query: &query, key: &key, value: &value };
            return if has_flash_attention(&query) {
                query.grouped_attention(&key, &value, is_causal)
            } else {
                heads.attend_written_out(group_size, is_causal)
            };
        }
        if query.size(2) == 1 {
            // The heads of a group stand in for positions, so no key is copied.
            let packed = query.reshape([query.size(0), key.size(1), group_size, query.size(-1)]);
            let heads = Heads { query: &packed, key, value };
            return heads.attend_ungrouped(mask, false, dropout).reshape(query.shape());
        }
        let key = repeat_heads(key, group_size);
        let value = repeat_heads(value, group_size);
        Heads { query, key: &key, value: &value }.attend_ungrouped(mask, is_causal, dropout)
    }

    fn cast(&self) -> [Tensor; 3] {
        [self.query, self.key, self.value].map(|heads| heads.cast_for(Precision::Half))
    }

    fn attend_ungrouped(&self, mask: Option<&Tensor>, is_causal: bool, dropout: f64) -> Tensor {
        let [query, key, value] = self.cast();
        let mut options = AttentionOptions::default().causal(is_causal).dropout(dropout);
        if let Some(mask) = mask {
            options = options.mask(&aligned(&bias_of(mask, query.dtype())));
        }
        query.scaled_dot_product_attention(&key, &value, options)
    }

    /// Only FlashAttention takes grouped queries. Without it PyTorch computes in `f32`, and writes
    /// out a score for each query and key.
    fn attend_written_out(&self, group_size: usize, is_causal: bool) -> Tensor {
        autocast(DType::F32, || {
            let [query, key, value] = [self.query, self.key, self.value].map(Tensor::float);
            let root_of_scale = (query.size(-1) as f64).powf(-0.25);
            let scaled_query = &query * root_of_scale;
            let bias = is_causal.then(|| {
                let positions = query.positions(query.size(2));
                bias_of(&positions.le(positions.unsqueeze(1)), DType::F32)
            });
            let key = repeat_heads(&key, group_size);
            let value = repeat_heads(&value, group_size);

            let mut weights = scaled_query.matmul(&(key.transpose(-1, -2) * root_of_scale));
            if let Some(bias) = &bias {
                weights = weights.add_(bias);
            }
            weights = SafeSoftmax.apply(&[&weights]);
            // The kernel also returns its weights, in the queries' type.
            let _returned = weights.detach().to_dtype(self.query.dtype());
            weights.matmul(&value).to_dtype(self.query.dtype())
        })
    }
}

/// It needs half precision, and came with the same generation of cards as `bf16`.
fn has_flash_attention(query: &Tensor) -> bool {
    matches!(query.dtype(), DType::F16 | DType::BF16)
        && query.device().card().is_none_or(Card::has_bf16)
}

fn repeat_heads(heads: &Tensor, group_size: usize) -> Tensor {
    let &[batch, count, length, width] = heads.shape() else { unreachable!("heads have a batch") };
    let repeated = heads.unsqueeze(2).expand([batch, count, group_size, length, width]);
    repeated.reshape([batch, count * group_size, length, width])
}

/// A mask as numbers to add to the scores.
fn bias_of(is_seen: &Tensor, dtype: DType) -> Tensor {
    let zero = is_seen.device().scope(|| Tensor::zeros_of([], dtype));
    Tensor::where_(is_seen, zero, f64::NEG_INFINITY)
}

fn aligned(bias: &Tensor) -> Tensor {
    let keys = bias.size(-1);
    match keys.next_multiple_of(MASK_ALIGNMENT) - keys {
        0 => bias.clone(),
        missing => bias.pad([0, missing], 0.0).narrow(-1, 0, keys),
    }
}

/// PyTorch's `_safe_softmax` over the last dimension. Every row here has a key that it sees, so it
/// differs from a plain softmax only in its temporaries.
struct SafeSoftmax;

impl Op for SafeSoftmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let scores = call.input(0);
        let weights = scores.softmax(-1);
        let _is_masked = call.empty(scores.shape(), DType::Bool);
        call.save_output();
        weights
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let weights = back.output();
        let product = grad * &weights;
        let mut of_scores = &weights * -product.sum_dim(-1, true);
        of_scores += &product;
        vec![Some(of_scores)]
    }
}
