//! The question: on which cards, with which sizes and in which loop to run a model.

use std::num::NonZeroUsize;
use std::str::FromStr;

use oomph::DType;
use oomph::nn::Quantization;
use serde::Serialize;

/// How to run a model. The default trains it with Adam at its example's batch, on the common cards.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The cards to try.
    pub cards: Cards,
    /// The batch size, if it is not that of the export's example.
    pub batch: Option<NonZeroUsize>,
    /// The axis of the inputs that is the batch.
    pub batch_axis: usize,
    /// Other dynamic sizes that differ from the example's.
    pub sizes: Vec<InputSize>,
    /// The loop around the model.
    pub settings: Settings,
    /// What is done with a language model's configuration. An export takes none of it.
    pub language: LanguageOptions,
    /// Whether the answer comes with a snapshot of the run on the first card.
    pub wants_snapshot: bool,
}

/// Which cards to try, and how much to find out on each.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Cards {
    /// Whether the batch fits, on each of the common cards.
    #[default]
    Overview,
    /// The same on every card that has a name, with a search for the largest batch on each.
    SearchAll,
    /// The largest batch and the effect of each remedy, on the card of this name or size.
    One(String),
}

/// The length of one dynamic axis of an input. Parse one from text such as `input_ids:1=512`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InputSize {
    /// The input's name in the archive.
    pub input: String,
    /// Counted from 0.
    pub axis: usize,
    /// The number of entries along that axis.
    pub length: usize,
}

impl FromStr for InputSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SYNTAX: &str = "write INPUT:AXIS=N, as in input_ids:1=512";
        let (input, rest) = text.split_once(':').ok_or(SYNTAX)?;
        let (axis, length) = rest.split_once('=').ok_or(SYNTAX)?;
        Ok(Self {
            input: input.into(),
            axis: axis.parse().map_err(|_| SYNTAX)?,
            length: length.parse().map_err(|_| SYNTAX)?,
        })
    }
}

/// The loop around a model.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Settings {
    /// Whether to run the forward pass alone, under `torch.no_grad()`.
    pub inference: bool,
    /// The type of `torch.autocast`.
    pub precision: Precision,
    /// The optimizer, in its foreach form. Inference has none.
    pub optimizer: Optimizer,
    /// The loss. Without one, training takes the model's own if it returns one, else cross-entropy.
    pub loss: Option<Loss>,
    /// Whether the model's repeated blocks are computed again in backward.
    pub checkpoint: bool,
}

/// The type of `torch.autocast`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// No autocast: the types that the model was exported with.
    #[default]
    Fp32,
    /// `torch.bfloat16`.
    Bf16,
    /// `torch.float16`, with a `GradScaler`.
    Fp16,
}

/// An optimizer of `torch.optim`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    /// `SGD` without momentum, which has no state.
    Sgd,
    /// `SGD` with momentum.
    Momentum,
    /// `SGD` with Nesterov's momentum.
    Nesterov,
    /// `Adagrad`.
    Adagrad,
    /// `RMSprop`.
    Rmsprop,
    /// `Adam`.
    #[default]
    Adam,
    /// `AdamW`.
    Adamw,
    /// bitsandbytes' `AdamW8bit`.
    Adamw8bit,
}

/// The loss on a model's first floating-point output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    /// The first scalar that the model returns.
    Model,
    /// Cross-entropy over the last axis, against one label for each row.
    CrossEntropy,
    /// The mean squared error.
    Mse,
    /// The mean absolute error.
    L1,
    /// Binary cross-entropy with logits.
    Bce,
    /// The output's sum, which needs no target.
    Sum,
}

/// How to build and use the language model of a `config.json`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LanguageOptions {
    /// The tokens in each text.
    pub seq: Option<NonZeroUsize>,
    /// The rank of LoRA's adapters, which alone are then trained.
    pub lora: Option<NonZeroUsize>,
    /// The layers that get adapters, or none for all linear layers but the head.
    pub lora_targets: Vec<String>,
    /// How the linear layers are quantised, if not as the file says.
    pub quantize: Option<Quantize>,
    /// The type of the weights, if not the file's.
    pub weights: Option<Weights>,
    /// Whether the model continues texts, and is not trained.
    pub generate: bool,
}

/// A format of bitsandbytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Quantize {
    /// `load_in_8bit=True`.
    Int8,
    /// `load_in_4bit=True`.
    Nf4,
    /// The same with `bnb_4bit_use_double_quant=True`.
    Nf4Double,
}

impl Quantize {
    pub(crate) fn format(self) -> Quantization {
        match self {
            Self::Int8 => Quantization::Int8,
            Self::Nf4 => Quantization::Nf4,
            Self::Nf4Double => Quantization::Nf4Double,
        }
    }

    pub(crate) fn of(format: Quantization) -> Option<Self> {
        [Self::Int8, Self::Nf4, Self::Nf4Double].into_iter().find(|name| name.format() == format)
    }
}

/// The type of a language model's weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Weights {
    /// `torch.float32`.
    Fp32,
    /// `torch.bfloat16`.
    Bf16,
    /// `torch.float16`.
    Fp16,
}

impl Weights {
    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::Fp32 => DType::F32,
            Self::Bf16 => DType::BF16,
            Self::Fp16 => DType::F16,
        }
    }
}
