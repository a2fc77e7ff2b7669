//! The answers of `oomph python --advise` and `--card all`.
//!
//! A `prescription` is some changes in the program's own terms. `remedies` and `step` write them
//! with a `patch`, and `advice` reports their trials.

mod advice;
mod cards;
mod patch;
mod prescription;
mod remedies;
mod step;

pub use advice::ProgramAdvice;
pub use cards::{CardOutcome, CardsReport};
pub use prescription::Prescription;
