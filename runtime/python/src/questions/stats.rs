//! Reads `torch.cuda.memory_stats()`.

use std::collections::BTreeMap;

use oomph_memory::{MemoryStats, PoolStats, Stat};

/// The counters under PyTorch's flat keys. One that this version of PyTorch lacks is zero.
pub(super) fn read(flat: &BTreeMap<String, i64>) -> MemoryStats {
    let figure = |key: &str| flat.get(key).and_then(|&value| u64::try_from(value).ok());
    let count = |key: &str| figure(key).unwrap_or(0);
    let stat = |name: &str| Stat {
        current: count(&format!("{name}.current")),
        peak: count(&format!("{name}.peak")),
        allocated: count(&format!("{name}.allocated")),
        freed: count(&format!("{name}.freed")),
    };
    let pools = |name: &str| PoolStats {
        all: stat(&format!("{name}.all")),
        large_pool: stat(&format!("{name}.large_pool")),
        small_pool: stat(&format!("{name}.small_pool")),
    };

    let mut stats = MemoryStats::default();
    stats.allocated_bytes = pools("allocated_bytes");
    stats.active_bytes = pools("active_bytes");
    stats.requested_bytes = pools("requested_bytes");
    stats.reserved_bytes = pools("reserved_bytes");
    stats.inactive_split_bytes = pools("inactive_split_bytes");
    stats.allocation = pools("allocation");
    stats.active = pools("active");
    stats.segment = pools("segment");
    stats.inactive_split = pools("inactive_split");
    stats.oversize_allocations = stat("oversize_allocations");
    stats.oversize_segments = stat("oversize_segments");
    stats.num_alloc_retries = count("num_alloc_retries");
    stats.num_ooms = count("num_ooms");
    stats.num_sync_all_streams = count("num_sync_all_streams");
    stats.num_device_alloc = count("num_device_alloc");
    stats.num_device_free = count("num_device_free");
    stats.max_split_size = figure("max_split_size");
    stats
}
