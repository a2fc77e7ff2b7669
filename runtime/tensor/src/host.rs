//! The memory of the host.

use oomph_memory::{HostMemory, history_heap_bytes};

use crate::device::Device;

/// What the whole process holds on the host.
pub fn host_memory() -> HostMemory {
    let device = Device::current();
    let mut host = HostMemory::default();
    if !device.is_host() {
        host.tensor_bytes = device.host().stats().allocated_bytes.all.current;
    }
    host.resident_bytes = oomph_kernels::resident_bytes();
    // The ledgers' histories grow with every step, and are no leak of the user's.
    host.heap_bytes =
        oomph_kernels::heap_bytes().map(|heap| heap.saturating_sub(history_heap_bytes()));
    host
}
