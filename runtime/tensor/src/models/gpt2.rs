//! GPT-2. The fields of its modules have the names that the published weights use.

use oomph_kernels::Distribution;
use oomph_macros::Holds;
use oomph_memory::Role;

use crate::dispatch::Precision;
use crate::error::fail;
use crate::nn::{Dropout, Embedding, Forward, LayerNorm, Module};
use crate::ops::AttentionOptions;
use crate::tensor::Tensor;
use crate::{checkpoint, context};

/// The standard deviation of GPT-2's new weights.
const INITIAL_STD: f64 = 0.02;

/// How many times wider than the model its feed-forward layers are inside.
const FEED_FORWARD_WIDENING: usize = 4;

// The dimensions of `[batch, length, width]`, which every block takes and gives.
const LENGTH_DIM: isize = 1;
const WIDTH_DIM: isize = 2;

/// The sizes of a [`Gpt2`]. The default is the small model of 124 million parameters,
/// without dropout.
#[derive(Debug, Clone, Copy, PartialEq, Holds)]
pub struct Gpt2Config {
    vocabulary: usize,
    positions: usize,
    width: usize,
    heads: usize,
    layers: usize,
    dropout: f64,
    written_out: bool,
    checkpoint_every: usize,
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
            checkpoint_every: 0,
        }
    }
}

impl Gpt2Config {
    /// Sets the number of different tokens.
    pub fn vocabulary(self, vocabulary: usize) -> Self {
        Self { vocabulary, ..self }
    }

    /// Sets the length of the longest text.
    pub fn positions(self, positions: usize) -> Self {
        Self { positions, ..self }
    }

    /// Sets the numbers for each token.
    pub fn width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// Sets the number of attention heads, which has to divide the width.
    pub fn heads(self, heads: usize) -> Self {
        Self { heads, ..self }
    }

    /// Sets the number of blocks.
    pub fn layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// Sets the dropout of embeddings, attention weights and residuals.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// Chooses [attention that is written out](AttentionOptions::written_out).
    pub fn written_out(self, written_out: bool) -> Self {
        Self { written_out, ..self }
    }

    /// Puts each run of so many blocks into a [`checkpoint`](crate::checkpoint()). 0 is none.
    pub fn checkpoint_every(self, blocks: usize) -> Self {
        Self { checkpoint_every: blocks, ..self }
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
        let distribution = Distribution::Normal(0.0, INITIAL_STD);
        Self {
            weight: Tensor::parameter("Gpt2::new", &[inputs, outputs], distribution),
            bias: Tensor::zeros([outputs]).requires_grad_(true),
        }
    }
}

impl Forward for Projection {
    fn compute(&self, x: &Tensor) -> Tensor {
        // The cast comes before the view, so that autocast knows the weight and casts it only once.
        let weight = self.weight.cast_for(Precision::Half).t();
        x.linear(&weight, Some(&self.bias))
    }
}

#[derive(Debug, Clone, Module)]
struct Attention {
    /// Gives the queries, the keys and the values side by side.
    c_attn: Projection,
    /// Mixes the results of the heads.
    c_proj: Projection,
    dropout: Dropout,
    heads: usize,
    /// Which positions each one sees, for attention that is written out. All blocks share it.
    #[module(skip)]
    seen: Option<Tensor>,
}

impl Attention {
    /// From `[batch, length, width]` to a view of `[batch, heads, length, width / heads]`.
    fn split_heads(&self, x: &Tensor) -> Tensor {
        let head_width = x.size(WIDTH_DIM) / self.heads;
        x.unflatten(WIDTH_DIM, [self.heads, head_width]).transpose(1, 2)
    }

    /// The reverse of [`Attention::split_heads`].
    fn merge_heads(heads: &Tensor) -> Tensor {
        heads.transpose(1, 2).flatten(WIDTH_DIM)
    }

    /// The options under which no position of a text of this length sees a later one.
    fn options(&self, length: usize) -> AttentionOptions {
        let options = AttentionOptions::default().dropout(self.dropout.current_p());
        match &self.seen {
            Some(seen) => {
                let mask = seen.narrow(0, 0, length).narrow(1, 0, length);
                options.written_out(true).mask(&mask)
            }
            None => options.causal(true),
        }
    }
}

impl Forward for Attention {
    fn compute(&self, x: &Tensor) -> Tensor {
        let parts = self.c_attn.forward(x).split(x.size(WIDTH_DIM), WIDTH_DIM);
        let query = self.split_heads(&parts[0]);
        let key = self.split_heads(&parts[1]);
        let value = self.split_heads(&parts[2]);

        let options = self.options(x.size(LENGTH_DIM));
        let heads = query.scaled_dot_product_attention(&key, &value, options);
        let mixed = self.c_proj.forward(&Self::merge_heads(&heads));
        self.dropout.forward(&mixed)
    }
}

#[derive(Debug, Clone, Module)]
struct FeedForward {
    /// Widens each token.
    c_fc: Projection,
    /// Narrows it again.
    c_proj: Projection,
    dropout: Dropout,
}

impl Forward for FeedForward {
    fn compute(&self, input: &Tensor) -> Tensor {
        // Assigning frees each result as Python would. A new `let` would keep them all.
        let mut x = self.c_fc.forward(input);
        x = x.gelu_tanh();
        x = self.c_proj.forward(&x);
        self.dropout.forward(&x)
    }
}

/// Attention and then a feed-forward layer.
/// Each reads a normalised input, and adds to the plain one.
#[derive(Debug, Clone, Module)]
struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: FeedForward,
}

impl Block {
    fn new(config: &Gpt2Config, dropout: &Dropout, seen: Option<Tensor>) -> Self {
        let width = config.width;
        let inner_width = FEED_FORWARD_WIDENING * width;
        Self {
            ln_1: LayerNorm::new(width),
            attn: Attention {
                c_attn: Projection::new(width, 3 * width),
                c_proj: Projection::new(width, width),
                dropout: dropout.clone(),
                heads: config.heads,
                seen,
            },
            ln_2: LayerNorm::new(width),
            mlp: FeedForward {
                c_fc: Projection::new(width, inner_width),
                c_proj: Projection::new(inner_width, width),
                dropout: dropout.clone(),
            },
        }
    }
}

impl Forward for Block {
    fn compute(&self, input: &Tensor) -> Tensor {
        let attended = self.attn.forward(&self.ln_1.forward(input));
        let x = input + attended;
        let fed_forward = self.mlp.forward(&self.ln_2.forward(&x));
        x + fed_forward
    }
}

/// From token ids `[batch, length]` to scores `[batch, length, vocabulary]`. The published weights
/// also hold each block's mask, so load them with [`Module::load_matching_weights`].
#[derive(Debug, Clone, Module, Holds)]
pub struct Gpt2 {
    /// The embedding of each token. Its weight also turns the last result into scores.
    wte: Embedding,
    /// The embedding of each position.
    wpe: Embedding,
    dropout: Dropout,
    /// The blocks.
    h: Vec<Block>,
    /// The final norm.
    ln_f: LayerNorm,
    /// The number of blocks in each checkpoint, or 0 for none.
    checkpoint_every: usize,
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

        let wte = Embedding::new(vocabulary, width);
        let wpe = Embedding::new(positions, width);
        wte.weight.detach().mul_(INITIAL_STD);
        wpe.weight.detach().mul_(INITIAL_STD);

        let seen = config.written_out.then(|| causal_mask(positions));
        let dropout = Dropout::new(config.dropout);
        let blocks = (0..layers).map(|_| Block::new(&config, &dropout, seen.clone())).collect();
        Self {
            wte,
            wpe,
            dropout,
            h: blocks,
            ln_f: LayerNorm::new(width),
            checkpoint_every: config.checkpoint_every,
        }
    }
}

/// True where a row's position may see a column's. It is booked with the model's parameters.
fn causal_mask(positions: usize) -> Tensor {
    let mask = Tensor::full([positions, positions], true).tril(0);
    mask.set_role(Role::Parameter);
    mask
}

impl Forward for Gpt2 {
    fn compute(&self, ids: &Tensor) -> Tensor {
        let longest = self.wpe.weight.size(0);
        if ids.dim() != 2 || ids.size(LENGTH_DIM) > longest {
            fail!(
                InvalidShape,
                "Gpt2",
                "needs ids of [batch, length] with a length of at most {longest}, not {:?}",
                ids.shape()
            );
        }

        let length = ids.size(LENGTH_DIM);
        let mut x = self.wte.forward(ids) + self.wpe.forward(&ids.positions(length));
        x = self.dropout.forward(&x);
        for run in self.h.chunks(self.checkpoint_every.max(1)) {
            let _region = (self.checkpoint_every > 0).then(checkpoint::start_region);
            for block in run {
                x = block.forward(&x);
            }
        }
        self.ln_f.forward(&x).linear(&self.wte.weight, None)
    }
}
