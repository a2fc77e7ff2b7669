//! The sentences for each caveat.

use std::fmt;

use oomph::units::grouped;
use serde::{Serialize, Serializer};

use crate::answer::{Caveat, Tie};

/// What stands above the code of [`Caveat::CheckpointsPlaced`].
pub(super) const CHECKPOINTS_HEADING: &str = "The checkpoints were placed as by this code:";

/// So many ties stand for a longer list.
const TIES_SHOWN: usize = 2;

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ExportedInEvalMode => f.write_str(
                "The model was exported in eval mode, so it has no dropout masks and no batch \
                 statistics. Call `model.train()` before exporting it for training.",
            ),
            Self::ExportedInTrainingMode => f.write_str(
                "The model was exported in training mode, so dropout and batch norms run as in \
                 training. Call `model.eval()` before exporting it for inference.",
            ),
            Self::FrozenParametersUnknown => f.write_str(
                "An archive of this age does not say which parameters are frozen, so all were \
                 trained.",
            ),
            Self::TiedWeights(ties) => write!(f, "Tied weights count once: {}.", list_of(ties)),
            Self::TiesUnknown { table, twin } => write!(
                f,
                "An archive of this age does not say which weights are tied, so `{table}` and \
                 `{twin}` both count. If they are one, export with PyTorch 2.5 or later."
            ),
            Self::NoBf16 { cards, is_models_own } => {
                let instead = if *is_models_own {
                    "Export the model in `torch.float16` or `torch.float32` instead"
                } else {
                    "Use `--precision fp16` instead"
                };
                write!(
                    f,
                    "There is no hardware for bf16 on {}, so these figures do not hold there. \
                     {instead}.",
                    cards.join(", ")
                )
            }
            Self::NoBf16Weights { cards } => write!(
                f,
                "There is no hardware for bf16 on {}, so these figures do not hold there. \
                 Use `--weights fp16` instead.",
                cards.join(", ")
            ),
            Self::BeyondPositions(positions) => {
                write!(f, "The model was made for at most {} tokens.", grouped(*positions as u64))
            }
            Self::CheckpointsLost => f.write_str(
                "The model uses checkpoints, and an export leaves those out. So these figures are \
                 without them. Give `--checkpoint` to put them around its repeated blocks.",
            ),
            Self::CheckpointsPlaced(code) => write!(f, "{CHECKPOINTS_HEADING}\n{code}"),
            Self::RecurrentLayers => f.write_str(
                "Recurrent layers ran as plain operations. On a GPU, cuDNN keeps a buffer of \
                 another size.",
            ),
            Self::Simulated { has_convolutions } => {
                f.write_str("All figures are simulated. A real card varies by some hundred MiB")?;
                if *has_convolutions {
                    f.write_str(", and cuDNN's convolutions take workspace beyond this")?;
                }
                f.write_str(", so leave a margin.")
            }
        }
    }
}

impl Serialize for Caveat {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn list_of(ties: &[Tie]) -> String {
    let shown = ties.iter().take(TIES_SHOWN);
    let describe = |Tie { alias, original }: &Tie| match alias {
        Some(alias) => format!("`{alias}` is `{original}`"),
        None => format!("`{original}` has several names"),
    };
    let mut parts: Vec<String> = shown.map(describe).collect();
    if ties.len() > TIES_SHOWN {
        parts.push(format!("and {} more", ties.len() - TIES_SHOWN));
    }
    parts.join(", ")
}
