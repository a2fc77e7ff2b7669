//! The facts about a snapshot that the runtime has saved.

use std::path::Path;

use oomph_memory::{Action, DeviceRecording};

/// The answer of `:snapshot`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct SavedSnapshot {
    /// The device's name.
    pub device: String,
    /// The file's path.
    pub file: String,
    /// The file's size.
    pub file_bytes: u64,
    /// The number of blocks that the trace hands out.
    pub allocations: u64,
    /// How many earlier allocations the trace lacks.
    pub allocations_cut: u64,
}

impl SavedSnapshot {
    /// Describes a recording that was written to `file`. Its trace lacks the first
    /// `allocations_cut` allocations.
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
