//! What changed from one snapshot to another.

use oomph_memory::InvalidInput;
use oomph_memory::units::format_size;

use crate::analysis::change::{LineChange, between};
use crate::render::document::{Document, Table};
use crate::words::change;
use crate::words::change::signed_size;
use crate::words::lines::place;
use crate::words::recorded::Recorded;
use crate::words::recorded::RecordedDevice;
use crate::words::report::Report;

/// The answer of `oomph explain` for two snapshots.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The devices that both have.
    pub devices: Vec<DeviceDifference>,
}

/// One device in two snapshots. Each pair has the first one's figure first.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct DeviceDifference {
    /// Its index in the second snapshot.
    pub device: u64,
    /// The bytes in live blocks when each was saved.
    pub allocated_at_dump: [u64; 2],
    /// The bytes taken from the driver then.
    pub reserved_at_dump: [u64; 2],
    /// The most bytes in live blocks.
    pub peak_allocated: [u64; 2],
    /// The most bytes taken from the driver.
    pub peak_reserved: [u64; 2],
    /// How many requests failed.
    pub ooms: [u64; 2],
    /// What changed among the live blocks when each was saved, the most first.
    pub lines: Vec<LineChange>,
    /// The same at each one's failure or peak. It is empty unless both have a trace.
    pub lines_at_peak: Vec<LineChange>,
}

fn change_of([before, after]: [u64; 2]) -> i64 {
    after as i64 - before as i64
}

fn in_words(pair: [u64; 2]) -> String {
    match change_of(pair) {
        0 => "the same".into(),
        change => format!(
            "{} {}",
            format_size(change.unsigned_abs()),
            if change > 0 { "more" } else { "less" }
        ),
    }
}

impl DeviceDifference {
    fn new(pair: [&RecordedDevice; 2]) -> Self {
        let [before, after] = pair;
        let are_traced = pair.iter().all(|device| device.allocations > 0);
        Self {
            device: after.device,
            allocated_at_dump: pair.map(|it| it.allocated_at_dump),
            reserved_at_dump: pair.map(|it| it.reserved_at_dump),
            peak_allocated: pair.map(|it| it.peak_allocated),
            peak_reserved: pair.map(|it| it.peak_reserved),
            ooms: pair.map(|it| it.ooms),
            lines: between(&before.at_dump.lines, &after.at_dump.lines),
            lines_at_peak: if are_traced {
                between(&before.alive.lines, &after.alive.lines)
            } else {
                Vec::new()
            },
        }
    }

    fn document(&self) -> Document {
        let (at_end, at_peak) = (self.lines.first(), self.lines_at_peak.first());
        let largest = at_peak
            .into_iter()
            .chain(at_end)
            .filter(|it| it.site.is_some())
            .max_by_key(|it| it.bytes.abs());
        let largest = largest.map(|it| {
            format!(
                " The largest change is {} at {}.",
                signed_size(it.bytes),
                place(it.site.as_ref())
            )
        });
        let conclusion = format!(
            "On GPU {}, tensors hold {} at the end of the second snapshot, and {} at its peak.{}",
            self.device,
            in_words(self.allocated_at_dump),
            in_words(self.peak_allocated),
            largest.unwrap_or_default()
        );
        let mut table = Table::new(&["", ">first", ">second", ">change"]);
        for (name, pair) in [
            ("allocated at the end", self.allocated_at_dump),
            ("reserved at the end", self.reserved_at_dump),
            ("peak allocated", self.peak_allocated),
            ("peak reserved", self.peak_reserved),
        ] {
            table.row([
                name.into(),
                format_size(pair[0]),
                format_size(pair[1]),
                signed_size(change_of(pair)),
            ]);
        }
        if self.ooms != [0, 0] {
            table.row(["failures".into(), self.ooms[0].to_string(), self.ooms[1].to_string()]);
        }
        let document =
            Document::new(conclusion).table(table).table(change::table("at the end", &self.lines));
        match self.lines_at_peak == self.lines {
            true => document,
            false => document.table(change::table("at the peak", &self.lines_at_peak)),
        }
    }
}

impl Difference {
    /// Devices are matched by index. Two snapshots of one device each, such as two ranks', match anyway.
    pub fn new(first: &Recorded, second: &Recorded) -> Result<Self, InvalidInput> {
        let are_single = first.devices.len() == 1 && second.devices.len() == 1;
        let pairs = second.devices.iter().filter_map(|after| {
            Some([
                first.devices.iter().find(|before| are_single || before.device == after.device)?,
                after,
            ])
        });
        let devices = Vec::from_iter(pairs.map(DeviceDifference::new));
        if devices.is_empty() {
            return Err(InvalidInput::new("the two snapshots have no GPU in common"));
        }
        Ok(Self { devices })
    }
}

impl Report for Difference {
    fn document(&self) -> Document {
        self.devices
            .iter()
            .map(DeviceDifference::document)
            .fold(Document::default(), Document::followed_by)
    }
}
