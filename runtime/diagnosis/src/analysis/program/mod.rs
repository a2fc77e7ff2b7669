//! A short, simulated run of a whole program, and what follows for the full one.
//!
//! `evidence` is what the run showed. `outlook` has a leak check judge each loop, `extent` says how
//! far a growth goes, `fix` finds the statement to change, and `unseen` lists what the run left out.
//! A real run goes the same way, and `real` has what it adds.

mod evidence;
mod extent;
pub(crate) mod fix;
pub(crate) mod outlook;
mod real;
pub(crate) mod unseen;

pub use evidence::{
    Ending, Guess, GuessKind, LoopOver, ProgramEvidence, Setting, Store, StoreForm, StoredTensor,
    Upkeep, UpkeepKind, WatchedPass,
};
pub use fix::Repair;
pub use real::{RealRun, WorkerCopies, Workers};
