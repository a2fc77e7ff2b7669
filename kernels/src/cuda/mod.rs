//! The back end for NVIDIA GPUs. CUDA is loaded at run time, so building needs no toolkit.
//!
//! All work goes to a card's default stream, in order. So a block can be handed out again as soon
//! as it is freed, even while a kernel that uses it is still queued.
//!
//! The kernels are the `.cu` files in `kernels/`, which `families` lists and `launch` starts. Rust
//! defines all that they share with the host, and `generated` writes it out for CUDA.

mod arguments;
mod blas;
mod bundles;
mod compile;
mod cudnn;
mod driver;
mod families;
mod generated;
#[cfg(test)]
mod generations;
mod gpu;
mod launch;
mod libraries;
mod modules;
mod nvrtc;
mod queue;
mod segments;
mod survey;
mod switches;

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys;
use oomph_memory::SegmentSource;

pub use driver::{GpuInfo, gpus};
pub use libraries::LibraryInfo;
pub use survey::Survey;
pub use switches::{MatmulPrecision, Switches};

use crate::backend::Backend;
use crate::buffer::{Buffer, Transfer, View};
use crate::error::BackendError;
use crate::kernel::Kernel;
use arguments::{Fault, FaultAddress};
use gpu::Gpu;
use queue::Queue;
use segments::{LastFailure, Segments};

/// One device on a card.
pub(crate) struct Cuda {
    gpu: &'static Gpu,
    /// Where this device's kernels note an index that is out of range.
    fault: FaultAddress,
    /// Whether a kernel that follows indices was launched since the last look at the fault.
    may_have_fault: AtomicBool,
    allocation_failure: LastFailure,
}

impl Cuda {
    pub(crate) fn open(index: usize) -> Result<Self, String> {
        let gpu = Gpu::get(index)?;
        let cannot_open = |error| format!("The {} could not be opened: {error}.", gpu.info.name);
        let cuda = Self {
            gpu,
            fault: gpu.context.allocate(size_of::<Fault>() as u64).map_err(cannot_open)?,
            may_have_fault: AtomicBool::new(false),
            allocation_failure: LastFailure::default(),
        };
        cuda.clear_fault().map_err(cannot_open)?;
        Ok(cuda)
    }

    pub(crate) fn info(&self) -> &GpuInfo {
        &self.gpu.info
    }

    fn clear_fault(&self) -> Result<(), BackendError> {
        self.gpu.context.write(self.fault, &Fault::NONE)
    }

    /// Reports an index that was out of range, once.
    fn take_fault(&self) -> Result<(), BackendError> {
        // No kernel may be queued between the look and the clearing.
        let _queue = self.gpu.lock_queue();
        if !self.may_have_fault.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        let mut bytes = Fault::NONE;
        self.gpu.context.read(self.fault, &mut bytes)?;
        let fault = Fault::from_bytes(bytes);
        let Some(tag) = fault.tag.checked_sub(1) else { return Ok(()) };

        self.clear_fault()?;
        Err(BackendError::IndexOutOfRange {
            index: fault.index,
            size: fault.size as usize,
            earlier: Some(tag as u32),
        })
    }
}

impl Backend for Cuda {
    fn segments(&self) -> Box<dyn SegmentSource + Send> {
        Box::new(Segments::new(self.gpu, self.allocation_failure.clone()))
    }

    fn launch(&self, kernel: &Kernel<'_>, tag: u32) -> Result<(), BackendError> {
        let blas = &mut self.gpu.lock_queue();
        self.may_have_fault.fetch_or(kernel.follows_indices(), Ordering::Relaxed);
        let mut queue = Queue { gpu: self.gpu, blas, owner: self, fault: self.fault, tag };
        launch::run(&mut queue, kernel)
    }

    fn synchronize(&self) -> Result<(), BackendError> {
        self.gpu.context.synchronize()?;
        if let Some(failure) = self.allocation_failure.take() {
            return Err(failure);
        }
        self.take_fault()
    }
}

impl Transfer for Cuda {
    fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<(), BackendError> {
        assert!(bytes.len() <= buffer.bytes());
        if bytes.is_empty() {
            return Ok(());
        }
        self.gpu.context.write(buffer.address_on(self), bytes)
    }

    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<(), BackendError> {
        assert!(start + bytes.len() <= buffer.bytes());
        self.gpu.context.read(buffer.address_on(self) + start as u64, bytes)?;
        self.take_fault()
    }

    fn copy_directly(&self, source: &View<'_>, out: &Buffer) -> Option<Result<(), BackendError>> {
        let source_device = (source.buffer.owner() as &dyn Any).downcast_ref::<Self>()?;
        let bytes = source.layout.span() * source.dtype.size();
        assert!(bytes <= out.bytes());
        let to = out.address_on(self);
        let from = source.address_on(source_device);
        if bytes == 0 {
            return Some(Ok(()));
        }

        let to_context = self.gpu.context.handle;
        let from_context = source_device.gpu.context.handle;
        // SAFETY: both ranges lie in live buffers.
        // The copy is in order with the work of both cards.
        let copy = || unsafe {
            if from_context == to_context {
                sys::cuMemcpyDtoD_v2(to, from, bytes)
            } else {
                sys::cuMemcpyPeer(to, to_context, from, from_context, bytes)
            }
        };
        Some(self.gpu.context.call(copy))
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.gpu.context.free(self.fault);
    }
}
