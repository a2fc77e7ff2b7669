//! The back end for NVIDIA GPUs. CUDA is loaded at run time, so building needs no toolkit.
//!
//! All work goes to a card's default stream, in order. So a block can be handed out again as soon
//! as it is freed, even while a kernel that uses it is still queued.

mod arguments;
mod blas;
mod driver;
mod gpu;
mod images;
mod launch;
mod libraries;
mod map;
mod modules;
mod nvrtc;
mod product;
mod rows;
mod segments;

use std::any::Any;
use std::sync::PoisonError;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys;
use oomph_memory::SegmentSource;

use crate::{Backend, BackendError, Buffer, Kernel, View};
pub use driver::GpuInfo;
use gpu::Gpu;
pub use gpu::Survey;
pub use libraries::LibraryInfo;

/// `Fault` in `index.cu`: a tag, an index and a size.
const FAULT_BYTES: usize = 24;

/// The cards that this process may use, or why there is none.
pub fn gpus() -> Result<Vec<GpuInfo>, String> {
    driver::gpus()
}

/// One device on a card.
pub(crate) struct Cuda {
    gpu: &'static Gpu,
    /// Where its kernels note an index that is out of range.
    fault: u64,
    /// Whether such a kernel was launched since the last look.
    may_have_fault: AtomicBool,
    trouble: segments::Trouble,
}

impl Cuda {
    pub(crate) fn open(index: usize) -> Result<Self, String> {
        let gpu = Gpu::get(index)?;
        let cannot_open = |error| format!("The {} could not be opened: {error}.", gpu.info.name);
        let fault = gpu.context.allocate(FAULT_BYTES as u64).map_err(cannot_open)?;
        let cuda = Self {
            gpu,
            fault,
            may_have_fault: AtomicBool::new(false),
            trouble: Default::default(),
        };
        gpu.context.write(fault, &[0; FAULT_BYTES]).map_err(cannot_open).map(|()| cuda)
    }

    pub(crate) fn info(&self) -> &GpuInfo {
        &self.gpu.info
    }

    /// The address of a view's first element.
    fn address(&self, view: &View<'_>) -> u64 {
        view.buffer.address_on(self) + (view.layout.offset * view.dtype.size()) as u64
    }

    /// Reports an index that was out of range, once.
    fn take_fault(&self) -> Result<(), BackendError> {
        // No kernel may be queued between the look and the clearing.
        let _queue = self.gpu.blas.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.may_have_fault.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        let mut bytes = [0; FAULT_BYTES];
        self.gpu.context.read(self.fault, &mut bytes)?;
        let [tag, index, size] =
            std::array::from_fn(|field| u64::from_ne_bytes(bytes.as_chunks().0[field]));
        let Some(tag) = tag.checked_sub(1) else { return Ok(()) };
        self.gpu.context.write(self.fault, &[0; FAULT_BYTES])?;
        Err(BackendError::IndexOutOfRange {
            index: index as i64,
            size: size as usize,
            earlier: Some(tag as u32),
        })
    }
}

impl Backend for Cuda {
    fn segments(&self) -> Box<dyn SegmentSource + Send> {
        Box::new(segments::Segments::new(self.gpu, self.trouble.clone()))
    }

    fn launch(&self, kernel: &Kernel<'_>, tag: u32) -> Result<(), BackendError> {
        let blas = &mut self.gpu.blas.lock().unwrap_or_else(PoisonError::into_inner);
        self.may_have_fault.fetch_or(kernel.follows_indices(), Ordering::Relaxed);
        launch::Queue { cuda: self, blas, tag }.run(kernel)
    }

    fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<(), BackendError> {
        assert!(bytes.len() <= buffer.bytes());
        if bytes.is_empty() {
            Ok(())
        } else {
            self.gpu.context.write(buffer.address_on(self), bytes)
        }
    }

    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<(), BackendError> {
        assert!(start + bytes.len() <= buffer.bytes());
        self.gpu.context.read(buffer.address_on(self) + start as u64, bytes)?;
        self.take_fault()
    }

    fn copy_directly(&self, source: &View<'_>, out: &Buffer) -> Option<Result<(), BackendError>> {
        let from = (source.buffer.memory().backend() as &dyn Any).downcast_ref::<Self>()?;
        let (bytes, context) = (source.layout.span() * source.dtype.size(), &self.gpu.context);
        assert!(bytes <= out.bytes());
        let (to, source) = (out.address_on(self), from.address(source));
        // SAFETY: both ranges lie in live buffers. The copy is in order with the work of both cards.
        let copy = || unsafe {
            match from.gpu.context.handle {
                same if same == context.handle => sys::cuMemcpyDtoD_v2(to, source, bytes),
                other => sys::cuMemcpyPeer(to, context.handle, source, other, bytes),
            }
        };
        Some(if bytes == 0 { Ok(()) } else { context.call(copy) })
    }

    fn synchronize(&self) -> Result<(), BackendError> {
        self.gpu.context.synchronize()?;
        self.trouble.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)?;
        self.take_fault()
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.gpu.context.free(self.fault);
    }
}
