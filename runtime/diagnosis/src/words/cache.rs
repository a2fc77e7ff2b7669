//! The answer of `:empty_cache` in words.

use oomph_memory::units::format_size;

use crate::analysis::cache::CacheRelease;
use crate::render::document::Document;
use crate::words::lines::{self, MAX_ROWS};
use crate::words::report::Report;

impl Report for CacheRelease {
    fn document(&self) -> Document {
        let released = format_size(self.released_bytes);
        let allocated = format_size(self.allocated_bytes);
        let document = Document::new(format!(
            "Released {released} to the driver. Live tensors still hold {allocated}."
        ));
        if self.pinned_bytes == 0 {
            return document;
        }

        let pinned = format_size(self.pinned_bytes);
        document
            .paragraph(format!(
                "{pinned} stays cached, because it shares segments with these tensors:"
            ))
            .table(lines::table("size", &self.pinned_by, MAX_ROWS))
    }
}
