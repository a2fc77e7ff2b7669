//! What appeared since a mark, and is still alive.

use oomph_memory::units::{MIB, counted, format_size};
use oomph_memory::{DeviceState, HostMemory};

use crate::analysis::lines::{LineUse, by_line};
use crate::render::document::Document;
use crate::words::lines;
use crate::words::report::Report;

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
    /// Lists what is alive in `now` and was made once the device had seen `allocations` requests.
    /// `host` is that of the mark and that of now.
    pub fn new(allocations: u64, now: &DeviceState, host: [HostMemory; 2]) -> Self {
        let lines = by_line(now.live_blocks().filter(|block| block.serial >= allocations));
        Self {
            new_bytes: lines.iter().map(|line| line.bytes).sum(),
            lines,
            new_host_bytes: host[1].in_use().saturating_sub(host[0].in_use()),
        }
    }
}

impl Report for SinceMark {
    fn document(&self) -> Document {
        let (bytes, tensors) =
            (format_size(self.new_bytes), self.lines.iter().map(|line| line.blocks).sum());
        let document = match tensors {
            0 => Document::new(
                "Nothing that was allocated on the device since the mark is still alive.",
            ),
            _ => Document::new(format!(
                "Still alive since the mark: {bytes} in {}.",
                counted(tensors, "tensor")
            )),
        };
        let document = document.table(lines::table("size", &self.lines, lines::MAX_ROWS));
        // Running cells takes a little by itself.
        if self.new_host_bytes < MIB {
            return document;
        }
        document.paragraph(format!(
            "Host memory in use has grown by {}.",
            format_size(self.new_host_bytes)
        ))
    }
}
