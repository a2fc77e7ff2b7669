//! An allocator together with the origin of each of its blocks.

use std::collections::HashMap;

use crate::report::OutOfMemory;
use crate::snapshot::{DeviceState, TraceEntry};
use crate::{Allocator, AllocatorConfig, Capped, MemoryStats, Origin, Role};

/// The one stream that a live device uses.
const STREAM: u64 = 0;

/// The memory of one device: every block, and who asked for it.
pub struct Ledger {
    device: String,
    allocator: Allocator<Capped>,
    /// The serial number and the origin of each live block, by address.
    entries: HashMap<u64, (u64, Origin)>,
    allocations: u64,
}

impl Ledger {
    /// An empty ledger for the device of this name.
    pub fn new(device: String, source: Capped, config: AllocatorConfig) -> Self {
        Self {
            device,
            allocator: Allocator::new(source, config),
            entries: HashMap::new(),
            allocations: 0,
        }
    }

    /// Allocates a block and returns its address. Zero bytes get address 0 and no entry.
    pub fn allocate(&mut self, bytes: u64, origin: Origin) -> Result<u64, Box<OutOfMemory>> {
        match self.allocator.allocate(bytes, STREAM) {
            Ok(block) => {
                if block.size > 0 {
                    self.entries.insert(block.address, (self.allocations, origin));
                    self.allocations += 1;
                }
                Ok(block.address)
            }
            Err(refusal) => Err(Box::new(OutOfMemory::new(refusal, bytes, origin, &self.state()))),
        }
    }

    /// Frees the block at `address`.
    pub fn free(&mut self, address: u64) {
        self.entries.remove(&address);
        self.allocator.free(address);
    }

    /// Records that a block now serves another purpose.
    pub fn set_role(&mut self, address: u64, role: Role) {
        if let Some((_, origin)) = self.entries.get_mut(&address) {
            origin.role = role;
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
    }

    /// Releases every wholly free segment, and returns their bytes.
    pub fn empty_cache(&mut self) -> u64 {
        self.allocator.empty_cache()
    }

    /// The allocator's options.
    pub fn config(&self) -> &AllocatorConfig {
        self.allocator.config()
    }

    /// Changes the allocator's options, after releasing what was cached under the old ones.
    pub fn configure(&mut self, config: AllocatorConfig) {
        self.allocator.empty_cache();
        self.allocator.configure(config);
    }

    /// The allocator's events since the last call. The first call starts the recording.
    pub fn take_trace(&mut self) -> Vec<TraceEntry> {
        self.allocator.take_trace()
    }

    /// A copy of everything that the ledger knows, for the reports.
    pub fn state(&self) -> DeviceState {
        let mut segments = self.allocator.segments();
        for block in segments.iter_mut().flat_map(|segment| &mut segment.blocks) {
            if let Some((serial, origin)) = self.entries.get(&block.address) {
                block.serial = *serial;
                block.origin = origin.clone();
            }
        }
        DeviceState {
            device: self.device.clone(),
            driver: self.allocator.driver_memory(),
            stats: self.stats().clone(),
            allocations: self.allocations,
            segments,
        }
    }
}
