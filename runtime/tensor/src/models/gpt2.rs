//! GPT-2.

use oomph_kernels::Distribution;

use crate::dispatch::Precision;
use crate::error::fail;
use crate::nn::{Dropout, Embedding, Forward, LayerNorm, Module};
use crate::{AttentionOptions, Role, Tensor, context};

const SPREAD: f64 = 0.02;

/// The sizes of a [`Gpt2`]. The default is the small model of 124 million parameters, without dropout.
#[derive(Debug, Clone, Copy, PartialEq, crate::Holds)]
pub struct Gpt2Config {
    vocabulary: usize,
    positions: usize,
    width: usize,
    heads: usize,
    layers: usize,
    dropout: f64,
    written_out: bool,
}

impl Default for Gpt2Config {
    fn default() -> Self {
        Self {
            vocabulary: 50_257,
            positions: 1024,
            width: 768,
            heads: 12,
            layers: 12,
            dropout: 0.0,
            written_out: false,
        }
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: $type) -> Self {
            Self { $name, ..self }
        }
    )*};
}

impl Gpt2Config {
    setters! {
        /// Sets the number of different tokens.
        vocabulary: usize;
        /// Sets the length of the longest text.
        positions: usize;
        /// Sets the numbers for each token.
        width: usize;
        /// Sets the number of attention heads, which has to divide the width.
        heads: usize;
        /// Sets the number of blocks.
        layers: usize;
        /// Sets the dropout of embeddings, attention weights and residuals.
        dropout: f64;
        /// Chooses [attention that is written out](AttentionOptions::written_out).
        written_out: bool;
    }
}

/// A linear layer whose weight is `[inputs, outputs]`, as in the published files.
#[derive(Debug, Clone, Module)]
struct Projection {
    weight: Tensor,
    bias: Tensor,
}

impl Projection {
    fn new(inputs: usize, outputs: usize) -> Self {
        let weight =
            Tensor::parameter("Gpt2::new", &[inputs, outputs], Distribution::Normal(0.0, SPREAD));
        Self { weight, bias: Tensor::zeros([outputs]).requires_grad_(true) }
    }
}

impl Forward for Projection {
    fn compute(&self, x: &Tensor) -> Tensor {
        x.linear(&self.weight.cast_for(Precision::Half).t(), Some(&self.bias))
    }
}

#[derive(Debug, Clone, Module)]
struct Attention {
    c_attn: Projection,
    c_proj: Projection,
    dropout: Dropout,
    heads: usize,
    /// Which positions each one sees, for attention that is written out. All blocks share it.
    #[module(skip)]
    seen: Option<Tensor>,
}

impl Forward for Attention {
    fn compute(&self, x: &Tensor) -> Tensor {
        let (length, width) = (x.size(1), x.size(2));
        let parts = self.c_attn.forward(x).split(width, 2);
        let [query, key, value] = [0, 1, 2]
            .map(|at| parts[at].unflatten(2, [self.heads, width / self.heads]).transpose(1, 2));
        let options = AttentionOptions::default().dropout(self.dropout.current_p());
        let options = match &self.seen {
            Some(seen) => {
                options.written_out(true).mask(&seen.narrow(0, 0, length).narrow(1, 0, length))
            }
            None => options.causal(true),
        };
        let heads = query.scaled_dot_product_attention(&key, &value, options);
        let mixed = self.c_proj.forward(&heads.transpose(1, 2).flatten(2));
        self.dropout.forward(&mixed)
    }
}

#[derive(Debug, Clone, Module)]
struct FeedForward {
    c_fc: Projection,
    c_proj: Projection,
    dropout: Dropout,
}

impl Forward for FeedForward {
    fn compute(&self, input: &Tensor) -> Tensor {
        let mut x = self.c_fc.forward(input);
        x = x.gelu_tanh();
        x = self.c_proj.forward(&x);
        self.dropout.forward(&x)
    }
}

#[derive(Debug, Clone, Module)]
struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: FeedForward,
}

impl Forward for Block {
    fn compute(&self, input: &Tensor) -> Tensor {
        let attended = self.attn.forward(&self.ln_1.forward(input));
        let x = input + attended;
        let fed = self.mlp.forward(&self.ln_2.forward(&x));
        x + fed
    }
}

/// From token ids `[batch, length]` to scores `[batch, length, vocabulary]`. The published weights
/// also hold each block's mask, so load them with [`Module::load_matching_weights`].
#[derive(Debug, Clone, Module, crate::Holds)]
pub struct Gpt2 {
    wte: Embedding,
    wpe: Embedding,
    dropout: Dropout,
    h: Vec<Block>,
    ln_f: LayerNorm,
}

impl Gpt2 {
    /// A model of these sizes.
    #[track_caller]
    pub fn new(config: Gpt2Config) -> Self {
        context::note_caller();
        let Gpt2Config { vocabulary, positions, width, heads, layers, .. } = config;
        if width == 0 || width.checked_rem(heads) != Some(0) {
            fail!(InvalidShape, "Gpt2::new", "cannot split a width of {width} into {heads} heads");
        }
        let [wte, wpe] = [vocabulary, positions].map(|rows| Embedding::new(rows, width));
        [&wte, &wpe].iter().for_each(|table| _ = table.weight.detach().mul_(SPREAD));
        let seen = config.written_out.then(|| Tensor::full([positions, positions], true).tril(0));
        seen.iter().for_each(|seen| seen.set_role(Role::Parameter));
        let dropout = Dropout::new(config.dropout);
        let block = |_| Block {
            ln_1: LayerNorm::new(width),
            attn: Attention {
                c_attn: Projection::new(width, 3 * width),
                c_proj: Projection::new(width, width),
                dropout: dropout.clone(),
                heads,
                seen: seen.clone(),
            },
            ln_2: LayerNorm::new(width),
            mlp: FeedForward {
                c_fc: Projection::new(width, 4 * width),
                c_proj: Projection::new(4 * width, width),
                dropout: dropout.clone(),
            },
        };
        Self { wte, wpe, h: (0..layers).map(block).collect(), dropout, ln_f: LayerNorm::new(width) }
    }
}

impl Forward for Gpt2 {
    fn compute(&self, ids: &Tensor) -> Tensor {
        let longest = self.wpe.weight.size(0);
        if ids.dim() != 2 || ids.size(1) > longest {
            fail!(
                InvalidShape,
                "Gpt2",
                "needs ids of [batch, length] with a length of at most {longest}, not {:?}",
                ids.shape()
            );
        }
        let mut x = self.wte.forward(ids) + self.wpe.forward(&ids.positions(ids.size(1)));
        x = self.dropout.forward(&x);
        for block in &self.h {
            x = block.forward(&x);
        }
        self.ln_f.forward(&x).linear(&self.wte.weight, None)
    }
}
