//! The state and the history of a device's memory, from a [`Ledger`](crate::Ledger) or from PyTorch.

mod frame;
mod pickle;
mod read;
mod stack;
mod write;

use std::sync::{Arc, LazyLock};

pub(crate) use stack::Stack;

use crate::allocator::PoolKey;
use crate::units::format_size;
use crate::{DriverMemory, MemoryStats, Origin};

/// A recording from `torch.cuda.memory._dump_snapshot`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// The devices that hold memory or have a trace.
    pub devices: Vec<DeviceRecording>,
    /// The options that the run used, in the syntax of `PYTORCH_CUDA_ALLOC_CONF`.
    pub settings: String,
}

/// One device of a [`Snapshot`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeviceRecording {
    /// The device's index.
    pub device: u64,
    /// The segments at the end of the trace, by address.
    pub segments: Vec<Segment>,
    /// What led up to them. It can be empty, or start in the middle of the run.
    pub trace: Vec<TraceEntry>,
    /// The card at the end of the trace. PyTorch does not record it.
    pub driver: Option<DriverMemory>,
}

impl DeviceRecording {
    /// The bytes taken from the driver at the end of the trace.
    pub fn reserved(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    pub(crate) fn count(&self, wanted: impl Fn(Action) -> bool) -> u64 {
        self.trace.iter().filter(|entry| wanted(entry.action)).count() as u64
    }

    /// The place in the trace of the last request that failed.
    pub(crate) fn last_failure(&self) -> Option<usize> {
        self.trace.iter().rposition(|entry| entry.action == Action::Oom)
    }

    /// A trace does not say which requests a CUDA graph captured; the final segments do.
    pub(crate) fn private_pool_at(&self, address: u64) -> (u64, u64) {
        let before = self.segments.partition_point(|segment| segment.address <= address);
        self.segments[..before]
            .last()
            .filter(|segment| address < segment.address + segment.size)
            .map_or((0, 0), |segment| segment.private_pool)
    }
}

/// A live device at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeviceState {
    /// The device's name.
    pub device: String,
    /// Its capacity and free memory.
    pub driver: DriverMemory,
    /// The allocator's counters.
    pub stats: MemoryStats,
    /// The number of blocks handed out so far, which is the next block's serial number.
    pub allocations: u64,
    /// The segments, by address.
    pub segments: Vec<Segment>,
}

impl DeviceState {
    /// The blocks that are in use.
    pub fn live_blocks(&self) -> impl Iterator<Item = &Block> {
        self.segments.iter().flat_map(Segment::occupied)
    }
}

/// Memory from the driver, cut into blocks.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// Where it starts.
    pub address: u64,
    /// Its size.
    pub size: u64,
    /// The stream whose requests it serves.
    pub stream: u64,
    /// Whether it serves requests of up to 1 MiB.
    pub is_small: bool,
    /// Whether it is a mapped run of an expandable range.
    pub is_expandable: bool,
    /// The CUDA graph pool that owns it, or (0, 0).
    pub private_pool: (u64, u64),
    /// Its blocks, by address.
    pub blocks: Vec<Block>,
}

impl Segment {
    pub(crate) fn new(address: u64, size: u64, pool: PoolKey, is_expandable: bool) -> Self {
        let PoolKey { private: private_pool, small: is_small, stream } = pool;
        Self { address, size, stream, is_small, is_expandable, private_pool, blocks: Vec::new() }
    }

    pub(crate) fn pool(&self) -> PoolKey {
        PoolKey { private: self.private_pool, small: self.is_small, stream: self.stream }
    }

    /// Fills the gaps between its blocks with free ones.
    pub(crate) fn add_free_blocks(&mut self) {
        let (mut blocks, mut end) = (Vec::new(), self.address);
        let gap = |from: u64, to: u64| {
            (from < to).then(|| Block::new(from, to - from, 0, BlockState::Free))
        };
        for block in self.blocks.drain(..) {
            blocks.extend(gap(end, block.address));
            end = block.address + block.size;
            blocks.push(block);
        }
        blocks.extend(gap(end, self.address + self.size));
        self.blocks = blocks;
    }

    /// The blocks that are not free.
    pub fn occupied(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| block.state != BlockState::Free)
    }
}

/// A piece of a segment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Where it starts.
    pub address: u64,
    /// Its size, padding included.
    pub size: u64,
    /// The bytes that were asked for, or 0 for a free block.
    pub requested_size: u64,
    /// Whether it is in use.
    pub state: BlockState,
    /// Its place in the order of allocation, where that is known.
    pub serial: u64,
    /// Who asked for it, as far as that is known.
    pub origin: Arc<Origin>,
}

impl Block {
    pub(crate) fn new(address: u64, size: u64, requested_size: u64, state: BlockState) -> Self {
        static UNKNOWN: LazyLock<Arc<Origin>> = LazyLock::new(Arc::default);
        Self { address, size, requested_size, state, serial: 0, origin: UNKNOWN.clone() }
    }

    /// Its tensor's type and shape, or its size where those were not recorded.
    pub(crate) fn tensor(&self) -> String {
        match self.origin.dtype {
            "" => format_size(self.requested_size),
            _ => self.origin.tensor(),
        }
    }
}

/// Whether a block is in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockState {
    /// Cached for reuse.
    Free,
    /// Held by a tensor.
    Allocated,
    /// Freed, but another stream may still use it.
    AwaitingFree,
}

/// One event in an allocator's history.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceEntry {
    /// What happened.
    pub action: Action,
    /// The block's or the segment's address; 0 for a failure.
    pub address: u64,
    /// The bytes requested for a block, or the size of a segment.
    pub size: u64,
    /// The stream.
    pub stream: u64,
    /// Whether a release is known to come from a request's retry rather than from `empty_cache`.
    pub in_retry: bool,
    /// What the driver had left when a request failed, where that is known.
    pub device_free: Option<u64>,
    /// Who made a request, where that is known.
    pub(crate) stack: Option<Arc<Stack>>,
}

impl TraceEntry {
    pub(crate) fn new(action: Action, address: u64, size: u64, stream: u64) -> Self {
        Self { action, address, size, stream, in_retry: false, device_free: None, stack: None }
    }
}

/// The kinds of [`TraceEntry`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// A block was handed out.
    Alloc,
    /// Its owner freed it.
    FreeRequested,
    /// It became reusable.
    FreeCompleted,
    /// The driver granted a segment.
    SegmentAlloc,
    /// A segment went back to the driver.
    SegmentFree,
    /// Pages of an expandable range were mapped.
    SegmentMap,
    /// Pages of an expandable range were unmapped.
    SegmentUnmap,
    /// A request failed.
    Oom,
}

impl Action {
    const NAMES: [(Action, &str); 8] = [
        (Action::Alloc, "alloc"),
        (Action::FreeRequested, "free_requested"),
        (Action::FreeCompleted, "free_completed"),
        (Action::SegmentAlloc, "segment_alloc"),
        (Action::SegmentFree, "segment_free"),
        (Action::SegmentMap, "segment_map"),
        (Action::SegmentUnmap, "segment_unmap"),
        (Action::Oom, "oom"),
    ];

    /// PyTorch's name for it.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub(crate) fn is_growth(self) -> bool {
        matches!(self, Action::SegmentAlloc | Action::SegmentMap)
    }

    /// Whether it is a grant, a release or a failure.
    pub(crate) fn is_drivers(self) -> bool {
        self.is_growth() || self.is_release() || self == Action::Oom
    }

    pub(crate) fn is_release(self) -> bool {
        matches!(self, Action::SegmentFree | Action::SegmentUnmap)
    }
}
