//! The state in which a trace began, found by undoing it from the final segments.

use std::collections::BTreeMap;

use oomph_memory::units::MIB;
use oomph_memory::{
    Action, AllocatorConfig, Block, BlockState, DeviceRecording, InvalidInput, Policy, PoolKey,
    Segment, TraceEntry,
};

/// Where replay begins.
pub(crate) struct Start {
    /// By address, with only their occupied blocks.
    pub segments: Vec<Segment>,
    /// The lowest address ever seen in the expandable range that each pool starts with.
    pub range_bases: BTreeMap<PoolKey, u64>,
}

/// Undoes the trace. An error says how the recording contradicts itself.
pub(crate) fn undo(
    recording: &DeviceRecording,
    config: &AllocatorConfig,
) -> Result<Start, InvalidInput> {
    undo_entries(recording, config).map_err(|problem| {
        InvalidInput::new(format!("device {} contradicts itself: {problem}", recording.device))
    })
}

fn undo_entries(recording: &DeviceRecording, config: &AllocatorConfig) -> Result<Start, String> {
    let pools = PoolFinder::new(recording);
    let mut segments = BTreeMap::new();
    let mut live = BTreeMap::new();
    let mut range_bases = BTreeMap::new();
    for segment in &recording.segments {
        if segment.is_expandable {
            range_bases.entry(segment.pool()).or_insert(segment.address);
        }
        live.extend(segment.occupied().map(|block| (block.address, block.clone())));
        segments.insert(segment.address, Segment { blocks: Vec::new(), ..*segment });
    }
    for entry in recording.trace.iter().rev() {
        let TraceEntry { address, size, .. } = *entry;
        match entry.action {
            Action::Alloc => {
                live.remove(&address);
                // A new neighbour reveals the padding of the block before it.
                if let Some((_, before)) = live.range_mut(..address).next_back()
                    && !config.expandable
                    && size > MIB
                    && before.size > MIB
                    && (before.size..=before.size + MIB).contains(&(address - before.address))
                {
                    before.size = address - before.address;
                }
            }
            Action::FreeCompleted => {
                live.insert(
                    address,
                    Block::new(address, config.round(size), size, BlockState::AwaitingFree),
                );
            }
            Action::FreeRequested => {
                live.entry(address).and_modify(|block| block.state = BlockState::Allocated);
            }
            Action::SegmentAlloc | Action::SegmentMap => _ = cut_out(&mut segments, address, size),
            Action::SegmentFree | Action::SegmentUnmap => {
                segments.insert(address, pools.segment(entry));
            }
            Action::Oom => {}
        }
        if matches!(entry.action, Action::SegmentMap | Action::SegmentUnmap) {
            let pool = pools.of(entry);
            if segments.values().any(|run| run.is_expandable && run.pool() == pool) {
                let base = range_bases.entry(pool).or_insert(address);
                *base = address.min(*base);
            } else {
                // A range ends with its last page, so earlier pages lay in another one.
                range_bases.remove(&pool);
            }
        }
    }
    let mut segments = join_runs(segments.into_values())?;
    for segment in &mut segments {
        fill(segment, &mut live, config)?;
    }
    match live.into_keys().next() {
        Some(address) => Err(format!("the block at {address:#x} lies in no segment")),
        None => Ok(Start { segments, range_bases }),
    }
}

/// Removes `size` bytes at `address` from the segments that cover them, and returns how many did.
pub(crate) fn cut_out(segments: &mut BTreeMap<u64, Segment>, address: u64, size: u64) -> u64 {
    let (end, mut removed) = (address + size, 0);
    while let Some((&start, last)) = segments.range(..end).next_back()
        && start + last.size > address
    {
        let last = segments.remove(&start).expect("it was just found");
        removed += end.min(start + last.size) - address.max(start);
        if start + last.size > end {
            segments.insert(
                end,
                Segment { address: end, size: start + last.size - end, ..last.clone() },
            );
        }
        if start < address {
            segments.insert(start, Segment { size: address - start, ..last });
        }
    }
    removed
}

/// The size of a block that has `room` up to the next one, or up to its segment's end.
pub(crate) fn padded(size: u64, room: u64, segment: &Segment, config: &AllocatorConfig) -> u64 {
    // The large pool never has a free block this small, and never splits an oversize one.
    let is_padding = room <= size + MIB || config.is_oversize(size);
    let can_pad = !segment.is_small && !segment.is_expandable && config.policy == Policy::Native;
    if can_pad && is_padding { room } else { size }
}

/// Joins mapped runs that touch, since a block may span both.
pub(crate) fn join_runs(segments: impl Iterator<Item = Segment>) -> Result<Vec<Segment>, String> {
    let mut joined: Vec<Segment> = Vec::new();
    for segment in segments {
        match joined.last_mut() {
            Some(last) if last.address + last.size > segment.address => {
                return Err(format!("two segments overlap at {:#x}", segment.address));
            }
            Some(last)
                if last.is_expandable
                    && segment.is_expandable
                    && last.address + last.size == segment.address =>
            {
                last.size += segment.size;
            }
            _ => joined.push(segment),
        }
    }
    Ok(joined)
}

/// Moves the live blocks that lie in `segment` into it.
fn fill(
    segment: &mut Segment,
    live: &mut BTreeMap<u64, Block>,
    config: &AllocatorConfig,
) -> Result<(), String> {
    let mut limit = segment.address + segment.size;
    let mut blocks: Vec<Block> =
        live.extract_if(segment.address..limit, |_, _| true).map(|entry| entry.1).collect();
    for block in blocks.iter_mut().rev() {
        let room = limit - block.address;
        if room < block.size {
            return Err(format!("two blocks overlap at {limit:#x}"));
        }
        block.size = padded(block.size, room, segment, config);
        limit = block.address;
    }
    segment.blocks = blocks;
    Ok(())
}

/// Finds the pool of a segment that only the trace mentions.
pub(crate) struct PoolFinder {
    /// Addresses in the expandable ranges, and whether they served the small pool.
    known: BTreeMap<u64, bool>,
}

impl PoolFinder {
    pub fn new(recording: &DeviceRecording) -> Self {
        let runs = recording.segments.iter().filter(|segment| segment.is_expandable);
        let mut known: BTreeMap<_, _> = runs.map(|run| (run.address, run.is_small)).collect();
        if recording
            .trace
            .iter()
            .any(|entry| matches!(entry.action, Action::SegmentMap | Action::SegmentUnmap))
        {
            let blocks = recording
                .trace
                .iter()
                .filter(|entry| matches!(entry.action, Action::Alloc | Action::FreeCompleted));
            known.extend(blocks.map(|entry| (entry.address, entry.size <= MIB)));
        }
        Self { known }
    }

    /// The segment that an entry grants or releases.
    pub fn segment(&self, entry: &TraceEntry) -> Segment {
        let is_expandable = matches!(entry.action, Action::SegmentMap | Action::SegmentUnmap);
        Segment::new(entry.address, entry.size, self.of(entry), is_expandable)
    }

    fn of(&self, entry: &TraceEntry) -> PoolKey {
        let small = if matches!(entry.action, Action::SegmentAlloc | Action::SegmentFree) {
            entry.size == 2 * MIB
        } else {
            // Ranges are far apart, so the nearest known address lies in the same one.
            let neighbours = [
                self.known.range(..entry.address).next_back(),
                self.known.range(entry.address..).next(),
            ];
            let nearest = neighbours
                .into_iter()
                .flatten()
                .min_by_key(|known| known.0.abs_diff(entry.address));
            entry.size <= 10 * MIB || nearest.is_some_and(|known| *known.1)
        };
        PoolKey { private: (0, 0), small, stream: entry.stream }
    }
}
