//! Blocks of a device's memory, and typed views of them.

use std::any::Any;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use oomph_memory::{Block, Ledger, Origin, Refused, Role, Usage};

use crate::dtype::DType;
use crate::error::BackendError;
use crate::layout::Layout;
use crate::walk::Walk;

/// The part of a back end that moves bytes into and out of its buffers.
pub trait Transfer: Any + Send + Sync {
    /// Copies bytes from the host to the start of a buffer.
    fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<(), BackendError>;

    /// Copies bytes to the host, from `start` bytes into a buffer.
    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<(), BackendError>;

    /// Copies the whole span of another device's view to the start of a buffer. `None` where that
    /// has to go through the host.
    fn copy_directly(&self, _source: &View<'_>, _out: &Buffer) -> Option<Result<(), BackendError>> {
        None
    }

    /// False where buffers have a size and no contents.
    fn holds_values(&self) -> bool {
        true
    }
}

/// What the buffers of one device come from, and go back to.
pub(crate) struct Pool {
    // The ledger comes first, so that its segments go back while the back end still exists.
    ledger: Mutex<Ledger>,
    owner: Arc<dyn Transfer>,
    /// The ledger's number of allocations, to be read without its lock.
    time: AtomicU64,
}

impl Pool {
    /// The ledger has to take its segments from the back end `owner`.
    pub(crate) fn new(ledger: Ledger, owner: Arc<dyn Transfer>) -> Self {
        Self { ledger: Mutex::new(ledger), owner, time: AtomicU64::new(0) }
    }

    pub(crate) fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        origin: Origin,
    ) -> Result<Buffer, Box<Refused>> {
        let mut ledger = self.ledger();
        let address = ledger.allocate(bytes as u64, origin)?;
        self.time.store(ledger.allocations(), Relaxed);
        Ok(Buffer {
            pool: self.clone(),
            address,
            bytes,
            serial: (bytes > 0).then(|| ledger.allocations() - 1),
            last_use: AtomicU64::new(NEVER),
            awaits_backward: AtomicBool::new(false),
        })
    }

    pub(crate) fn empty_cache(&self) -> u64 {
        self.ledger().empty_cache()
    }

    /// This stays inside the crate, because a block freed behind its buffer's back would dangle.
    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The time of last use of a buffer that has none.
const NEVER: u64 = 0;

/// A block of a device's memory, which is freed when this is dropped.
pub struct Buffer {
    pool: Arc<Pool>,
    address: u64,
    bytes: usize,
    serial: Option<u64>,
    /// The device's time when the buffer was last read or written.
    last_use: AtomicU64,
    awaits_backward: AtomicBool,
}

impl Buffer {
    /// What the ledger knows about the buffer. An empty one has no block.
    pub fn block(&self) -> Option<Block> {
        self.pool.ledger().block(self.address).cloned()
    }

    /// The serial number of its block, without a look at the ledger. An empty one has none.
    pub fn serial(&self) -> Option<u64> {
        self.serial
    }

    /// Notes that the buffer's values are needed now.
    pub fn note_use(&self) {
        self.last_use.store(self.pool.time.load(Relaxed), Relaxed);
    }

    /// Notes that the user's code is not to blame for how long the buffer lived.
    pub fn forget_use(&self) {
        self.last_use.store(NEVER, Relaxed);
    }

    /// Notes that a graph has saved the buffer, or that backward has come for it.
    pub fn set_awaits_backward(&self, awaits: bool) {
        self.awaits_backward.store(awaits, Relaxed);
    }

    /// Whether a graph has saved the buffer, and backward has not come for it.
    pub fn awaits_backward(&self) -> bool {
        self.awaits_backward.load(Relaxed)
    }

    /// The free bytes that touch its block.
    pub fn free_beside(&self) -> u64 {
        self.pool.ledger().free_beside(self.address)
    }

    /// The bytes that were asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Tells the ledger that the block now serves another purpose.
    pub fn set_role(&self, role: Role) {
        self.pool.ledger().set_role(self.address, role);
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The back end whose memory this is.
    pub(crate) fn owner(&self) -> &dyn Transfer {
        &*self.pool.owner
    }

    /// The block's address, which only the back end that owns it may learn.
    pub(crate) fn address_on(&self, backend: &dyn Transfer) -> u64 {
        let is_owner = std::ptr::addr_eq(self.owner(), backend);
        assert!(is_owner, "a buffer was handed to another device's back end");
        self.address
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let last = Some(*self.last_use.get_mut()).filter(|&time| time != NEVER);
        let usage = Usage { last, awaited_backward: *self.awaits_backward.get_mut() };
        self.pool.ledger().free(self.address, usage);
    }
}

/// From this many places for each element, single reads are cheaper than one of the whole span.
const SPARSE_VIEW: usize = 4096;

/// How a view keeps its buffer from being freed.
#[derive(Clone)]
pub(crate) enum Held<'a> {
    Borrowed(&'a Buffer),
    Shared(Arc<Buffer>),
}

impl Deref for Held<'_> {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        match self {
            Self::Borrowed(buffer) => buffer,
            Self::Shared(buffer) => buffer,
        }
    }
}

/// Typed elements that are known to lie within a buffer.
#[derive(Clone)]
pub struct View<'a> {
    pub(crate) buffer: Held<'a>,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
}

impl<'a> View<'a> {
    /// Panics if the layout reaches past the buffer.
    pub fn new(buffer: &'a Buffer, dtype: DType, layout: Layout) -> Self {
        Self::holding(Held::Borrowed(buffer), dtype, layout)
    }

    /// Like [`View::new`], for a buffer that its tensor may give up meanwhile.
    pub fn sharing(buffer: Arc<Buffer>, dtype: DType, layout: Layout) -> Self {
        Self::holding(Held::Shared(buffer), dtype, layout)
    }

    fn holding(buffer: Held<'a>, dtype: DType, layout: Layout) -> Self {
        let span = layout.span();
        let fits = span == 0 || layout.offset.saturating_add(span) <= buffer.bytes / dtype.size();
        assert!(fits && layout.shape.len() == layout.strides.len(), "a view leaves its buffer");
        buffer.note_use();
        Self { buffer, dtype, layout }
    }

    /// The address of the first element, which only the back end that owns it may learn.
    pub(crate) fn address_on(&self, backend: &dyn Transfer) -> u64 {
        self.buffer.address_on(backend) + (self.layout.offset * self.dtype.size()) as u64
    }

    /// The bytes of the elements in row-major order. Reading takes no memory of the device.
    pub fn read(&self) -> Result<Vec<u8>, BackendError> {
        let layout = &self.layout;
        if !self.buffer.owner().holds_values() {
            return Err(BackendError::NoValues);
        }
        if layout.numel() == 0 {
            return Ok(Vec::new());
        }
        if layout.is_contiguous() {
            return self.fetch(layout.offset, layout.numel());
        }

        let size = self.dtype.size();
        let mut bytes = with_room(layout.numel().saturating_mul(size))?;
        if layout.span() / SPARSE_VIEW > layout.numel() {
            for offset in layout.offsets() {
                bytes.extend(self.fetch(offset, 1)?);
            }
            return Ok(bytes);
        }

        let span = self.fetch(layout.offset, layout.span())?;
        let walk = Walk::new(&layout.shape, [Some(layout)]);
        let [step] = walk.steps();
        walk.runs(usize::MAX, |[start], length| {
            for index in 0..length {
                let place = start - layout.offset + index * step;
                bytes.extend_from_slice(&span[place * size..][..size]);
            }
        });
        Ok(bytes)
    }

    /// The bytes of `count` neighbouring elements of the buffer.
    fn fetch(&self, start: usize, count: usize) -> Result<Vec<u8>, BackendError> {
        let size = self.dtype.size();
        let mut bytes = with_room(count * size)?;
        bytes.resize(count * size, 0);
        self.buffer.owner().read(&self.buffer, start * size, &mut bytes)?;
        Ok(bytes)
    }
}

/// An empty vector with this capacity. A lack of host memory is an error, and does not abort.
fn with_room(bytes: usize) -> Result<Vec<u8>, BackendError> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(bytes).map_err(|_| BackendError::HostMemory(bytes))?;
    Ok(vector)
}
