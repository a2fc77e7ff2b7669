//! The commands that read users' files. They need no Rust, and are the same in a shell and a cell.

use anyhow::Result;
use clap::{Parser, Subcommand};
use oomph_diagnosis::Rendered;

use crate::cli::{explain, fit, replay};

/// A command with its own options. `--card` and `--json` are common to all.
#[derive(Subcommand)]
pub enum FileCommand {
    /// Explain a PyTorch out-of-memory error or memory snapshot
    Explain(explain::Arguments),
    /// Replay a PyTorch memory snapshot, as it was or with other settings
    Replay(replay::Arguments),
    /// Say whether a PyTorch model from torch.export trains on a card; `--card all` compares them
    Fit(fit::Arguments),
}

/// What a command found.
pub struct Answer {
    pub report: Rendered,
    pub wants_json: bool,
    /// Whether the program's exit code is 0.
    pub is_success: bool,
}

/// Options that cannot go together, or a value that means nothing. The exit code is then 2.
#[derive(Debug)]
pub struct Misuse(pub String);

impl std::fmt::Display for Misuse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}

impl FileCommand {
    /// Runs it. `card` is the value of `--card`, unchecked.
    pub fn run(&self, card: Option<&str>) -> Result<Answer> {
        match self {
            Self::Explain(arguments) => explain::run(arguments, card),
            Self::Replay(arguments) => replay::run(arguments, card),
            Self::Fit(arguments) => fit::run(arguments, card),
        }
    }

    /// Runs a cell's command, such as `:replay run.pickle --search`, without its colon.
    pub fn run_line(line: &str) -> Result<Answer> {
        #[derive(Parser)]
        #[command(name = "oomph")]
        struct Line {
            #[arg(long, global = true)]
            card: Option<String>,
            #[command(subcommand)]
            command: FileCommand,
        }
        let words = shlex::split(line).ok_or(Misuse("A quote is not closed.".into()))?;
        if words.iter().any(|word| word == "-") {
            return Err(Misuse("A cell has no standard input. Name a file.".into()).into());
        }
        let line = Line::try_parse_from(["oomph".to_owned()].into_iter().chain(words)).map_err(
            |error| Misuse(error.to_string().trim_start_matches("error: ").replace("oomph ", ":")),
        )?;
        line.command.run(line.card.as_deref())
    }
}
