//! The memory that appeared since a mark, and is still alive.

use oomph_memory::{DeviceState, HostMemory};

use crate::analysis::lines::{LineUse, by_line, total_bytes};

/// The answer of `:leak_check` after `:mark`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct SinceMark {
    /// The bytes that were allocated since the mark and are still alive.
    pub new_bytes: u64,
    /// The lines that made them, the most bytes first.
    pub lines: Vec<LineUse>,
    /// By how much the heap and the tensors on the host have grown.
    pub new_host_bytes: u64,
}

impl SinceMark {
    /// Lists the blocks that are alive `now` and were made after the device's first `allocations`.
    /// `host` has the host's memory at the mark, and then its memory now.
    pub fn new(allocations: u64, now: &DeviceState, host: [HostMemory; 2]) -> Self {
        let [host_at_mark, host_now] = host;
        let lines = by_line(now.live_blocks().filter(|block| block.serial >= allocations));
        Self {
            new_bytes: total_bytes(&lines),
            lines,
            new_host_bytes: host_now.in_use().saturating_sub(host_at_mark.in_use()),
        }
    }
}
