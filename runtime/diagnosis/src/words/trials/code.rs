//! What each change is called, and the code that makes it in each language.

use oomph_memory::Site;

use crate::analysis::evidence::Language;
use crate::analysis::trials::{Change, CheckpointPlan, HalfPrecision, ModuleLevel, OptimizerKind};

/// More lines than this would not fit into a table's cell.
const LISTED_LINES: usize = 4;

impl Change {
    /// The name of its row in a report.
    pub fn name(&self, language: Language) -> &'static str {
        match self {
            Self::LeanOptimizer(_) => "fused optimizer",
            Self::FreeGradients => "freeing gradients",
            Self::Autocast { .. } => "autocast",
            Self::Checkpoints(_) => "checkpointing",
            Self::Allocator(_) => "allocator options",
            Self::NoGrad(_) => "no_grad",
            Self::SmallerArgument { .. } => match language {
                Language::Rust => "smaller argument",
                Language::Python => "smaller batch",
            },
        }
    }

    /// The line to add to the job.
    pub fn code(&self, language: Language) -> String {
        match language {
            Language::Rust => self.in_rust(),
            Language::Python => self.in_python(),
        }
    }

    fn in_rust(&self) -> String {
        match self {
            Self::LeanOptimizer(optimizer) => match optimizer {
                OptimizerKind::Custom => "optimizer.use_lean_form();".into(),
                OptimizerKind::RmsProp => "optim::RMSprop::new(…).foreach(false)".into(),
                OptimizerKind::UnfusedNesterov => {
                    "optim::SGD::new(…).momentum(…).nesterov(true).fused(true)".into()
                }
                _ => format!("optim::{}::new(…).fused(true)", optimizer.name()),
            },
            Self::FreeGradients => "optimizer.step(); optimizer.zero_grad();".into(),
            Self::Autocast { half, .. } => {
                let (dtype, remark) = match half {
                    HalfPrecision::BF16 => ("BF16", ""),
                    HalfPrecision::F16 => ("F16", " // with a GradScaler"),
                };
                format!(
                    "let loss = autocast(DType::{dtype}, || /* forward pass and loss */);{remark}"
                )
            }
            Self::Checkpoints(CheckpointPlan::Modules { level, every }) => {
                module_checkpoints_in_rust(level, *every)
            }
            Self::Checkpoints(plan) => format!("checkpoint(|| …) // around {}", region(plan)),
            Self::Allocator(option) => format!("set_allocator({:?});", option.setting()),
            Self::NoGrad(lines) => format!("no_grad(|| …) // around {}", list(lines)),
            Self::SmallerArgument { from, to } => format!("{to} in place of {from}"),
        }
    }

    fn in_python(&self) -> String {
        match self {
            Self::LeanOptimizer(optimizer) => {
                let form = if optimizer.has_fused_form() { "fused=True" } else { "foreach=False" };
                format!("torch.optim.{}(…, {form})", optimizer.name())
            }
            Self::FreeGradients => "optimizer.step(); optimizer.zero_grad()".into(),
            Self::Autocast { half, is_training } => {
                let dtype = match half {
                    HalfPrecision::BF16 => "bfloat16",
                    HalfPrecision::F16 => "float16",
                };
                let body = match (is_training, half) {
                    (false, _) => "forward pass",
                    (true, HalfPrecision::BF16) => "forward pass and loss",
                    (true, HalfPrecision::F16) => "forward pass and loss, with a GradScaler",
                };
                format!(r#"with torch.autocast("cuda", torch.{dtype}):  # {body}"#)
            }
            Self::Checkpoints(plan) => {
                format!("checkpoint(…, use_reentrant=False)  # around {}", region(plan))
            }
            Self::Allocator(option) => {
                format!("PYTORCH_CUDA_ALLOC_CONF={}  # in the environment", option.setting())
            }
            Self::NoGrad(lines) => format!("with torch.no_grad():  # around {}", list(lines)),
            Self::SmallerArgument { from, to } => format!("batch_size={to}  # in place of {from}"),
        }
    }
}

impl OptimizerKind {
    /// The name of its type, which is the same in oomph and in PyTorch.
    pub fn name(self) -> &'static str {
        match self {
            Self::Adagrad => "Adagrad",
            Self::Adam => "Adam",
            Self::AdamW => "AdamW",
            Self::RmsProp => "RMSprop",
            Self::Sgd => "SGD",
            Self::UnfusedNesterov => "UnfusedNesterov",
            Self::Custom => "Optimizer",
        }
    }
}

fn list(lines: &[Site]) -> String {
    let listed: Vec<String> = lines.iter().take(LISTED_LINES).map(Site::to_string).collect();
    let rest = if lines.len() > LISTED_LINES { ", and so on" } else { "" };
    listed.join(" and ") + rest
}

/// What each checkpoint goes around, to follow the word "around".
fn region(plan: &CheckpointPlan) -> String {
    match plan {
        CheckpointPlan::Operations { every } => format!("each run of {every} operations"),
        CheckpointPlan::Modules { level, .. } if level.depth == 0 => "the model".into(),
        CheckpointPlan::Modules { level, every } => {
            let part = if *every == 1 { "layer".into() } else { format!("run of {every} layers") };
            let others = if level.depth > 1 { " and at that depth" } else { "" };
            format!("each {part} in {}{others}", level.parent)
        }
    }
}

fn module_checkpoints_in_rust(level: &ModuleLevel, every: usize) -> String {
    let ModuleLevel { depth, parent, is_in_sequential, example } = level;
    if *is_in_sequential {
        return match depth {
            1 => format!("nn::sequential![…].checkpoint_every({every})"),
            _ => format!(".checkpoint_every({every}) // on {parent} and the sequentials beside it"),
        };
    }
    if every > 1 {
        let place = if *depth == 0 { String::new() } else { format!(" in {parent}") };
        return format!("checkpoint(|| …) // around each run of {every} modules{place}");
    }
    let (module, calls) = match depth {
        0 => ("model", "each call of a model".to_owned()),
        1 => ("part", "each part of a model".to_owned()),
        _ => ("part", format!("each part {depth} levels down")),
    };
    format!("checkpoint(|| {module}.forward(…)) // around {calls}, such as {example}")
}
