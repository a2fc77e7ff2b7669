//! Reads PyTorch's memory snapshots.

mod frame;
mod pickle;
mod read;
mod stack;

use oomph_memory::{Action, AllocatorConfig, DeviceRecording, InvalidInput};

/// A recording from `torch.cuda.memory._dump_snapshot`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// The devices that hold memory or have a trace.
    pub devices: Vec<DeviceRecording>,
    /// The options that the run used, in the syntax of `PYTORCH_CUDA_ALLOC_CONF`.
    pub settings: String,
}

impl Snapshot {
    /// The options that one of its devices ran under.
    pub(crate) fn config_of(
        &self,
        recording: &DeviceRecording,
    ) -> Result<AllocatorConfig, InvalidInput> {
        let mut config: AllocatorConfig = self.settings.parse()?;
        // The segments outrank the settings: a platform may lack the option that was asked for.
        config.expandable = match recording.trace.iter().rfind(|entry| entry.action.is_growth()) {
            Some(entry) => entry.action == Action::SegmentMap,
            None => recording.segments.iter().any(|segment| segment.is_expandable),
        };
        Ok(config)
    }
}
