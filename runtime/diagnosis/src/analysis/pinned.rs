//! Segments whose cached bytes cannot go back to the driver.

use std::cmp::Reverse;

use oomph_memory::{BlockState, Segment};

use crate::analysis::lines;
use crate::analysis::lines::LineUse;

pub(crate) const PINNED_ROWS: usize = 5;

/// A segment whose cached bytes cannot go back to the driver.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct PinnedSegment {
    /// Its size.
    pub bytes: u64,
    /// How much of it is free.
    pub cached_bytes: u64,
    /// The largest request that it could serve.
    pub largest_free_block: u64,
    /// The live blocks in it, the most bytes first.
    pub pinned_by: Vec<LineUse>,
}

pub(crate) fn free_blocks(segment: &Segment) -> impl Iterator<Item = u64> {
    segment.blocks.iter().filter(|block| block.state == BlockState::Free).map(|block| block.size)
}

pub(crate) fn cached(segment: &Segment) -> u64 {
    free_blocks(segment).sum()
}

pub(crate) fn pinned_bytes(segment: &Segment) -> u64 {
    if segment.occupied().next().is_some() { cached(segment) } else { 0 }
}

/// The segments in which the most cached bytes are pinned.
pub(crate) fn most_pinned(segments: &[Segment]) -> Vec<PinnedSegment> {
    let mut pinned = Vec::from_iter(segments.iter().filter(|segment| pinned_bytes(segment) > 0));
    pinned.sort_by_cached_key(|segment| Reverse(cached(segment)));
    let describe = |segment: &Segment| PinnedSegment {
        bytes: segment.size,
        cached_bytes: cached(segment),
        largest_free_block: free_blocks(segment).max().unwrap_or(0),
        pinned_by: lines::by_line(segment.occupied()),
    };
    pinned.into_iter().take(PINNED_ROWS).map(describe).collect()
}
