//! An allocator together with the origin of each of its blocks.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use crate::allocator::Allocator;
use crate::config::AllocatorConfig;
use crate::history::{History, Lifetime, Mark, Moment, Usage};
use crate::journal::Journal;
use crate::origin::{Origin, Role};
use crate::refusal::Refusal;
use crate::segment::{Block, BlockState};
use crate::source::{Capped, DriverMemory};
use crate::state::{DeviceRecording, DeviceState};
use crate::stats::MemoryStats;
use crate::trace::{Action, Stack, TraceEntry};

/// The one stream that a live device uses.
const STREAM: u64 = 0;

/// The memory of one device: every block, and who asked for it.
pub struct Ledger {
    device: String,
    allocator: Allocator<Capped>,
    /// The live blocks, by address.
    live: FxHashMap<u64, Lifetime>,
    allocations: u64,
    journal: Journal,
    /// How many blocks had been made when the most bytes were allocated.
    peak_time: u64,
    /// What was alive then and is gone now. The journal may have forgotten it.
    freed_since_peak: Vec<Lifetime>,
    high_water: HighWater,
    /// The most bytes in live blocks since that was last asked for.
    recent_peak: u64,
    /// The same for the bytes taken from the driver.
    recent_reserved_peak: u64,
}

/// A request that a ledger could not serve. It has all that is needed to try again.
#[derive(Debug, Clone)]
pub struct Refused {
    /// The allocator's figures.
    pub refusal: Refusal,
    /// The size of the tensor.
    pub bytes: u64,
    /// Who asked for it.
    pub origin: Origin,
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
            journal: Journal::default(),
            peak_time: 0,
            freed_since_peak: Vec::new(),
            high_water: HighWater::default(),
            recent_peak: 0,
            recent_reserved_peak: 0,
        }
    }

    /// Allocates a block and returns its address. Zero bytes get address 0 and no entry.
    ///
    /// A refusal is only noted, at a cost that does not depend on the history. Whoever wants to
    /// explain it takes [`Self::state`] and [`Self::history`] before anything is freed.
    pub fn allocate(&mut self, bytes: u64, mut origin: Origin) -> Result<u64, Box<Refused>> {
        let peak_before = self.stats().allocated_bytes.all.peak;
        let outcome = self.allocator.allocate(bytes, STREAM);
        self.note_driver_events(Some(&origin));
        let placed = match outcome {
            Ok(placed) => placed,
            Err(refusal) => {
                self.mark(Mark::Failure(bytes));
                return Err(Box::new(Refused { refusal, bytes, origin }));
            }
        };
        if placed.size == 0 {
            return Ok(placed.address);
        }

        let input_ages = std::mem::take(&mut origin.inputs).map(|input| {
            let age = self.allocations.checked_sub(input?)?;
            NonZeroU32::new(age.try_into().ok()?)
        });
        let block = Block {
            address: placed.address,
            size: placed.size,
            requested_size: bytes,
            state: BlockState::Allocated,
            serial: self.allocations,
            origin: self.journal.intern(origin),
        };
        let HighWater { allocated, reserved } = self.level();
        self.live
            .insert(placed.address, Lifetime { input_ages, ..Lifetime::starting(block, reserved) });
        self.allocations += 1;

        self.high_water.allocated = self.high_water.allocated.max(allocated);
        self.high_water.reserved = self.high_water.reserved.max(reserved);
        self.recent_peak = self.recent_peak.max(allocated);
        self.recent_reserved_peak = self.recent_reserved_peak.max(reserved);
        if allocated > peak_before {
            self.peak_is_now();
        }
        Ok(placed.address)
    }

    /// Has a block ready for a request that is about to come, and returns whether it could.
    pub fn prepare(&mut self, bytes: u64) -> bool {
        let is_ready = self.allocator.prepare(bytes, STREAM);
        self.note_driver_events(None);
        is_ready
    }

    /// Takes no memory from the driver beyond so many bytes in all.
    pub fn set_limit(&mut self, limit: Option<u64>) {
        self.allocator.set_limit(limit);
        self.note_driver_events(None);
    }

    /// The free bytes that touch the live block at `address`.
    pub fn free_beside(&self, address: u64) -> u64 {
        self.allocator.free_beside(address)
    }

    /// Frees the block at `address`.
    pub fn free(&mut self, address: u64, usage: Usage) {
        self.allocator.free(address);
        let Some(mut lifetime) = self.live.remove(&address) else { return };
        lifetime.freed_at = Some(self.allocations);
        lifetime.usage = usage;
        if lifetime.block.serial < self.peak_time {
            self.freed_since_peak.push(lifetime.clone());
        }
        self.journal.note_freed(lifetime);
        self.note_driver_events(None);
    }

    /// Moves the driver's events from the allocator into the journal. `request` is the request that
    /// caused them, if one did.
    fn note_driver_events(&mut self, request: Option<&Origin>) {
        let events = self.allocator.driver_events.as_mut().map(std::mem::take);
        for mut event in events.into_iter().flatten() {
            event.in_retry = request.is_some() && event.action.is_release();
            if event.action == Action::Oom {
                event.device_free = Some(self.driver_memory().free);
                let origin = request.map(|origin| self.journal.intern(origin.clone()));
                event.stack = origin.map(|origin| Stack::of(origin).into());
            }
            self.journal.note_driver_event(self.allocations, event);
        }
    }

    /// Records that a block now serves another purpose.
    pub fn set_role(&mut self, address: u64, role: Role) {
        let block = self.live.get_mut(&address).map(|lifetime| &mut lifetime.block);
        if let Some(block) = block.filter(|block| block.origin.role != role) {
            block.origin = self.journal.intern(Origin { role, ..Origin::clone(&block.origin) });
        }
    }

    /// Notes that something has just happened.
    pub fn mark(&mut self, mark: Mark) {
        self.journal.mark(self.allocations, mark);
    }

    /// The live block at `address`.
    pub fn block(&self, address: u64) -> Option<&Block> {
        self.live.get(&address).map(|lifetime| &lifetime.block)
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

    /// The most bytes taken from the driver since the last call.
    pub fn take_recent_reserved_peak(&mut self) -> u64 {
        let reserved = self.level().reserved;
        std::mem::replace(&mut self.recent_reserved_peak, reserved)
    }

    fn peak_is_now(&mut self) {
        self.peak_time = self.allocations;
        self.freed_since_peak.clear();
    }

    /// The moment at which the most bytes were allocated.
    pub fn peak(&self) -> Moment {
        let still_alive = self.live.values().filter(|alive| alive.block.serial < self.peak_time);
        Moment { time: self.peak_time, alive: in_order(still_alive.chain(&self.freed_since_peak)) }
    }

    /// A copy of all that the ledger remembers.
    pub fn history(&self) -> History {
        History {
            device: self.device.clone(),
            driver: self.driver_memory(),
            reserved: self.level().reserved,
            lifetimes: in_order(self.live.values().chain(self.journal.freed())),
            marks: self.journal.marks().collect(),
            complete_from: self.journal.complete_from(),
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
            self.journal.restart_trace(self.allocations);
        }
        self.allocator.configure(config);
    }

    /// The allocator's events since the last call. The first call starts the recording.
    pub fn take_trace(&mut self) -> Vec<TraceEntry> {
        self.allocator.take_trace()
    }

    /// The present with the trace that led to it,
    /// and the number of earlier allocations that are missing.
    pub fn recording(&self) -> (DeviceRecording, u64) {
        let (trace, missing) = self.journal.trace(self.live.values());
        let DeviceState { segments, driver, .. } = self.state();
        (DeviceRecording { device: 0, segments, trace, driver: Some(driver) }, missing)
    }

    /// A copy of the present.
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

/// Copies of these lifetimes, in the order in which their blocks were made.
fn in_order<'a>(lifetimes: impl Iterator<Item = &'a Lifetime>) -> Vec<Lifetime> {
    // Lifetimes are large, so only their numbers are moved about.
    let mut numbered: Vec<(u64, &Lifetime)> =
        lifetimes.map(|lifetime| (lifetime.block.serial, lifetime)).collect();
    numbered.sort_unstable_by_key(|&(serial, _)| serial);
    numbered.into_iter().map(|(_, lifetime)| lifetime.clone()).collect()
}
