//! Keeps the allocator's statistics and its trace up to date.

use crate::allocator::Allocator;
use crate::allocator::blocks::BlockId;
use crate::segment::{BlockState, PoolKey};
use crate::sizes::SizeClass;
use crate::source::SegmentSource;
use crate::trace::{Action, TraceEntry};

/// Whether a block or a segment enters a count or leaves it.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Add,
    Remove,
}

impl Change {
    /// The amount, with the sign of this change.
    fn of(self, amount: u64) -> i64 {
        match self {
            Self::Add => amount as i64,
            Self::Remove => -(amount as i64),
        }
    }
}

impl<S: SegmentSource> Allocator<S> {
    pub(super) fn count_allocated(&mut self, id: BlockId, change: Change) {
        let block = &self.blocks[id];
        let class = block.pool.size_class;
        self.stats.allocation.change(class, change.of(1));
        self.stats.allocated_bytes.change(class, change.of(block.size));
        if self.config.is_oversize(block.size) {
            self.stats.oversize_allocations.change(change.of(1));
        }
    }

    pub(super) fn count_active(&mut self, id: BlockId, change: Change) {
        let block = &self.blocks[id];
        let class = block.pool.size_class;
        self.stats.active.change(class, change.of(1));
        self.stats.active_bytes.change(class, change.of(block.size));
        self.stats.requested_bytes.change(class, change.of(block.requested));
    }

    /// PyTorch books only the net effect of a request or a free, which shows in the totals.
    pub(super) fn count_inactive_split(&mut self, class: SizeClass) {
        let change = self.blocks.take_inactive_split(class);
        self.stats.inactive_split.change(class, change.blocks);
        self.stats.inactive_split_bytes.change(class, change.bytes);
    }

    /// Counts and records memory that the driver has granted or taken back.
    pub(super) fn count_reserved(
        &mut self,
        action: Action,
        address: u64,
        size: u64,
        pool: PoolKey,
    ) {
        let change = if action.is_growth() { Change::Add } else { Change::Remove };
        match change {
            Change::Add => self.stats.num_device_alloc += 1,
            Change::Remove => self.stats.num_device_free += 1,
        }
        self.stats.reserved_bytes.change(pool.size_class, change.of(size));
        if !action.is_on_pages() {
            self.stats.segment.change(pool.size_class, change.of(1));
            if self.config.is_oversize(size) {
                self.stats.oversize_segments.change(change.of(1));
            }
        }
        self.record(action, address, size, pool.stream);
    }

    /// Counts what is oversize under new options, since each will be uncounted under them too.
    pub(super) fn recount_oversize(&mut self) {
        let mut segments = 0;
        let mut allocations = 0;
        for segment in self.segments() {
            if !segment.is_expandable && self.config.is_oversize(segment.size) {
                segments += 1;
            }
            for block in &segment.blocks {
                if block.state == BlockState::Allocated && self.config.is_oversize(block.size) {
                    allocations += 1;
                }
            }
        }
        self.stats.oversize_segments.change_to(segments);
        self.stats.oversize_allocations.change_to(allocations);
    }

    pub(super) fn record(&mut self, action: Action, address: u64, size: u64, stream: u64) {
        if let Some(trace) = &mut self.trace {
            trace.push(TraceEntry::new(action, address, size, stream));
        }
        if let Some(events) = &mut self.driver_events
            && action.involves_driver()
        {
            events.push(TraceEntry::new(action, address, size, stream));
        }
    }
}
