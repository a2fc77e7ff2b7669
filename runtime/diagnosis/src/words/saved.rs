//! A snapshot that we wrote.

use std::path::Path;

use oomph_memory::units::{counted, format_size};
use oomph_memory::{Action, DeviceRecording};

use crate::render::document::Document;
use crate::words::report::Report;

/// The answer of `:snapshot`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct SavedSnapshot {
    /// The device's name.
    pub device: String,
    /// The file.
    pub file: String,
    /// Its size.
    pub file_bytes: u64,
    /// The blocks that its trace hands out.
    pub allocations: u64,
    /// How many earlier ones the trace lacks.
    pub allocations_cut: u64,
}

impl SavedSnapshot {
    /// Describes a recording that was written to `file`. Its trace lacks the first `allocations_cut`
    /// allocations.
    #[doc(hidden)]
    pub fn new(
        device: String,
        file: &Path,
        file_bytes: u64,
        recording: &DeviceRecording,
        allocations_cut: u64,
    ) -> Self {
        let allocations = recording.count(|action| action == Action::Alloc);
        Self { device, file: file.display().to_string(), file_bytes, allocations, allocations_cut }
    }
}

impl Report for SavedSnapshot {
    fn document(&self) -> Document {
        let Self { device, file, .. } = self;
        let (allocations, size) =
            (counted(self.allocations, "allocation"), format_size(self.file_bytes));
        let document =
            Document::new(format!("Saved {device} with {allocations} to `{file}`, in {size}."));
        let document = match self.allocations_cut {
            0 => document,
            cut => document.paragraph(format!(
                "The trace lacks the first {}: the history is bounded, and starts again when the allocator's options change.",
                counted(cut, "allocation")
            )),
        };
        document.paragraph("`:explain` and `:replay` read it, and so does PyTorch's viewer at pytorch.org/memory_viz.")
    }
}
