//! A device's memory, the buffers that it hands out, and typed views of them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use oomph_memory::units::format_size;
use oomph_memory::{
    AllocatorConfig, Block, Capped, Card, Ledger, Mark, Origin, Refused, Role, TraceEntry, Usage,
};

use crate::cuda::{self, GpuInfo};
use crate::walk::Walk;
use crate::{Backend, BackendError, DType, Layout, cpu, sim};

/// A back end together with the ledger of its memory.
pub struct DeviceMemory {
    // The ledger comes first, so that its segments go back while the back end still exists.
    ledger: Mutex<Ledger>,
    backend: Box<dyn Backend>,
    /// The ledger's number of allocations, to be read without its lock.
    time: AtomicU64,
}

impl DeviceMemory {
    /// Host memory, limited to what is available now and to what a card leaves for tensors.
    pub fn cpu(name: String, card: Option<&Card>, config: AllocatorConfig) -> Arc<Self> {
        Self::new(name, Box::new(cpu::Cpu::default()), card, config)
    }

    /// The memory of a GPU, limited to what a card leaves for tensors. An error says what is missing.
    pub fn cuda(
        name: String,
        index: usize,
        card: Option<&Card>,
        config: AllocatorConfig,
    ) -> Result<(Arc<Self>, GpuInfo), String> {
        let backend = cuda::Cuda::open(index)?;
        let gpu = backend.info().clone();
        if let Some(card) =
            card.filter(|card| card.capacity.saturating_sub(card.context) > gpu.capacity)
        {
            let (has, wanted) = (format_size(gpu.capacity), format_size(card.capacity));
            return Err(format!(
                "The {} has {has}, so it cannot stand in for {wanted}. `sim {}` can.",
                gpu.name, card.name
            ));
        }
        Ok((Self::new(name, Box::new(backend), card, config), gpu))
    }

    /// The memory of a simulated card.
    pub fn sim(name: String, card: &Card, config: AllocatorConfig) -> Arc<Self> {
        Self::new(name, Box::new(sim::Sim), Some(card), config)
    }

    fn new(
        name: String,
        backend: Box<dyn Backend>,
        card: Option<&Card>,
        config: AllocatorConfig,
    ) -> Arc<Self> {
        let source = backend.segments();
        let (capacity, context) = match card {
            Some(card) => (card.capacity, card.context),
            None => (source.memory().capacity, 0),
        };
        let ledger = Ledger::new(name, Capped::new(source, capacity, context), config);
        Arc::new(Self { ledger: Mutex::new(ledger), backend, time: AtomicU64::new(0) })
    }

    /// The back end that computes in this memory.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Takes a buffer from the allocator. Its contents are arbitrary.
    pub fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        origin: Origin,
    ) -> Result<Buffer, Box<Refused>> {
        let mut ledger = self.ledger();
        let address = ledger.allocate(bytes as u64, origin)?;
        self.time.store(ledger.allocations(), Relaxed);
        let (last_use, awaits_backward) = Default::default();
        Ok(Buffer { memory: self.clone(), address, bytes, last_use, awaits_backward })
    }

    /// Looks at the ledger.
    pub fn inspect<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&self.ledger())
    }

    /// Releases every wholly free segment, and returns their bytes.
    pub fn empty_cache(&self) -> u64 {
        self.ledger().empty_cache()
    }

    /// Lowers every peak to its current value.
    pub fn reset_peaks(&self) {
        self.ledger().reset_peaks();
    }

    /// Notes in the history that something has just happened.
    pub fn mark(&self, mark: Mark) {
        self.ledger().mark(mark);
    }

    /// The most bytes in live blocks since the last call.
    pub fn take_recent_peak(&self) -> u64 {
        self.ledger().take_recent_peak()
    }

    /// Changes the allocator's options.
    pub fn configure(&self, config: AllocatorConfig) {
        self.ledger().configure(config);
    }

    /// The allocator's events since the last call. The first call starts the recording.
    pub fn take_trace(&self) -> Vec<TraceEntry> {
        self.ledger().take_trace()
    }

    /// Private, because freeing a block behind its buffer's back would leave it dangling.
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A block of a device's memory, which is freed when this is dropped.
pub struct Buffer {
    memory: Arc<DeviceMemory>,
    address: u64,
    bytes: usize,
    /// The device's time when it was last read or written, or 0.
    last_use: AtomicU64,
    awaits_backward: AtomicBool,
}

impl Buffer {
    /// What the ledger knows about it. An empty buffer has no block.
    pub fn block(&self) -> Option<Block> {
        self.memory.ledger().block(self.address).cloned()
    }

    /// Notes that its values are needed now.
    pub fn note_use(&self) {
        self.last_use.store(self.memory.time.load(Relaxed), Relaxed);
    }

    /// Notes that the user's code is not to blame for how long it lived.
    pub fn forget_use(&self) {
        self.last_use.store(0, Relaxed);
    }

    /// Notes that a graph has saved it, or that backward has come for it.
    pub fn set_awaits_backward(&self, awaits: bool) {
        self.awaits_backward.store(awaits, Relaxed);
    }

    /// The bytes that were asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Tells the ledger that the block now serves another purpose.
    pub fn set_role(&self, role: Role) {
        self.memory.ledger().set_role(self.address, role);
    }

    pub(crate) fn memory(&self) -> &DeviceMemory {
        &self.memory
    }

    /// The block's address, which only the back end that owns it may learn.
    pub(crate) fn address_on(&self, backend: &dyn Backend) -> u64 {
        let is_owner = std::ptr::addr_eq(self.memory.backend(), backend);
        assert!(is_owner, "a buffer was handed to another device's back end");
        self.address
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let last = Some(*self.last_use.get_mut()).filter(|&time| time > 0);
        let usage = Usage { last, awaited_backward: *self.awaits_backward.get_mut() };
        self.memory.ledger().free(self.address, usage);
    }
}

/// Typed elements that are known to lie within a buffer.
#[derive(Clone)]
pub struct View<'a> {
    pub(crate) buffer: &'a Buffer,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
}

impl<'a> View<'a> {
    /// Panics if the layout reaches past the buffer.
    pub fn new(buffer: &'a Buffer, dtype: DType, layout: Layout) -> Self {
        let (span, length) = (layout.span(), buffer.bytes / dtype.size());
        let fits = span == 0 || layout.offset.saturating_add(span) <= length;
        assert!(fits && layout.shape.len() == layout.strides.len(), "a view leaves its buffer");
        buffer.note_use();
        Self { buffer, dtype, layout }
    }

    /// The bytes of the elements in row-major order. It takes no memory of the device.
    pub fn read(&self) -> Result<Vec<u8>, BackendError> {
        let (backend, layout, size) =
            (self.buffer.memory.backend(), &self.layout, self.dtype.size());
        if !backend.holds_values() {
            return Err(BackendError::NoValues);
        }
        let fetch = |start: usize, count: usize| {
            let mut bytes = with_room(count * size)?;
            bytes.resize(count * size, 0);
            backend.read(self.buffer, start * size, &mut bytes).map(|()| bytes)
        };
        if layout.numel() == 0 {
            return Ok(Vec::new());
        }
        if layout.is_contiguous() {
            return fetch(layout.offset, layout.numel());
        }
        let mut bytes = with_room(layout.numel().saturating_mul(size))?;
        if layout.span() / SPARSE_VIEW > layout.numel() {
            for offset in layout.offsets() {
                bytes.extend(fetch(offset, 1)?);
            }
            return Ok(bytes);
        }
        let span = fetch(layout.offset, layout.span())?;
        let walk = Walk::new(&layout.shape, [Some(layout)]);
        let [step] = walk.steps();
        walk.runs(usize::MAX, |[start], length| {
            for place in (0..length).map(|index| start - layout.offset + index * step) {
                bytes.extend_from_slice(&span[place * size..][..size]);
            }
        });
        Ok(bytes)
    }
}

/// From this many places for each element, single reads are cheaper than one of the whole span.
const SPARSE_VIEW: usize = 4096;

fn with_room(bytes: usize) -> Result<Vec<u8>, BackendError> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(bytes).map_err(|_| BackendError::HostMemory(bytes))?;
    Ok(vector)
}
