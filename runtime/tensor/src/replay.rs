//! An operation as data, from which it can run again. Checkpoints and budgets both keep these.

use std::sync::Arc;

use oomph_kernels::cuda::Switches;
use oomph_memory::Site;
use smallvec::SmallVec;

use crate::device::Device;
use crate::dispatch::{Op, Outcome, Pass, check_interrupt, execute};
use crate::graph::describe;
use crate::interceptor::Operation;
use crate::tensor::Tensor;
use crate::{context, random};

/// All that running an operation again takes, but for its inputs.
pub(crate) struct Replay {
    op: Arc<dyn Op>,
    needs_grad: SmallVec<[bool; 8]>,
    random_state: u64,
    switches: Switches,
    device: Device,
    module: Option<Arc<str>>,
    site: Option<Site>,
}

impl Replay {
    /// Describes an operation that has just run.
    pub(crate) fn new(operation: &Operation<'_>, outcome: &Outcome) -> Self {
        Self {
            op: operation.op.clone(),
            needs_grad: operation.needs_grad.into(),
            random_state: operation.random_state,
            switches: Switches::current(),
            device: outcome.output.device().clone(),
            module: context::read(|context| context.module.clone()),
            site: context::site(),
        }
    }

    pub(crate) fn op(&self) -> &dyn Op {
        &*self.op
    }

    /// The operation and its line, for an error.
    pub(crate) fn describe(&self) -> String {
        describe(self.op.name(), self.site.as_ref())
    }

    /// Runs it with the random numbers and the switches that it had, and books its memory to
    /// its own line.
    pub(crate) fn run(&self, inputs: &[Tensor]) -> Outcome {
        check_interrupt();
        let inputs: Vec<&Tensor> = inputs.iter().collect();
        let _module = context::set(|context| &mut context.module, self.module.clone());
        let _site = context::set(|context| &mut context.site, self.site.clone());
        let run =
            || self.switches.scope(|| execute(&*self.op, &inputs, &self.needs_grad, Pass::Replay));
        self.device.scope(|| random::replaying(self.random_state, run))
    }
}
