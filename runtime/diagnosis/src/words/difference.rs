//! The changes from one snapshot to another, in words.

use oomph_memory::InvalidInput;
use oomph_memory::units::format_size;

use crate::analysis::difference::{ComparedDevice, DeviceDifference, Difference};
use crate::render::document::{Document, Table};
use crate::words::change::{self, signed_size};
use crate::words::comparison::more_or_less;
use crate::words::lines::place;
use crate::words::recorded::{Recorded, RecordedDevice};
use crate::words::report::Report;

impl Difference {
    /// Compares the reports on two snapshots. Devices are matched by index, but two snapshots of
    /// one device each, such as two ranks', match anyway.
    pub fn new(first: &Recorded, second: &Recorded) -> Result<Self, InvalidInput> {
        let first: Vec<ComparedDevice<'_>> = first.devices.iter().map(figures_of).collect();
        let second: Vec<ComparedDevice<'_>> = second.devices.iter().map(figures_of).collect();
        let difference = Self::between(&first, &second);
        if difference.devices.is_empty() {
            return Err(InvalidInput::new("the two snapshots have no GPU in common"));
        }
        Ok(difference)
    }
}

fn figures_of(device: &RecordedDevice) -> ComparedDevice<'_> {
    let has_trace = device.allocations > 0;
    ComparedDevice {
        index: device.device,
        allocated_at_dump: device.allocated_at_dump,
        reserved_at_dump: device.reserved_at_dump,
        peak_allocated: device.peak_allocated,
        peak_reserved: device.peak_reserved,
        ooms: device.ooms,
        at_dump: &device.at_dump,
        at_peak: has_trace.then_some(&device.alive),
    }
}

impl Report for Difference {
    fn document(&self) -> Document {
        let mut document = Document::default();
        for device in &self.devices {
            document = document.followed_by(device.document());
        }
        document
    }
}

impl DeviceDifference {
    fn document(&self) -> Document {
        let mut document = Document::new(self.conclusion())
            .table(self.totals_table())
            .table(change::table("at the end", &self.lines));
        if self.lines_at_peak != self.lines {
            document = document.table(change::table("at the peak", &self.lines_at_peak));
        }
        document
    }

    fn conclusion(&self) -> String {
        let mut conclusion = format!(
            "On GPU {}, tensors hold {} at the end of the second snapshot, and {} at its peak.",
            self.device,
            more_or_less(self.allocated_at_dump),
            more_or_less(self.peak_allocated),
        );
        if let Some(largest) = self.largest_change() {
            let size = signed_size(largest.bytes);
            let line = place(largest.site.as_ref());
            conclusion += &format!(" The largest change is {size} at {line}.");
        }
        conclusion
    }

    fn totals_table(&self) -> Table {
        let mut table = Table::new(&["", ">first", ">second", ">change"]);
        for (name, [first, second]) in [
            ("allocated at the end", self.allocated_at_dump),
            ("reserved at the end", self.reserved_at_dump),
            ("peak allocated", self.peak_allocated),
            ("peak reserved", self.peak_reserved),
        ] {
            let change = signed_size(second as i64 - first as i64);
            table.row([name.into(), format_size(first), format_size(second), change]);
        }

        let [first_failures, second_failures] = self.ooms;
        if first_failures > 0 || second_failures > 0 {
            table.row(["failures".into(), first_failures.to_string(), second_failures.to_string()]);
        }
        table
    }
}
