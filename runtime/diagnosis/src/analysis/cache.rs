//! The outcome of emptying the allocator's cache.

use oomph_memory::{DeviceState, Segment};

use crate::analysis::lines::{LineUse, by_line};

/// The answer of `:empty_cache`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct CacheRelease {
    /// The bytes that went back to the driver.
    pub released_bytes: u64,
    /// The bytes that live tensors hold, which emptying the cache never touches.
    pub allocated_bytes: u64,
    /// The bytes that stay cached, because they share a segment with a live tensor.
    pub pinned_bytes: u64,
    /// The tensors in those segments.
    pub pinned_by: Vec<LineUse>,
}

impl CacheRelease {
    /// Describes a device just after it released `released_bytes`.
    pub fn new(released_bytes: u64, after: &DeviceState) -> Self {
        // Every wholly free segment is gone by now, so all that is still cached is pinned.
        let pinned = after.segments.iter().filter(|segment| segment.cached_bytes() > 0);
        let allocated_bytes = after.stats.allocated_bytes.all.current;
        Self {
            released_bytes,
            allocated_bytes,
            pinned_bytes: after.stats.reserved_bytes.all.current - allocated_bytes,
            pinned_by: by_line(pinned.flat_map(Segment::occupied)),
        }
    }
}
