//! Runs an unchanged PyTorch program on a simulated card, and gathers the evidence.
//!
//! Start reading at [`Simulation`]. It makes the command that runs the program, and afterwards
//! reads what the run has left in its [`Scratch`] folder. The caller owns the processes.
//! A [`WatchedRun`] does the same for a program that runs for real, and [`read_real`] reads that.

pub mod advice;
pub mod driver;
mod ending;
pub mod environment;
mod events;
pub mod guard;
mod interpreter;
pub mod questions;
mod ranks;
mod real;
mod record;
mod scratch;
mod simulation;

pub use events::{EventLog, Progress};
pub use interpreter::Interpreter;
pub use ranks::{Ranks, is_of_one_process, read_ranks};
pub use real::{Saved, WatchedRun};
pub use record::{ProcessEnd, read_real, real_snapshot, saved_at};
pub use scratch::Scratch;
pub use simulation::{Prepared, Program, ProgramKind, Simulation, Steps};
