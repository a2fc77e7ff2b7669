//! How full a device is, and with what.

use std::collections::BTreeMap;

use oomph_memory::{DeviceState, HostMemory, MemoryStats, Role};

use crate::analysis::roles::by_role;

/// Whether a device's figures are those that a GPU's driver gives to other tools too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceKind {
    /// A real GPU, with no card and no setting to change its figures.
    PlainGpu,
    /// The CPU, a simulated card, or a GPU that stands in for another card.
    Other,
}

/// The answer of `:memory_summary`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct MemorySummary {
    /// The device's name.
    pub device: String,
    /// All the memory that the device has.
    pub capacity_bytes: u64,
    /// The bytes that the driver could still grant.
    pub free_bytes: u64,
    /// The bytes that the context, libraries and other processes hold.
    pub outside_allocator_bytes: u64,
    /// The bytes requested for cuBLAS's workspaces, which no tensor uses.
    pub workspace_bytes: u64,
    /// Allocated bytes by what they are used for.
    pub roles: BTreeMap<Role, u64>,
    /// The memory that the process holds on the host.
    #[serde(flatten)]
    pub host: HostMemory,
    /// PyTorch's counters.
    #[serde(flatten)]
    pub stats: MemoryStats,
    /// Whether the report shows all of those counters.
    #[serde(skip)]
    pub(crate) is_full: bool,
    #[serde(skip)]
    pub(crate) device_kind: DeviceKind,
}

impl MemorySummary {
    /// Sums up a device.
    pub fn new(state: &DeviceState, device_kind: DeviceKind, host: HostMemory) -> Self {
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
            is_full: false,
            device_kind,
        }
    }

    /// The same summary, which also shows the table of `torch.cuda.memory_summary()`.
    pub fn full(self) -> Self {
        Self { is_full: true, ..self }
    }

    /// The allocated bytes that serve one role.
    pub fn bytes_of(&self, role: Role) -> u64 {
        self.roles.get(&role).copied().unwrap_or(0)
    }

    /// The bytes that are reserved but not allocated.
    pub fn cached_bytes(&self) -> u64 {
        self.stats.reserved_bytes.all.current - self.stats.allocated_bytes.all.current
    }

    pub(crate) fn share_of_capacity(&self, bytes: u64) -> f64 {
        bytes as f64 / self.capacity_bytes.max(1) as f64
    }
}
