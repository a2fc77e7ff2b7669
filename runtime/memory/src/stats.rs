//! The counters behind `torch.cuda.memory_stats()`.

use std::collections::BTreeMap;

use crate::sizes::SizeClass;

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

    pub(crate) fn change_to(&mut self, value: u64) {
        self.change(value as i64 - self.current as i64);
    }

    /// Each field with PyTorch's name for it.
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
    pub(crate) fn change(&mut self, class: SizeClass, by: i64) {
        self.all.change(by);
        match class {
            SizeClass::Small => self.small_pool.change(by),
            SizeClass::Large => self.large_pool.change(by),
        }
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
        let signed = |value: u64| i64::try_from(value).unwrap_or(i64::MAX);
        let mut map = BTreeMap::new();
        self.clone().visit_stats(|name, pool, stat| {
            for (field, value) in stat.fields() {
                let key = match pool {
                    Some(pool) => format!("{name}.{pool}.{field}"),
                    None => format!("{name}.{field}"),
                };
                map.insert(key, signed(value));
            }
        });
        for (key, count) in [
            ("num_alloc_retries", self.num_alloc_retries),
            ("num_ooms", self.num_ooms),
            ("num_sync_all_streams", self.num_sync_all_streams),
            ("num_device_alloc", self.num_device_alloc),
            ("num_device_free", self.num_device_free),
        ] {
            map.insert(key.into(), signed(count));
        }
        map.insert("max_split_size".into(), self.max_split_size.map_or(-1, signed));
        map
    }

    pub(crate) fn reset_peaks(&mut self) {
        self.visit_stats(|_name, _pool, stat| stat.peak = stat.current);
    }

    /// Calls `visit` with every [`Stat`], its name, and the name of its pool if it has one.
    fn visit_stats(&mut self, mut visit: impl FnMut(&str, Option<&str>, &mut Stat)) {
        for (name, pools) in [
            ("allocated_bytes", &mut self.allocated_bytes),
            ("active_bytes", &mut self.active_bytes),
            ("requested_bytes", &mut self.requested_bytes),
            ("reserved_bytes", &mut self.reserved_bytes),
            ("inactive_split_bytes", &mut self.inactive_split_bytes),
            ("allocation", &mut self.allocation),
            ("active", &mut self.active),
            ("segment", &mut self.segment),
            ("inactive_split", &mut self.inactive_split),
        ] {
            visit(name, Some("all"), &mut pools.all);
            visit(name, Some("large_pool"), &mut pools.large_pool);
            visit(name, Some("small_pool"), &mut pools.small_pool);
        }
        visit("oversize_allocations", None, &mut self.oversize_allocations);
        visit("oversize_segments", None, &mut self.oversize_segments);
    }
}

impl serde::Serialize for MemoryStats {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_map().serialize(serializer)
    }
}
