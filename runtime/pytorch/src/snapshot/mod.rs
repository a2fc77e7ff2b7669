//! Reads PyTorch's memory snapshots.
//!
//! `tree` parses the file into plain values, and `read` takes the segments and the traces from
//! those. `stack` and `frame` tell from a call stack who asked for a block.

mod frame;
mod names;
mod omissions;
mod owner;
mod read;
mod settings;
mod signature;
mod stack;
mod tree;

use std::collections::BTreeMap;
use std::io::Read;

pub use names::{intern, printable};
use oomph_diagnosis::Omissions;
use oomph_memory::{Action, AllocatorConfig, DeviceRecording, InvalidInput, TieBreak};

use crate::snapshot::omissions::mend;
use crate::snapshot::tree::Tree;

/// A recording from `torch.cuda.memory._dump_snapshot`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// The devices that hold memory or have a trace.
    pub devices: Vec<DeviceRecording>,
    /// The options that the run used, in the syntax of `PYTORCH_CUDA_ALLOC_CONF`.
    pub settings: String,
    /// When its last request failed, in microseconds since 1970, where it records that.
    pub last_failure_us: Option<u64>,
    /// The order among equal blocks that its version of PyTorch suggests.
    pub(crate) likeliest_tie_break: TieBreak,
    /// What each device's trace left out as it was recorded, by the device's index.
    omissions: BTreeMap<u64, Omissions>,
}

impl Snapshot {
    /// Reads a snapshot pickle. Nothing in it is executed, and one that names a class is refused.
    pub fn from_pickle(bytes: &[u8]) -> Result<Self, InvalidInput> {
        Self::read(&Tree::from_pickle(bytes)?, bytes.len())
    }

    /// Reads a snapshot that was saved with `json.dump`, in UTF-8.
    pub fn from_json(reader: impl Read) -> Result<Self, InvalidInput> {
        let mut texts = Vec::new();
        let (tree, file_size) = Tree::from_json(reader, &mut texts)?;
        Self::read(&tree, file_size)
    }

    /// Whether a file that starts with these bytes is a snapshot in JSON, and no other JSON.
    pub fn is_json(head: &[u8]) -> bool {
        signature::starts_json_snapshot(head)
    }

    fn read(tree: &Tree<'_>, file_size: usize) -> Result<Self, InvalidInput> {
        let root = tree.root();
        let mut snapshot = Self {
            settings: settings::read(root),
            last_failure_us: read::last_failure_us(root),
            likeliest_tie_break: settings::likeliest_tie_break(root),
            ..Self::default()
        };
        for mut recording in read::devices(root, file_size)? {
            let config = snapshot.config_of(&recording).unwrap_or_default();
            snapshot.omissions.insert(recording.device, mend(&mut recording, &config));
            snapshot.devices.push(recording);
        }
        Ok(snapshot)
    }

    /// The kinds of event that the trace of one of its devices left out.
    pub(crate) fn omissions_of(&self, recording: &DeviceRecording) -> Omissions {
        self.omissions.get(&recording.device).cloned().unwrap_or_default()
    }

    /// The options that one of its devices ran under.
    pub(crate) fn config_of(
        &self,
        recording: &DeviceRecording,
    ) -> Result<AllocatorConfig, InvalidInput> {
        let mut config: AllocatorConfig = self.settings.parse()?;
        // The segments outrank the settings: a platform may lack the option that was asked for.
        let last_grant = recording.trace.iter().rfind(|entry| entry.action.is_growth());
        config.expandable = match last_grant {
            Some(grant) => grant.action == Action::SegmentMap,
            None => recording.segments.iter().any(|segment| segment.is_expandable),
        };
        Ok(config)
    }
}
