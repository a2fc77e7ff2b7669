//! What emptying the cache gave back, and what pins the rest.

use oomph_memory::units::format_size;
use oomph_memory::{BlockState, DeviceState};

use crate::analysis::lines::{LineUse, by_line};
use crate::render::document::Document;
use crate::words::lines;
use crate::words::report::Report;

/// The answer of `:empty_cache`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct CacheRelease {
    /// What went back to the driver.
    pub released_bytes: u64,
    /// What live tensors hold, which emptying the cache never touches.
    pub allocated_bytes: u64,
    /// What stays cached, because it shares a segment with a live tensor.
    pub pinned_bytes: u64,
    /// The tensors in those segments.
    pub pinned_by: Vec<LineUse>,
}

impl CacheRelease {
    /// Describes a device just after it released `released_bytes`.
    pub fn new(released_bytes: u64, after: &DeviceState) -> Self {
        let pinned = after
            .segments
            .iter()
            .filter(|segment| segment.blocks.iter().any(|block| block.state == BlockState::Free));
        let allocated_bytes = after.stats.allocated_bytes.all.current;
        Self {
            released_bytes,
            allocated_bytes,
            pinned_bytes: after.stats.reserved_bytes.all.current - allocated_bytes,
            pinned_by: by_line(pinned.flat_map(|segment| segment.occupied())),
        }
    }
}

impl Report for CacheRelease {
    fn document(&self) -> Document {
        let document = Document::new(format!(
            "Released {} to the driver. Live tensors still hold {}.",
            format_size(self.released_bytes),
            format_size(self.allocated_bytes)
        ));
        if self.pinned_bytes == 0 {
            return document;
        }
        let pinned = format_size(self.pinned_bytes);
        document
            .paragraph(format!(
                "{pinned} stays cached, because it shares segments with these tensors:"
            ))
            .table(lines::table("size", &self.pinned_by, lines::MAX_ROWS))
    }
}
