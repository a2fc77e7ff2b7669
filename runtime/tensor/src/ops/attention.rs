//! Scaled dot-product attention, memory-efficient or written out.

use oomph_kernels::{self as kernels, AttentionPass, DType, Kernel, Layout};

use super::dropout::check_share;
use crate::autograd::{Backward, Grads, Slot};
use crate::dispatch::Precision;
use crate::dispatch::{Call, Op, dispatch};
use crate::error::fail;
use crate::{Tensor, random};

const NAME: &str = "scaled_dot_product_attention";

/// PyTorch's kernel keeps its sums for blocks of this many queries.
const QUERY_BLOCK: usize = 32;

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

/// Its inputs are the queries, the keys, the values and any bias. A gradient's go on with the sums,
/// the result and its gradient.
#[derive(Clone, Copy)]
struct Attention {
    pass: AttentionPass,
    has_bias: bool,
    scale: f64,
    causal: bool,
    kept_share: f64,
    /// Drawn once, so that backward drops the same weights.
    state: u64,
}

impl Attention {
    fn launch(&self, call: &Call<'_>, pass: AttentionPass, log_sums: &Tensor, out: &Tensor) {
        let Self { scale, causal, kept_share, state, .. } = *self;
        let [query, key, value] = [0, 1, 2].map(|index| call.input(index).elements());
        let scores = [&call.input(0).shape()[..3], &call.input(1).shape()[2..3]].concat();
        call.launch(Kernel::Attend(kernels::Attention {
            bias: self.has_bias.then(|| call.input(3).broadcast_elements(&scores)),
            log_sums: log_sums.elements(),
            result_and_grad: call.inputs()[3..]
                .last_chunk::<2>()
                .map(|last| last.map(Tensor::elements)),
            out: out.elements(),
            pass,
            query,
            key,
            value,
            scale,
            causal,
            kept_share,
            state,
        }));
    }
}

/// Heads lie side by side in memory, so that merging them needs no copy.
fn heads_together(shape: &[usize]) -> Layout {
    Layout::in_order(shape, [0, 2, 1, 3].into_iter())
}

impl Op for Attention {
    fn name(&self) -> &'static str {
        if self.pass == AttentionPass::Result { NAME } else { "attention_backward" }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (dtype, given) = (call.float_type(0..3), 3 + usize::from(self.has_bias));
        if let Some(index) = GRADIENTS.iter().position(|&pass| pass == self.pass) {
            let out = call.empty_as(heads_together(call.input(index).shape()), dtype);
            self.launch(call, self.pass, call.input(given), &out);
            return out;
        }
        let [batch, heads, queries] = [0, 1, 2].map(|dim| call.input(0).shape()[dim]);
        let out = call
            .empty_as(heads_together(&[batch, heads, queries, call.input(2).shape()[3]]), dtype);
        let log_sums = call.empty(
            &[batch, heads, queries.next_multiple_of(QUERY_BLOCK)],
            dtype.promote(DType::F32),
        );
        let log_sums = log_sums.narrow(2, 0, queries).unsqueeze(3);
        self.launch(call, AttentionPass::LogSums, &log_sums, &log_sums);
        self.launch(call, AttentionPass::Result, &log_sums, &out);
        call.save_inputs();
        call.save_as(Slot::Extra(0), &log_sums);
        call.save_output();
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        if self.pass != AttentionPass::Result {
            fail!(
                Autograd,
                NAME,
                "has gradients of gradients only with `AttentionOptions::written_out`"
            );
        }
        let inputs = [back.inputs(), vec![back.extra(0), back.output(), grad.clone()]].concat();
        let of_input = |(index, pass)| {
            back.grad_of(index, || dispatch(Self { pass, ..*self }, &Vec::from_iter(&inputs)))
        };
        GRADIENTS.into_iter().enumerate().map(of_input).collect()
    }
}

const GRADIENTS: [AttentionPass; 3] =
    [AttentionPass::QueryGrad, AttentionPass::KeyGrad, AttentionPass::ValueGrad];

fn written_out([query, key, value]: [Tensor; 3], scale: f64, options: AttentionOptions) -> Tensor {
    let mut weights = query.matmul(&key.transpose(-1, -2)) * scale;
    if options.causal {
        let [queries, keys] = [-2, -1].map(|dim| query.positions(weights.size(dim)));
        weights = weights.masked_fill(&keys.gt(queries.unsqueeze(1)), f64::NEG_INFINITY);
    }
    weights = match options.mask {
        Some(seen) if seen.dtype() == DType::Bool => {
            Tensor::where_(&seen, weights, f64::NEG_INFINITY)
        }
        Some(bias) => weights + bias,
        None => weights,
    };
    weights = weights.softmax(-1);
    weights = weights.dropout(options.dropout, true);
    weights.matmul(&value)
}

impl Tensor {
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
        crate::context::note_caller();
        check_share(NAME, "a dropout", options.dropout);
        let shapes = [self, key, value].map(Self::shape);
        let (leading, scores, width) = match shapes {
            [&[ref batch @ .., queries, width], &[.., keys, key_width], &[.., values, _]]
                if width == key_width && keys == values =>
            {
                (batch, [batch, &[queries, keys]].concat(), width)
            }
            _ => fail!(
                InvalidShape,
                NAME,
                "needs queries and keys of one width, and as many values as keys, not {shapes:?}"
            ),
        };
        let scale = options.scale.unwrap_or(1.0 / (width as f64).sqrt());
        let tensors = [self, key, value].map(|tensor| tensor.cast_for(Precision::Half));
        options.mask = options.mask.map(|mask| mask.cast_for(Precision::Half));
        if let Some(mask) = options
            .mask
            .as_ref()
            .filter(|mask| ![DType::Bool, tensors[0].dtype()].contains(&mask.dtype()))
        {
            fail!(
                InvalidDType,
                NAME,
                "needs a mask of bool or of {}, not of {}",
                tensors[0].dtype(),
                mask.dtype()
            );
        }
        let is_regular = shapes.iter().all(|shape| shape.len() == 4 && shape[..2] == *leading);
        if options.written_out
            || !is_regular
            || options.mask.as_ref().is_some_and(Self::requires_grad)
        {
            return written_out(tensors, scale, options);
        }
        let bias = options.mask.map(|mask| {
            if mask.layout().broadcast_to(&scores).is_none() {
                fail!(
                    InvalidShape,
                    NAME,
                    "cannot mask scores of {scores:?} with {:?}",
                    mask.shape()
                );
            }
            match mask.dtype() {
                DType::Bool => Self::where_(
                    &mask,
                    tensors[0].new_zeros_as(Layout::default()),
                    f64::NEG_INFINITY,
                ),
                _ => mask,
            }
        });
        let draws = if options.dropout > 0.0 {
            scores.iter().fold(1, |count: usize, &size| count.wrapping_mul(size))
        } else {
            0
        };
        let attention = Attention {
            pass: AttentionPass::Result,
            has_bias: bias.is_some(),
            scale,
            causal: options.causal,
            kept_share: 1.0 - options.dropout,
            state: random::draw(draws),
        };
        dispatch(attention, &Vec::from_iter(tensors.iter().chain(&bias)))
    }
}
