//! PyTorch's caching allocator. `docs/allocator.md` states its rules.
//!
//! This file serves requests and frees, on the data structure in `blocks`. The other files add
//! expandable segments, the release of cached memory, a limit, the statistics, snapshots of the
//! layout, and the ages of blocks that were adopted from one.

mod ages;
mod blocks;
mod counters;
mod expandable;
mod layout;
mod limit;
mod release;

use rustc_hash::FxHashMap;

use crate::allocator::blocks::{BlockId, Blocks, Heir, State};
use crate::allocator::counters::Change;
use crate::config::{AllocatorConfig, Policy};
use crate::refusal::Refusal;
use crate::segment::{DEFAULT_POOL, PoolId, PoolKey};
use crate::sizes::{LARGEST_SMALL_REQUEST, MIN_BLOCK, SizeClass};
use crate::source::{DriverMemory, SegmentSource};
use crate::stats::MemoryStats;
use crate::trace::{Action, TraceEntry};

/// PyTorch refuses a request from this size on without asking the driver.
const EXABYTE: u64 = 1 << 60;

/// A block that the allocator handed out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allocation {
    /// Where it starts. An empty request gets address 0 and no memory.
    pub address: u64,
    /// Its size, padding included.
    pub size: u64,
}

/// Cuts a driver's segments into blocks, and caches the blocks that are freed.
pub struct Allocator<S: SegmentSource> {
    source: S,
    config: AllocatorConfig,
    /// The most bytes that may be reserved.
    limit: Option<u64>,
    blocks: Blocks,
    /// The blocks that are allocated or awaiting their free, by address.
    live: FxHashMap<u64, BlockId>,
    stats: MemoryStats,
    /// What happened since the last [`Self::take_trace`], once that was called.
    trace: Option<Vec<TraceEntry>>,
    /// The grants, releases and failures, for an owner that sets this and then takes them out.
    pub(crate) driver_events: Option<Vec<TraceEntry>>,
}

impl<S: SegmentSource> Allocator<S> {
    /// An allocator that holds no memory yet.
    pub fn new(source: S, config: AllocatorConfig) -> Self {
        let mut allocator = Self {
            source,
            config: AllocatorConfig::default(),
            limit: None,
            blocks: Blocks::default(),
            live: FxHashMap::default(),
            stats: MemoryStats::default(),
            trace: None,
            driver_events: None,
        };
        allocator.configure(config);
        allocator
    }

    /// The options in force.
    pub fn config(&self) -> &AllocatorConfig {
        &self.config
    }

    /// Changes the options for later requests. Live blocks stay where they are.
    pub fn configure(&mut self, config: AllocatorConfig) {
        self.blocks.set_tie_break(config.tie_break);
        self.stats.max_split_size = config.max_split_size;
        self.config = config;
        self.recount_oversize();
    }

    /// The counters of `torch.cuda.memory_stats()`.
    pub fn stats(&self) -> &MemoryStats {
        &self.stats
    }

    /// Lowers every peak to its current value.
    pub fn reset_peaks(&mut self) {
        self.stats.reset_peaks();
    }

    /// The source of its segments.
    pub fn source_mut(&mut self) -> &mut S {
        &mut self.source
    }

    /// The driver's view of the device.
    pub fn driver_memory(&self) -> DriverMemory {
        self.source.memory()
    }

    /// Returns the events since the last call. The first call starts the recording.
    pub fn take_trace(&mut self) -> Vec<TraceEntry> {
        self.trace.replace(Vec::new()).unwrap_or_default()
    }

    /// Hands out a block of at least `requested` bytes for use on `stream`.
    pub fn allocate(&mut self, requested: u64, stream: u64) -> Result<Allocation, Refusal> {
        self.allocate_in(requested, stream, DEFAULT_POOL)
    }

    /// Like [`Self::allocate`], in the private pool of a CUDA graph.
    pub fn allocate_in(
        &mut self,
        requested: u64,
        stream: u64,
        pool_id: PoolId,
    ) -> Result<Allocation, Refusal> {
        if requested == 0 {
            return Ok(Allocation { address: 0, size: 0 });
        }
        if requested >= EXABYTE {
            return Err(self.refusal(None));
        }

        let size = self.config.round(requested);
        let pool = PoolKey { id: pool_id, size_class: SizeClass::of_request(size), stream };
        let Some(id) = self.best_fit(size, pool).or_else(|| self.obtain(size, pool)) else {
            self.stats.num_ooms += 1;
            self.record(Action::Oom, 0, size, stream);
            return Err(self.refusal(Some(self.config.segment_size(size))));
        };

        Ok(self.hand_out(id, size, requested))
    }

    /// Frees a block for reuse at once. An address that is not live is ignored.
    pub fn free(&mut self, address: u64) {
        self.request_free(address);
        self.complete_free(address);
    }

    /// Frees a block that another stream may still use. It stays active until
    /// [`Self::complete_free`].
    pub fn request_free(&mut self, address: u64) {
        let Some(id) = self.live_in_state(address, State::Allocated) else { return };
        let block = self.blocks[id];
        self.blocks[id].state = State::AwaitingFree;
        self.count_allocated(id, Change::Remove);
        self.record(Action::FreeRequested, address, block.requested, block.pool.stream);
    }

    /// Makes a block reusable after [`Self::request_free`].
    pub fn complete_free(&mut self, address: u64) {
        let Some(id) = self.live_in_state(address, State::AwaitingFree) else { return };
        let block = self.blocks[id];
        self.live.remove(&address);
        self.count_active(id, Change::Remove);
        self.record(Action::FreeCompleted, address, block.requested, block.pool.stream);
        let merged = self.blocks.settle(id, State::Free);
        self.count_inactive_split(block.pool.size_class);
        if self.config.policy == Policy::None {
            self.release(merged);
        }
    }

    fn live_in_state(&self, address: u64, state: State) -> Option<BlockId> {
        self.live.get(&address).copied().filter(|&id| self.blocks[id].state == state)
    }

    /// The cached block that serves a request, if there is one.
    fn best_fit(&mut self, size: u64, pool: PoolKey) -> Option<BlockId> {
        self.blocks.count_search(pool.size_class);
        let blocks = &self.blocks;
        let mut fitting = blocks.free_from(pool, size);
        let mut best = fitting.find(|&id| self.uses_expandable() || !blocks[id].expandable)?;
        if self.config.policy != Policy::Native {
            return (blocks[best].size == size).then_some(best);
        }

        // A block that can still grow is kept for a request that needs the room.
        while blocks[best].expandable
            && let Some(next) = fitting.next()
            && self.reach(next) < self.reach(best)
        {
            best = next;
        }
        if self.is_wasteful(blocks[best].size, size) { None } else { Some(best) }
    }

    /// Whether `max_split_size_mb` forbids using a block of `block_size` for `size` bytes.
    fn is_wasteful(&self, block_size: u64, size: u64) -> bool {
        if self.config.is_oversize(size) {
            block_size >= size + self.config.max_non_split_rounding()
        } else {
            self.config.is_oversize(block_size)
        }
    }

    /// Gets memory from the driver, giving cached memory back in steps while it refuses.
    fn obtain(&mut self, size: u64, pool: PoolKey) -> Option<BlockId> {
        self.make_room(size);
        if let Some(id) = self.grow(size, pool) {
            return Some(id);
        }
        if self.release_oversize(size, pool)
            && let Some(id) = self.grow(size, pool)
        {
            return Some(id);
        }
        self.empty_cache();
        self.stats.num_alloc_retries += 1;
        self.grow(size, pool)
    }

    /// Asks the driver once for the memory that a request needs.
    fn grow(&mut self, size: u64, pool: PoolKey) -> Option<BlockId> {
        let segment = self.config.segment_size(size);
        if self.allowed().is_some_and(|allowed| self.reserved() + segment > allowed) {
            return None;
        }
        if self.uses_expandable() {
            return self.grow_expandable(size, pool);
        }
        if segment > self.left_of_limit() {
            return None;
        }
        let address = self.source.allocate(segment)?;
        Some(self.add_segment(address, segment, pool))
    }

    /// Books a segment, as one free block.
    fn add_segment(&mut self, address: u64, size: u64, pool: PoolKey) -> BlockId {
        let id = self.blocks.add_segment(address, size, pool, None);
        self.blocks.list(id);
        self.count_reserved(Action::SegmentAlloc, address, size, pool);
        id
    }

    /// Whether the rest of a block stays cached after `size` bytes, instead of being their padding.
    fn should_split(&self, id: BlockId, size: u64) -> bool {
        let block = &self.blocks[id];
        let rest = block.size - size;
        if block.pool.size_class == SizeClass::Small || self.uses_expandable() {
            rest >= MIN_BLOCK
        } else {
            !self.config.is_oversize(size) && rest > LARGEST_SMALL_REQUEST
        }
    }

    /// Gives a request of the rounded `size` the front of a free block.
    fn hand_out(&mut self, id: BlockId, size: u64, requested: u64) -> Allocation {
        let block = self.blocks[id];
        let size = if self.should_split(id, size) { size } else { block.size };
        self.take(id, block.address, size, requested);
        self.record(Action::Alloc, block.address, requested, block.pool.stream);
        Allocation { address: block.address, size }
    }

    /// Turns part of a free block into a live one.
    fn take(&mut self, free: BlockId, address: u64, size: u64, requested: u64) -> BlockId {
        let id = self.blocks.carve(free, address, size, Heir::Rest);
        self.blocks[id].state = State::Allocated;
        self.blocks[id].requested = requested;
        self.live.insert(address, id);
        self.count_allocated(id, Change::Add);
        self.count_active(id, Change::Add);
        self.count_inactive_split(self.blocks[id].pool.size_class);
        id
    }

    fn uses_expandable(&self) -> bool {
        (self.config.expandable || self.limit.is_some()) && self.config.policy == Policy::Native
    }

    fn reserved(&self) -> u64 {
        self.stats.reserved_bytes.all.current
    }

    /// The most bytes that `per_process_memory_fraction` lets the allocator reserve.
    fn allowed(&self) -> Option<u64> {
        // Asking a real driver takes time, so this is skipped where there is no limit.
        self.config.fraction?;
        self.config.allowed_of(self.source.memory().capacity)
    }

    fn refusal(&self, tried: Option<u64>) -> Refusal {
        Refusal {
            tried,
            driver: self.source.memory(),
            allowed: self.allowed(),
            allocated: self.stats.allocated_bytes.all.current,
            reserved: self.reserved(),
        }
    }
}

impl<S: SegmentSource> Drop for Allocator<S> {
    fn drop(&mut self) {
        self.give_everything_back();
    }
}
