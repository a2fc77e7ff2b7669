//! One run of a program on a simulated card: the command that starts it, and what it leaves.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::process::{Command, ExitStatus};
use std::str::FromStr;

use anyhow::{Result, bail};
use oomph_diagnosis::{ProgramEvidence, RankEvidence, Setting};
use oomph_memory::Card;
use serde::{Deserialize, Serialize};

use crate::guard::{self, Guard};
use crate::interpreter::Interpreter;
use crate::ranks::{Ranks, simulated};
use crate::scratch::Scratch;
use crate::{driver, ending, environment, record};

/// Cards take three times their size of a process's address space, which is 128 TiB in all.
const MOST_BYTES_OF_ALL_CARDS: u64 = 16 << 40;

/// What to run, and on what.
#[derive(Serialize, Deserialize, Clone)]
pub struct Simulation {
    /// The user's program.
    pub program: Program,
    /// The interpreter as the user names it, or `None` for the active environment's.
    pub python: Option<OsString>,
    /// The name of a [`Card`].
    pub card: String,
    /// Gives the card this many bytes instead of its own, to see what a program needs that does not
    /// fit.
    pub capacity: Option<u64>,
    /// How many such cards the program sees.
    pub gpus: usize,
    /// How far the run goes, or `None` for as far as the probe needs.
    pub steps: Option<Steps>,
    /// Whether to refuse to run where the kernel cannot protect the user's files.
    pub requires_guard: bool,
    /// How many processes `torchrun` starts, each with a card of its own. `None` is no `torchrun`.
    pub ranks: Option<usize>,
    /// Further variables of the run's environment.
    pub variables: Vec<(String, OsString)>,
}

/// A program with its command line.
#[derive(Serialize, Deserialize, Clone)]
pub struct Program {
    /// What `name` is.
    pub kind: ProgramKind,
    /// The file's path or the module's name.
    pub name: OsString,
    /// What follows that.
    pub arguments: Vec<OsString>,
}

/// The forms in which a program can come.
#[derive(Serialize, Deserialize, Clone, Copy, PartialEq, Eq)]
pub enum ProgramKind {
    /// Whatever `python PATH` runs.
    Script,
    /// A Jupyter or Colab notebook.
    Notebook,
    /// Whatever `python -m NAME` runs.
    Module,
}

/// How far a run goes.
#[derive(Serialize, Deserialize, Clone, Copy)]
pub enum Steps {
    /// This many steps.
    Count(NonZeroU64),
    /// To the program's own end.
    All,
    /// As far as by default, but with no evaluation cut short.
    WholeEvaluations,
}

impl FromStr for Steps {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        text.parse().map(Self::Count).map_err(|_| "it takes a number from 1 on, or `all`")
    }
}

/// A run that is ready to start.
pub struct Prepared {
    /// It runs the program.
    pub command: Command,
    /// This has to be kept until the run's processes have ended.
    pub guard: guard::Installed,
}

impl Simulation {
    /// Fills an empty scratch folder, and returns the command that runs the program. The caller
    /// connects its streams, starts it, and ends the processes that outlive it.
    pub fn prepare(&self, scratch: &Scratch) -> Result<Prepared> {
        let python = Interpreter::find(self.python.as_deref())?;
        let card = self.simulated_card()?;
        scratch.fill()?;

        let mut command = Command::new(&python.executable);
        match self.ranks {
            None => command.arg(scratch.launcher()),
            Some(ranks) => command
                .arg(scratch.launcher().with_file_name("torchrun.py"))
                .args([ranks, self.cards()].map(|count| count.to_string())),
        };
        command.arg(scratch.probe_folder());
        command.args([self.steps_argument(), self.program.kind.argument().to_owned()]);
        command.arg(&self.program.name).args(&self.program.arguments);
        environment::prepend(&mut command, "PYTHONPATH", scratch.python_folder());
        command.env("OOMPH_LAUNCH_EVENTS", scratch.launch_log());
        command.env("TMPDIR", scratch.temporary_folder());
        // The run may be cut short at any step, and what was printed before must not be lost.
        command.env("PYTHONUNBUFFERED", "1");
        // A plot's window would wait for someone to close it.
        command.env("MPLBACKEND", "agg");
        command.envs(self.variables.iter().map(|(name, value)| (name, value)));
        driver::install(scratch.root(), &python, &card, self.cards(), &mut command)?;
        let mode = if self.requires_guard { Guard::Required } else { Guard::BestEffort };
        let guard = guard::install(scratch.root(), mode, &mut command)?;
        Ok(Prepared { command, guard })
    }

    /// Reads what the run has left, once all its processes have ended with the main one's `status`.
    /// If it has left no record, the error says why. Of several ranks, it is the one that matters.
    pub fn evidence(&self, scratch: &Scratch, status: ExitStatus) -> Result<ProgramEvidence> {
        if self.ranks.is_some() {
            return match self.all_ranks(scratch, status)?.main {
                RankEvidence::Program(evidence) => Ok(*evidence),
                RankEvidence::Snapshot(_) => unreachable!("a simulated rank has a record"),
            };
        }
        let events = scratch.launch_events();
        if let Some(fault) = ending::fault(&events) {
            bail!(fault);
        }
        if !scratch.has_record() {
            bail!(ending::without_record(&events, status));
        }
        record::read(&scratch.probe_folder(), self.setting(scratch)?)
    }

    /// The same for a run with [`ranks`](Self::ranks), with the figures of each.
    pub fn all_ranks(&self, scratch: &Scratch, status: ExitStatus) -> Result<Ranks> {
        if let Some(fault) = ending::fault(&scratch.launch_events()) {
            bail!(fault);
        }
        let mut setting = self.setting(scratch)?;
        // The report on ranks has a sentence of its own for NCCL's buffers.
        setting.unmodelled_calls.retain(|name| !name.starts_with("ncclComm"));
        simulated::read(scratch, status, self.ranks.unwrap_or(1) as u64, &setting)
    }

    fn setting(&self, scratch: &Scratch) -> Result<Setting> {
        let held_back = guard::held_back(scratch.root());
        Ok(Setting {
            card: self.simulated_card()?,
            gpus: self.cards(),
            unmodelled_calls: driver::unmodelled_calls(scratch.root()),
            held_back_files: held_back.files,
            held_back_requests: held_back.requests,
        })
    }

    /// How many cards a process sees.
    fn cards(&self) -> usize {
        self.ranks.map_or(self.gpus, simulated::per_node)
    }

    fn simulated_card(&self) -> Result<Card> {
        let mut card: Card = self.card.parse()?;
        if let Some(capacity) = self.capacity {
            card.capacity = capacity.min(MOST_BYTES_OF_ALL_CARDS / self.cards() as u64);
        }
        Ok(card)
    }

    fn steps_argument(&self) -> String {
        match self.steps {
            Some(Steps::Count(count)) => count.to_string(),
            Some(Steps::All) => "all".to_owned(),
            Some(Steps::WholeEvaluations) => "whole_evaluations".to_owned(),
            None => "default".to_owned(),
        }
    }
}

impl ProgramKind {
    fn argument(self) -> &'static str {
        match self {
            Self::Script => "script",
            Self::Notebook => "notebook",
            Self::Module => "module",
        }
    }
}
