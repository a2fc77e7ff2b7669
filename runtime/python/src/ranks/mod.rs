//! The evidence of a job of several ranks.
//!
//! `simulated` reads a run of `--ranks`, and `saved` what a real job has left, in the files that
//! `files` finds. Both sum up one rank at a time, and then read the one that matters again.

mod files;
mod saved;
pub(crate) mod simulated;

use std::path::PathBuf;

use oomph_diagnosis::{RankEvidence, World};

pub use files::is_of_one_process;
pub use saved::read_ranks;

/// What a [`RanksReport`](oomph_diagnosis::RanksReport) is made of.
pub struct Ranks {
    /// Each rank in a few figures.
    pub world: World,
    /// All that is known of the world's main rank.
    pub main: RankEvidence,
    /// That rank's snapshot, if it has used a card.
    pub snapshot: Option<PathBuf>,
}
