//! The answer of `oomph explain` for a snapshot.

mod device;
mod failure;
mod omissions;
mod prose;

pub use device::RecordedDevice;
pub use failure::RecordedFailure;

use oomph_memory::InvalidInput;
use oomph_memory::units::{format_size, grouped};

use crate::analysis::evidence::MemoryKind;
use crate::analysis::recorded::RecordedRun;
use crate::analysis::verdict::Verdict;
use crate::render::document::{Document, Section, Table};
use crate::words::report::Report;

/// A size for a table, in which an empty place could be taken for none.
pub(crate) fn size_if_known(bytes: Option<u64>) -> String {
    bytes.map_or("unknown".into(), format_size)
}

/// The answer of `oomph explain` for a snapshot.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Recorded {
    /// The cause of the main device's failure, if it had one.
    pub verdict: Option<Verdict>,
    /// Whose memory it is, which in a snapshot is always a GPU's.
    #[serde(rename = "where")]
    pub memory: MemoryKind,
    /// The device that failed, or else the fullest.
    pub main_device: u64,
    /// The devices that hold memory or have a trace.
    pub devices: Vec<RecordedDevice>,
}

impl Recorded {
    /// Diagnoses every device of a snapshot.
    pub fn new(runs: &[RecordedRun]) -> Result<Self, InvalidInput> {
        let devices: Vec<RecordedDevice> = runs.iter().map(RecordedDevice::new).collect();
        // Among equals the first device wins, and `max_by_key` takes the last.
        let main = devices.iter().rev().max_by_key(|device| {
            (device.has_failed(), device.peak_allocated.unwrap_or(device.allocated_at_dump))
        });
        let Some(main) = main else {
            return Err(InvalidInput::new(
                "the snapshot is empty: nothing had been allocated on any GPU when it was saved",
            ));
        };
        let verdict = match &main.failure {
            Some(failure) => Some(failure.verdict),
            None => main.has_failed().then_some(Verdict::NotEnoughInformation),
        };
        Ok(Self { verdict, memory: MemoryKind::Gpu, main_device: main.device, devices })
    }

    pub(crate) fn main(&self) -> &RecordedDevice {
        let main = self.devices.iter().find(|device| device.device == self.main_device);
        main.expect("it was chosen among them")
    }

    fn others(&self) -> impl Iterator<Item = &RecordedDevice> {
        self.devices.iter().filter(|device| device.device != self.main_device)
    }
}

impl Report for Recorded {
    fn document(&self) -> Document {
        let document = self.main().document();
        if self.devices.len() == 1 {
            return document;
        }
        let mut table = Table::new(&[
            ">also on GPU",
            ">peak allocated",
            ">peak reserved",
            ">growth per step",
            ">failures",
        ]);
        for other in self.others() {
            table.row([
                other.device.to_string(),
                size_if_known(other.peak_allocated),
                size_if_known(other.peak_reserved),
                other
                    .growth
                    .as_ref()
                    .map(|growth| format_size(growth.bytes_per_step))
                    .unwrap_or_default(),
                grouped(other.ooms),
            ]);
        }
        document.table(table).in_section(Section::Explorer, |hint| {
            hint.paragraph("`--gpu N` explains another GPU, and `--html FILE` all of them.")
        })
    }
}
