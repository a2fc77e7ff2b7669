//! A device: a back end together with the ledger of its memory.

use std::sync::Arc;

use oomph_memory::units::format_size;
use oomph_memory::{AllocatorConfig, Capped, Card, Ledger, Mark, Origin, Refused, TraceEntry};

use crate::backend::Backend;
use crate::buffer::{Buffer, Pool};
use crate::cpu::Cpu;
use crate::cuda::{Cuda, GpuInfo};
use crate::sim::Sim;

/// A back end together with the ledger of its memory.
pub struct DeviceMemory {
    pool: Arc<Pool>,
    backend: Arc<dyn Backend>,
}

impl DeviceMemory {
    /// Host memory, limited to what is available now and to what a card leaves for tensors.
    pub fn cpu(name: String, card: Option<&Card>, config: AllocatorConfig) -> Arc<Self> {
        Self::new(name, Arc::new(Cpu::default()), card, config)
    }

    /// The memory of a GPU, limited to what a card leaves for tensors.
    /// An error says what is missing.
    pub fn cuda(
        name: String,
        index: usize,
        card: Option<&Card>,
        config: AllocatorConfig,
    ) -> Result<(Arc<Self>, GpuInfo), String> {
        let backend = Cuda::open(index)?;
        let gpu = backend.info().clone();
        if let Some(card) = card
            && card.available() > gpu.capacity
        {
            let has = format_size(gpu.capacity);
            let wanted = format_size(card.capacity);
            return Err(format!(
                "The {} has {has}, so it cannot stand in for {wanted}. `sim {}` can.",
                gpu.name, card.name
            ));
        }
        Ok((Self::new(name, Arc::new(backend), card, config), gpu))
    }

    /// The memory of a simulated card.
    pub fn sim(name: String, card: &Card, config: AllocatorConfig) -> Arc<Self> {
        Self::new(name, Arc::new(Sim), Some(card), config)
    }

    fn new(
        name: String,
        backend: Arc<dyn Backend>,
        card: Option<&Card>,
        config: AllocatorConfig,
    ) -> Arc<Self> {
        let source = backend.segments();
        let capacity = card.map_or_else(|| source.memory().capacity, |card| card.capacity);
        let context = card.map_or(0, |card| card.context);
        let ledger = Ledger::new(name, Capped::new(source, capacity, context), config);
        let pool = Arc::new(Pool::new(ledger, backend.clone()));
        Arc::new(Self { pool, backend })
    }

    /// The back end that computes in this memory.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Takes a buffer from the allocator. Its contents are arbitrary.
    pub fn allocate(&self, bytes: usize, origin: Origin) -> Result<Buffer, Box<Refused>> {
        self.pool.allocate(bytes, origin)
    }

    /// Has a block ready for a request that is about to come, and returns whether it could.
    pub fn prepare(&self, bytes: usize) -> bool {
        self.pool.ledger().prepare(bytes as u64)
    }

    /// Takes no memory from the driver beyond so many bytes in all.
    pub fn set_limit(&self, limit: Option<u64>) {
        self.pool.ledger().set_limit(limit);
    }

    /// Looks at the ledger.
    pub fn inspect<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&self.pool.ledger())
    }

    /// Releases every wholly free segment, and returns their bytes.
    pub fn empty_cache(&self) -> u64 {
        self.pool.empty_cache()
    }

    /// Lowers every peak to its current value.
    pub fn reset_peaks(&self) {
        self.pool.ledger().reset_peaks();
    }

    /// Notes in the history that something has just happened.
    pub fn mark(&self, mark: Mark) {
        self.pool.ledger().mark(mark);
    }

    /// The most bytes in live blocks since the last call.
    pub fn take_recent_peak(&self) -> u64 {
        self.pool.ledger().take_recent_peak()
    }

    /// The most bytes taken from the driver since the last call.
    pub fn take_recent_reserved_peak(&self) -> u64 {
        self.pool.ledger().take_recent_reserved_peak()
    }

    /// Changes the allocator's options.
    pub fn configure(&self, config: AllocatorConfig) {
        self.pool.ledger().configure(config);
    }

    /// The allocator's events since the last call. The first call starts the recording.
    pub fn take_trace(&self) -> Vec<TraceEntry> {
        self.pool.ledger().take_trace()
    }
}
