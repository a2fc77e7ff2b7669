//! What each remedy adds to a job, in the language that the job is written in.

use super::{Checkpoints, Level};
use crate::DType;

#[derive(Clone, Copy)]
pub(super) enum Language {
    Rust,
    /// For a model that was exported from PyTorch.
    Python,
}

impl Language {
    pub(super) fn fused(self, optimizer: &str) -> String {
        match (self, optimizer) {
            (Self::Rust, "RMSprop") => "optim::RMSprop::new(…).foreach(false)".into(),
            (Self::Rust, "UnfusedNesterov") => {
                "optim::SGD::new(…).momentum(…).nesterov(true).fused(true)".into()
            }
            (Self::Rust, name) => format!("optim::{name}::new(…).fused(true)"),
            (Self::Python, "RMSprop") => "torch.optim.RMSprop(…, foreach=False)".into(),
            (Self::Python, name) => format!("torch.optim.{name}(…, fused=True)"),
        }
    }

    pub(super) fn free_gradients(self) -> String {
        match self {
            Self::Rust => "optimizer.step(); optimizer.zero_grad();".into(),
            Self::Python => "optimizer.step(); optimizer.zero_grad()".into(),
        }
    }

    pub(super) fn autocast(self, half: DType, trains: bool) -> String {
        let rust =
            |name| format!("let loss = autocast(DType::{name}, || /* forward pass and loss */);");
        let python = |name| {
            let body = if trains { "forward pass and loss" } else { "forward pass" };
            format!(r#"with torch.autocast("cuda", torch.{name}):  # {body}"#)
        };
        match (self, half) {
            (Self::Rust, DType::BF16) => rust("BF16"),
            (Self::Rust, _) => rust("F16") + " // with a GradScaler",
            (Self::Python, DType::BF16) => python("bfloat16"),
            (Self::Python, _) => {
                python("float16") + if trains { ", with a GradScaler" } else { "" }
            }
        }
    }

    pub(super) fn allocator(self, options: &str) -> String {
        match self {
            Self::Rust => format!("set_allocator({options:?});"),
            Self::Python => format!("PYTORCH_CUDA_ALLOC_CONF={options}  # in the environment"),
        }
    }

    /// The remedy's name, and its line.
    pub(super) fn smaller(self, new: usize, old: usize) -> (&'static str, String) {
        match self {
            Self::Rust => ("smaller argument", format!("{new} in place of {old}")),
            Self::Python => ("smaller batch", format!("batch_size={new}  # in place of {old}")),
        }
    }

    pub(super) fn checkpoints(self, checkpoints: Checkpoints, levels: &[Level]) -> String {
        let around = match (self, checkpoints) {
            (Self::Rust, Checkpoints::Modules { depth, every }) => {
                return rust_checkpoints(&levels[depth], depth, every);
            }
            (_, Checkpoints::Operations { every }) => format!("each run of {every} operations"),
            (_, Checkpoints::Modules { depth: 0, .. }) => "the model".into(),
            (_, Checkpoints::Modules { depth, every }) => {
                let parts =
                    if every == 1 { "layer".into() } else { format!("run of {every} layers") };
                let others = if depth > 1 { " and at that depth" } else { "" };
                format!("each {parts} in {}{others}", levels[depth].parent.0)
            }
        };
        match self {
            Self::Rust => format!("checkpoint(|| …) // around {around}"),
            Self::Python => format!("checkpoint(…, use_reentrant=False)  # around {around}"),
        }
    }
}

fn rust_checkpoints(level: &Level, depth: usize, every: usize) -> String {
    let (example, (parent, is_sequential)) = (&level.example, &level.parent);
    match (every, depth) {
        _ if *is_sequential && depth == 1 => {
            format!("nn::sequential![…].checkpoint_every({every})")
        }
        _ if *is_sequential => {
            format!(".checkpoint_every({every}) // on {parent} and the sequentials beside it")
        }
        (1, 0) => format!(
            "checkpoint(|| model.forward(…)) // around each call of a model, such as {example}"
        ),
        (1, 1) => format!(
            "checkpoint(|| part.forward(…)) // around each part of a model, such as {example}"
        ),
        (1, _) => format!(
            "checkpoint(|| part.forward(…)) // around each part {depth} levels down, such as {example}"
        ),
        (_, 0) => format!("checkpoint(|| …) // around each run of {every} modules"),
        _ => format!("checkpoint(|| …) // around each run of {every} modules in {parent}"),
    }
}
