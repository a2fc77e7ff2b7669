//! A snapshot that we wrote.

use std::path::Path;

use super::{Document, Report};
use crate::Ledger;
use crate::snapshot::Action;
use crate::units::{counted, format_size};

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
    /// The content of a ledger's snapshot, and what to say once that is in `file`.
    #[doc(hidden)]
    pub fn prepare(ledger: &Ledger, device: String, file: &Path) -> (Vec<u8>, Self) {
        let (recording, allocations_cut) = ledger.recording();
        let bytes = recording.to_pickle(ledger.config());
        let allocations = recording.count(|action| action == Action::Alloc);
        let (file, file_bytes) = (file.display().to_string(), bytes.len() as u64);
        (bytes, Self { device, file, file_bytes, allocations, allocations_cut })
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
