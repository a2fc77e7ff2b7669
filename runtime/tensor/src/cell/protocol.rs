//! What the kernel and a cell process say to each other, as one JSON value on each line.

use std::path::PathBuf;

use oomph_diagnosis::{Gauge, Rendered};
use serde::{Deserialize, Serialize};

/// From the kernel.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Reply(Reply),
    Interrupt,
    Command(Command),
}

/// The kernel's answer to an [`Event`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    pub event_number: u64,
    /// `None` declines what the event asks for.
    pub text: Option<String>,
}

/// A command that runs none of the user's code, and so needs no compiler.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Device(Option<String>),
    Allocator(Option<String>),
    /// A size, `card` or `off`, or nothing for a report.
    Budget(Option<String>),
    MemorySummary {
        full: bool,
    },
    EmptyCache,
    ResetPeak,
    Delete(Vec<String>),
    Mark,
    SinceMark,
    /// About these variables, or all.
    Who(Vec<String>),
    Why,
    Peak,
    Timeline {
        since_mark: bool,
    },
    Segments,
    Snapshot(String),
    /// Saves what a page about the current device needs, and shows nothing.
    SaveForPage(PageFiles),
}

/// Where the parts of a page go.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PageFiles {
    /// For the device's history.
    pub snapshot: PathBuf,
    /// For the cause and the fix, as HTML.
    pub answer: PathBuf,
    /// For the further evidence, as HTML.
    pub notes: PathBuf,
}

/// To the kernel, with a number. The sender waits for the reply, which keeps events in order with
/// what it prints.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A cell is about to run, unless the kernel declines.
    Starting,
    Report(Rendered),
    /// A cell's final expression.
    Value {
        text: String,
        html: Option<String>,
    },
    Input(String),
    /// How full the device is while a long cell runs.
    Gauge(Gauge),
    /// Starts or ends a stretch whose output is of no interest, such as a job's many runs.
    Quiet(bool),
    /// A cell or a command has ended.
    Finished {
        failure: Option<Failure>,
        state: State,
    },
}

/// What a cell process holds after a cell or a command.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub variables: Vec<String>,
    pub device: Option<CurrentDevice>,
    /// `None` unless a cell has begun a statement.
    pub progress: Option<Progress>,
}

/// How far a cell has come.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    /// The index of the last statement that it began.
    pub statement: usize,
    /// Whether that statement's failure was caught, so that the cell went on to store its variables.
    pub was_caught: bool,
}

/// What the kernel needs to give a new cell process the same device.
#[derive(Debug, Serialize, Deserialize)]
pub struct CurrentDevice {
    pub name: String,
    pub allocator_options: String,
}

/// Why a cell failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// What a notebook's `expect:` tag names.
    pub kind: String,
    pub message: String,
}

impl Failure {
    pub fn new(kind: &str, message: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), message: message.into() }
    }

    pub fn interrupted() -> Self {
        Self::new("Interrupted", "The cell was interrupted.")
    }
}
