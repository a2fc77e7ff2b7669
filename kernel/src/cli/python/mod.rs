//! `oomph python` and `:python`.
//!
//! The doc comments on the options are the texts of `--help`.

mod advise;
mod ranks;
mod real;
mod simulated;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint;
use oomph_python::{Program, ProgramKind, Simulation, Steps, WatchedRun};

use super::explain;
use super::outcome::{Answer, Misuse};
use crate::engine::Cell;
use crate::notebook::save;
use crate::program::{CellConsole, Console, ShellConsole};

pub const USAGE: &str = "oomph python [--card <CARD>] [OPTIONS] (SCRIPT.py | NOTEBOOK.ipynb | -m MODULE) [ARGUMENTS]...";

const MISPLACED_CARD: &str = "name the card to simulate, such as `--card t4`, before the program. \
    All that follows its name is the program's own";

/// A simulation for `--card all` starts out with this card, and each trial sets its own.
const FIRST_OF_ALL_CARDS: &str = "t4";
/// PyTorch is built for no more cards than this in one process.
const MOST_GPUS: i64 = 16;
const MOST_RANKS: i64 = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many steps to take, or `all` to run the program to its end
    /// [default: enough to judge growth]
    #[arg(long, value_name = "N|all")]
    steps: Option<Steps>,
    /// How many such cards the program sees, as for device_map="auto"
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=MOST_GPUS))]
    gpus: u8,
    /// Start the program through torchrun, with so many ranks
    #[arg(long, value_name = "N", conflicts_with = "gpus")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MOST_RANKS))]
    ranks: Option<u32>,
    /// Run it again under each remedy, and find the largest batch
    #[arg(long)]
    advise: bool,
    /// With --advise, the batch that {batch} in the program's arguments stands for
    /// [default: a power of two that nearly fills the card]
    #[arg(long, value_name = "N", requires = "advise")]
    batch: Option<NonZeroUsize>,
    /// Keep the evidence of a real run in this folder, for `oomph explain`
    /// [default: oomph-evidence for a job with ranks]
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::AnyPath)]
    evidence: Option<PathBuf>,
    /// Exit with 1 if the program does not fit, or leaks
    #[arg(long)]
    deny: bool,
    /// The interpreter, or an environment's folder [default: the active environment's]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    python: Option<OsString>,
    /// Also write the report as one page to explore
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
    /// Also write a snapshot that PyTorch's viewer opens
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    snapshot: Option<PathBuf>,
    /// Print one JSON object, as the last line
    #[arg(long)]
    json: bool,
    /// Run even where Linux has no Landlock, so that only a preloaded library protects your files
    #[arg(long)]
    no_guard: bool,
    /// The program is a module's name, as for `python -m`
    #[arg(short = 'm')]
    is_module: bool,
    /// A script, a notebook or a module. All that follows is the program's own
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command_line: Vec<OsString>,
}

/// Runs the program in the way that the options ask for.
pub fn run(arguments: &Arguments, card: Option<&str>, cell: Option<Cell<'_>>) -> Result<Answer> {
    let Some(card) = card else {
        let run = arguments.real_run()?;
        arguments.check_files(&run.program)?;
        return real::run(arguments, &run, cell);
    };
    let wants_all_cards = card.eq_ignore_ascii_case("all");
    let simulation =
        arguments.simulation(if wants_all_cards { FIRST_OF_ALL_CARDS } else { card })?;
    arguments.check_files(&simulation.program)?;
    let mut console: Box<dyn Console> = match cell {
        Some(cell) => Box::new(CellConsole::new(cell)),
        None => {
            Box::new(ShellConsole::new(arguments.html.is_some() || arguments.snapshot.is_some())?)
        }
    };

    if wants_all_cards {
        return advise::compare_cards(arguments, simulation, console.as_mut());
    }
    if arguments.advise {
        return advise::run(arguments, simulation, console.as_mut());
    }
    if simulation.ranks.is_some() {
        return ranks::run(arguments, simulation, console.as_mut());
    }
    simulated::run(arguments, simulation, console.as_mut())
}

impl Arguments {
    fn real_run(&self) -> Result<WatchedRun> {
        let program = self.program();
        // A real run writes over files, which a misplaced option must not bring about.
        let is_card = |word: &OsString| word.to_string_lossy().split('=').next() == Some("--card");
        ensure!(!program.arguments.iter().any(is_card), Misuse(MISPLACED_CARD.into()));
        let only_simulated = [
            ("--steps", self.steps.is_some()),
            ("--gpus", self.gpus > 1),
            ("--advise", self.advise),
            ("--no-guard", self.no_guard),
        ];
        if let Some((option, _)) = only_simulated.iter().find(|(_, is_given)| *is_given) {
            bail!(Misuse(format!(
                "`{option}` is for a simulation, so name the card to simulate, such as `--card t4`. \
                 Without one, the program runs for real"
            )));
        }
        Ok(WatchedRun { program, python: self.python.clone(), ranks: self.ranks })
    }

    fn simulation(&self, card: &str) -> Result<Simulation> {
        let program = self.program();
        let card = explain::card(Some(card))?.expect("a card is named");
        ensure!(
            self.evidence.is_none(),
            Misuse("`--evidence` is for a real run, which takes no `--card`".into())
        );
        Ok(Simulation {
            program,
            python: self.python.clone(),
            card: card.name,
            capacity: None,
            gpus: self.gpus.into(),
            steps: self.steps,
            requires_guard: !self.no_guard,
            ranks: self.ranks.map(|ranks| ranks as usize),
            variables: Vec::new(),
        })
    }

    fn program(&self) -> Program {
        let (name, arguments) = self.command_line.split_first().expect("clap requires a program");
        let extension = Path::new(name).extension().unwrap_or_default();
        let kind = if self.is_module {
            ProgramKind::Module
        } else if extension.eq_ignore_ascii_case("ipynb") {
            ProgramKind::Notebook
        } else {
            ProgramKind::Script
        };
        Program { kind, name: name.clone(), arguments: arguments.to_vec() }
    }

    /// Finds what is wrong with a path before a long run, and not after it.
    fn check_files(&self, program: &Program) -> Result<()> {
        let source = Path::new(&program.name);
        if program.kind != ProgramKind::Module {
            source.metadata().with_context(|| format!("cannot read {}", source.display()))?;
        }
        for (option, path) in [("--html", &self.html), ("--snapshot", &self.snapshot)] {
            let Some(path) = path else { continue };
            // Only Python knows a module's file, and a program has more files than its first.
            let is_code = path.extension().is_some_and(|end| end == "py" || end == "ipynb");
            ensure!(
                !is_code && !save::is_same_file(path, source),
                Misuse(format!("`{option}` would write over a program: {}", path.display()))
            );
            save::check(path)?;
        }
        if let (Some(html), Some(snapshot)) = (&self.html, &self.snapshot) {
            ensure!(
                !save::is_same_file(html, snapshot),
                Misuse("`--html` and `--snapshot` name the same file".into())
            );
        }
        Ok(())
    }
}
