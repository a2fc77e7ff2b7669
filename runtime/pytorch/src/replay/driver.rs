//! A driver that answers as the recorded one did.

use std::collections::VecDeque;

use oomph_memory::{DriverMemory, SegmentSource, TraceEntry};

/// PyTorch's snapshots do not record the card, so this stands in for one that is large enough.
const CAPACITY: u64 = 1 << 40;

/// Grants memory where the recording's next segment event is a grant, and refuses otherwise.
pub(super) struct RecordedDriver {
    /// The segment events of the current request that have not happened yet.
    pub expected: VecDeque<TraceEntry>,
    capacity: u64,
}

impl RecordedDriver {
    pub fn new(recorded: Option<DriverMemory>) -> Self {
        Self { expected: VecDeque::new(), capacity: recorded.map_or(CAPACITY, |it| it.capacity) }
    }

    fn grant(&mut self) -> Option<u64> {
        self.expected.pop_front_if(|entry| entry.action.is_growth()).map(|entry| entry.address)
    }

    fn take_back(&mut self) {
        self.expected.pop_front_if(|entry| entry.action.is_release());
    }
}

impl SegmentSource for RecordedDriver {
    fn allocate(&mut self, _: u64) -> Option<u64> {
        self.grant()
    }

    fn release(&mut self, _: u64, _: u64) {
        self.take_back();
    }

    fn reserve_range(&mut self, _: u64) -> Option<u64> {
        self.expected.front().filter(|entry| entry.action.is_growth()).map(|entry| entry.address)
    }

    fn release_range(&mut self, _: u64, _: u64) {}

    fn map(&mut self, _: u64, _: u64, _: u64) -> bool {
        self.grant().is_some()
    }

    fn unmap(&mut self, _: u64, _: u64) {
        self.take_back();
    }

    fn memory(&self) -> DriverMemory {
        DriverMemory { capacity: self.capacity, free: CAPACITY }
    }
}
