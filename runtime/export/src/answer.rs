//! What the simulation found, as plain data. The fields' names are the keys of its JSON.

use oomph::report::{Advice, Breakdown, Peak};
use oomph::{DType, Origin};
use serde::Serialize;
use serde::ser::SerializeMap;

use crate::options::{Quantize, Settings};

/// Whether a model fits, and what its memory goes to. It is a [`Report`](oomph::report::Report).
#[derive(Serialize)]
#[non_exhaustive]
pub struct ModelFit {
    /// The model's class.
    pub model: String,
    /// The elements of its parameters, with tied ones counted once.
    pub parameters: u64,
    /// Those of the elements that get a gradient.
    #[serde(skip)]
    pub trained_parameters: u64,
    /// The batch size that was tried.
    pub batch: usize,
    /// The model's inputs at that size.
    pub inputs: Vec<InputTensor>,
    /// The number of tensors that the model returns.
    #[serde(skip)]
    pub outputs: usize,
    /// The loop that ran, with the loss that was chosen.
    #[serde(flatten)]
    pub settings: Settings,
    /// For a `config.json`, how its model was built and used.
    #[serde(flatten)]
    pub language: Option<LanguageSetup>,
    /// The figures for each card.
    #[serde(flatten)]
    pub cards: CardResults,
    /// What was alive at the peak of the second step.
    #[serde(flatten)]
    pub alive: Breakdown,
    /// The allocation that reached that peak.
    pub peak_reached_by: Option<Origin>,
    /// What a reader has to know to trust the figures.
    pub notes: Vec<Caveat>,
    /// The run in the format of PyTorch's snapshots, if that was asked for.
    #[serde(skip)]
    pub snapshot: Option<Vec<u8>>,
}

impl ModelFit {
    /// The figures on the card that was named, if only one was.
    pub fn on_named_card(&self) -> Option<&OnCard> {
        match &self.cards {
            CardResults::One { result, .. } => Some(result),
            CardResults::All { .. } => None,
        }
    }
}

/// How the model of a `config.json` was built and used.
#[derive(Serialize)]
#[non_exhaustive]
pub struct LanguageSetup {
    /// The tokens in each text.
    pub seq: usize,
    /// Whether it continued the texts.
    pub generate: bool,
    /// The type in which its weights were loaded.
    pub weights: &'static str,
    /// How its linear layers were quantised.
    pub quantize: Option<Quantize>,
    /// The rank of its adapters.
    pub lora: Option<usize>,
    /// The layers that have them, or none for all.
    pub lora_targets: Vec<String>,
    /// The longest text that it was made for.
    pub max_position_embeddings: usize,
}

/// An input of the model. JSON has it as text, such as `x: f32 [8, 3, 224, 224]`.
#[derive(Debug, Clone, PartialEq)]
pub struct InputTensor {
    /// Its name in the archive.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<usize>,
}

/// The figures for the cards that were asked about.
#[derive(Serialize)]
#[serde(untagged)]
pub enum CardResults {
    /// One card was named.
    One {
        /// The figures on that card.
        #[serde(flatten)]
        result: Box<OnCard>,
        /// Each remedy that applies, run and measured.
        #[serde(flatten, serialize_with = "serialize_fixes_alone")]
        advice: Box<Advice>,
    },
    /// Every card was tried.
    All {
        /// The most bytes that tensors asked for, which is the same on every card with the same
        /// kernels for attention.
        peak_tensor_bytes: u64,
        /// The figures on each card.
        cards: Vec<OnCard>,
    },
}

fn serialize_fixes_alone<S: serde::Serializer>(
    advice: &Advice,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("fixes", &advice.fixes)?;
    map.serialize_entry("recommended", &advice.recommended().map(|fix| &fix.name))?;
    map.serialize_entry("budget_curve", &advice.budget_curve)?;
    map.end()
}

/// What a batch needs on one card.
#[derive(Serialize)]
#[non_exhaustive]
pub struct OnCard {
    /// The card's name.
    pub card: String,
    /// The bytes that the card has for tensors: its capacity less CUDA's context.
    pub available: u64,
    /// Whether both steps ran without running out of memory.
    pub fits: bool,
    /// The most bytes that tensors asked for in the second step, without cuBLAS's workspaces.
    pub peak_tensor_bytes: u64,
    /// The most bytes in live blocks. For a batch that does not fit, the card had no limit.
    pub peak_allocated: u64,
    /// The most bytes taken from the driver, likewise.
    pub peak_reserved: u64,
    /// The largest batch that fits, or 0 if none does. It is `None` where there was no search.
    pub max_batch: Option<usize>,
    /// Whether `max_batch` is the largest that the archive allows, with memory to spare.
    pub max_batch_is_export_limit: bool,
    /// In generation, the longest context that fits, or 0. It is searched in place of the batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_seq: Option<usize>,
    /// The peak of the second step.
    #[serde(skip)]
    pub peak: Peak,
}

/// A way in which the figures may differ from a real run. JSON has it as its sentences.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caveat {
    /// A model that was exported in eval mode was trained.
    ExportedInEvalMode,
    /// A model that was exported in training mode was run for inference.
    ExportedInTrainingMode,
    /// The archive does not say which parameters are frozen, so all were trained.
    FrozenParametersUnknown,
    /// These weights were counted once.
    TiedWeights(Vec<Tie>),
    /// The archive records no ties, and these two weights, which look tied, were both counted.
    TiesUnknown {
        /// The table of an embedding.
        table: String,
        /// Another weight of its shape.
        twin: String,
    },
    /// The run computes in bf16, and some cards have no hardware for that.
    NoBf16 {
        /// Their names.
        cards: Vec<String>,
        /// Whether the model itself has that type, and not only the autocast around it.
        is_models_own: bool,
    },
    /// A language model's weights are of bf16, and these cards have no hardware for that.
    NoBf16Weights {
        /// Their names.
        cards: Vec<String>,
    },
    /// The texts are longer than the so many positions that a language model was made for.
    BeyondPositions(usize),
    /// The model had checkpoints, which its export has lost, and none were added.
    CheckpointsLost,
    /// Checkpoints were added to an export, as this Python adds them.
    CheckpointsPlaced(String),
    /// Recurrent layers ran as plain operations, and not as cuDNN's.
    RecurrentLayers,
    /// A real card differs a little. Every answer has this.
    Simulated {
        /// Whether the model has convolutions, whose workspace is not simulated.
        has_convolutions: bool,
    },
}

impl Caveat {
    /// Whether a real run may contradict the answer, given whether that is "it fits".
    pub fn voids(&self, fits: bool) -> bool {
        match self {
            Self::NoBf16 { .. } | Self::NoBf16Weights { .. } => true,
            Self::BeyondPositions(_) | Self::CheckpointsPlaced(_) => false,
            // A real run needs more than these figures, or less.
            Self::ExportedInEvalMode => fits,
            Self::ExportedInTrainingMode
            | Self::CheckpointsLost
            | Self::FrozenParametersUnknown
            | Self::TiesUnknown { .. } => !fits,
            Self::TiedWeights(_) | Self::RecurrentLayers | Self::Simulated { .. } => false,
        }
    }
}

/// Two names of one weight.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tie {
    /// The name that the graph does not read. Some archives do not give it.
    pub alias: Option<String>,
    /// The name that it reads.
    pub original: String,
}
