//! The answer of `:memory_summary` in words.

use oomph_memory::units::format_size;
use oomph_memory::{HostMemory, Role};

use crate::analysis::roles::largest_role;
use crate::analysis::summary::{DeviceKind, MemorySummary};
use crate::render::document::{Document, Table};
use crate::words::host::host_sentence;
use crate::words::report::Report;
use crate::words::stats_table;

impl Report for MemorySummary {
    fn document(&self) -> Document {
        let mut document = Document::new(self.conclusion()).table(self.uses_table());
        if self.device_kind == DeviceKind::PlainGpu {
            document = document.paragraph(self.why_the_driver_counts_more());
        }
        document = document.paragraph(format!(
            "The peak was {} allocated and {} reserved. {}",
            format_size(self.stats.allocated_bytes.all.peak),
            format_size(self.stats.reserved_bytes.all.peak),
            host_sentence(&self.host)
        ));
        if self.is_full {
            document = document.verbatim(stats_table::render(&self.device, &self.stats));
        }
        document
    }
}

impl MemorySummary {
    /// What can be said of a process that uses no card.
    #[doc(hidden)]
    pub fn of_the_host_alone(host: &HostMemory) -> Document {
        Document::new(format!("No GPU is in use. {}", host_sentence(host)))
    }

    fn conclusion(&self) -> String {
        let device = &self.device;
        let capacity = format_size(self.capacity_bytes);
        let Some((role, role_bytes)) = largest_role(&self.roles) else {
            return format!("Nothing is allocated on {device}, which has {capacity}.");
        };
        let allocated = self.stats.allocated_bytes.all.current;
        format!(
            "{} of {capacity} is allocated on {device} ({}). The largest part is {role}, with {}.",
            format_size(allocated),
            percent(self.share_of_capacity(allocated)),
            format_size(role_bytes)
        )
    }

    /// Accounts for all of the device's capacity.
    fn uses_table(&self) -> Table {
        let mut table = Table::new(&["use", ">size", ">share"]);
        let mut add_use = |name: &str, bytes: u64| {
            let share = self.share_of_capacity(bytes);
            table.row_with_bar([name.into(), format_size(bytes), percent(share)], share);
        };
        for (&role, &bytes) in &self.roles {
            // An empty row for cuBLAS would only puzzle those whose device has no cuBLAS.
            if role != Role::Workspace || bytes > 0 {
                add_use(&role.to_string(), bytes);
            }
        }
        add_use("cached", self.cached_bytes());
        if self.outside_allocator_bytes > 0 {
            add_use("outside this allocator", self.outside_allocator_bytes);
        }
        add_use("free", self.free_bytes);
        table
    }

    fn why_the_driver_counts_more(&self) -> String {
        format!(
            "The driver counts {} as used, which is about what `nvidia-smi` shows: {} allocated, {} cached, and {} outside this allocator. \
             That last part is CUDA's context, its libraries and any other process.",
            format_size(self.capacity_bytes - self.free_bytes),
            format_size(self.stats.allocated_bytes.all.current),
            format_size(self.cached_bytes()),
            format_size(self.outside_allocator_bytes)
        )
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
