//! Attention with several heads as a layer. It takes PyTorch's steps, and so makes its copies.

use oomph_kernels::{DType, Distribution, Layout};
use oomph_macros::Holds;

use super::layers::Linear;
use super::plain::Dropout;
use super::{Forward, Module};
use crate::context;
use crate::error::fail;
use crate::ops::AttentionOptions;
use crate::tensor::Tensor;

const NAME: &str = "MultiheadAttention";

/// The queries, the keys and the values, each of which has a projection.
const PROJECTIONS: usize = 3;

/// The keyword arguments of a [`MultiheadAttention`]'s call:
/// `MultiheadOptions::default().causal(true).need_weights(false)`.
///
/// A mask of `bool` is true where a key is *hidden*, unlike that of [`AttentionOptions`]. Any other
/// mask is added to the scores.
#[derive(Debug, Clone, Holds)]
pub struct MultiheadOptions {
    key_padding_mask: Option<Tensor>,
    attn_mask: Option<Tensor>,
    causal: bool,
    need_weights: bool,
    average_attn_weights: bool,
}

impl Default for MultiheadOptions {
    fn default() -> Self {
        Self {
            key_padding_mask: None,
            attn_mask: None,
            causal: false,
            need_weights: true,
            average_attn_weights: true,
        }
    }
}

impl MultiheadOptions {
    /// Sets a mask of `[batch, keys]`.
    pub fn key_padding_mask(self, mask: &Tensor) -> Self {
        Self { key_padding_mask: Some(mask.clone()), ..self }
    }

    /// Sets a mask of `[queries, keys]`, or of `[batch * heads, queries, keys]`.
    pub fn attn_mask(self, mask: &Tensor) -> Self {
        Self { attn_mask: Some(mask.clone()), ..self }
    }

    /// Lets a query see only the keys up to its own position. It needs no mask for that.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Whether the weights are returned, as they are by default. Without them, attention is fused
    /// and keeps nothing that grows with the square of the length.
    pub fn need_weights(self, need_weights: bool) -> Self {
        Self { need_weights, ..self }
    }

    /// Whether the weights are the mean over the heads, as they are by default.
    pub fn average_attn_weights(self, average_attn_weights: bool) -> Self {
        Self { average_attn_weights, ..self }
    }
}

/// Attention of queries to keys and values, each `[length, batch, width]` or `[length, width]`.
///
/// It takes `(query, key, value)`, and returns the result and the weights. With
/// [`MultiheadOptions`] as a fourth argument, the weights are an `Option`.
#[derive(Debug, Clone, Module, Holds)]
pub struct MultiheadAttention {
    /// `[3 * width, width]`, if keys and values have the width of the queries.
    pub in_proj_weight: Option<Tensor>,
    /// `[width, width]`, if they do not.
    pub q_proj_weight: Option<Tensor>,
    /// `[width, key_width]`, if they do not.
    pub k_proj_weight: Option<Tensor>,
    /// `[width, value_width]`, if they do not.
    pub v_proj_weight: Option<Tensor>,
    /// `[3 * width]`.
    pub in_proj_bias: Option<Tensor>,
    /// Mixes the results of the heads.
    pub out_proj: Linear,
    heads: usize,
    /// Those of the queries, the keys and the values.
    widths: [usize; PROJECTIONS],
    dropout: Dropout,
    batch_first: bool,
}

/// A weight of `[outputs, inputs]` as Glorot and Bengio start it.
fn xavier_uniform(outputs: usize, inputs: usize) -> Tensor {
    let bound = (6.0 / (outputs as f64 + inputs as f64)).sqrt();
    let distribution = Distribution::Uniform(-bound, bound);
    Tensor::parameter("MultiheadAttention::new", &[outputs, inputs], distribution)
}

impl MultiheadAttention {
    /// A layer with biases, whose heads share out `width`.
    #[track_caller]
    pub fn new(width: usize, heads: usize) -> Self {
        Self::with_widths(width, heads, width, width)
    }

    /// A layer for keys and values of other widths, which are PyTorch's `kdim` and `vdim`.
    #[track_caller]
    pub fn with_widths(width: usize, heads: usize, key_width: usize, value_width: usize) -> Self {
        context::note_caller();
        if width == 0 || width.checked_rem(heads) != Some(0) {
            fail!(InvalidShape, NAME, "cannot split a width of {width} among {heads} heads");
        }
        let widths = [width, key_width, value_width];
        let is_packed = widths == [width; PROJECTIONS];
        let rows = width.saturating_mul(PROJECTIONS);
        let in_proj_weight = is_packed.then(|| xavier_uniform(rows, width));
        let [q_proj_weight, k_proj_weight, v_proj_weight] =
            widths.map(|inputs| (!is_packed).then(|| xavier_uniform(width, inputs)));
        let in_proj_bias = Some(Tensor::zeros([rows]).requires_grad_(true));
        let out_proj = Linear::new(width, width);
        if let Some(bias) = &out_proj.bias {
            bias.detach().zero_();
        }
        Self {
            in_proj_weight,
            q_proj_weight,
            k_proj_weight,
            v_proj_weight,
            in_proj_bias,
            out_proj,
            heads,
            widths,
            dropout: Dropout::new(0.0),
            batch_first: false,
        }
    }

    /// Makes its inputs and its result `[batch, length, width]`.
    pub fn batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// Adds dropout of the weights.
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: Dropout::new(p), ..self }
    }

    /// Drops the biases.
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    fn run(
        &self,
        inputs: [&Tensor; PROJECTIONS],
        options: &MultiheadOptions,
    ) -> (Tensor, Option<Tensor>) {
        self.check_inputs(inputs);
        let lacks_batch = inputs[0].dim() == 2;
        let [query, key, value] = self.project(inputs);
        let scores = Scores {
            batch: query.size(1),
            heads: self.heads,
            queries: query.size(0),
            keys: key.size(0),
        };
        let by_head = |projected: &Tensor| {
            projected.unflatten(-1, [self.heads, self.head_width()]).permute([1, 2, 0, 3])
        };
        let [query, key, value] = [&query, &key, &value].map(by_head);
        let mask = scores.mask(options, &query, lacks_batch);

        let (attended, weights) = if options.need_weights {
            let weights = self.weights(&query, &key, mask, options.causal);
            (weights.matmul(&value), Some(weights))
        } else {
            let mut fused = AttentionOptions::default()
                .causal(options.causal)
                .dropout(self.dropout.current_p());
            if let Some(mask) = &mask {
                fused = fused.mask(mask);
            }
            (query.scaled_dot_product_attention(&key, &value, fused), None)
        };

        let merged = attended.permute([2, 0, 1, 3]).contiguous().flatten(2);
        let out = self.out_proj.forward(&merged);
        let weights = weights.map(|weights| {
            if options.average_attn_weights { weights.mean_dim(1, false) } else { weights }
        });
        if lacks_batch {
            (out.squeeze(1), weights.map(|weights| weights.squeeze(0)))
        } else if self.batch_first {
            (out.transpose(0, 1), weights)
        } else {
            (out, weights)
        }
    }

    fn head_width(&self) -> usize {
        self.widths[0] / self.heads
    }

    fn check_inputs(&self, inputs: [&Tensor; PROJECTIONS]) {
        let [query, key, value] = inputs;
        let rank = query.dim();
        let batch_dim = if self.batch_first { 0 } else { 1 };
        let suits =
            |(input, width): (&&Tensor, usize)| input.dim() == rank && input.size(-1) == width;
        let go_together = matches!(rank, 2 | 3)
            && inputs.iter().zip(self.widths).all(suits)
            && key.shape()[..rank - 1] == value.shape()[..rank - 1]
            && (rank == 2 || query.size(batch_dim) == key.size(batch_dim));
        if !go_together {
            let leading = if self.batch_first { "batch, length" } else { "length, batch" };
            fail!(
                InvalidShape,
                NAME,
                "needs queries, keys and values of [{leading}, width] with one batch, the widths \
                 {:?} and a value for each key, not {:?}",
                self.widths,
                inputs.map(Tensor::shape)
            );
        }
    }

    /// An input as `[length, batch, width]`.
    fn length_first(&self, input: &Tensor) -> Tensor {
        match input.dim() {
            2 => input.unsqueeze(1),
            _ if self.batch_first => input.transpose(0, 1),
            _ => input.clone(),
        }
    }

    /// The projected queries, keys and values, each `[length, batch, width]`. Where inputs are the
    /// same tensor, one product makes their projections.
    fn project(&self, inputs: [&Tensor; PROJECTIONS]) -> [Tensor; PROJECTIONS] {
        let [query, key, value] = inputs;
        let is_same =
            |a: &Tensor, b: &Tensor| self.in_proj_weight.is_some() && a.identity() == b.identity();
        // Each input, with the number of projections that are made of it.
        let (sources, counts): (&[&Tensor], &[usize]) =
            match (is_same(query, key), is_same(key, value)) {
                (true, true) => (&inputs[..1], &[3]),
                (false, true) => (&inputs[..2], &[1, 2]),
                (_, false) => (&inputs, &[1, 1, 1]),
            };

        let width = self.widths[0];
        let rows: Vec<usize> = counts.iter().map(|count| count * width).collect();
        let cut = |whole: &Tensor| {
            if rows.len() == 1 { vec![whole.clone()] } else { whole.split_with_sizes(&rows, 0) }
        };
        let separate = [&self.q_proj_weight, &self.k_proj_weight, &self.v_proj_weight];
        let weights = match &self.in_proj_weight {
            Some(packed) => cut(packed),
            None => separate.into_iter().flatten().cloned().collect(),
        };
        let biases = self.in_proj_bias.as_ref().map(cut).unwrap_or_default();

        let mut projections = Vec::new();
        for (number, ((source, weight), &count)) in
            sources.iter().zip(&weights).zip(counts).enumerate()
        {
            let product = self.length_first(source).linear(weight, biases.get(number));
            if count == 1 {
                projections.push(product);
                continue;
            }
            let apart = product.unflatten(-1, [count, width]).permute([2, 0, 1, 3]).contiguous();
            projections.extend((0..count).map(|which| apart.select(0, which)));
        }
        match projections.try_into() {
            Ok(projections) => projections,
            Err(_) => fail!(InvalidInput, NAME, "lacks a weight of its projections"),
        }
    }

    /// The weights `[batch, heads, queries, keys]`, after dropout.
    fn weights(&self, query: &Tensor, key: &Tensor, mask: Option<Tensor>, causal: bool) -> Tensor {
        let scale = (self.head_width() as f64).sqrt().recip();
        let scores = (query * scale).matmul(&key.transpose(-1, -2));
        if let Some(mask) = mask {
            scores.add_(mask);
        }
        if causal {
            let is_later =
                key.positions(key.size(2)).gt(query.positions(query.size(2)).unsqueeze(1));
            let hidden = as_addend(&is_later, &scores);
            scores.add_(hidden);
        }
        let weights = scores.softmax(-1);
        drop(scores);
        self.dropout.forward(&weights)
    }
}

/// A mask as numbers to add to scores of the type of `like`.
fn as_addend(mask: &Tensor, like: &Tensor) -> Tensor {
    match mask.dtype() {
        DType::Bool => like
            .new_zeros_as(Layout::contiguous(mask.shape()))
            .masked_fill_(mask, f64::NEG_INFINITY),
        real if real.is_floating_point() => mask.to_dtype(like.dtype()),
        other => {
            fail!(InvalidDType, NAME, "needs a mask of bool or of floating point, not of {other}")
        }
    }
}

/// The sizes of the scores.
struct Scores {
    batch: usize,
    heads: usize,
    queries: usize,
    keys: usize,
}

impl Scores {
    /// The sum of the masks, which broadcasts to `[batch, heads, queries, keys]`.
    fn mask(
        &self,
        options: &MultiheadOptions,
        query: &Tensor,
        lacks_batch: bool,
    ) -> Option<Tensor> {
        let &Self { batch, heads, queries, keys } = self;
        let of_pairs = options.attn_mask.as_ref().map(|mask| {
            let for_all = [queries, keys];
            let for_each_head = [batch * heads, queries, keys];
            if mask.shape() == for_all {
                as_addend(mask, query)
            } else if mask.shape() == for_each_head {
                as_addend(mask, query).unflatten(0, [batch, heads])
            } else {
                fail!(
                    InvalidShape,
                    NAME,
                    "needs an `attn_mask` of {for_all:?} or {for_each_head:?}, not {:?}",
                    mask.shape()
                )
            }
        });
        let of_keys = options.key_padding_mask.as_ref().map(|mask| {
            let shape: &[usize] = if lacks_batch { &[keys] } else { &[batch, keys] };
            if mask.shape() != shape {
                fail!(
                    InvalidShape,
                    NAME,
                    "needs a `key_padding_mask` of {shape:?}, not {:?}",
                    mask.shape()
                );
            }
            // PyTorch copies it for each head.
            let addend = as_addend(mask, query).reshape([batch, 1, 1, keys]);
            addend.expand([batch, heads, 1, keys]).contiguous()
        });
        match (of_pairs, of_keys) {
            (Some(of_pairs), Some(of_keys)) => Some(of_pairs + of_keys),
            (of_pairs, of_keys) => of_pairs.or(of_keys),
        }
    }
}

/// From the queries, the keys and the values to the result and the mean weights of the heads.
impl Forward<(Tensor, Tensor, Tensor), (Tensor, Tensor)> for MultiheadAttention {
    fn compute(&self, (query, key, value): &(Tensor, Tensor, Tensor)) -> (Tensor, Tensor) {
        let (out, weights) = self.run([query, key, value], &MultiheadOptions::default());
        (out, weights.expect("the weights are made by default"))
    }
}

/// The same with masks, or without the weights.
impl Forward<(Tensor, Tensor, Tensor, MultiheadOptions), (Tensor, Option<Tensor>)>
    for MultiheadAttention
{
    fn compute(
        &self,
        (query, key, value, options): &(Tensor, Tensor, Tensor, MultiheadOptions),
    ) -> (Tensor, Option<Tensor>) {
        self.run([query, key, value], options)
    }
}
