//! `oomph replay` and `:replay`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use oomph_diagnosis::Report;
use oomph_memory::{AllocatorConfig, InvalidInput};
use oomph_pytorch::input;
use oomph_pytorch::replay::{Question, replay, what_if};

use super::explain;
use super::outcome::Answer;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file from torch.cuda.memory._dump_snapshot; - is standard input
    snapshot: PathBuf,
    /// Use this PYTORCH_CUDA_ALLOC_CONF in place of the recorded one
    #[arg(long, value_parser = options)]
    conf: Option<Box<AllocatorConfig>>,
    /// Try many settings, and print the best
    #[arg(long, conflicts_with = "conf")]
    search: bool,
    /// Look at this GPU alone
    #[arg(long, value_name = "N")]
    gpu: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// People paste the whole line that sets the variable.
fn options(text: &str) -> Result<Box<AllocatorConfig>, InvalidInput> {
    let value = text.split_once("ALLOC_CONF=").map_or(text, |(_name, value)| value);
    value.parse().map(Box::new)
}

/// Answers a question about a recorded run. With none, it checks the allocator's predictions, and
/// is a success if they are exact.
pub fn run(arguments: &Arguments, card: Option<&str>) -> Result<Answer> {
    let question = Question {
        conf: arguments.conf.as_deref().cloned(),
        card: explain::card(card)?,
        search: arguments.search,
    };
    answer(arguments, &question)
        .with_context(|| format!("cannot replay {}", input::name(&arguments.snapshot)))
}

fn answer(arguments: &Arguments, question: &Question) -> Result<Answer> {
    let mut snapshot = input::snapshot(&arguments.snapshot)?;
    explain::keep_gpu(&mut snapshot, arguments.gpu)?;
    let wants_json = arguments.json;
    if question.conf.is_some() || question.card.is_some() || question.search {
        let report = what_if(&snapshot, question)?;
        return Ok(Answer { report: report.render(), wants_json, is_success: true });
    }
    let report = replay(&snapshot, None)?;
    Ok(Answer { report: report.render(), wants_json, is_success: report.is_exact() })
}
