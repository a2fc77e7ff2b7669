//! What a device has to offer.

use std::any::Any;
use std::fmt;
use std::sync::atomic::AtomicBool;

use oomph_memory::SegmentSource;

use crate::{Buffer, Kernel, View};

/// While this is set, a long kernel on the host leaves off.
pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A way to hold values and compute with them. It only touches memory that it is handed.
///
/// Calls take effect in order. They may return before their work is done, and a failure may then
/// surface in the next [`Self::read`] or [`Self::synchronize`].
pub trait Backend: Any + Send + Sync {
    /// The driver from which the device's allocator takes its segments.
    fn segments(&self) -> Box<dyn SegmentSource + Send>;

    /// Runs one kernel. An error that surfaces later names it by `tag`.
    fn launch(&self, kernel: &Kernel<'_>, tag: u32) -> Result<(), BackendError>;

    /// Copies bytes from the host to the start of a buffer.
    fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<(), BackendError>;

    /// Copies bytes to the host, from `start` bytes into a buffer.
    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<(), BackendError>;

    /// Copies the whole span of another device's view to the start of a buffer. `None` where that
    /// has to go through the host.
    fn copy_directly(&self, _source: &View<'_>, _out: &Buffer) -> Option<Result<(), BackendError>> {
        None
    }

    /// Waits for everything that was launched.
    fn synchronize(&self) -> Result<(), BackendError> {
        Ok(())
    }

    /// False where buffers have a size and no contents.
    fn holds_values(&self) -> bool {
        true
    }
}

/// Why a back end could not do what it was asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BackendError {
    /// An index tensor names an entry that does not exist.
    IndexOutOfRange {
        /// The value in the index tensor.
        index: i64,
        /// The size of the dimension that it indexes.
        size: usize,
        /// The tag of the launch, if that was an earlier one.
        earlier: Option<u32>,
    },
    /// The driver or a library found no memory for its own needs.
    DriverMemory,
    /// The driver or a library refused a call. The device still works.
    Driver(String),
    /// The device cannot be used again by this process.
    Fatal(String),
    /// A value was asked of a simulated device.
    NoValues,
    /// The host has no room for a copy of this many bytes.
    HostMemory(usize),
    /// It left off, and its result is unfinished.
    Interrupted,
}

impl fmt::Display for BackendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IndexOutOfRange { index, size, .. } => {
                write!(f, "index {index} is out of range for a dimension of size {size}")
            }
            Self::DriverMemory => f.write_str("CUDA has no memory left for its own needs"),
            Self::Driver(problem) => f.write_str(problem),
            Self::Fatal(problem) => write!(
                f,
                "the GPU met the fatal error {problem}, perhaps in an earlier operation. Its tensors are lost, and a restart is needed: type `:restart`, or start the program again"
            ),
            Self::Interrupted => f.write_str("it was interrupted"),
            Self::NoValues => f.write_str("a simulated tensor has a shape and no values"),
            Self::HostMemory(bytes) => {
                let size = oomph_memory::units::format_size(*bytes as u64);
                write!(f, "the host has no room for a copy of {size}")
            }
        }
    }
}

impl std::error::Error for BackendError {}
