//! Devices, and which one is current.

mod failure;
#[cfg(test)]
mod injection;
pub(crate) mod last_failure;
mod spec;

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Once, OnceLock};

use oomph_diagnosis::{LiveRefusal, MemoryKind, OutOfMemory};
use oomph_kernels::cuda::{self, GpuInfo};
use oomph_kernels::{Backend, Buffer, DeviceMemory};
use oomph_memory::{
    AllocatorConfig, Card, DriverMemory, HostMemory, Ledger, MemoryStats, Origin, Phase, Role,
};

use crate::tensor::lock;
use crate::{Error, ErrorKind, context};
use spec::Kind;
pub(crate) use spec::Spec;

/// The devices that were asked for by name.
static SHARED: Mutex<Vec<Device>> = Mutex::new(Vec::new());
static CURRENT: Mutex<Option<Device>> = Mutex::new(None);

/// A back end with its own allocator and ledger. Clones are the same device.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    spec: Spec,
    gpu: Option<GpuInfo>,
    memory: Arc<DeviceMemory>,
    workspace_bytes: usize,
    /// PyTorch runs backward on another thread, for which cuBLAS keeps a second workspace.
    workspaces: [OnceLock<Buffer>; 2],
    /// For a simulated card, where its tensors go on the host.
    simulated_host: OnceLock<Device>,
    launchers: Mutex<failure::Launchers>,
    /// The number of allocations so far, and the host, at the last mark.
    mark: Mutex<Option<(u64, HostMemory)>>,
    no_values_notice: Once,
    /// Whether an error has said that its GPU met a fatal one.
    reported_lost: AtomicBool,
}

impl Device {
    /// A new, empty device that shares nothing with any other.
    ///
    /// The name is `cuda`, `cuda:N`, `cpu` or `sim`, then a card or a size, then any of `capacity=`,
    /// `context=` and `workspace=` with a size: `cuda gtx1080`, `cpu 2GiB`, `sim t4 context=1GiB`.
    pub fn new(name: &str) -> Result<Self, Error> {
        Self::open(name.parse()?)
    }

    /// A new, empty device of the same name and allocator options, for a trial run.
    #[track_caller]
    pub fn fresh(&self) -> Self {
        let device = Self::open(self.0.spec.clone()).unwrap_or_else(|error| error.raise());
        device.memory().configure(self.allocator());
        device
    }

    /// A new simulated card with the room and the allocator options that this device has, or with no
    /// limit.
    #[track_caller]
    pub(crate) fn simulated_twin(&self, is_unlimited: bool) -> Self {
        let (driver, reserved) = (self.driver_memory(), self.stats().reserved_bytes.all.current);
        let outside = driver.outside(reserved);
        let workspace = self.0.workspace_bytes as u64;
        let spec = self.0.spec.simulated([driver.capacity, outside, workspace], is_unlimited);
        let device = Self::open(spec).unwrap_or_else(|error| error.raise());
        device.memory().configure(self.allocator());
        device
    }

    pub(crate) fn driver_memory(&self) -> DriverMemory {
        self.0.memory.inspect(Ledger::driver_memory)
    }

    pub(crate) fn stats(&self) -> MemoryStats {
        self.0.memory.inspect(|ledger| ledger.stats().clone())
    }

    fn open(spec: Spec) -> Result<Self, Error> {
        let (name, config) = (spec.to_string(), AllocatorConfig::from_env()?);
        let (memory, gpu) = match (spec.kind, spec.card.as_ref()) {
            (Kind::Sim, Some(card)) => (DeviceMemory::sim(name, card, config), None),
            (Kind::Cuda(index), card) => {
                let opened = DeviceMemory::cuda(name, index, card, config);
                let (memory, gpu) =
                    opened.map_err(|problem| Error::new(ErrorKind::Device, problem))?;
                (memory, Some(gpu))
            }
            (_, card) => (DeviceMemory::cpu(name, card, config), None),
        };
        let is_hopper = gpu.as_ref().is_some_and(|gpu| gpu.architecture == 90);
        Ok(Self(Arc::new(Shared {
            workspace_bytes: spec.workspace.unwrap_or(Card::workspace_for(is_hopper)) as usize,
            spec,
            gpu,
            memory,
            workspaces: Default::default(),
            simulated_host: OnceLock::new(),
            launchers: Mutex::default(),
            mark: Mutex::new(None),
            no_values_notice: Once::new(),
            reported_lost: AtomicBool::new(false),
        })))
    }

    /// The process's one device of this name, which is also the one that `:device` selects.
    pub fn shared(name: &str) -> Result<Self, Error> {
        let spec: Spec = name.parse()?;
        let mut devices = lock(&SHARED);
        if let Some(device) = devices.iter().find(|device| device.0.spec == spec) {
            return Ok(device.clone());
        }
        let device = Self::open(spec)?;
        devices.push(device.clone());
        Ok(device)
    }

    /// The host.
    #[track_caller]
    pub fn cpu() -> Self {
        Self::shared("cpu").unwrap_or_else(|error| error.raise())
    }

    /// Where [`Tensor::cpu`](crate::Tensor::cpu) moves its tensors. A simulated card has a simulated
    /// host of its own, and a device that computes on the host is its own.
    #[track_caller]
    pub fn host(&self) -> Self {
        match self.0.spec.kind {
            _ if self.is_host() => self.clone(),
            Kind::Sim => {
                let open =
                    || Self::open(Spec::simulated_host()).unwrap_or_else(|error| error.raise());
                self.0.simulated_host.get_or_init(open).clone()
            }
            _ => Self::cpu(),
        }
    }

    pub(crate) fn memory_kind(&self) -> MemoryKind {
        if self.is_host() { MemoryKind::Host } else { MemoryKind::Gpu }
    }

    pub(crate) fn is_host(&self) -> bool {
        self.0.spec.is_host()
    }

    /// The device on which this thread makes new tensors.
    pub fn current() -> Self {
        let chosen = context::read(|context| context.device.clone());
        chosen.or_else(|| lock(&CURRENT).clone()).unwrap_or_else(Self::first_choice)
    }

    /// `cuda` where a GPU answers, and else `cpu`.
    fn first_choice() -> Self {
        let gpu = cuda::gpus().ok().and_then(|_| {
            let notice = |error: &Error| {
                eprintln!("Note: computing on the CPU, because the GPU cannot be used.\n{error}")
            };
            Self::shared("cuda").inspect_err(notice).ok()
        });
        let device = gpu.unwrap_or_else(Self::cpu);
        lock(&CURRENT).get_or_insert(device).clone()
    }

    /// Waits until it has done all that was asked, as timing needs. A GPU works behind the program.
    #[track_caller]
    pub fn synchronize(&self) {
        self.unwrap("synchronize", self.backend().synchronize());
    }

    /// The name of the real GPU behind it, such as `NVIDIA H100 80GB HBM3`.
    pub fn gpu_name(&self) -> Option<&str> {
        self.0.gpu.as_ref().map(|gpu| gpu.name.as_str())
    }

    /// The size of each request since the last call, negative where a block was freed. The first
    /// call starts the recording.
    #[doc(hidden)]
    pub fn take_requests(&self) -> Vec<i64> {
        use oomph_memory::Action;
        let requests =
            self.0.memory.take_trace().into_iter().filter_map(|entry| match entry.action {
                Action::Alloc => Some(entry.size as i64),
                Action::FreeRequested => Some(-(entry.size as i64)),
                _ => None,
            });
        requests.collect()
    }

    /// Runs `body` with this as the current device. Other threads do not notice.
    pub fn scope<T>(&self, body: impl FnOnce() -> T) -> T {
        let _device = context::set(|context| &mut context.device, Some(self.clone()));
        body()
    }

    /// The card that it simulates or is capped to.
    pub fn card(&self) -> Option<&Card> {
        self.0.spec.card.as_ref()
    }

    /// Whether its tensors have shapes and no values.
    pub fn is_simulated(&self) -> bool {
        !self.0.memory.backend().holds_values()
    }

    /// The options of its allocator.
    pub fn allocator(&self) -> AllocatorConfig {
        self.0.memory.inspect(|ledger| ledger.config().clone())
    }

    /// A trial keeps its own card, and leaves the process's device alone.
    pub(crate) fn make_current(&self) {
        if !crate::trial::is_running() {
            *lock(&CURRENT) = Some(self.clone());
        }
    }

    /// The process's current device, if one was chosen.
    #[cfg(feature = "cells")]
    pub(crate) fn chosen() -> Option<Self> {
        lock(&CURRENT).clone()
    }

    /// Every device that was asked for by name.
    #[cfg(feature = "cells")]
    pub(crate) fn all_shared() -> Vec<Self> {
        lock(&SHARED).clone()
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        self.0.memory.backend()
    }

    pub(crate) fn memory(&self) -> &Arc<DeviceMemory> {
        &self.0.memory
    }

    /// cuBLAS's workspace, which the first matrix product allocates.
    pub(crate) fn workspace(&self, operation: &'static str) -> Option<&Buffer> {
        let bytes = self.0.workspace_bytes;
        let in_backward = context::read(|context| context.phase == Phase::Backward);
        (bytes > 0).then(|| {
            self.0.workspaces[usize::from(in_backward)].get_or_init(|| {
                let mut origin = context::origin(operation);
                (origin.shape, origin.dtype, origin.role) = (vec![bytes], "u8", Role::Workspace);
                self.allocate(bytes, origin)
            })
        })
    }

    pub(crate) fn allocate(&self, bytes: usize, origin: Origin) -> Buffer {
        #[cfg(test)]
        let bytes = injection::request(bytes);
        let operation = origin.operation;
        self.0.memory.allocate(bytes, origin).unwrap_or_else(|refused| {
            // A GPU that has met a fatal error refuses memory too.
            self.unwrap(operation, self.backend().synchronize());
            let (state, history) =
                self.0.memory.inspect(|ledger| (ledger.state(), ledger.history()));
            let live =
                LiveRefusal { refused: *refused, memory: self.memory_kind(), state, history };
            let report = Box::new(OutOfMemory::new(live));
            last_failure::remember(self, &report);
            Error::from(report).raise()
        })
    }

    pub(crate) fn mark(&self) -> Option<(u64, HostMemory)> {
        *lock(&self.0.mark)
    }

    pub(crate) fn set_mark(&self, host: HostMemory) {
        *lock(&self.0.mark) = Some((self.0.memory.inspect(Ledger::allocations), host));
    }

    pub(crate) fn notice_no_values(&self) {
        if crate::trial::is_running() {
            return;
        }
        self.0.no_values_notice.call_once(|| {
            eprintln!("Note: tensors on {self} have shapes and no values, so `item()` gives NaN.");
        });
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.spec.fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
