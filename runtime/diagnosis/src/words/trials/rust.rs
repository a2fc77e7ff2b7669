//! The Rust that makes each change in a cell.

use oomph_memory::units::MIB;

use crate::analysis::trials::{Change, CheckpointPlan, HalfPrecision, ModuleSet, OptimizerKind};

/// More names than this would not fit into a table's cell, so they go on in another line.
const NAMES_IN_A_LINE: usize = 4;

pub(super) fn code(change: &Change) -> String {
    match change {
        Change::LeanOptimizer(optimizer) => match optimizer {
            OptimizerKind::Custom => "optimizer.use_lean_form();".into(),
            OptimizerKind::RmsProp => "optim::RMSprop::new(…).foreach(false)".into(),
            OptimizerKind::UnfusedNesterov => {
                "optim::SGD::new(…).momentum(…).nesterov(true).fused(true)".into()
            }
            _ => format!("optim::{}::new(…).fused(true)", optimizer.name()),
        },
        Change::FreeGradients => "optimizer.step(); optimizer.zero_grad();".into(),
        Change::Autocast { half, .. } => {
            let (dtype, remark) = match half {
                HalfPrecision::BF16 => ("BF16", ""),
                HalfPrecision::F16 => ("F16", " // with a GradScaler"),
            };
            format!("let loss = autocast(DType::{dtype}, || /* forward pass and loss */);{remark}")
        }
        Change::Checkpoints(CheckpointPlan::Modules { sets, every }) => checkpoints(sets, *every),
        Change::Checkpoints(CheckpointPlan::Operations { every }) => {
            format!("checkpoint(|| …) // around each run of {every} operations")
        }
        Change::Budget { bytes: None } => ":budget card".into(),
        Change::Budget { bytes: Some(bytes) } => format!(":budget {}MiB", bytes / MIB),
        Change::Allocator(option) => format!("set_allocator({:?});", option.setting()),
        Change::NoGrad { lines, are_shared } => {
            let passes = if *are_shared { "each pass that no backward follows, at " } else { "" };
            let lines = list(lines.iter().map(ToString::to_string), " and ");
            format!("no_grad(|| …) // around {passes}{lines}")
        }
        Change::SmallerArgument { from, to } => format!("{to} in place of {from}"),
        // Neither is tried on a job in Rust.
        Change::OfProgram(_) | Change::OfModel(_) => String::new(),
    }
}

fn checkpoints(sets: &[ModuleSet], every: usize) -> String {
    if sets.iter().all(|set| set.is_in_sequential) {
        if sets.iter().all(|set| set.depth == 1) {
            return format!("nn::sequential![…].checkpoint_every({every})");
        }
        let parents = sets.iter().map(ModuleSet::sequential);
        return format!(".checkpoint_every({every}) // on {}", list(parents.map(Into::into), ", "));
    }
    let names = list(sets.iter().map(|set| set.name.to_string()), ", ");
    if every == 1 {
        format!("checkpoint(|| block.forward(…)) // around each call of {names}")
    } else {
        format!("checkpoint(|| …) // around each run of {every} calls of {names}")
    }
}

/// All of some names, for the end of a comment.
fn list(names: impl Iterator<Item = String>, separator: &str) -> String {
    let names: Vec<String> = names.collect();
    let lines: Vec<String> =
        names.chunks(NAMES_IN_A_LINE).map(|line| line.join(separator)).collect();
    lines.join(&format!("{}\n// ", separator.trim_end()))
}
