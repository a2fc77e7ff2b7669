//! Copies of a whole device: at one moment, or with the trace that led there.

use crate::segment::{Block, DEFAULT_POOL, PoolId, Segment};
use crate::source::DriverMemory;
use crate::stats::MemoryStats;
use crate::trace::{Action, TraceEntry};

/// A live device at one moment.
#[derive(Debug, Clone)]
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

/// One device of a snapshot.
#[derive(Debug, Clone, Default)]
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

    /// How many events of the trace are of a wanted kind.
    pub fn count(&self, wanted: impl Fn(Action) -> bool) -> u64 {
        self.trace.iter().filter(|entry| wanted(entry.action)).count() as u64
    }

    /// The index in the trace of the last request that failed.
    pub fn last_failure(&self) -> Option<usize> {
        self.trace.iter().rposition(|entry| entry.action == Action::Oom)
    }

    /// The pool that an address lies in. A trace does not say which requests a CUDA graph captured,
    /// but the final segments do.
    pub fn private_pool_at(&self, address: u64) -> PoolId {
        let before = self.segments.partition_point(|segment| segment.address <= address);
        match self.segments[..before].last() {
            Some(segment) if address < segment.end() => segment.private_pool,
            _ => DEFAULT_POOL,
        }
    }
}
