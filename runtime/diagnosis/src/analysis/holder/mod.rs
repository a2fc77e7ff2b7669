//! The memory of each variable, for `:who` and for the report of a failure.

mod survey;
mod usage;

pub(crate) use survey::{OpaquePart, Survey};
pub(crate) use usage::blame;
pub use usage::{HolderPart, VariableUse};
