//! How well the allocator predicted a recording.

use oomph_memory::units::{format_size, grouped};

use crate::render::document::{Document, Table};
use crate::words::report::Report;

/// The answer of `oomph replay`.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Replay {
    /// One entry for each device that holds memory or has a trace.
    pub devices: Vec<DeviceReplay>,
}

/// The replay of one device's trace.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct DeviceReplay {
    /// The device's index.
    pub device: u64,
    /// The blocks that the trace hands out.
    pub allocations: u64,
    /// Those whose address the allocator predicted.
    pub addresses_predicted: u64,
    /// The trace's grants, releases and failures.
    pub segment_events: u64,
    /// Those that the allocator predicted.
    pub segment_events_predicted: u64,
    /// The most bytes in live blocks during the trace.
    pub peak_allocated: u64,
    /// The most bytes taken from the driver during the trace.
    pub peak_reserved: u64,
    /// How often the allocator emptied its cache to ask again.
    pub retries: u64,
    /// How many requests failed.
    pub ooms: u64,
    /// The wrong prediction at which the replay stopped.
    pub first_miss: Option<String>,
}

impl Replay {
    /// Whether every prediction was right.
    pub fn is_exact(&self) -> bool {
        self.devices.iter().all(|device| device.first_miss.is_none())
    }
}

impl Report for Replay {
    fn document(&self) -> Document {
        let total = |figure: fn(&DeviceReplay) -> u64| self.devices.iter().map(figure).sum::<u64>();
        let allocations = total(|device| device.allocations);
        let mut document = Document::new(if !self.is_exact() {
            let predicted = grouped(total(|device| device.addresses_predicted));
            format!(
                "The allocator predicted {predicted} of {} addresses, and then parted from the recording.",
                grouped(allocations)
            )
        } else if allocations == 0 {
            "The snapshot has no allocations to replay, so the figures are those of its final state. \
             To record them, call `torch.cuda.memory._record_memory_history()` before the run."
                .to_owned()
        } else {
            format!(
                "The allocator predicted all {} addresses, every segment event and the final layout.",
                grouped(allocations)
            )
        });
        let mut table = Table::new(&[
            ">device",
            ">addresses",
            ">segment events",
            ">peak allocated",
            ">peak reserved",
            ">retries",
            ">failures",
        ]);
        let of = |predicted, all| format!("{} of {}", grouped(predicted), grouped(all));
        for device in &self.devices {
            table.row([
                device.device.to_string(),
                of(device.addresses_predicted, device.allocations),
                of(device.segment_events_predicted, device.segment_events),
                format_size(device.peak_allocated),
                format_size(device.peak_reserved),
                grouped(device.retries),
                grouped(device.ooms),
            ]);
        }
        document = document.table(table);
        for device in &self.devices {
            if let Some(miss) = &device.first_miss {
                document = document.paragraph(format!(
                    "On device {}, {miss}. Its peaks cover the trace up to there.",
                    device.device
                ));
            }
        }
        document
    }
}
