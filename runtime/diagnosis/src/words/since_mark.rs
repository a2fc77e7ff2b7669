//! The memory that appeared since a mark, in words.

use oomph_memory::units::{MIB, counted, format_size};

use crate::analysis::lines::total_blocks;
use crate::analysis::since_mark::SinceMark;
use crate::render::document::Document;
use crate::words::lines::{self, MAX_ROWS};
use crate::words::report::Report;

/// Running cells takes a little of the host by itself, so less growth than this goes unmentioned.
const LEAST_HOST_GROWTH: u64 = MIB;

impl Report for SinceMark {
    fn document(&self) -> Document {
        let conclusion = match total_blocks(&self.lines) {
            0 => "Nothing that was allocated on the device since the mark is still alive.".into(),
            tensors => format!(
                "Still alive since the mark: {} in {}.",
                format_size(self.new_bytes),
                counted(tensors, "tensor")
            ),
        };
        let mut document =
            Document::new(conclusion).table(lines::table("size", &self.lines, MAX_ROWS));
        if self.new_host_bytes >= LEAST_HOST_GROWTH {
            let growth = format_size(self.new_host_bytes);
            document = document.paragraph(format!("Host memory in use has grown by {growth}."));
        }
        document
    }
}
