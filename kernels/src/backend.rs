//! What a device has to offer.

use oomph_memory::SegmentSource;

use crate::buffer::Transfer;
use crate::error::BackendError;
use crate::kernel::Kernel;

/// A way to hold values and compute with them. A back end only touches memory that it is handed.
///
/// Calls take effect in order. They may return before their work is done, and a failure may then
/// surface in the next [`Transfer::read`] or [`Self::synchronize`].
pub trait Backend: Transfer {
    /// The driver from which the device's allocator takes its segments.
    fn segments(&self) -> Box<dyn SegmentSource + Send>;

    /// Runs one kernel. An error that surfaces later names the kernel by `tag`.
    fn launch(&self, kernel: &Kernel<'_>, tag: u32) -> Result<(), BackendError>;

    /// Waits for everything that was launched.
    fn synchronize(&self) -> Result<(), BackendError> {
        Ok(())
    }
}
