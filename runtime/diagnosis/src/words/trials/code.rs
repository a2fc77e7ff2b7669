//! What each change is called, and the code that makes it in each language.

use super::{python, rust};
use crate::analysis::evidence::Language;
use crate::analysis::trials::{Change, ModelChange, ProgramChange};

impl Change {
    /// The name of its row in a report.
    pub fn name(&self, language: Language) -> &'static str {
        match self {
            Self::LeanOptimizer(_) => "fused optimizer",
            Self::FreeGradients => "freeing gradients",
            Self::Autocast { .. } => "autocast",
            Self::Checkpoints(_) | Self::OfModel(ModelChange::Checkpointing) => "checkpointing",
            Self::Budget { .. } => "budget",
            Self::Allocator(_) => "allocator options",
            Self::NoGrad { .. } => "no_grad",
            Self::SmallerArgument { .. } => match language {
                Language::Rust => "smaller argument",
                Language::Python => "smaller batch",
            },
            Self::OfModel(ModelChange::HalfWeights(_)) => "half-precision weights",
            Self::OfModel(ModelChange::Lora { .. }) => "LoRA",
            Self::OfModel(ModelChange::FourBitWeights { added_lora: Some(_), .. }) => "QLoRA",
            Self::OfModel(ModelChange::FourBitWeights { .. }) => "4-bit weights",
            Self::OfProgram(ProgramChange::Release(_)) => "letting go of the leak",
            Self::OfProgram(ProgramChange::EightBitOptimizer)
            | Self::OfModel(ModelChange::EightBitOptimizer) => "8-bit optimizer",
            Self::OfProgram(ProgramChange::Accumulation { .. }) => {
                "smaller batch with accumulation"
            }
        }
    }

    /// The code to add to the job. It can have several lines.
    pub fn code(&self, language: Language) -> String {
        match language {
            Language::Rust => rust::code(self),
            Language::Python => python::code(self),
        }
    }
}
