//! `oomph python` and `:python`.
//!
//! The doc comments on the options are the texts of `--help`.

mod simulated;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint;
use oomph_python::{Program, ProgramKind, Simulation, Steps};

use super::explain;
use super::outcome::{Answer, Misuse};
use crate::engine::Cell;
use crate::notebook::save;
use crate::program::{CellConsole, Console, ShellConsole};

pub const USAGE: &str =
    "oomph python --card <CARD> [OPTIONS] (SCRIPT.py | NOTEBOOK.ipynb | -m MODULE) [ARGUMENTS]...";

/// PyTorch is built for no more cards than this in one process.
const MOST_GPUS: i64 = 16;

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
    let simulation = arguments.simulation(card)?;
    arguments.check_files(&simulation.program)?;
    let mut console: Box<dyn Console> = match cell {
        Some(cell) => Box::new(CellConsole::new(cell)),
        None => {
            Box::new(ShellConsole::new(arguments.html.is_some() || arguments.snapshot.is_some())?)
        }
    };

    simulated::run(arguments, simulation, console.as_mut())
}

impl Arguments {
    fn simulation(&self, card: Option<&str>) -> Result<Simulation> {
        let program = self.program();
        let Some(card) = explain::card(card)? else { bail!(no_card(&program)) };
        Ok(Simulation {
            program,
            python: self.python.clone(),
            card: card.name,
            capacity: None,
            gpus: self.gpus.into(),
            steps: self.steps,
            requires_guard: !self.no_guard,
            ranks: None,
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

fn no_card(program: &Program) -> Misuse {
    let is_card = |word: &OsString| word.to_string_lossy().split('=').next() == Some("--card");
    let mut message = "name the card to simulate, such as `--card t4`".to_owned();
    if program.arguments.iter().any(is_card) {
        message += ", before the program. All that follows its name is the program's own";
    }
    Misuse(message)
}
