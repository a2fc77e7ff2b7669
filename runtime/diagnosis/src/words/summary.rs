//! How full a device is, and with what.

use std::collections::BTreeMap;

use oomph_memory::units::format_size;
use oomph_memory::{DeviceState, HostMemory, MemoryStats, Role};

use crate::analysis::breakdown::by_role;
use crate::render::document::{Document, Table};
use crate::words::host::host_sentence;
use crate::words::report::Report;
use crate::words::stats_table;

/// The answer of `:memory_summary`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct MemorySummary {
    /// The device's name.
    pub device: String,
    /// All the memory that it has.
    pub capacity_bytes: u64,
    /// What the driver could still grant.
    pub free_bytes: u64,
    /// What the context, libraries and other processes hold.
    pub outside_allocator_bytes: u64,
    /// The bytes requested for cuBLAS's workspaces, which no tensor uses.
    pub workspace_bytes: u64,
    /// Allocated bytes by what they are used for.
    pub roles: BTreeMap<Role, u64>,
    /// What the process holds on the host.
    #[serde(flatten)]
    pub host: HostMemory,
    /// PyTorch's counters.
    #[serde(flatten)]
    pub stats: MemoryStats,
    #[serde(skip)]
    full: bool,
}

impl MemorySummary {
    /// Sums up a device.
    pub fn new(state: &DeviceState, host: HostMemory) -> Self {
        let workspaces = state.live_blocks().filter(|block| block.origin.role == Role::Workspace);
        Self {
            device: state.device.clone(),
            capacity_bytes: state.driver.capacity,
            free_bytes: state.driver.free,
            outside_allocator_bytes: state.driver.outside(state.stats.reserved_bytes.all.current),
            workspace_bytes: workspaces.map(|block| block.requested_size).sum(),
            roles: by_role(state.live_blocks()),
            host,
            stats: state.stats.clone(),
            full: false,
        }
    }

    /// The same summary, which also shows the table of `torch.cuda.memory_summary()`.
    pub fn full(self) -> Self {
        Self { full: true, ..self }
    }

    /// The allocated bytes that serve one role.
    pub fn bytes_of(&self, role: Role) -> u64 {
        self.roles.get(&role).copied().unwrap_or(0)
    }

    /// The bytes that are reserved but not allocated.
    pub fn cached_bytes(&self) -> u64 {
        self.stats.reserved_bytes.all.current - self.stats.allocated_bytes.all.current
    }

    fn share(&self, bytes: u64) -> f64 {
        bytes as f64 / self.capacity_bytes.max(1) as f64
    }

    /// Says why `nvidia-smi` shows more. A device that is capped to a card has that card's figures.
    fn reconciled(&self, document: Document) -> Document {
        if !self.device.starts_with("cuda") || self.device.contains(' ') {
            return document;
        }
        document.paragraph(format!(
            "The driver counts {} as used, which is about what `nvidia-smi` shows: {} allocated, {} cached, and {} outside this allocator. \
             That last part is CUDA's context, its libraries and any other process.",
            format_size(self.capacity_bytes - self.free_bytes),
            format_size(self.stats.allocated_bytes.all.current),
            format_size(self.cached_bytes()),
            format_size(self.outside_allocator_bytes)
        ))
    }

    fn conclusion(&self) -> String {
        let allocated = self.stats.allocated_bytes.all.current;
        let capacity = format_size(self.capacity_bytes);
        let largest = self.roles.iter().max_by_key(|role| role.1).filter(|role| *role.1 > 0);
        match largest {
            None => format!("Nothing is allocated on {}, which has {capacity}.", self.device),
            Some((role, &bytes)) => format!(
                "{} of {capacity} is allocated on {} ({:.1}%). The largest part is {role}, with {}.",
                format_size(allocated),
                self.device,
                100.0 * self.share(allocated),
                format_size(bytes)
            ),
        }
    }
}

impl Report for MemorySummary {
    fn document(&self) -> Document {
        let mut table = Table::new(&["use", ">size", ">share"]);
        let roles =
            self.roles.iter().filter(|&(&role, &bytes)| role != Role::Workspace || bytes > 0);
        let mut rows: Vec<_> = roles.map(|(role, &bytes)| (role.to_string(), bytes)).collect();
        rows.push(("cached".into(), self.cached_bytes()));
        if self.outside_allocator_bytes > 0 {
            rows.push(("outside this allocator".into(), self.outside_allocator_bytes));
        }
        rows.push(("free".into(), self.free_bytes));
        for (name, bytes) in rows {
            let share = self.share(bytes);
            table.row_with_bar([name, format_size(bytes), format!("{:.1}%", 100.0 * share)], share);
        }
        let document =
            self.reconciled(Document::new(self.conclusion()).table(table)).paragraph(format!(
                "The peak was {} allocated and {} reserved. {}",
                format_size(self.stats.allocated_bytes.all.peak),
                format_size(self.stats.reserved_bytes.all.peak),
                host_sentence(&self.host)
            ));
        if self.full {
            document.verbatim(stats_table::render(&self.device, &self.stats))
        } else {
            document
        }
    }
}
