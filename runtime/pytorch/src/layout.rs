//! Rebuilds the layout of segments and blocks from a trace,
//! which records neither pools nor padding.

use std::collections::BTreeMap;

use oomph_memory::sizes::{LARGEST_SMALL_REQUEST, LEAST_UNSHARED_REQUEST, SizeClass};
use oomph_memory::{
    Action, AllocatorConfig, DEFAULT_POOL, DeviceRecording, Policy, PoolKey, Segment, SegmentKind,
    TraceEntry,
};

/// The most padding that a block of the large pool gets. A larger rest would be split off.
pub(crate) const MOST_PADDING: u64 = LARGEST_SMALL_REQUEST;

/// The size of a block of `size` bytes that has `room` up to the next one or to its segment's end.
pub(crate) fn padded(size: u64, room: u64, segment: &Segment, config: &AllocatorConfig) -> u64 {
    let can_pad = !segment.is_small && !segment.is_expandable && config.policy == Policy::Native;
    // An oversize block is never split, however much room it leaves.
    let rest_is_padding = room <= size + MOST_PADDING || config.is_oversize(size);
    if can_pad && rest_is_padding { room } else { size }
}

/// The memory that the driver has granted at one point of a trace: segments without their blocks.
pub(crate) struct SegmentMap {
    by_address: BTreeMap<u64, Segment>,
}

impl SegmentMap {
    pub fn of(segments: &[Segment]) -> Self {
        let entries = segments.iter().map(|segment| (segment.address, segment.without_blocks()));
        Self { by_address: entries.collect() }
    }

    pub fn insert(&mut self, segment: Segment) {
        self.by_address.insert(segment.address, segment);
    }

    /// Removes `size` bytes at `address` from the segments,
    /// and returns how many of them were there.
    pub fn cut_out(&mut self, address: u64, size: u64) -> u64 {
        let end = address + size;
        let mut removed = 0;
        while let Some((_, overlapping)) = self.by_address.range(..end).next_back()
            && overlapping.end() > address
        {
            let segment = overlapping.clone();
            self.by_address.remove(&segment.address);
            removed += end.min(segment.end()) - address.max(segment.address);
            if segment.end() > end {
                self.insert(Segment { address: end, size: segment.end() - end, ..segment.clone() });
            }
            if segment.address < address {
                self.insert(Segment { size: address - segment.address, ..segment });
            }
        }
        removed
    }

    /// The segment that all of the `size` bytes at `address` lie in.
    pub fn containing(&self, address: u64, size: u64) -> Option<&Segment> {
        let (_, segment) = self.by_address.range(..=address).next_back()?;
        (address + size <= segment.end()).then_some(segment)
    }

    /// Whether any page of this pool's expandable range is mapped.
    pub fn has_pages_of(&self, pool: PoolKey) -> bool {
        self.by_address.values().any(|run| run.is_expandable && run.pool() == pool)
    }

    /// The segments by address. Mapped runs that touch are joined, since a block may span both.
    pub fn joined(&self) -> Result<Vec<Segment>, String> {
        let mut joined: Vec<Segment> = Vec::new();
        for segment in self.by_address.values() {
            if let Some(last) = joined.last_mut() {
                if last.end() > segment.address {
                    return Err(format!("two segments overlap at {:#x}", segment.address));
                }
                if last.is_expandable && segment.is_expandable && last.end() == segment.address {
                    last.size += segment.size;
                    continue;
                }
            }
            joined.push(segment.clone());
        }
        Ok(joined)
    }
}

/// Finds the pool of a segment that only the trace mentions.
pub(crate) struct PoolFinder {
    /// Addresses that lie in expandable ranges, each with the size class that it served.
    known: BTreeMap<u64, SizeClass>,
}

impl PoolFinder {
    pub fn new(recording: &DeviceRecording) -> Self {
        let runs = recording.segments.iter().filter(|segment| segment.is_expandable);
        let mut known: BTreeMap<u64, SizeClass> =
            runs.map(|run| (run.address, run.pool().size_class)).collect();
        if recording.trace.iter().any(|entry| entry.action.is_on_pages()) {
            for entry in &recording.trace {
                if matches!(entry.action, Action::Alloc | Action::FreeCompleted) {
                    known.insert(entry.address, SizeClass::of_request(entry.size));
                }
            }
        }
        Self { known }
    }

    /// The segment that an entry grants or releases.
    pub fn segment_of(&self, entry: &TraceEntry) -> Segment {
        let kind =
            if entry.action.is_on_pages() { SegmentKind::Expandable } else { SegmentKind::Fixed };
        Segment::new(entry.address, entry.size, self.pool_of(entry), kind)
    }

    /// The pool of that segment.
    pub fn pool_of(&self, entry: &TraceEntry) -> PoolKey {
        let size_class = if entry.action.is_on_pages() {
            self.class_of_pages(entry)
        } else {
            SizeClass::of_segment(entry.size)
        };
        PoolKey { id: DEFAULT_POOL, size_class, stream: entry.stream }
    }

    fn class_of_pages(&self, entry: &TraceEntry) -> SizeClass {
        // No setting makes a page of the large pool this small.
        if entry.size <= LEAST_UNSHARED_REQUEST {
            return SizeClass::Small;
        }
        // Ranges are far apart, so the nearest known address lies in the same one.
        let below = self.known.range(..entry.address).next_back();
        let above = self.known.range(entry.address..).next();
        let neighbours = below.into_iter().chain(above);
        let nearest = neighbours.min_by_key(|(address, _)| address.abs_diff(entry.address));
        nearest.map_or(SizeClass::Large, |(_, &class)| class)
    }
}
