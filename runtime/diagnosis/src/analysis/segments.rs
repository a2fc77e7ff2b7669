//! How a device's memory is cut into segments, and how much of it is cached or pinned.

use std::cmp::Reverse;

use oomph_memory::units::MIB;
use oomph_memory::{DeviceState, Segment};

use crate::analysis::pinned::{PinnedSegment, largest_free_block, most_pinned, pinned_bytes};

/// The layout of this many segments is kept for a closer look: as many as fit a screen.
const NOTABLE_SEGMENTS: usize = 14;
/// Unused memory matters above one part in so many of the reserved bytes,
const PARTS_FOR_WASTE: u64 = 10;
/// and above the size of the segment that the allocator takes for a single mid-sized tensor.
const LEAST_WASTE_BYTES: u64 = 20 * MIB;

/// The answer of `:segments`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Segments {
    /// The device's name.
    pub device: String,
    /// How many segments there are.
    pub segments: u64,
    /// The segments' bytes.
    pub reserved_bytes: u64,
    /// How many of those bytes are free.
    pub cached_bytes: u64,
    /// How many of the free bytes share a segment with a live block.
    pub pinned_bytes: u64,
    /// The largest request that the cache could serve.
    pub largest_free_block: u64,
    /// The segments with the most pinned bytes.
    pub pinned_segments: Vec<PinnedSegment>,
    /// The most pinned segments and the largest ones, with their blocks, the largest first.
    #[serde(skip)]
    pub(crate) notable: Vec<Segment>,
}

impl Segments {
    /// Describes a device's layout.
    pub fn new(state: &DeviceState) -> Self {
        Self::of(&state.device, &state.segments)
    }

    pub(crate) fn of(device: &str, segments: &[Segment]) -> Self {
        Self {
            device: device.into(),
            segments: segments.len() as u64,
            reserved_bytes: segments.iter().map(|segment| segment.size).sum(),
            cached_bytes: segments.iter().map(Segment::cached_bytes).sum(),
            pinned_bytes: segments.iter().map(pinned_bytes).sum(),
            largest_free_block: segments.iter().map(largest_free_block).max().unwrap_or(0),
            pinned_segments: most_pinned(segments),
            notable: notable(segments),
        }
    }

    /// Whether live blocks pin much cached memory.
    pub(crate) fn is_fragmented(&self) -> bool {
        self.is_waste(self.pinned_bytes)
    }

    /// Whether much memory is cached, pinned or not.
    pub(crate) fn caches_much(&self) -> bool {
        self.is_waste(self.cached_bytes)
    }

    fn is_waste(&self, unused_bytes: u64) -> bool {
        unused_bytes > self.reserved_bytes / PARTS_FOR_WASTE && unused_bytes > LEAST_WASTE_BYTES
    }
}

/// Gives half of the places to the most pinned segments, and the rest to the largest.
fn notable(segments: &[Segment]) -> Vec<Segment> {
    let mut chosen: Vec<&Segment> = segments.iter().collect();
    chosen.sort_by_cached_key(|segment| Reverse(pinned_bytes(segment)));
    let most_pinned_count = segments.len().min(NOTABLE_SEGMENTS / 2);
    chosen[most_pinned_count..].sort_by_key(|segment| Reverse(segment.size));
    chosen.truncate(NOTABLE_SEGMENTS);

    chosen.sort_by_key(|segment| Reverse(segment.size));
    chosen.into_iter().cloned().collect()
}
