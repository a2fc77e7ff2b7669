//! A driver that answers as the recorded one did.

use std::collections::VecDeque;

use oomph_memory::{DriverMemory, SegmentSource, TraceEntry};

/// PyTorch's snapshots do not record the card, so this stands in for one that is large enough.
const AMPLE_CAPACITY: u64 = 1 << 40;

/// Grants memory where the recording's next segment event is a grant, and refuses otherwise.
pub(super) struct RecordedDriver {
    /// The segment events of the current request that have not happened yet.
    expected: VecDeque<TraceEntry>,
    capacity: u64,
}

impl RecordedDriver {
    pub fn new(recorded: Option<DriverMemory>) -> Self {
        let capacity = recorded.map_or(AMPLE_CAPACITY, |driver| driver.capacity);
        Self { expected: VecDeque::new(), capacity }
    }

    /// Sets the grants and releases that the recording has for the next request.
    pub fn expect(&mut self, segment_events: &[TraceEntry]) {
        self.expected = segment_events.iter().cloned().collect();
    }

    fn grant(&mut self) -> Option<u64> {
        self.expected.pop_front_if(|entry| entry.action.is_growth()).map(|entry| entry.address)
    }

    fn take_back(&mut self) {
        self.expected.pop_front_if(|entry| entry.action.is_release());
    }
}

impl SegmentSource for RecordedDriver {
    fn allocate(&mut self, _size: u64) -> Option<u64> {
        self.grant()
    }

    fn release(&mut self, _address: u64, _size: u64) {
        self.take_back();
    }

    fn reserve_range(&mut self, _size: u64) -> Option<u64> {
        // A range is not recorded, but it starts where its first pages are mapped.
        self.expected.front().filter(|entry| entry.action.is_growth()).map(|entry| entry.address)
    }

    fn release_range(&mut self, _address: u64, _size: u64) {}

    fn map(&mut self, _address: u64, _size: u64, _page: u64) -> bool {
        self.grant().is_some()
    }

    fn unmap(&mut self, _address: u64, _size: u64) {
        self.take_back();
    }

    fn memory(&self) -> DriverMemory {
        DriverMemory { capacity: self.capacity, free: AMPLE_CAPACITY }
    }
}
