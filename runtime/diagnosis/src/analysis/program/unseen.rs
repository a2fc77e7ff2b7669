//! What a simulated run has left out, and so cannot answer for.

use oomph_memory::Site;

use crate::analysis::program::evidence::{Ending, LoopOver, ProgramEvidence};

/// One gap between the simulated run and a real one.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Unseen {
    /// The later steps of a pass, of which some may be larger.
    RestOfPass { site: Option<Site>, over: LoopOver, steps: u64, whole_steps: Option<u64> },
    /// All that the program would have done after it was stopped.
    RestOfProgram,
    /// An evaluation, which a program that was stopped in training may have.
    Evaluation,
    /// Growth, which takes a loop of three steps to show.
    Growth,
    /// The scratch space of cuDNN's convolutions, attention and recurrent layers.
    CudnnWorkspace { is_tuned: bool },
    /// The host memory of a data loader's worker processes.
    Workers,
    /// The kernels that transformers can fetch, which may need other memory than its own code.
    HubKernels,
    /// Whatever a hook of oomph's was about to note when it failed.
    Fault { traceback: String },
}

/// Parts of the names of the operations that cuDNN may compute.
const CUDNN_OPERATIONS: [&str; 5] = ["conv", "cudnn", "lstm", "gru", "rnn"];

pub(crate) fn gaps(evidence: &ProgramEvidence) -> Vec<Unseen> {
    let mut gaps = match evidence.real {
        Some(_) => Vec::from_iter((!has_a_check(evidence)).then_some(Unseen::Growth)),
        None => gaps_of_simulation(evidence),
    };
    gaps.extend(evidence.faults.iter().map(|text| Unseen::Fault { traceback: text.clone() }));
    gaps
}

fn has_a_check(evidence: &ProgramEvidence) -> bool {
    evidence.passes.iter().any(|pass| !pass.readings.is_empty() && !pass.may_be_one_step)
}

fn gaps_of_simulation(evidence: &ProgramEvidence) -> Vec<Unseen> {
    let mut gaps = Vec::new();
    let has_ended_early = matches!(evidence.ending, Ending::OutOfMemory | Ending::Failed);
    for pass in &evidence.passes {
        let is_cuttable = matches!(pass.over, LoopOver::Batches | LoopOver::Tokens);
        let is_short = pass.whole_steps.is_none_or(|whole| pass.steps < whole);
        if is_cuttable && is_short && pass.steps > 0 && (!has_ended_early || pass.was_cut) {
            gaps.push(Unseen::RestOfPass {
                site: pass.site.clone(),
                over: pass.over,
                steps: pass.steps,
                whole_steps: pass.whole_steps,
            });
        }
    }
    // A library runs its training and its validation from one line of the user's.
    gaps.dedup();
    if evidence.ending == Ending::Stopped {
        gaps.push(Unseen::RestOfProgram);
        if evidence.has_trained && !evidence.has_evaluated {
            gaps.push(Unseen::Evaluation);
        }
    }
    if !has_a_check(evidence) && !has_ended_early {
        gaps.push(Unseen::Growth);
    }
    if uses_cudnn(evidence) {
        gaps.push(Unseen::CudnnWorkspace { is_tuned: evidence.tunes_cudnn });
    }
    if evidence.has_workers {
        gaps.push(Unseen::Workers);
    }
    if evidence.lacks_hub_kernels {
        gaps.push(Unseen::HubKernels);
    }
    gaps
}

fn uses_cudnn(evidence: &ProgramEvidence) -> bool {
    let mut lifetimes = evidence.runs.iter().flat_map(|run| &run.history.lifetimes);
    lifetimes.any(|lifetime| {
        CUDNN_OPERATIONS.iter().any(|name| lifetime.block.origin.operation.contains(name))
    })
}
