//! How a back end fails.

use std::fmt;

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
    /// A kernel stopped at an interrupt, and its result is unfinished.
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
