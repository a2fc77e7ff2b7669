//! What the kernel and a cell process say to each other, as one JSON value on each line.

use oomph_diagnosis::Rendered;
use serde::{Deserialize, Serialize};

/// From the kernel.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answers the event of this number. `None` declines.
    Reply(u64, Option<String>),
    Interrupt,
    Command(Command),
}

/// A command that runs none of the user's code, and so needs no compiler.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Device(Option<String>),
    Allocator(Option<String>),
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
}

/// To the kernel, with a number. The sender waits for the reply, which keeps events in order with
/// what it prints.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A cell is about to run, unless the kernel declines.
    Starting,
    Report(Rendered),
    /// A cell's final expression, as text and perhaps as HTML.
    Value(String, Option<String>),
    Input(String),
    /// How full the device is while a long cell runs, as text and as HTML.
    Gauge(String, String),
    /// Starts or ends a stretch whose output is of no interest, such as a job's many runs.
    Quiet(bool),
    Finished(Option<Failure>, State),
}

/// What a cell process holds after a cell or a command.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub variables: Vec<String>,
    /// The current device's name and its allocator's options.
    pub device: Option<(String, String)>,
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
