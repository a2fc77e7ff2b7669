//! What happened on a device: the life of each block, and where steps ended.
//!
//! Time is counted in allocations. Block number `n` is made at time `n`, and one that is freed at
//! time `n` is gone before that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use rustc_hash::FxHashSet;

use crate::snapshot::{Action, Block, Stack, TraceEntry};
use crate::{DriverMemory, Origin};

/// How many freed blocks a device remembers, and how many marks.
pub const HISTORY_LIMIT: usize = 1 << 17;

/// About what `malloc` takes for an origin with its shape and its module's name.
const ORIGIN_HEAP: usize = size_of::<Origin>() + 96;

static HEAP_BYTES: AtomicI64 = AtomicI64::new(0);

/// The heap that the histories of all devices take. It grows with any loop, and is no leak.
pub fn history_heap_bytes() -> u64 {
    HEAP_BYTES.load(Ordering::Relaxed).max(0) as u64
}

/// A block from its allocation to its release.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Life {
    /// The block. Its serial number is the time at which it was made.
    pub block: Block,
    /// When it was freed, unless it is alive.
    pub freed_at: Option<u64>,
    /// What the allocator had reserved once the block existed.
    pub reserved: u64,
    /// What became of its values, once it is freed.
    pub usage: Usage,
}

/// What became of a block's values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// How many blocks had been made when a kernel last touched it. `None` where that says nothing
    /// about the user's code, as when a failure freed it.
    pub last: Option<u64>,
    /// Whether it was saved for a backward pass that never came.
    pub awaited_backward: bool,
}

/// Something that happened between two allocations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    /// An optimizer took a step.
    Step,
    /// A leak check has run its code once more.
    Round,
    /// A backward pass ended.
    Backward,
    /// A request for this many bytes failed.
    Failure(u64),
}

impl Mark {
    /// Those that can end a step.
    pub(crate) const ENDS: [Self; 3] = [Self::Step, Self::Backward, Self::Round];
}

/// A copy of a device's past, as far as it is remembered.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct History {
    /// The device's name.
    pub device: String,
    /// Its capacity and free memory now.
    pub driver: DriverMemory,
    /// What the allocator has reserved now.
    pub reserved: u64,
    /// The live blocks and the freed ones, in the order in which they were made.
    pub lives: Vec<Life>,
    /// The marks with their times, in order.
    pub marks: Vec<(u64, Mark)>,
    /// From this time on, nothing is missing.
    pub complete_from: u64,
    /// The number of blocks so far.
    pub now: u64,
}

impl History {
    /// The block that was made at this time, if it is remembered.
    pub fn made_at(&self, time: u64) -> Option<&Life> {
        let index = self.lives.binary_search_by_key(&time, |life| life.block.serial).ok()?;
        Some(&self.lives[index])
    }

    /// The times at which steps ended. Optimizers tell best, then backward, then a leak check.
    pub fn step_ends(&self) -> Vec<u64> {
        let all = Mark::ENDS.map(|wanted| self.times_of(wanted));
        let best =
            all.iter().find(|times| times.len() > 1).or(all.iter().find(|times| !times.is_empty()));
        best.cloned().unwrap_or_default()
    }

    pub(crate) fn times_of(&self, wanted: Mark) -> Vec<u64> {
        self.marks.iter().filter(|mark| mark.1 == wanted).map(|mark| mark.0).collect()
    }
}

/// The numbers of blocks made and freed so far, which order all events.
type Moment = (u64, u64);

/// The bounded part of a ledger.
#[derive(Default)]
pub(crate) struct Past {
    /// In the order in which they were freed.
    pub(crate) freed: VecDeque<Life>,
    pub(crate) marks: VecDeque<(u64, Mark)>,
    pub(crate) complete_from: u64,
    driver_events: VecDeque<(Moment, TraceEntry)>,
    frees: u64,
    /// From here on no event is missing, and the allocator's options are the present ones.
    trace_from: Moment,
    /// A loop repeats its origins, so each is kept once.
    origins: FxHashSet<Arc<Origin>>,
    booked_heap: i64,
}

impl Past {
    pub(crate) fn intern(&mut self, origin: Origin) -> Arc<Origin> {
        if let Some(known) = self.origins.get(&origin) {
            return known.clone();
        }
        if self.origins.len() == self.origins.capacity() {
            self.origins.retain(|origin| Arc::strong_count(origin) > 1);
            self.origins.reserve(self.origins.len());
        }
        let origin = Arc::new(origin);
        self.origins.insert(origin.clone());
        self.book_heap();
        origin
    }

    pub(crate) fn remember(&mut self, life: Life) {
        if self.freed.len() == HISTORY_LIMIT {
            self.complete_from = self.freed.pop_front().and_then(|life| life.freed_at).unwrap_or(0);
            self.trace_from = self.trace_from.max((self.complete_from, self.first_free()));
        }
        self.freed.push_back(life);
        self.frees += 1;
        self.book_heap();
    }

    /// The number of frees that are forgotten.
    fn first_free(&self) -> u64 {
        self.frees - self.freed.len() as u64
    }

    pub(crate) fn note_driver_event(&mut self, time: u64, event: TraceEntry) {
        if self.driver_events.len() == HISTORY_LIMIT
            && let Some((moment, _)) = self.driver_events.pop_front()
        {
            self.trace_from = self.trace_from.max(moment);
        }
        self.driver_events.push_back(((time, self.frees), event));
        self.book_heap();
    }

    /// Starts the trace again from here.
    pub(crate) fn restart_trace(&mut self, time: u64) {
        self.driver_events.clear();
        self.trace_from = (time, self.frees);
    }

    /// The events as PyTorch would have recorded them, and how many allocations came before them.
    pub(crate) fn trace<'a>(
        &'a self,
        live: impl Iterator<Item = &'a Life>,
    ) -> (Vec<TraceEntry>, u64) {
        let of_block = |action, Life { block, .. }: &Life| TraceEntry {
            stack: Some(Arc::new(Stack::of(block.origin.clone()))),
            ..TraceEntry::new(action, block.address, block.requested_size, 0)
        };
        // The sort is stable. At one moment the driver's events come first, and an allocation last.
        let mut events = Vec::from_iter(self.driver_events.iter().cloned());
        for (number, life) in (self.first_free()..).zip(&self.freed) {
            let moment = (life.freed_at.unwrap_or(0), number);
            events.extend(
                [Action::FreeRequested, Action::FreeCompleted]
                    .map(|it| (moment, of_block(it, life))),
            );
        }
        let made = live.chain(&self.freed);
        events.extend(
            made.map(|life| ((life.block.serial, u64::MAX), of_block(Action::Alloc, life))),
        );
        events.retain(|event| event.0 >= self.trace_from);
        events.sort_by_key(|event| event.0);
        (events.into_iter().map(|event| event.1).collect(), self.trace_from.0)
    }

    pub(crate) fn mark(&mut self, time: u64, mark: Mark) {
        if self.marks.back() == Some(&(time, mark)) {
            return;
        }
        if self.marks.len() == HISTORY_LIMIT {
            self.marks.pop_front();
        }
        self.marks.push_back((time, mark));
        self.book_heap();
    }

    fn book_heap(&mut self) {
        let bytes = self.freed.capacity() * size_of::<Life>()
            + self.marks.capacity() * size_of::<(u64, Mark)>()
            + self.driver_events.capacity() * size_of::<(Moment, TraceEntry)>()
            + self.origins.capacity() * (size_of::<usize>() + 1)
            + self.origins.len() * ORIGIN_HEAP;
        let change = bytes as i64 - std::mem::replace(&mut self.booked_heap, bytes as i64);
        if change != 0 {
            HEAP_BYTES.fetch_add(change, Ordering::Relaxed);
        }
    }
}

impl Drop for Past {
    fn drop(&mut self) {
        HEAP_BYTES.fetch_sub(self.booked_heap, Ordering::Relaxed);
    }
}
