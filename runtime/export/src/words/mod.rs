//! Writes an answer out for a reader. Nothing here runs a model or decides anything about memory.

mod notes;
mod report;
mod setup;
