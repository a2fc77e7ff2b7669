//! The ranks of one job, simulated or real, side by side.
//!
//! `rank` sums up each, so that only one rank's evidence is in memory at a time. `odd` finds the one
//! that differs, `crowding` those that use another's card, and `world` the one to report on.

pub(crate) mod crowding;
pub(crate) mod odd;
pub(crate) mod rank;
mod world;

pub use rank::{Rank, RankEvidence};
pub use world::{LeftOut, Reason, World};
