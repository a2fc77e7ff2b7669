//! An allocator together with the origin of each of its blocks.

use rustc_hash::FxHashMap;

use crate::history::Past;
use crate::report::{OutOfMemory, Peak};
use crate::snapshot::{Action, Block, BlockState, DeviceRecording, DeviceState, Stack, TraceEntry};
use crate::{
    Allocator, AllocatorConfig, Capped, DriverMemory, History, Life, Mark, MemoryStats, Origin,
    Role, Usage,
};

/// The one stream that a live device uses.
const STREAM: u64 = 0;

/// The memory of one device: every block, and who asked for it.
pub struct Ledger {
    device: String,
    allocator: Allocator<Capped>,
    /// The live blocks, by address.
    live: FxHashMap<u64, Life>,
    allocations: u64,
    past: Past,
    /// How many blocks had been made when the most bytes were allocated.
    peak_time: u64,
    /// What was alive then and is gone now. The past may have forgotten it.
    freed_since_peak: Vec<Life>,
    high_water: HighWater,
    /// The most bytes in live blocks since that was last asked for.
    recent_peak: u64,
}

/// The most bytes that a device has ever had. Resetting the peaks leaves these alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HighWater {
    /// In live blocks.
    pub allocated: u64,
    /// Taken from the driver.
    pub reserved: u64,
}

impl Ledger {
    /// An empty ledger for the device of this name.
    pub fn new(device: String, source: Capped, config: AllocatorConfig) -> Self {
        let mut allocator = Allocator::new(source, config);
        allocator.driver_events = Some(Vec::new());
        Self {
            device,
            allocator,
            live: FxHashMap::default(),
            allocations: 0,
            past: Past::default(),
            peak_time: 0,
            freed_since_peak: Vec::new(),
            high_water: HighWater::default(),
            recent_peak: 0,
        }
    }

    /// Allocates a block and returns its address. Zero bytes get address 0 and no entry.
    pub fn allocate(&mut self, bytes: u64, origin: Origin) -> Result<u64, Box<OutOfMemory>> {
        let peak_before = self.stats().allocated_bytes.all.peak;
        let placed = self.allocator.allocate(bytes, STREAM);
        self.note_driver_events(Some(&origin));
        let placed = match placed {
            Ok(placed) if placed.size == 0 => return Ok(placed.address),
            Ok(placed) => placed,
            Err(refusal) => {
                self.mark(Mark::Failure(bytes));
                let (state, history) = (self.state(), self.history());
                return Err(Box::new(OutOfMemory::new(refusal, bytes, origin, &state, &history)));
            }
        };
        let mut block = Block::new(placed.address, placed.size, bytes, BlockState::Allocated);
        (block.serial, block.origin) = (self.allocations, self.past.intern(origin));
        let HighWater { allocated, reserved } = self.level();
        let life = Life { block, freed_at: None, reserved, usage: Usage::default() };
        self.live.insert(placed.address, life);
        self.allocations += 1;
        self.high_water.allocated = self.high_water.allocated.max(allocated);
        self.high_water.reserved = self.high_water.reserved.max(reserved);
        self.recent_peak = self.recent_peak.max(allocated);
        if allocated > peak_before {
            self.peak_is_now();
        }
        Ok(placed.address)
    }

    /// Frees the block at `address`.
    pub fn free(&mut self, address: u64, usage: Usage) {
        self.allocator.free(address);
        let Some(life) = self.live.remove(&address) else { return };
        let life = Life { freed_at: Some(self.allocations), usage, ..life };
        if life.block.serial < self.peak_time {
            self.freed_since_peak.push(life.clone());
        }
        self.past.remember(life);
        self.note_driver_events(None);
    }

    /// Moves them from the allocator into the past. `request` is what caused them, if one did.
    fn note_driver_events(&mut self, request: Option<&Origin>) {
        let events = self.allocator.driver_events.as_mut().map(std::mem::take);
        for mut event in events.into_iter().flatten() {
            event.in_retry = request.is_some() && event.action.is_release();
            if event.action == Action::Oom {
                event.device_free = Some(self.driver_memory().free);
                event.stack =
                    request.map(|origin| Stack::of(self.past.intern(origin.clone())).into());
            }
            self.past.note_driver_event(self.allocations, event);
        }
    }

    /// Records that a block now serves another purpose.
    pub fn set_role(&mut self, address: u64, role: Role) {
        let block = self.live.get_mut(&address).map(|life| &mut life.block);
        if let Some(block) = block.filter(|block| block.origin.role != role) {
            block.origin = self.past.intern(Origin { role, ..Origin::clone(&block.origin) });
        }
    }

    /// Notes that something has just happened.
    pub fn mark(&mut self, mark: Mark) {
        self.past.mark(self.allocations, mark);
    }

    /// The live block at `address`.
    pub fn block(&self, address: u64) -> Option<&Block> {
        self.live.get(&address).map(|life| &life.block)
    }

    /// The device's capacity and free memory.
    pub fn driver_memory(&self) -> DriverMemory {
        self.allocator.driver_memory()
    }

    fn level(&self) -> HighWater {
        let MemoryStats { allocated_bytes, reserved_bytes, .. } = self.stats();
        HighWater { allocated: allocated_bytes.all.current, reserved: reserved_bytes.all.current }
    }

    /// The most bytes so far.
    pub fn high_water(&self) -> HighWater {
        self.high_water
    }

    /// The most bytes in live blocks since the last call.
    pub fn take_recent_peak(&mut self) -> u64 {
        let allocated = self.level().allocated;
        std::mem::replace(&mut self.recent_peak, allocated)
    }

    fn peak_is_now(&mut self) {
        self.peak_time = self.allocations;
        self.freed_since_peak.clear();
    }

    /// What was alive when the most bytes were allocated.
    pub fn peak(&self) -> Peak {
        let still_alive = self.live.values().filter(|life| life.block.serial < self.peak_time);
        let mut alive = Vec::from_iter(still_alive.chain(&self.freed_since_peak));
        alive.sort_unstable_by_key(|life| life.block.serial);
        Peak::new(self.peak_time, &alive, &self.history())
    }

    /// A copy of all that it remembers.
    pub fn history(&self) -> History {
        let mut lives = Vec::from_iter(self.live.values().chain(&self.past.freed).cloned());
        lives.sort_unstable_by_key(|life| life.block.serial);
        History {
            device: self.device.clone(),
            driver: self.driver_memory(),
            reserved: self.level().reserved,
            lives,
            marks: self.past.marks.iter().copied().collect(),
            complete_from: self.past.complete_from,
            now: self.allocations,
        }
    }

    /// The counters of `torch.cuda.memory_stats()`.
    pub fn stats(&self) -> &MemoryStats {
        self.allocator.stats()
    }

    /// How many blocks it has handed out so far.
    pub fn allocations(&self) -> u64 {
        self.allocations
    }

    /// Lowers every peak to its current value.
    pub fn reset_peaks(&mut self) {
        self.allocator.reset_peaks();
        self.peak_is_now();
    }

    /// Releases every wholly free segment, and returns their bytes.
    pub fn empty_cache(&mut self) -> u64 {
        let released = self.allocator.empty_cache();
        self.note_driver_events(None);
        released
    }

    /// The allocator's options.
    pub fn config(&self) -> &AllocatorConfig {
        self.allocator.config()
    }

    /// Changes the allocator's options, after releasing what was cached under the old ones.
    pub fn configure(&mut self, config: AllocatorConfig) {
        self.empty_cache();
        if config != *self.config() {
            self.past.restart_trace(self.allocations);
        }
        self.allocator.configure(config);
    }

    /// The allocator's events since the last call. The first call starts the recording.
    pub fn take_trace(&mut self) -> Vec<TraceEntry> {
        self.allocator.take_trace()
    }

    /// The present with what led up to it, and the number of earlier allocations that are missing.
    pub fn recording(&self) -> (DeviceRecording, u64) {
        let (trace, missing) = self.past.trace(self.live.values());
        let DeviceState { segments, driver, .. } = self.state();
        (DeviceRecording { device: 0, segments, trace, driver: Some(driver) }, missing)
    }

    /// A copy of the present, for the reports.
    pub fn state(&self) -> DeviceState {
        let mut segments = self.allocator.segments();
        for block in segments.iter_mut().flat_map(|segment| &mut segment.blocks) {
            if let Some(known) = self.block(block.address) {
                block.clone_from(known);
            }
        }
        DeviceState {
            device: self.device.clone(),
            driver: self.driver_memory(),
            stats: self.stats().clone(),
            allocations: self.allocations,
            segments,
        }
    }
}
