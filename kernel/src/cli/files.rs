//! The commands that read users' files. They need no Rust, and are the same in a shell and a cell.

use anyhow::{Result, bail};
use clap::{Arg, CommandFactory, Parser, Subcommand, ValueHint};

use super::outcome::{Answer, Exit, Misuse};
use super::{explain, fit, python, replay};
use crate::engine::{Cell, Failure, FailureKind, FileAnswer, Flag, FlagValue};
use crate::program::Interrupted;
use crate::terminal::print_line;

/// A command with its own options. `--card` and `--json` are common to all.
#[derive(Subcommand)]
pub enum FileCommand {
    /// Run an unchanged PyTorch program, on a simulated card or for real, and say whether it fits or leaks
    #[command(override_usage = python::USAGE)]
    Python(python::Arguments),
    /// Explain a PyTorch out-of-memory error or memory snapshot
    Explain(explain::Arguments),
    /// Replay a PyTorch memory snapshot, as it was or with other settings
    Replay(replay::Arguments),
    /// Say whether an exported PyTorch model, or the language model of a config.json, fits on a card
    Fit(fit::Arguments),
}

impl FileCommand {
    /// Runs it from the command line. `card` is the value of `--card`, unchecked.
    pub fn run(&self, card: Option<&str>) -> Result<Exit> {
        let Answer { report, wants_json, is_success } = self.answer(card, None)?;
        print_line(if wants_json { &report.json } else { &report.text });
        Ok(Exit::success_if(is_success))
    }

    fn answer(&self, card: Option<&str>, cell: Option<Cell<'_>>) -> Result<Answer> {
        match self {
            Self::Python(arguments) => python::run(arguments, card, cell),
            Self::Explain(arguments) => explain::run(arguments, card),
            Self::Replay(arguments) => replay::run(arguments, card),
            Self::Fit(arguments) => fit::run(arguments, card),
        }
    }
}

// A cell's command. A doc comment here would become part of the help.
#[derive(Parser)]
#[command(name = "oomph")]
struct CellLine {
    /// The card to simulate, such as t4 or 24GiB
    #[arg(long, global = true)]
    card: Option<String>,
    #[command(subcommand)]
    command: FileCommand,
}

/// Runs a cell's command, such as `:replay run.pickle --search`, given without its colon.
pub fn run_in_cell(line: &str, cell: Cell<'_>) -> Result<FileAnswer, Failure> {
    let CellLine { card, command } = parse(line).map_err(|error| failure(&error, false))?;
    let runs_program = matches!(command, FileCommand::Python(_));
    let Answer { report, wants_json, is_success } = command
        .answer(card.as_deref(), Some(cell))
        .map_err(|error| failure(&error, runs_program))?;
    let failure = (runs_program && !is_success).then(|| {
        Failure::new(FailureKind::Program, "The program has not passed. The report says why.")
    });
    Ok(FileAnswer { report, wants_json, failure })
}

/// The flags that a cell's command takes, given its name without the colon.
pub fn flags(name: &str) -> Vec<Flag> {
    let line = CellLine::command();
    let own = line.find_subcommand(name).into_iter().flat_map(|command| command.get_arguments());
    line.get_arguments().chain(own).filter_map(as_flag).collect()
}

fn as_flag(argument: &Arg) -> Option<Flag> {
    let long = argument.get_long().map(|long| format!("--{long}"));
    let name = long.or_else(|| argument.get_short().map(|short| format!("-{short}")))?;
    let words = argument.get_possible_values();
    let value = match (name.as_str(), argument.get_value_hint()) {
        _ if !argument.get_action().takes_values() => None,
        ("--card", _) => Some(FlagValue::Card),
        ("--conf", _) => Some(FlagValue::AllocatorOptions),
        (_, ValueHint::AnyPath | ValueHint::FilePath) => Some(FlagValue::File),
        _ if words.is_empty() => {
            Some(FlagValue::Other(argument.get_value_names().unwrap_or_default().join(" ").into()))
        }
        _ => Some(FlagValue::OneOf(words.iter().map(|word| word.get_name().to_owned()).collect())),
    };
    let purpose = argument.get_help().map(ToString::to_string).unwrap_or_default();
    Some(Flag { name, value, purpose })
}

fn failure(error: &anyhow::Error, runs_program: bool) -> Failure {
    if error.is::<Interrupted>() {
        return Failure::interrupted();
    }
    let kind = if error.is::<Misuse>() {
        FailureKind::InvalidInput
    } else if runs_program {
        FailureKind::Program
    } else {
        FailureKind::File
    };
    Failure::new(kind, format!("{error:#}").trim_end())
}

fn parse(line: &str) -> Result<CellLine> {
    let Some(mut words) = shlex::split(line) else {
        bail!(Misuse("A quote is not closed.".into()))
    };
    // A Python program may mean anything by its own arguments.
    let runs_program = words.first().is_some_and(|name| name == "python");
    if !runs_program && words.iter().any(|word| word == "-") {
        bail!(Misuse("A cell has no standard input. Name a file.".into()));
    }
    words.insert(0, "oomph".to_owned());
    CellLine::try_parse_from(words).map_err(|error| {
        // clap writes `oomph replay` where a cell says `:replay`.
        let message = error.to_string().trim_start_matches("error: ").replace("oomph ", ":");
        Misuse(message).into()
    })
}
