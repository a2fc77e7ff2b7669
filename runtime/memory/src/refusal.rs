//! What the allocator says when it cannot serve a request.

use crate::source::DriverMemory;

/// The figures of a failed request: those of PyTorch's out-of-memory message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Refusal {
    /// The size of the segment that the driver refused, or `None` from 1 EB on.
    pub tried: Option<u64>,
    /// The device's capacity and free memory.
    #[serde(flatten)]
    pub driver: DriverMemory,
    /// The limit that `per_process_memory_fraction` sets.
    pub allowed: Option<u64>,
    /// Bytes in live blocks.
    pub allocated: u64,
    /// Bytes taken from the driver.
    pub reserved: u64,
}

impl Refusal {
    /// A refusal of which only the card and the allocator's totals are known so far.
    #[doc(hidden)]
    pub fn on(driver: DriverMemory, allocated: u64, reserved: u64) -> Self {
        Self { tried: None, driver, allowed: None, allocated, reserved: reserved.max(allocated) }
    }

    /// What the context, libraries and other processes hold.
    pub fn outside(&self) -> u64 {
        self.driver.outside(self.reserved)
    }

    /// What is reserved and not allocated.
    pub fn cached(&self) -> u64 {
        self.reserved - self.allocated
    }
}
