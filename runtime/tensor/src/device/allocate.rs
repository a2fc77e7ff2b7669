//! Asking a device for memory, and what happens when it refuses.

use std::sync::OnceLock;

use oomph_diagnosis::{LiveRefusal, OutOfMemory};
use oomph_kernels::Buffer;
use oomph_memory::{Origin, Phase, Refused, Role};

use super::{Device, last_failure};
use crate::context;
use crate::error::{Error, ErrorKind, Handler};
use crate::interceptor::{self, Event, Response};

/// cuBLAS's scratch space. PyTorch runs backward on another thread,
/// for which cuBLAS keeps a second.
#[derive(Default)]
pub(super) struct Workspaces {
    pub(super) bytes_each: usize,
    forward: OnceLock<Buffer>,
    backward: OnceLock<Buffer>,
}

impl Workspaces {
    pub(super) fn new(bytes_each: usize) -> Self {
        Self { bytes_each, ..Self::default() }
    }
}

impl Device {
    /// Allocates a block. A refusal is cheap for as long as an interceptor can make room.
    pub(crate) fn allocate(&self, bytes: usize, mut origin: Origin) -> Buffer {
        interceptor::notify(Event::Allocating { device: self, bytes, origin: &origin });
        loop {
            let refused = match self.memory().allocate(bytes, origin) {
                Ok(buffer) => return buffer,
                Err(refused) => *refused,
            };
            // A GPU that has met a fatal error refuses memory too.
            self.unwrap(refused.origin.operation, self.backend().synchronize());

            let should_retry = interceptor::in_force()
                .iter()
                .any(|interceptor| interceptor.on_refusal(self, &refused) == Response::Retry);
            if !should_retry {
                self.out_of_memory(refused, OutOfMemory::new).raise()
            }
            origin = refused.origin;
        }
    }

    /// The error for a request that has failed for good. The evidence has to be copied now, before
    /// unwinding frees anything, but only if someone will read it.
    pub(crate) fn out_of_memory(
        &self,
        refused: Refused,
        explain: impl FnOnce(LiveRefusal) -> OutOfMemory,
    ) -> Error {
        if context::read(|context| context.handler) == Handler::ReadsKind {
            let message = format!("`{}` ran out of memory on {self}.", refused.origin.operation);
            return Error::new(ErrorKind::OutOfMemory, message);
        }
        let (state, history) = self.memory().inspect(|ledger| (ledger.state(), ledger.history()));
        let evidence = LiveRefusal { refused, memory: self.memory_kind(), state, history };
        let report = Box::new(explain(evidence));
        last_failure::remember(self, &report);
        Error::from(report)
    }

    /// cuBLAS's workspace, which the first matrix product allocates.
    pub(crate) fn workspace(&self, operation: &'static str) -> Option<&Buffer> {
        let Workspaces { bytes_each, forward, backward } = &self.0.workspaces;
        if *bytes_each == 0 {
            return None;
        }
        let workspace = if context::phase() == Phase::Backward { backward } else { forward };
        Some(workspace.get_or_init(|| {
            let mut origin = context::origin(operation);
            origin.shape = vec![*bytes_each];
            origin.dtype = "u8";
            origin.role = Role::Workspace;
            self.allocate(*bytes_each, origin)
        }))
    }
}
