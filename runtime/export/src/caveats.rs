//! Finds the ways in which a simulation's figures may differ from a real run.

use oomph::{DType, Device};

use crate::answer::{Caveat, Tie};
use crate::options::{Precision, Settings};
use crate::program::{ExportMode, Program};
use crate::ties;

/// The caveats for an answer about these devices, in the order in which a report gives them.
pub fn find(program: &Program, settings: &Settings, devices: &[Device]) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    let old_cards = devices.iter().filter_map(Device::card).filter(|card| !card.has_bf16());
    let cards: Vec<String> = old_cards.map(|card| card.name.clone()).collect();
    let is_models_own = program.tensors.iter().any(|tensor| tensor.dtype == DType::BF16);
    if (is_models_own || settings.precision == Precision::Bf16) && !cards.is_empty() {
        caveats.push(Caveat::NoBf16 { cards, is_models_own });
    }

    let has_step_in = |mode| program.steps.iter().any(|step| step.export_mode() == Some(mode));
    if settings.inference {
        if has_step_in(ExportMode::Training) {
            caveats.push(Caveat::ExportedInTrainingMode);
        }
    } else {
        if has_step_in(ExportMode::Eval) && !has_step_in(ExportMode::Training) {
            caveats.push(Caveat::ExportedInEvalMode);
        }
        if program.had_checkpoints && !settings.checkpoint {
            caveats.push(Caveat::CheckpointsLost);
        }
        if program.assumes_all_trained {
            caveats.push(Caveat::FrozenParametersUnknown);
        }
    }

    let ties = ties_in(program);
    if !ties.is_empty() {
        caveats.push(Caveat::TiedWeights(ties));
    } else if program.assumes_all_trained
        && let Some((table, twin)) = ties::suspected(program)
    {
        caveats.push(Caveat::TiesUnknown { table: table.name.clone(), twin: twin.name.clone() });
    }

    let uses = |prefix: &str| program.steps.iter().any(|step| step.name.starts_with(prefix));
    if uses("lstm") || uses("gru") || uses("rnn_") {
        caveats.push(Caveat::RecurrentLayers);
    }
    caveats.push(Caveat::Simulated { has_convolutions: uses("conv") });
    caveats
}

fn ties_in(program: &Program) -> Vec<Tie> {
    let mut ties = Vec::new();
    for weight in &program.weights {
        if let Some(original) = &weight.tied_to {
            ties.push(Tie { alias: Some(weight.name.clone()), original: original.clone() });
        } else if weight.is_listed_again {
            ties.push(Tie { alias: None, original: weight.name.clone() });
        }
    }
    ties
}
