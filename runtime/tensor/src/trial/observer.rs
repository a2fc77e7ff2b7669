//! Watches a job: counts its work, learns its structure,
//! and keeps it from touching outside tensors.

use std::any::Any;
use std::cell::{Ref, RefCell};
use std::collections::HashMap;
use std::{panic, thread};

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::DType;
use oomph_memory::{Phase, Site};

use super::call_tree::CallTree;
use super::passes::Passes;
use crate::context;
use crate::dispatch::{Effect, Op};
use crate::error::{Error, ErrorKind};
use crate::interceptor::{Event, Guard, Interceptor, Reach};
use crate::nn::ModuleCall;
use crate::optim::{OptimizerStep, ZeroGrad};
use crate::tensor::{Tensor, next_storage_serial};

/// A job that has caught so many failures is stopped, since it may be trying again for ever.
const MOST_CAUGHT_FAILURES: usize = 16;

/// What a job was seen to do.
#[derive(Default)]
pub(super) struct Observations {
    /// The arithmetic of all its kernels.
    pub(super) work: f64,
    pub(super) has_backward: bool,
    pub(super) uses_bf16: bool,
    /// The operations that recorded a graph since the last backward pass, and the most ever.
    pub(super) operations: usize,
    pub(super) most_operations: usize,
    pub(super) modules: CallTree,
    pub(super) passes: Passes,

    pub(super) zeroes_gradients: bool,
    /// The last optimizer to take a step that has a lean form.
    pub(super) lean_optimizer: Option<OptimizerKind>,
    pub(super) has_optimizer_without_lean_form: bool,
    /// The steps of each optimizer, by its kind and the storage of its first parameter.
    steps: HashMap<(OptimizerKind, Option<u64>), u64>,

    /// How often it read a simulated value, and where it first did.
    pub(super) reads: u64,
    pub(super) first_read: Option<Site>,
    /// The length of the run: its operations of all kinds, and those reads.
    pub(super) actions: u64,

    /// How often it caught running out of memory, and the first such error.
    pub(super) caught_failures: usize,
    pub(super) first_caught_failure: Option<Error>,
    /// The first other error that it caught.
    pub(super) caught_error: Option<Error>,
}

impl Observations {
    /// How many steps the busiest optimizer took.
    pub(super) fn optimizer_steps(&self) -> u64 {
        self.steps.values().copied().max().unwrap_or(0)
    }

    fn note_backward(&mut self) {
        self.has_backward = true;
        self.operations = 0;
        self.modules.note_backward();
        self.passes.end_current();
    }

    fn note_step(&mut self, step: &OptimizerStep) {
        *self.steps.entry((step.kind, step.first_storage)).or_default() += 1;
        if step.has_lean_form {
            self.lean_optimizer = Some(step.kind);
        } else {
            self.has_optimizer_without_lean_form = true;
        }
    }
}

/// A number that a job reads in place of NaN, only to see whether that changes what it does.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub(super) value: f64,
    /// With a number, a loop may never end. So the job is stopped after so many actions.
    pub(super) most_actions: u64,
}

/// What a job unwinds with when the observer ends it. It is no [`Error`], so `catch` lets it pass.
pub(super) struct Stopped;

fn stop_job() {
    // A destructor of the job's can run operations while the job is unwinding.
    if !thread::panicking() {
        panic::resume_unwind(Box::new(Stopped));
    }
}

/// The outermost interceptor of a job. So the remedies find each call counted already.
pub(super) struct Observer {
    /// Any earlier storage is from outside the job.
    first_storage: u64,
    probe: Option<Probe>,
    seen: RefCell<Observations>,
}

impl Observer {
    pub(super) fn new(probe: Option<Probe>) -> Self {
        Self { first_storage: next_storage_serial(), probe, seen: RefCell::default() }
    }

    pub(super) fn seen(&self) -> Ref<'_, Observations> {
        self.seen.borrow()
    }

    pub(super) fn finish(&self) -> Observations {
        self.seen.take()
    }

    fn note_action(&self) {
        self.seen.borrow_mut().actions += 1;
        if self.probe.is_some_and(|probe| self.seen().actions > probe.most_actions) {
            stop_job();
        }
    }

    fn note_caught(&self, error: &Error) {
        let mut seen = self.seen.borrow_mut();
        if error.kind() != ErrorKind::OutOfMemory {
            seen.caught_error.get_or_insert_with(|| error.clone());
            return;
        }
        seen.first_caught_failure.get_or_insert_with(|| error.clone());
        seen.caught_failures += 1;
        if seen.caught_failures >= MOST_CAUGHT_FAILURES {
            stop_job();
        }
    }

    /// Fails if the job is about to read or change a tensor that it has not made.
    #[track_caller]
    fn check_own(&self, operation: &str, tensor: &Tensor) {
        if tensor.storage_serial() >= self.first_storage {
            return;
        }
        let block = tensor.buffer_if_present().and_then(|buffer| buffer.block());
        let site = block.and_then(|block| block.origin.site.clone());
        let message = format!(
            "`{operation}` touched a tensor from outside the job: {}{}. A job runs on a fresh simulated card, so it has to build its own model, optimizer and data.",
            tensor.kind(),
            site.map(|site| format!(", made at {site}")).unwrap_or_default()
        );
        Error::new(ErrorKind::Device, message).raise()
    }
}

impl Interceptor for Observer {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    fn notice(&self, event: &Event<'_>) {
        match *event {
            Event::Using { method, tensor } => self.check_own(method, tensor),
            Event::Work(work) => self.seen.borrow_mut().work += work,
            Event::NodeRecorded(number) => self.seen.borrow_mut().passes.note_node(number),
            Event::NodeDifferentiated(number) => {
                self.seen.borrow_mut().passes.note_differentiated(number);
            }
            Event::BackwardStarting => self.seen.borrow_mut().note_backward(),
            Event::Caught(error) => self.note_caught(error),
            Event::Allocating { .. } | Event::TensorMade(_) | Event::ReadingValues => {}
        }
    }

    fn simulated_value(&self) -> Option<f64> {
        self.note_action();
        let mut seen = self.seen.borrow_mut();
        if seen.reads == 0 {
            seen.first_read = context::site();
        }
        seen.reads += 1;
        self.probe.map(|probe| probe.value)
    }

    fn enter(&self, work: &mut dyn Any) -> Option<Guard> {
        let mut seen = self.seen.borrow_mut();
        if let Some(call) = work.downcast_ref::<ModuleCall>() {
            seen.modules.note_call(call);
            if call.depth == 0 {
                seen.passes.note_model_call();
            }
        } else if let Some(step) = work.downcast_ref::<OptimizerStep>() {
            seen.note_step(step);
        } else if let Some(call) = work.downcast_ref::<ZeroGrad>() {
            seen.zeroes_gradients = true;
            seen.has_optimizer_without_lean_form |= !call.has_lean_form;
        }
        None
    }

    fn before_operation(&self, op: &dyn Op, inputs: &[&Tensor]) -> Option<Guard> {
        for input in inputs {
            self.check_own(op.name(), input);
        }
        self.note_action();
        self.seen.borrow_mut().uses_bf16 |= inputs.iter().any(|input| input.dtype() == DType::BF16);
        self.seen.borrow_mut().passes.note_operation();
        // Asking a view whether it needs a gradient can record a node, so nothing is borrowed here.
        if extends_forward_graph(inputs) {
            let mut seen = self.seen.borrow_mut();
            seen.operations += 1;
            seen.most_operations = seen.most_operations.max(seen.operations);
            let changed = (op.effect() == Effect::InPlace).then(|| inputs[0].storage_serial());
            seen.modules.note_operation(changed);
        }
        None
    }
}

/// Whether an operation on these inputs is part of a forward pass that records a graph.
pub(super) fn extends_forward_graph(inputs: &[&Tensor]) -> bool {
    context::phase() == Phase::Forward
        && context::is_grad_enabled()
        && inputs.iter().any(|input| input.requires_grad())
}
