//! Segments whose cached bytes cannot go back to the driver.

use std::cmp::Reverse;

use oomph_memory::{BlockState, Segment};

use crate::analysis::lines::{LineUse, by_line};

/// A few segments show the pattern, and a large device can have thousands.
const LISTED_SEGMENTS: usize = 5;

/// A segment whose cached bytes cannot go back to the driver.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct PinnedSegment {
    /// The segment's size.
    pub bytes: u64,
    /// How many of its bytes are free.
    pub cached_bytes: u64,
    /// The largest request that it could serve.
    pub largest_free_block: u64,
    /// The live blocks in it, the most bytes first.
    pub pinned_by: Vec<LineUse>,
}

/// The size of a segment's largest free block, or 0.
pub(crate) fn largest_free_block(segment: &Segment) -> u64 {
    let free = segment.blocks.iter().filter(|block| block.state == BlockState::Free);
    free.map(|block| block.size).max().unwrap_or(0)
}

/// The driver takes only whole segments back, so one live block pins all that is cached around it.
pub(crate) fn pinned_bytes(segment: &Segment) -> u64 {
    if segment.occupied().next().is_some() { segment.cached_bytes() } else { 0 }
}

/// The segments in which the most cached bytes are pinned, the most first.
pub(crate) fn most_pinned(segments: &[Segment]) -> Vec<PinnedSegment> {
    let mut pinned: Vec<&Segment> =
        segments.iter().filter(|segment| pinned_bytes(segment) > 0).collect();
    pinned.sort_by_cached_key(|segment| Reverse(segment.cached_bytes()));

    let describe = |segment: &Segment| PinnedSegment {
        bytes: segment.size,
        cached_bytes: segment.cached_bytes(),
        largest_free_block: largest_free_block(segment),
        pinned_by: by_line(segment.occupied()),
    };
    pinned.into_iter().take(LISTED_SEGMENTS).map(describe).collect()
}
