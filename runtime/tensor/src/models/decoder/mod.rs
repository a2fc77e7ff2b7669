//! The language models of the Llama, Mistral and Qwen families.
//!
//! They make the same operations as transformers does with its default attention, and keep each
//! tensor as long, so they need the same memory.

mod attend;
mod cache;
mod config;
mod fields;
mod generate;
mod layer;
mod rotary;
mod source;

use std::collections::BTreeMap;
use std::path::Path;

pub use cache::KvCache;
pub use config::DecoderConfig;
pub use generate::GenerateOptions;
use layer::{Layer, Norm, Tokens};
use oomph_kernels::DType;
use oomph_macros::Holds;
use source::{Source, for_module};

use crate::checkpoint::checkpoint;
use crate::context;
use crate::error::fail;
use crate::nn::{Embedding, Forward, Linear, Lora, Module, call_as_module};
use crate::ops::DEFAULT_IGNORE_INDEX;
use crate::tensor::Tensor;

const HEAD: &str = "lm_head";

/// A language model, from token ids `[batch, length]` to logits `[batch, length, vocabulary]`. Its
/// tensors have transformers' names.
#[derive(Debug, Clone, Module, Holds)]
pub struct Decoder {
    #[module(name = "model.embed_tokens")]
    embed_tokens: Embedding,
    #[module(name = "model.layers")]
    layers: Vec<Layer>,
    #[module(name = "model.norm")]
    norm: Norm,
    /// Turns [hidden states](Decoder::hidden_states) into logits. It is never quantised.
    pub lm_head: Linear,
    config: DecoderConfig,
    checkpoints_layers: bool,
}

impl Decoder {
    /// A model with random weights.
    #[track_caller]
    pub fn new(config: &DecoderConfig) -> Self {
        context::note_caller();
        Self::build(&Source::random(config))
    }

    /// The model in a Hugging Face folder, from its `config.json` and its safetensors files.
    #[track_caller]
    pub fn from_pretrained(folder: impl AsRef<Path>) -> Self {
        Self::load(&DecoderConfig::read(&folder), folder)
    }

    /// A model with the weights in a folder, which are converted or quantised one at a time as
    /// `config` says.
    #[track_caller]
    pub fn load(config: &DecoderConfig, folder: impl AsRef<Path>) -> Self {
        context::note_caller();
        Self::build(&Source::folder(config, folder.as_ref()))
    }

    fn build(source: &Source<'_>) -> Self {
        let config = source.config;
        if !config.dtype.is_floating_point() {
            fail!(InvalidDType, "Decoder", "needs floating-point weights, not {}", config.dtype);
        }
        let embed_tokens = Embedding::of(source.table("model.embed_tokens"), config.padding);
        let layer = |index| Layer::new(source, &format!("model.layers.{index}"));
        let layers = (0..config.windows.len()).map(layer).collect();
        let norm = Norm::new(source, "model.norm", config.width);
        let head = if config.is_tied { embed_tokens.weight.clone() } else { source.table(HEAD) };
        Self {
            embed_tokens,
            layers,
            norm,
            lm_head: Linear::of(head, None),
            config: config.clone(),
            checkpoints_layers: false,
        }
    }

    /// What it was made from.
    pub fn config(&self) -> &DecoderConfig {
        &self.config
    }

    /// Puts each layer into a [`checkpoint`]: transformers' `gradient_checkpointing`.
    pub fn checkpointing(self, checkpoints_layers: bool) -> Self {
        Self { checkpoints_layers, ..self }
    }

    /// Freezes the model and adds adapters to the layers that `lora` names: peft's `get_peft_model`.
    #[track_caller]
    pub fn with_lora(mut self, lora: &Lora) -> Self {
        context::note_caller();
        self.requires_grad_(false);
        let mut linears = Vec::new();
        for (index, layer) in self.layers.iter_mut().enumerate() {
            let named = |(name, linear)| (format!("model.layers.{index}.{name}"), linear);
            linears.extend(layer.linears().map(named));
        }
        linears.push((HEAD.to_owned(), &mut self.lm_head));

        let targets = lora.named_targets();
        let is_named = |path: &str, target: &str| {
            path.strip_suffix(target).is_some_and(|start| start.is_empty() || start.ends_with('.'))
        };
        let is_unknown = |target: &&String| !linears.iter().any(|(path, _)| is_named(path, target));
        if let Some(target) = targets.iter().find(is_unknown) {
            fail!(
                InvalidInput,
                "Lora",
                "has the target {target:?}, and the linear layers are q_proj, k_proj, v_proj, \
                 o_proj, gate_proj, up_proj, down_proj and {HEAD}"
            );
        }
        for (path, linear) in linears {
            let is_default = targets.is_empty() && path != HEAD;
            if is_default || targets.iter().any(|target| is_named(&path, target)) {
                for_module(&path, || linear.add_lora(lora));
            }
        }
        self
    }

    /// Freezes the model and converts all that is not quantised to `f32`, as peft's function of this
    /// name does. Activations are then of `f32` too. Call it before [`Decoder::with_lora`].
    #[track_caller]
    pub fn prepare_for_kbit_training(mut self) -> Self {
        context::note_caller();
        self.requires_grad_(false);
        let widen = |path: &str, weight: &mut Tensor| {
            // A frozen parameter is one that has once needed a gradient.
            *weight = for_module(path, || weight.to_dtype(DType::F32)).requires_grad_(true);
            weight.requires_grad_(false);
        };
        widen("model.embed_tokens", &mut self.embed_tokens.weight);
        for (index, layer) in self.layers.iter_mut().enumerate() {
            let path = format!("model.layers.{index}");
            layer.norms().for_each(|norm| widen(&path, &mut norm.weight));
            for (name, linear) in layer.linears() {
                let tensors = linear.bias.iter_mut().chain([&mut linear.weight]);
                for tensor in tensors.filter(|tensor| tensor.dtype().is_floating_point()) {
                    widen(&format!("{path}.{name}"), tensor);
                }
            }
        }
        widen("model.norm", &mut self.norm.weight);
        if self.config.is_tied {
            self.lm_head.weight = self.embed_tokens.weight.clone();
        } else {
            widen(HEAD, &mut self.lm_head.weight);
        }
        self.lm_head.weight.device().memory().empty_cache();
        self
    }

    /// What the head turns into logits: `[batch, length, width]`.
    #[track_caller]
    pub fn hidden_states(&self, ids: &Tensor) -> Tensor {
        context::note_caller();
        call_as_module(self, || self.read(ids, None))
    }

    /// The mean cross entropy of each token's logits against the next label, as transformers gives
    /// it for `labels`. So the labels are usually the ids. A label of -100 is skipped.
    #[track_caller]
    pub fn loss(&self, ids: &Tensor, labels: &Tensor) -> Tensor {
        context::note_caller();
        if labels.shape() != ids.shape() {
            let shapes = [ids.shape(), labels.shape()];
            fail!(
                InvalidShape,
                "Decoder::loss",
                "needs ids and labels of one shape, not {shapes:?}"
            );
        }
        call_as_module(self, || {
            let hidden = self.read(ids, None);
            let logits = self.lm_head.forward(&hidden);
            let next_labels = labels.pad([0, 1], DEFAULT_IGNORE_INDEX).narrow(1, 1, labels.size(1));
            let rows = logits.float().view([ids.numel(), logits.size(-1)]);
            rows.cross_entropy(&next_labels.flatten(0))
        })
    }

    /// Reads further tokens `[batch, length]` into a cache, and gives the logits of the one after
    /// them: `[batch, vocabulary]`.
    #[track_caller]
    pub fn next_logits(&self, ids: &Tensor, cache: &mut KvCache) -> Tensor {
        context::note_caller();
        check_ids(ids);
        cache.prepare(&self.config.windows, ids.size(1));
        let logits = call_as_module(self, || {
            let hidden = self.read(ids, Some(cache));
            self.lm_head.forward(&hidden.select(1, -1))
        });
        cache.advance(ids.size(1));
        logits
    }

    fn read(&self, ids: &Tensor, cache: Option<&KvCache>) -> Tensor {
        check_ids(ids);
        let earlier = cache.map_or(0, KvCache::tokens);
        let embedded = self.embed_tokens.forward(ids);
        let mut masks = BTreeMap::new();
        for &window in &self.config.windows {
            masks.entry(window).or_insert_with(|| attend::mask(&embedded, earlier, window));
        }
        let angles = self.config.rotary.angles(&embedded, earlier);

        let mut hidden = embedded.clone();
        for (index, layer) in self.layers.iter().enumerate() {
            let mask = masks[&self.config.windows[index]].as_ref();
            let cache = cache.map(|cache| cache.layer(index));
            let tokens = Tokens { hidden, angles: &angles, mask, cache };
            hidden = if self.checkpoints_layers && cache.is_none() {
                checkpoint(|| layer.forward(&tokens))
            } else {
                layer.forward(&tokens)
            };
        }
        self.norm.forward(&hidden)
    }
}

fn check_ids(ids: &Tensor) {
    if ids.dim() != 2 || ids.numel() == 0 {
        let shape = ids.shape();
        fail!(InvalidShape, "Decoder", "needs ids of [batch, length], not {shape:?}");
    }
}

impl Forward for Decoder {
    fn compute(&self, ids: &Tensor) -> Tensor {
        self.lm_head.forward(&self.read(ids, None))
    }
}
