//! PyTorch's caching allocator, a ledger of its blocks, and analyses of both.
//!
//! The [`Allocator`] is plain logic over a [`SegmentSource`], so the same code serves a GPU, host
//! memory, a simulated card and the [`replay`] of a recording. A [`Ledger`] adds where each block
//! came from. The [`report`]s are functions of its [`snapshot`]. This crate knows no tensor.

#![forbid(unsafe_code)]

mod allocator;
mod card;
mod config;
mod history;
pub mod holdings;
mod host;
mod ledger;
mod origin;
pub mod replay;
pub mod report;
pub mod snapshot;
mod source;
mod stats;
mod suggest;
pub mod units;

pub use allocator::{Allocation, Allocator, Refusal};
pub use card::Card;
pub use config::{AllocatorConfig, Policy, TieBreak};
pub use history::{HISTORY_LIMIT, History, Life, Mark, Usage, history_heap_bytes};
pub use host::HostMemory;
pub use ledger::{HighWater, Ledger};
pub use origin::{Origin, Phase, Role, Site};
pub use source::{Capped, DriverMemory, SegmentSource, SimulatedDriver};
pub use stats::{MemoryStats, PoolStats, Stat};
pub use suggest::nearest;

/// Input that cannot be used, with a message that names the cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InvalidInput(String);

impl InvalidInput {
    /// Wraps a message.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl std::fmt::Display for InvalidInput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InvalidInput {}

/// The crate's manifest and sources.
#[cfg(feature = "sources")]
#[doc(hidden)]
pub static SOURCES: (&str, include_dir::Dir<'_>) =
    (include_str!("../Cargo.toml"), include_dir::include_dir!("$CARGO_MANIFEST_DIR/src"));
