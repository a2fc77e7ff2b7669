//! PyTorch's caching allocator. `docs/allocator.md` states its rules.

mod blocks;
mod expandable;
mod layout;
mod release;

use rustc_hash::FxHashMap;

use blocks::{BlockId, Blocks, State};

use crate::config::{AllocatorConfig, MIN_BLOCK, Policy};
use crate::refusal::Refusal;
use crate::segment::{BlockState, PoolKey};
use crate::source::{DriverMemory, SegmentSource};
use crate::stats::MemoryStats;
use crate::trace::{Action, TraceEntry};
use crate::units::MIB;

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
    blocks: Blocks,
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
        // What is already there has to be counted as it will be when it is freed.
        let (mut segments, mut blocks) = (0, 0);
        for segment in self.segments() {
            let is_oversize = |size| self.config.is_oversize(size);
            segments += u64::from(!segment.is_expandable && is_oversize(segment.size));
            let live = segment.blocks.iter().filter(|block| block.state == BlockState::Allocated);
            blocks += live.filter(|block| is_oversize(block.size)).count() as u64;
        }
        let MemoryStats { oversize_segments, oversize_allocations, .. } = &mut self.stats;
        oversize_segments.change(segments as i64 - oversize_segments.current as i64);
        oversize_allocations.change(blocks as i64 - oversize_allocations.current as i64);
    }

    /// The counters of `torch.cuda.memory_stats()`.
    pub fn stats(&self) -> &MemoryStats {
        &self.stats
    }

    /// Lowers every peak to its current value.
    pub fn reset_peaks(&mut self) {
        self.stats.reset_peaks();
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
        self.allocate_in(requested, stream, (0, 0))
    }

    /// Like [`Self::allocate`], in the private pool of a CUDA graph.
    pub fn allocate_in(
        &mut self,
        requested: u64,
        stream: u64,
        private: (u64, u64),
    ) -> Result<Allocation, Refusal> {
        if requested == 0 {
            return Ok(Allocation { address: 0, size: 0 });
        }
        if requested >= EXABYTE {
            return Err(self.refusal(None));
        }
        let size = self.config.round(requested);
        let pool = PoolKey { private, small: size <= MIB, stream };
        let Some(id) = self.best_fit(size, pool).or_else(|| self.obtain(size, pool)) else {
            self.stats.num_ooms += 1;
            self.record(Action::Oom, 0, size, stream);
            return Err(self.refusal(Some(self.config.segment_size(size))));
        };
        let block = self.blocks[id];
        let size = if self.should_split(id, size) { size } else { block.size };
        self.take(id, block.address, size, requested);
        self.record(Action::Alloc, block.address, requested, stream);
        Ok(Allocation { address: block.address, size })
    }

    /// Frees a block for reuse at once. An address that is not live is ignored.
    pub fn free(&mut self, address: u64) {
        self.request_free(address);
        self.complete_free(address);
    }

    /// Frees a block that another stream may still use. It stays active until [`Self::complete_free`].
    pub fn request_free(&mut self, address: u64) {
        let Some(id) = self.live_in_state(address, State::Allocated) else { return };
        let block = self.blocks[id];
        self.blocks[id].state = State::AwaitingFree;
        self.count_allocated(id, -1);
        self.record(Action::FreeRequested, address, block.requested, block.pool.stream);
    }

    /// Makes a block reusable after [`Self::request_free`].
    pub fn complete_free(&mut self, address: u64) {
        let Some(id) = self.live_in_state(address, State::AwaitingFree) else { return };
        let block = self.blocks[id];
        self.live.remove(&address);
        self.count_active(id, -1);
        self.record(Action::FreeCompleted, address, block.requested, block.pool.stream);
        let merged = self.blocks.settle(id, State::Free);
        self.count_inactive_split(block.pool.small);
        if self.config.policy == Policy::None {
            self.release(merged);
        }
    }

    fn live_in_state(&self, address: u64, state: State) -> Option<BlockId> {
        self.live.get(&address).copied().filter(|&id| self.blocks[id].state == state)
    }

    fn best_fit(&mut self, size: u64, pool: PoolKey) -> Option<BlockId> {
        self.blocks.searches[usize::from(pool.small)] += 1;
        let expandable = self.uses_expandable();
        let blocks = &self.blocks;
        let mut fits = blocks.free_from(pool, size);
        let mut best = fits.find(|&id| expandable || !blocks[id].expandable)?;
        if self.config.policy != Policy::Native {
            return (blocks[best].size == size).then_some(best);
        }
        if blocks[best].expandable {
            // A block that can still grow is kept for a request that needs the room.
            for next in fits {
                if !blocks[best].expandable || self.reach(next) >= self.reach(best) {
                    break;
                }
                best = next;
            }
        }
        let wasteful = if self.config.is_oversize(size) {
            blocks[best].size >= size + self.config.max_non_split_rounding()
        } else {
            self.config.is_oversize(blocks[best].size)
        };
        (!wasteful).then_some(best)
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

    fn grow(&mut self, size: u64, pool: PoolKey) -> Option<BlockId> {
        let segment = self.config.segment_size(size);
        if self.allowed().is_some_and(|allowed| self.reserved() + segment > allowed) {
            return None;
        }
        if self.uses_expandable() {
            return self.grow_expandable(size, pool);
        }
        let address = self.source.allocate(segment)?;
        Some(self.add_segment(address, segment, pool))
    }

    fn add_segment(&mut self, address: u64, size: u64, pool: PoolKey) -> BlockId {
        let id = self.blocks.add_segment(address, size, pool, State::Free);
        self.blocks.list(id);
        self.count_reserved(Action::SegmentAlloc, address, size, pool);
        id
    }

    fn should_split(&self, id: BlockId, size: u64) -> bool {
        let block = &self.blocks[id];
        let rest = block.size - size;
        if block.pool.small || self.uses_expandable() {
            rest >= MIN_BLOCK
        } else {
            !self.config.is_oversize(size) && rest > MIB
        }
    }

    /// Turns part of a free block into a live one.
    fn take(&mut self, free: BlockId, address: u64, size: u64, requested: u64) -> BlockId {
        let id = self.blocks.carve(free, address, size);
        self.blocks[id].state = State::Allocated;
        self.blocks[id].requested = requested;
        self.live.insert(address, id);
        self.count_allocated(id, 1);
        self.count_active(id, 1);
        self.count_inactive_split(self.blocks[id].pool.small);
        id
    }

    fn uses_expandable(&self) -> bool {
        self.config.expandable && self.config.policy == Policy::Native
    }

    fn reserved(&self) -> u64 {
        self.stats.reserved_bytes.all.current
    }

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

    fn count_allocated(&mut self, id: BlockId, sign: i64) {
        let block = &self.blocks[id];
        self.stats.allocation.change(block.pool.small, sign);
        self.stats.allocated_bytes.change(block.pool.small, sign * block.size as i64);
        if self.config.is_oversize(block.size) {
            self.stats.oversize_allocations.change(sign);
        }
    }

    fn count_active(&mut self, id: BlockId, sign: i64) {
        let block = &self.blocks[id];
        self.stats.active.change(block.pool.small, sign);
        self.stats.active_bytes.change(block.pool.small, sign * block.size as i64);
        self.stats.requested_bytes.change(block.pool.small, sign * block.requested as i64);
    }

    /// PyTorch books only the net effect of a request or a free, which shows in the totals.
    fn count_inactive_split(&mut self, small: bool) {
        let (count, bytes) = std::mem::take(&mut self.blocks.inactive_split[usize::from(small)]);
        self.stats.inactive_split.change(small, count);
        self.stats.inactive_split_bytes.change(small, bytes);
    }

    fn count_reserved(&mut self, action: Action, address: u64, size: u64, pool: PoolKey) {
        let sign = if action.is_growth() { 1 } else { -1 };
        let stats = &mut self.stats;
        stats.reserved_bytes.change(pool.small, sign * size as i64);
        *if sign > 0 { &mut stats.num_device_alloc } else { &mut stats.num_device_free } += 1;
        if matches!(action, Action::SegmentAlloc | Action::SegmentFree) {
            stats.segment.change(pool.small, sign);
            if self.config.is_oversize(size) {
                stats.oversize_segments.change(sign);
            }
        }
        self.record(action, address, size, pool.stream);
    }

    fn record(&mut self, action: Action, address: u64, size: u64, stream: u64) {
        let lists =
            [self.trace.as_mut(), self.driver_events.as_mut().filter(|_| action.is_drivers())];
        for list in lists.into_iter().flatten() {
            list.push(TraceEntry::new(action, address, size, stream));
        }
    }
}

impl<S: SegmentSource> Drop for Allocator<S> {
    fn drop(&mut self) {
        for address in self.live.keys().copied().collect::<Vec<_>>() {
            self.free(address);
        }
        self.empty_cache();
    }
}
