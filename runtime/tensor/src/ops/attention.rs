//! Scaled dot-product attention: `softmax(scale * query × keyᵀ + mask) × value`.
//!
//! The fused form has the memory of PyTorch's memory-efficient kernel. It never writes out the
//! scores, which grow with the square of the length, and computes them again in backward. The form
//! that is written out uses plain operations, and saves a weight for every query and key.

use oomph_kernels::{self as kernels, AttentionPass, DType, Kernel, Layout};

use super::checks::check_share;
use crate::dispatch::{Call, Op, Precision, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads, Slot};
use crate::tensor::Tensor;
use crate::{context, random};

const NAME: &str = "scaled_dot_product_attention";

/// PyTorch's kernel keeps its sums for blocks of this many queries, and pads the last block.
const QUERY_BLOCK: usize = 32;

// The first inputs of both operations. The bias is optional.
const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;
const BIAS: usize = 3;

// The dimensions of the queries, the keys, the values and the result in the fused form.
const BATCH_DIM: usize = 0;
const HEAD_DIM: usize = 1;
const LENGTH_DIM: usize = 2;
const WIDTH_DIM: usize = 3;
const FUSED_RANK: usize = 4;

/// What attention sees and how it is computed: `AttentionOptions::default().causal(true)`.
#[derive(Debug, Clone, Default)]
pub struct AttentionOptions {
    causal: bool,
    mask: Option<Tensor>,
    dropout: f64,
    scale: Option<f64>,
    written_out: bool,
}

impl AttentionOptions {
    /// Lets a query see only the keys up to its own position.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Sets a mask that broadcasts to `[.., queries, keys]`: true where a key is seen, or else
    /// numbers that are added to the scores.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Zeroes each weight with this probability. Give 0 when not training.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// Replaces the factor of the scores, `1 / sqrt(width)`.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Uses plain operations, which save a weight for every pair of query and key. Only this form
    /// has gradients of gradients. In it, a query that sees no key gives NaN rather than zeros.
    pub fn written_out(self, written_out: bool) -> Self {
        Self { written_out, ..self }
    }
}

/// The fused form. It saves its inputs, its result and the logarithm of each query's sum of
/// exponentials, from which any weight can be computed again.
#[derive(Clone, Copy)]
struct Attention {
    has_bias: bool,
    /// How many heads of queries in a row share one of keys and values.
    group_size: usize,
    scale: f64,
    causal: bool,
    /// The share of weights that dropout keeps.
    kept_share: f64,
    /// The generator's state for dropout. Backward uses it again, so no mask is saved.
    random_state: u64,
}

impl Attention {
    /// One pass over the first inputs of `call`, which writes `out`. That has the queries' heads.
    fn launch(
        &self,
        call: &Call<'_>,
        pass: AttentionPass,
        log_sums: &Tensor,
        result_and_grad: Option<[&Tensor; 2]>,
        out: &Tensor,
    ) {
        let query = call.input(QUERY);
        let key = call.input(KEY);
        let scores_shape = scores_shape(query, key);
        call.launch(Kernel::Attend(kernels::Attention {
            pass,
            query: query.elements(),
            key: key.elements(),
            value: call.input(VALUE).elements(),
            bias: self.has_bias.then(|| call.input(BIAS).broadcast_elements(&scores_shape)),
            log_sums: log_sums.elements(),
            result_and_grad: result_and_grad.map(|tensors| tensors.map(Tensor::elements)),
            out: out.elements(),
            scale: self.scale,
            causal: self.causal,
            kept_share: self.kept_share,
            state: self.random_state,
        }));
    }
}

/// The layout in which a position's heads lie side by side, so that merging them needs no copy.
fn heads_together(shape: &[usize]) -> Layout {
    Layout::in_order(shape, [BATCH_DIM, LENGTH_DIM, HEAD_DIM, WIDTH_DIM].into_iter())
}

impl Op for Attention {
    fn name(&self) -> &'static str {
        NAME
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let dtype = call.float_type([QUERY, KEY, VALUE]);
        let &[batch, heads, queries, _] = call.input(QUERY).shape() else {
            unreachable!("other shapes are written out")
        };
        let value_width = call.input(VALUE).shape()[WIDTH_DIM];

        let out = call.empty_as(heads_together(&[batch, heads, queries, value_width]), dtype);
        let padded_shape = [batch, heads, queries.next_multiple_of(QUERY_BLOCK)];
        let padded = call.empty(&padded_shape, dtype.promote(DType::F32));
        let log_sums = padded.narrow(-1, 0, queries).unsqueeze(-1);

        self.launch(call, AttentionPass::LogSums, &log_sums, None, &log_sums);
        self.launch(call, AttentionPass::Result, &log_sums, None, &out);

        call.save_inputs();
        call.save_as(Slot::Extra(0), &log_sums);
        call.save_output();
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mut inputs = back.inputs();
        inputs.push(back.extra(0));
        inputs.push(back.output());
        inputs.push(grad.clone());
        let inputs: Vec<&Tensor> = inputs.iter().collect();

        let gradient = |of_input, pass| {
            let op = AttentionGrad { attention: *self, of_input, pass };
            back.grad_of(of_input, || dispatch(op, &inputs))
        };
        vec![
            gradient(QUERY, AttentionPass::QueryGrad),
            gradient(KEY, AttentionPass::KeyGrad),
            gradient(VALUE, AttentionPass::ValueGrad),
        ]
    }
}

/// The gradient of the queries, the keys or the values. The inputs are those of [`Attention`], and
/// then its logarithms of sums, its result and the result's gradient.
struct AttentionGrad {
    attention: Attention,
    /// The input whose gradient `pass` computes.
    of_input: usize,
    pass: AttentionPass,
}

impl Op for AttentionGrad {
    fn name(&self) -> &'static str {
        "attention_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let dtype = call.float_type([QUERY, KEY, VALUE]);
        let &[.., log_sums, result, grad] = call.inputs() else {
            unreachable!("backward passes all three")
        };

        let mut shape = call.input(self.of_input).shape().to_vec();
        let own_heads = std::mem::replace(&mut shape[HEAD_DIM], result.shape()[HEAD_DIM]);
        let out = call.empty_as(heads_together(&shape), dtype);
        self.attention.launch(call, self.pass, log_sums, Some([result, grad]), &out);
        if own_heads == shape[HEAD_DIM] {
            return out;
        }
        // As in FlashAttention, each head of a group has a gradient of its own until they are summed.
        let groups = out.unflatten(HEAD_DIM as isize, [own_heads, self.attention.group_size]);
        groups.sum_dim(HEAD_DIM as isize + 1, false)
    }

    fn backward(&self, _: &Tensor, _: &Backward<'_>) -> Grads {
        fail!(
            Autograd,
            NAME,
            "has gradients of gradients only with `AttentionOptions::written_out`"
        )
    }
}

/// The three tensors of an attention, in the type that it runs in.
struct Inputs {
    query: Tensor,
    key: Tensor,
    value: Tensor,
}

impl Inputs {
    /// Whether the kernel takes them: four dimensions each, with the same batch and heads.
    fn can_be_fused(&self) -> bool {
        [&self.query, &self.key, &self.value].iter().all(|tensor| {
            tensor.dim() == FUSED_RANK
                && tensor.shape()[..LENGTH_DIM] == self.query.shape()[..LENGTH_DIM]
        })
    }

    #[track_caller]
    fn attend_fused(&self, scale: f64, options: AttentionOptions) -> Tensor {
        let Self { query, key, value } = self;
        let scores_shape = scores_shape(query, key);
        let bias = options.mask.map(|mask| self.bias_of(mask, &scores_shape));

        // Dropout draws a number for each weight. Their count may wrap, as the generator's does.
        let weight_count =
            scores_shape.iter().fold(1, |count: usize, &size| count.wrapping_mul(size));
        let attention = Attention {
            has_bias: bias.is_some(),
            group_size: query.shape()[HEAD_DIM].checked_div(key.shape()[HEAD_DIM]).unwrap_or(1),
            scale,
            causal: options.causal,
            kept_share: 1.0 - options.dropout,
            random_state: random::draw(if options.dropout > 0.0 { weight_count } else { 0 }),
        };
        match &bias {
            Some(bias) => dispatch(attention, &[query, key, value, bias]),
            None => dispatch(attention, &[query, key, value]),
        }
    }

    /// A mask as numbers to add to the scores. As in PyTorch, one of `bool` becomes a new tensor.
    fn bias_of(&self, mask: Tensor, scores_shape: &[usize]) -> Tensor {
        if mask.layout().broadcast_to(scores_shape).is_none() {
            fail!(
                InvalidShape,
                NAME,
                "cannot mask scores of {scores_shape:?} with {:?}",
                mask.shape()
            );
        }
        if mask.dtype() != DType::Bool {
            return mask;
        }
        // A tensor, unlike the number 0, gives the result the type of the queries.
        let zero = self.query.new_zeros_as(Layout::default());
        Tensor::where_(&mask, zero, f64::NEG_INFINITY)
    }

    /// Each step replaces `weights`, which frees the last one unless backward has saved it.
    fn attend_written_out(self, scale: f64, options: AttentionOptions) -> Tensor {
        let Self { query, key, value } = self;
        let mut weights = query.matmul(&key.transpose(-1, -2)) * scale;
        if options.causal {
            let query_positions = query.positions(weights.size(-2));
            let key_positions = query.positions(weights.size(-1));
            let is_later = key_positions.gt(query_positions.unsqueeze(1));
            weights = weights.masked_fill(&is_later, f64::NEG_INFINITY);
        }
        weights = match options.mask {
            Some(is_seen) if is_seen.dtype() == DType::Bool => {
                Tensor::where_(&is_seen, weights, f64::NEG_INFINITY)
            }
            Some(bias) => weights + bias,
            None => weights,
        };
        weights = weights.softmax(-1);
        // The options have a probability of 0 unless the model is training.
        let training = true;
        weights = weights.dropout(options.dropout, training);
        weights.matmul(&value)
    }
}

/// `[batch, heads, queries, keys]`, for tensors of the fused form.
fn scores_shape(query: &Tensor, key: &Tensor) -> Vec<usize> {
    [&query.shape()[..WIDTH_DIM], &[key.shape()[LENGTH_DIM]]].concat()
}

/// Fails unless queries can be compared with keys, and each key has a value.
#[track_caller]
fn check_shapes(query: &Tensor, key: &Tensor, value: &Tensor) {
    let are_matrices = query.dim() >= 2 && key.dim() >= 2 && value.dim() >= 2;
    if !are_matrices || query.size(-1) != key.size(-1) || key.size(-2) != value.size(-2) {
        fail!(
            InvalidShape,
            NAME,
            "needs queries and keys of one width, and as many values as keys, not {:?}",
            [query.shape(), key.shape(), value.shape()]
        );
    }
}

#[track_caller]
fn check_mask_type(mask: &Tensor, query: &Tensor) {
    if mask.dtype() != DType::Bool && mask.dtype() != query.dtype() {
        fail!(
            InvalidDType,
            NAME,
            "needs a mask of bool or of {}, not of {}",
            query.dtype(),
            mask.dtype()
        );
    }
}

impl Tensor {
    /// Fused attention in which each head of keys and values serves a group of these queries'
    /// heads, with no copy of them: `enable_gqa=True`. All three have one type.
    pub(crate) fn grouped_attention(&self, key: &Self, value: &Self, causal: bool) -> Self {
        let inputs = Inputs { query: self.clone(), key: key.clone(), value: value.clone() };
        let scale = 1.0 / (self.size(-1) as f64).sqrt();
        inputs.attend_fused(scale, AttentionOptions::default().causal(causal))
    }

    /// Attention of these queries to keys and values, each `[batch, heads, length, width]`. Saves
    /// all three, its result and a number for each query, but no weights.
    ///
    /// As in PyTorch, other shapes are computed written out. So is a mask that needs a gradient.
    #[track_caller]
    pub fn scaled_dot_product_attention(
        &self,
        key: &Self,
        value: &Self,
        mut options: AttentionOptions,
    ) -> Self {
        context::note_caller();
        check_share(NAME, "a dropout", options.dropout);
        check_shapes(self, key, value);
        let scale = options.scale.unwrap_or(1.0 / (self.size(-1) as f64).sqrt());

        let inputs = Inputs {
            query: self.cast_for(Precision::Half),
            key: key.cast_for(Precision::Half),
            value: value.cast_for(Precision::Half),
        };
        options.mask = options.mask.map(|mask| mask.cast_for(Precision::Half));
        if let Some(mask) = &options.mask {
            check_mask_type(mask, &inputs.query);
        }

        let is_fused = !options.written_out
            && inputs.can_be_fused()
            && !options.mask.as_ref().is_some_and(Self::requires_grad);
        if is_fused {
            inputs.attend_fused(scale, options)
        } else {
            inputs.attend_written_out(scale, options)
        }
    }
}
