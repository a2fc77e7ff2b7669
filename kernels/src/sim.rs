//! The back end that computes nothing, for a card that is not there.

use oomph_memory::{SegmentSource, SimulatedDriver};

use crate::backend::Backend;
use crate::buffer::{Buffer, Transfer};
use crate::error::BackendError;
use crate::kernel::Kernel;

pub(crate) struct Sim;

impl Backend for Sim {
    fn segments(&self) -> Box<dyn SegmentSource + Send> {
        Box::new(SimulatedDriver::default())
    }

    fn launch(&self, _: &Kernel<'_>, _: u32) -> Result<(), BackendError> {
        Ok(())
    }
}

impl Transfer for Sim {
    fn write(&self, _: &Buffer, _: &[u8]) -> Result<(), BackendError> {
        Ok(())
    }

    fn read(&self, _: &Buffer, _: usize, _: &mut [u8]) -> Result<(), BackendError> {
        Err(BackendError::NoValues)
    }

    fn holds_values(&self) -> bool {
        false
    }
}
