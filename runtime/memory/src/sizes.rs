//! The sizes by which PyTorch's allocator cuts memory.
//! `docs/allocator.md` has the rules that use them.

use crate::units::MIB;

/// The smallest block. Requests are rounded up to a multiple of it.
pub const MIN_BLOCK: u64 = 512;
/// The largest request that the small pool serves. The large pool never has a block this small.
pub const LARGEST_SMALL_REQUEST: u64 = MIB;
/// The size of every segment of the small pool, and of its expandable pages.
pub const SMALL_SEGMENT: u64 = 2 * MIB;
/// A request of this size or more gets a segment of its own size. Smaller ones share a segment.
pub const LEAST_UNSHARED_REQUEST: u64 = 10 * MIB;
/// The size of a shared segment of the large pool, unless `large_segment_size_mb` sets another.
pub const DEFAULT_LARGE_SEGMENT: u64 = 20 * MIB;
/// The unit in which a driver hands out and maps memory.
pub const DRIVER_PAGE: u64 = 2 * MIB;

/// Which of a stream's two pools serves a request. The large pool is released first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SizeClass {
    /// Requests above 1 MiB.
    Large,
    /// Requests up to 1 MiB.
    Small,
}

impl SizeClass {
    /// The class of a request for `size` bytes.
    pub fn of_request(size: u64) -> Self {
        if size <= LARGEST_SMALL_REQUEST { Self::Small } else { Self::Large }
    }

    /// The class of a segment of `size` bytes that is not expandable.
    pub fn of_segment(size: u64) -> Self {
        if size == SMALL_SEGMENT { Self::Small } else { Self::Large }
    }
}
