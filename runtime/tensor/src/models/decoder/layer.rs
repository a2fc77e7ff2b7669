//! One layer of a decoder. Its fields have the names of the published weights.
//!
//! Each tensor lives as long as the variable that holds it in transformers' code.

use std::cell::RefCell;

use oomph_macros::Holds;

use super::attend::Heads;
use super::cache::LayerCache;
use super::rotary::Angles;
use super::source::Source;
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::graph::{Backward, Grads};
use crate::nn::{Dropout, Forward, Linear, Module};
use crate::tensor::Tensor;

/// transformers' RMS norm, which is written out in `f32` and so saves more than a fused one.
#[derive(Debug, Clone, Module, Holds)]
pub(super) struct Norm {
    pub(super) weight: Tensor,
    eps: f64,
}

impl Norm {
    pub(super) fn new(source: &Source<'_>, path: &str, width: usize) -> Self {
        Self { weight: source.norm_weight(path, width), eps: source.config.norm_eps }
    }
}

impl Forward for Norm {
    fn compute(&self, input: &Tensor) -> Tensor {
        let mut x = input.float();
        let variance = x.pow(2).mean_dim(-1, true);
        x = x.mul((&variance + self.eps).rsqrt());
        &self.weight * x.to_dtype(input.dtype())
    }
}

/// What a layer gets.
pub(super) struct Tokens<'a> {
    /// `[batch, length, width]`.
    pub(super) hidden: Tensor,
    pub(super) angles: &'a Angles,
    pub(super) mask: Option<&'a Tensor>,
    pub(super) cache: Option<&'a RefCell<LayerCache>>,
}

#[derive(Debug, Clone, Module, Holds)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    q_norm: Option<Norm>,
    k_norm: Option<Norm>,
    dropout: Dropout,
    head_width: usize,
}

impl Attention {
    fn new(source: &Source<'_>, path: &str) -> Self {
        let config = source.config;
        let query_width = config.heads * config.head_width;
        let key_width = config.key_value_heads * config.head_width;
        let projection = |name: &str, outputs| {
            source.linear(&format!("{path}.{name}"), config.width, outputs, config.has_qkv_bias)
        };
        let norm = |name: &str| {
            let new = || Norm::new(source, &format!("{path}.{name}"), config.head_width);
            config.has_head_norms.then(new)
        };
        let output_path = format!("{path}.o_proj");
        Self {
            q_proj: projection("q_proj", query_width),
            k_proj: projection("k_proj", key_width),
            v_proj: projection("v_proj", key_width),
            o_proj: source.linear(&output_path, query_width, config.width, config.has_output_bias),
            q_norm: norm("q_norm"),
            k_norm: norm("k_norm"),
            dropout: Dropout::new(config.attention_dropout),
            head_width: config.head_width,
        }
    }

    /// `[batch, heads, length, head_width]`.
    fn heads(&self, hidden: &Tensor, projection: &Linear, norm: Option<&Norm>) -> Tensor {
        let mut heads = projection.forward(hidden);
        heads = heads.unflatten(2, [heads.size(2) / self.head_width, self.head_width]);
        if let Some(norm) = norm {
            heads = norm.forward(&heads);
        }
        heads.transpose(1, 2)
    }
}

impl Forward<Tokens<'_>> for Attention {
    fn compute(&self, tokens: &Tokens<'_>) -> Tensor {
        let mut query = self.heads(&tokens.hidden, &self.q_proj, self.q_norm.as_ref());
        let mut key = self.heads(&tokens.hidden, &self.k_proj, self.k_norm.as_ref());
        let mut value = self.heads(&tokens.hidden, &self.v_proj, None);
        (query, key) = (tokens.angles.turn(&query), tokens.angles.turn(&key));
        if let Some(cache) = tokens.cache {
            (key, value) = cache.borrow_mut().update(&key, &value);
        }

        let heads = Heads { query: &query, key: &key, value: &value };
        let mut attended = heads.attend(tokens.mask, self.dropout.current_p());
        attended = attended.transpose(1, 2).contiguous().flatten(2);
        self.o_proj.forward(&attended)
    }
}

#[derive(Debug, Clone, Module, Holds)]
struct FeedForward {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl FeedForward {
    fn new(source: &Source<'_>, path: &str) -> Self {
        let config = source.config;
        let linear = |name: &str, inputs, outputs| {
            source.linear(&format!("{path}.{name}"), inputs, outputs, config.has_mlp_bias)
        };
        Self {
            gate_proj: linear("gate_proj", config.width, config.inner_width),
            up_proj: linear("up_proj", config.width, config.inner_width),
            down_proj: linear("down_proj", config.inner_width, config.width),
        }
    }
}

/// It takes its input, and the residual that its result will be added to.
impl Forward<[&Tensor; 2]> for FeedForward {
    fn compute(&self, &[input, residual]: &[&Tensor; 2]) -> Tensor {
        let mut x = self.gate_proj.forward(input).silu();
        x = x.mul(self.up_proj.forward(input));
        x = dispatch(StillAlive, &[&x, &input.detach(), &residual.detach()]);
        self.down_proj.forward(&x)
    }
}

/// Leaves its first input as it is, and counts as a use of the others. PyTorch's checkpoint runs
/// the Python again, whose variables hold those up to here. Ours would free each after its last use.
struct StillAlive;

impl Op for StillAlive {
    fn name(&self) -> &'static str {
        "keep"
    }

    fn effect(&self) -> Effect {
        Effect::InPlace
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        call.input(0).clone()
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        vec![Some(grad.clone()), None, None]
    }
}

/// Attention and then a feed-forward layer. Each reads a normalised input, and adds to the plain one.
#[derive(Debug, Clone, Module, Holds)]
pub(super) struct Layer {
    self_attn: Attention,
    mlp: FeedForward,
    input_layernorm: Norm,
    post_attention_layernorm: Norm,
}

impl Layer {
    pub(super) fn new(source: &Source<'_>, path: &str) -> Self {
        let norm = |name: &str| Norm::new(source, &format!("{path}.{name}"), source.config.width);
        Self {
            self_attn: Attention::new(source, &format!("{path}.self_attn")),
            mlp: FeedForward::new(source, &format!("{path}.mlp")),
            input_layernorm: norm("input_layernorm"),
            post_attention_layernorm: norm("post_attention_layernorm"),
        }
    }

    /// Its linear layers, each with its path within this one.
    pub(super) fn linears(&mut self) -> [(&'static str, &mut Linear); 7] {
        let Self { self_attn, mlp, .. } = self;
        [
            ("self_attn.q_proj", &mut self_attn.q_proj),
            ("self_attn.k_proj", &mut self_attn.k_proj),
            ("self_attn.v_proj", &mut self_attn.v_proj),
            ("self_attn.o_proj", &mut self_attn.o_proj),
            ("mlp.gate_proj", &mut mlp.gate_proj),
            ("mlp.up_proj", &mut mlp.up_proj),
            ("mlp.down_proj", &mut mlp.down_proj),
        ]
    }

    pub(super) fn norms(&mut self) -> impl Iterator<Item = &mut Norm> {
        let of_heads = self.self_attn.q_norm.iter_mut().chain(&mut self.self_attn.k_norm);
        of_heads.chain([&mut self.input_layernorm, &mut self.post_attention_layernorm])
    }
}

impl Forward<Tokens<'_>> for Layer {
    fn compute(&self, tokens: &Tokens<'_>) -> Tensor {
        let hidden = self.input_layernorm.forward(&tokens.hidden);
        let attended = self.self_attn.forward(&Tokens { hidden, ..*tokens });
        let residual = &tokens.hidden + attended;
        let fed_forward =
            self.mlp.forward(&[&self.post_attention_layernorm.forward(&residual), &residual]);
        residual + fed_forward
    }
}
