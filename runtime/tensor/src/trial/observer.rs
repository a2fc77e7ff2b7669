//! Watches a job: counts its work, learns its structure,
//! and keeps it from touching outside tensors.

use std::any::Any;
use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};

use oomph_diagnosis::{ModuleLevel, OptimizerKind};
use oomph_memory::{Phase, Site};

use crate::context;
use crate::dispatch::Op;
use crate::error::{Error, ErrorKind};
use crate::interceptor::{Event, Guard, Interceptor, Reach};
use crate::nn::{ModuleCall, ModuleKind};
use crate::optim::{OptimizerStep, ZeroGrad};
use crate::tensor::{Tensor, next_storage_serial};

/// What a job was seen to do.
#[derive(Default)]
pub(super) struct Observations {
    /// The arithmetic of all its kernels.
    pub(super) work: f64,
    pub(super) has_backward: bool,
    /// The operations that recorded a graph since the last backward pass, and the most ever.
    pub(super) operations: usize,
    pub(super) most_operations: usize,
    /// The modules at each depth, the outermost first.
    pub(super) levels: Vec<Level>,

    pub(super) zeroes_gradients: bool,
    /// The last optimizer to take a step that has a lean form.
    pub(super) lean_optimizer: Option<OptimizerKind>,
    pub(super) has_optimizer_without_lean_form: bool,
    /// The steps of each optimizer, by its kind and the storage of its first parameter.
    steps: HashMap<(OptimizerKind, Option<u64>), u64>,

    /// The line of each stretch of the graph's nodes, by the first one's number.
    graph_lines: BTreeMap<u64, Site>,
    /// The lines that backward has gone through.
    differentiated_lines: BTreeSet<Site>,
    /// The line that called the outermost module that is running.
    model_line: Option<Site>,
}

/// The modules that ran at one depth.
#[derive(Default)]
pub(super) struct Level {
    /// How many have run within the current parent.
    pub(super) calls: usize,
    /// The most that ran within one parent, and where that was.
    pub(super) most_calls: usize,
    pub(super) busiest: ModuleLevel,
    /// The one that ran last.
    latest: Option<ModuleCall>,
}

impl Observations {
    /// How many steps the busiest optimizer took.
    pub(super) fn optimizer_steps(&self) -> u64 {
        self.steps.values().copied().max().unwrap_or(0)
    }

    /// The lines that recorded a graph which no backward pass needed, in their order.
    pub(super) fn lines_without_backward(&self) -> Vec<Site> {
        let recording: BTreeSet<Site> = self.graph_lines.values().cloned().collect();
        recording.difference(&self.differentiated_lines).cloned().collect()
    }

    /// The job's own line that is running, outside all modules.
    pub(super) fn line(&self) -> Option<Site> {
        let is_in_module = context::read(|context| context.depth > 0);
        if is_in_module { self.model_line.clone() } else { context::site() }
    }

    fn note_node(&mut self, number: u64) {
        if context::phase() == Phase::Forward
            && let Some(line) = self.line()
            && self.graph_lines.values().next_back() != Some(&line)
        {
            self.graph_lines.insert(number, line);
        }
    }

    fn note_differentiated(&mut self, number: u64) {
        if let Some((_, line)) = self.graph_lines.range(..=number).next_back() {
            self.differentiated_lines.insert(line.clone());
        }
    }

    fn note_backward(&mut self) {
        self.has_backward = true;
        self.operations = 0;
        // Outermost modules have no parent, so they count from one backward pass to the next.
        if let Some(outermost) = self.levels.first_mut() {
            outermost.calls = 0;
        }
    }

    fn note_module(&mut self, call: &ModuleCall) {
        let depth = call.depth;
        if depth == 0 {
            self.model_line = context::site();
        }
        let below = depth + 1;
        if self.levels.len() <= below {
            self.levels.resize_with(below + 1, Level::default);
        }
        self.levels[below].calls = 0;

        let (above, rest) = self.levels.split_at_mut(depth);
        let level = &mut rest[0];
        level.latest = Some(call.clone());
        level.calls += 1;
        if level.calls > level.most_calls {
            let parent = above.last().and_then(|above| above.latest.as_ref());
            level.most_calls = level.calls;
            level.busiest = ModuleLevel {
                depth,
                example: call.path.clone(),
                parent: parent.map(|parent| parent.path.clone()).unwrap_or_default(),
                is_in_sequential: parent
                    .is_some_and(|parent| parent.kind == ModuleKind::Sequential),
            };
        }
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

/// The outermost interceptor of a job. So the remedies find each call counted already.
pub(super) struct Observer {
    /// Any earlier storage is from outside the job.
    first_storage: u64,
    seen: RefCell<Observations>,
}

impl Observer {
    pub(super) fn new() -> Self {
        Self { first_storage: next_storage_serial(), seen: RefCell::default() }
    }

    pub(super) fn seen(&self) -> Ref<'_, Observations> {
        self.seen.borrow()
    }

    pub(super) fn finish(&self) -> Observations {
        self.seen.take()
    }

    /// Fails if the job is about to read or change a tensor that it has not made.
    #[track_caller]
    fn check_own(&self, operation: &str, tensor: &Tensor) {
        if tensor.storage_serial() >= self.first_storage {
            return;
        }
        let site = tensor.buffer().block().and_then(|block| block.origin.site.clone());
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
            Event::NodeRecorded(number) => self.seen.borrow_mut().note_node(number),
            Event::NodeDifferentiated(number) => self.seen.borrow_mut().note_differentiated(number),
            Event::BackwardStarting => self.seen.borrow_mut().note_backward(),
            Event::Allocating { .. } | Event::TensorMade(_) => {}
        }
    }

    fn enter(&self, work: &mut dyn Any) -> Option<Guard> {
        let mut seen = self.seen.borrow_mut();
        if let Some(call) = work.downcast_ref::<ModuleCall>() {
            seen.note_module(call);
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
        if extends_forward_graph(inputs) {
            let mut seen = self.seen.borrow_mut();
            seen.operations += 1;
            seen.most_operations = seen.most_operations.max(seen.operations);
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
