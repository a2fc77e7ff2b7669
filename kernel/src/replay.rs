//! `oomph replay` and `:replay`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use oomph_memory::report::Report;
use oomph_memory::snapshot::Snapshot;

use crate::files::{Answer, Misuse};

#[derive(clap::Args)]
pub struct Arguments {
    /// A file from torch.cuda.memory._dump_snapshot
    snapshot: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Says how well the allocator predicts a snapshot. It is a success if it does so exactly.
pub fn run(arguments: &Arguments, card: Option<&str>) -> Result<Answer> {
    ensure!(card.is_none(), Misuse("`replay` follows the recorded device".into()));
    let path = &arguments.snapshot;
    let cannot = || format!("cannot replay {}", path.display());
    let snapshot =
        Snapshot::from_pickle(&std::fs::read(path).with_context(cannot)?).with_context(cannot)?;
    let report = oomph_memory::replay::replay(&snapshot, None).with_context(cannot)?;
    Ok(Answer {
        report: report.render(),
        wants_json: arguments.json,
        is_success: report.is_exact(),
    })
}
