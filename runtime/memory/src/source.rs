//! Where the allocator's segments come from.

use crate::sizes::DRIVER_PAGE;

/// The driver's view of a device, as `cudaMemGetInfo` gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub struct DriverMemory {
    /// All the memory that the device has.
    pub capacity: u64,
    /// What nobody has taken.
    pub free: u64,
}

impl DriverMemory {
    /// The most that an allocator could have in all, if it has `reserved` bytes now.
    pub fn room(&self, reserved: u64) -> u64 {
        self.free + reserved
    }

    /// What the context, libraries and other processes hold beside such an allocator.
    pub fn outside(&self, reserved: u64) -> u64 {
        self.capacity.saturating_sub(self.room(reserved))
    }
}

/// A driver: it grants or refuses memory, and takes it back.
pub trait SegmentSource {
    /// The address of `size` new bytes, or `None` for a refusal.
    fn allocate(&mut self, size: u64) -> Option<u64>;
    /// Takes back a whole segment.
    fn release(&mut self, address: u64, size: u64);
    /// Sets aside addresses for an expandable segment, with no memory behind them.
    fn reserve_range(&mut self, size: u64) -> Option<u64>;
    /// Takes back a range in which nothing is mapped.
    fn release_range(&mut self, address: u64, size: u64);
    /// Puts memory behind part of a range, in pages that can be unmapped singly.
    /// False is a refusal.
    fn map(&mut self, address: u64, size: u64, page: u64) -> bool;
    /// Takes back the memory behind whole pages.
    fn unmap(&mut self, address: u64, size: u64);
    /// The device's capacity and free memory.
    fn memory(&self) -> DriverMemory;
}

/// A driver with no memory behind its addresses, and no limit until it is [`Capped`].
///
/// Addresses descend, as a real driver's do. That matters because they break ties between blocks.
#[derive(Debug, Default)]
pub struct SimulatedDriver {
    handed_out: u64,
}

/// Simulated addresses descend from here.
const SIMULATED_TOP: u64 = 1 << 63;

impl SimulatedDriver {
    /// A driver that has handed out `bytes` addresses already.
    pub fn after(bytes: u64) -> Self {
        Self { handed_out: bytes }
    }

    /// The lowest address that has been handed out.
    pub fn lowest_address(&self) -> u64 {
        SIMULATED_TOP - self.handed_out
    }
}

impl SegmentSource for SimulatedDriver {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        let end = self.handed_out.checked_add(size.next_multiple_of(DRIVER_PAGE))?;
        let address = SIMULATED_TOP.checked_sub(end)?;
        self.handed_out = end;
        Some(address)
    }

    fn release(&mut self, _address: u64, _size: u64) {}

    fn reserve_range(&mut self, size: u64) -> Option<u64> {
        self.allocate(size)
    }

    fn release_range(&mut self, _address: u64, _size: u64) {}

    fn map(&mut self, _address: u64, _size: u64, _page: u64) -> bool {
        true
    }

    fn unmap(&mut self, _address: u64, _size: u64) {}

    fn memory(&self) -> DriverMemory {
        DriverMemory { capacity: SIMULATED_TOP, free: SIMULATED_TOP }
    }
}

/// A driver that refuses to go past a smaller card's capacity.
pub struct Capped {
    inner: Box<dyn SegmentSource + Send>,
    capacity: u64,
    free: u64,
}

impl Capped {
    /// Limits `inner` to `capacity` bytes, of which `context` are taken from the start.
    pub fn new(inner: Box<dyn SegmentSource + Send>, capacity: u64, context: u64) -> Self {
        Self { inner, capacity, free: capacity.saturating_sub(context) }
    }
}

impl SegmentSource for Capped {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        let left = self.free.checked_sub(size)?;
        let address = self.inner.allocate(size)?;
        self.free = left;
        Some(address)
    }

    fn release(&mut self, address: u64, size: u64) {
        self.inner.release(address, size);
        self.free += size;
    }

    fn reserve_range(&mut self, size: u64) -> Option<u64> {
        self.inner.reserve_range(size)
    }

    fn release_range(&mut self, address: u64, size: u64) {
        self.inner.release_range(address, size);
    }

    fn map(&mut self, address: u64, size: u64, page: u64) -> bool {
        let granted = size <= self.free && self.inner.map(address, size, page);
        if granted {
            self.free -= size;
        }
        granted
    }

    fn unmap(&mut self, address: u64, size: u64) {
        self.inner.unmap(address, size);
        self.free += size;
    }

    fn memory(&self) -> DriverMemory {
        DriverMemory { capacity: self.capacity, free: self.free.min(self.inner.memory().free) }
    }
}
