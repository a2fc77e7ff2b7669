//! The counters behind `torch.cuda.memory_stats()`.

use std::collections::BTreeMap;

/// One quantity over time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stat {
    /// Its value now.
    pub current: u64,
    /// Its highest value since the peaks were reset.
    pub peak: u64,
    /// The sum of all increases.
    pub allocated: u64,
    /// The sum of all decreases.
    pub freed: u64,
}

impl Stat {
    pub(crate) fn change(&mut self, by: i64) {
        self.current = self.current.saturating_add_signed(by);
        self.peak = self.peak.max(self.current);
        let total = if by > 0 { &mut self.allocated } else { &mut self.freed };
        *total = total.saturating_add(by.unsigned_abs());
    }

    #[doc(hidden)]
    pub fn fields(&self) -> [(&'static str, u64); 4] {
        [
            ("current", self.current),
            ("peak", self.peak),
            ("allocated", self.allocated),
            ("freed", self.freed),
        ]
    }
}

/// One quantity, in total and for each pool.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PoolStats {
    /// Both pools together.
    pub all: Stat,
    /// Requests above 1 MiB.
    pub large_pool: Stat,
    /// Requests up to 1 MiB.
    pub small_pool: Stat,
}

impl PoolStats {
    pub(crate) fn change(&mut self, small: bool, by: i64) {
        self.all.change(by);
        if small { &mut self.small_pool } else { &mut self.large_pool }.change(by);
    }
}

/// Everything that `torch.cuda.memory_stats()` reports, under the same names.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Bytes of live blocks, padding included.
    pub allocated_bytes: PoolStats,
    /// Allocated bytes, and those of freed blocks that another stream still uses.
    pub active_bytes: PoolStats,
    /// Bytes that were asked for, before rounding.
    pub requested_bytes: PoolStats,
    /// Bytes taken from the driver.
    pub reserved_bytes: PoolStats,
    /// Free bytes that share a segment with a live block, and so cannot go back to the driver.
    pub inactive_split_bytes: PoolStats,
    /// The number of live blocks.
    pub allocation: PoolStats,
    /// The number of active blocks.
    pub active: PoolStats,
    /// The number of segments, other than expandable ones.
    pub segment: PoolStats,
    /// The number of free blocks that share a segment.
    pub inactive_split: PoolStats,
    /// The number of live blocks of at least `max_split_size`.
    pub oversize_allocations: Stat,
    /// The number of segments of at least `max_split_size`.
    pub oversize_segments: Stat,
    /// How often a refusal made the allocator empty its cache and ask again.
    pub num_alloc_retries: u64,
    /// How often a request failed for good.
    pub num_ooms: u64,
    /// How often all streams were waited for, which emptying the cache does.
    pub num_sync_all_streams: u64,
    /// How often the driver granted memory.
    pub num_device_alloc: u64,
    /// How often the driver got memory back.
    pub num_device_free: u64,
    /// The `max_split_size_mb` option, in bytes.
    pub max_split_size: Option<u64>,
}

impl MemoryStats {
    /// The figures under PyTorch's flat keys, such as `allocated_bytes.all.peak`.
    pub fn to_map(&self) -> BTreeMap<String, i64> {
        let mut map = BTreeMap::new();
        let mut put =
            |key: String, value: u64| map.insert(key, i64::try_from(value).unwrap_or(i64::MAX));
        for (name, stat) in self.clone().stats_mut() {
            for (field, value) in stat.fields() {
                put(format!("{}{}.{field}", name.0, name.1), value);
            }
        }
        put("num_alloc_retries".into(), self.num_alloc_retries);
        put("num_ooms".into(), self.num_ooms);
        put("num_sync_all_streams".into(), self.num_sync_all_streams);
        put("num_device_alloc".into(), self.num_device_alloc);
        put("num_device_free".into(), self.num_device_free);
        map.insert("max_split_size".into(), self.max_split_size.map_or(-1, |size| size as i64));
        map
    }

    pub(crate) fn reset_peaks(&mut self) {
        self.stats_mut().for_each(|(_, stat)| stat.peak = stat.current);
    }

    /// Every counter, with the two parts of its key.
    fn stats_mut(&mut self) -> impl Iterator<Item = ((&'static str, &'static str), &mut Stat)> {
        [
            ("allocated_bytes", &mut self.allocated_bytes),
            ("active_bytes", &mut self.active_bytes),
            ("requested_bytes", &mut self.requested_bytes),
            ("reserved_bytes", &mut self.reserved_bytes),
            ("inactive_split_bytes", &mut self.inactive_split_bytes),
            ("allocation", &mut self.allocation),
            ("active", &mut self.active),
            ("segment", &mut self.segment),
            ("inactive_split", &mut self.inactive_split),
        ]
        .into_iter()
        .flat_map(|(name, pools)| {
            [
                ((name, ".all"), &mut pools.all),
                ((name, ".large_pool"), &mut pools.large_pool),
                ((name, ".small_pool"), &mut pools.small_pool),
            ]
        })
        .chain([
            (("oversize_allocations", ""), &mut self.oversize_allocations),
            (("oversize_segments", ""), &mut self.oversize_segments),
        ])
    }
}

impl serde::Serialize for MemoryStats {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_map().serialize(serializer)
    }
}
