//! Why the allocator's cache could not serve a request.

use crate::analysis::evidence::Evidence;
use crate::analysis::pinned::{PinnedSegment, most_pinned};

/// How the allocator's cache stood when a request failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CacheAtFailure {
    /// All cached bytes.
    pub bytes: u64,
    /// The cached bytes in the private pools of CUDA graphs.
    pub for_graphs: u64,
    /// The cached bytes that served other streams than the request's.
    pub for_other_streams: u64,
    /// Whether giving back the wholly free segments would have made room.
    pub emptying_helps: bool,
    /// The segments with the most cached bytes, and what pinned them.
    pub pinned_segments: Vec<PinnedSegment>,
}

/// What a part of the cache can be set aside for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CacheOwner {
    Graphs,
    OtherStreams,
}

impl CacheAtFailure {
    pub(crate) fn of(evidence: &Evidence) -> Option<Self> {
        let segments = evidence.segments.as_ref()?;
        let request = evidence.request()?;
        let free = evidence.failure.as_ref()?.figures.free?;

        let mut cache = Self {
            bytes: 0,
            for_graphs: 0,
            for_other_streams: 0,
            emptying_helps: false,
            pinned_segments: most_pinned(segments),
        };
        let mut releasable = 0;
        for segment in segments {
            let cached = segment.cached_bytes();
            cache.bytes += cached;
            if segment.pool().is_private() {
                cache.for_graphs += cached;
            } else if segment.stream != request.stream {
                cache.for_other_streams += cached;
            }
            if cached == segment.size {
                releasable += cached;
            }
        }
        cache.emptying_helps = releasable > 0 && releasable + free >= request.bytes;
        Some(cache)
    }

    /// What more than half of the cache was set aside for, if anything, and how much that was.
    pub(crate) fn main_owner(&self) -> Option<(CacheOwner, u64)> {
        let owners = [
            (CacheOwner::Graphs, self.for_graphs),
            (CacheOwner::OtherStreams, self.for_other_streams),
        ];
        owners.into_iter().find(|&(_, bytes)| bytes > self.bytes / 2)
    }
}
