//! Running a user's job on a fresh simulated card, under remedies that its code knows nothing of.

mod advise;
mod fit;
pub mod imported;
mod job;
mod wording;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};

pub use advise::advise;
#[cfg(feature = "cells")]
pub(crate) use advise::advise_with;
pub use fit::fit;
use job::{Job, Run};
use wording::Language;

use crate::autograd::Tape;
use crate::{DType, Error, ErrorKind, Phase, Site, Tensor, autocast, context};

/// What is done to a job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Remedies {
    pub(crate) fused: bool,
    pub(crate) free_gradients: bool,
    no_grad: bool,
    autocast: Option<DType>,
    checkpoints: Option<Checkpoints>,
    allocator: Option<&'static str>,
}

/// What each checkpoint goes around.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Checkpoints {
    /// A run of so many modules, at one depth within the outermost.
    Modules { depth: usize, every: usize },
    /// A run of so many operations, for a job with no modules.
    Operations { every: usize },
}

/// What a job was seen to do.
#[derive(Debug, Clone, Default)]
pub(crate) struct Observed {
    pub(crate) work: f64,
    /// The line of each stretch of the graph's nodes, by the first one's number.
    graph_lines: BTreeMap<u64, Site>,
    /// The lines that backward has gone through.
    differentiated: HashSet<Site>,
    has_backward: bool,
    /// The operations that recorded a graph since the last backward pass, and the most ever.
    operations: usize,
    most_operations: usize,
    pub(crate) zeroes_gradients: bool,
    pub(crate) optimizer: Option<&'static str>,
    pub(crate) optimizer_steps: u64,
    /// The modules at each depth.
    levels: Vec<Level>,
    /// All the bytes that it ever asked for, and in how many blocks.
    requested: u64,
    allocations: u64,
}

#[derive(Debug, Clone, Default)]
struct Level {
    /// The path of the module that is running, and whether it is a `Sequential`.
    running: (Arc<str>, bool),
    /// How many have run within the current parent.
    calls: usize,
    /// The most that ran within one parent, that parent, and the last of them.
    most_calls: usize,
    parent: (Arc<str>, bool),
    example: Arc<str>,
}

#[derive(Default)]
struct Running {
    /// Any earlier storage is from outside.
    first_storage: u64,
    remedies: Remedies,
    seen: Observed,
    /// The lines that run under `no_grad`.
    no_grad_lines: HashSet<Site>,
    /// The line that called the outermost module that is running.
    model_line: Option<Site>,
    /// The checkpoint around the current run of modules or operations.
    tape: Weak<Tape>,
}

impl Running {
    /// The job's line that is running, outside all modules.
    fn line(&self) -> Option<Site> {
        context::read(|context| {
            if context.depth == 0 { &context.site } else { &self.model_line }.clone()
        })
    }

    /// Ends the last checkpoint of a remedy and starts the next, unless the job has its own open.
    fn next_checkpoint(&mut self) {
        let open = context::read(|context| context.modes.tape.clone());
        if context::is_grad_enabled()
            && open.is_none_or(|open| self.tape.ptr_eq(&Arc::downgrade(&open)))
        {
            let tape = Tape::new(None);
            self.tape = Arc::downgrade(&tape);
            context::replace_tape(Some(tape));
        }
    }
}

thread_local! {
    static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) };
}

fn with_running<T>(work: impl FnOnce(&mut Running) -> T) -> Option<T> {
    RUNNING.try_with(|running| running.borrow_mut().as_mut().map(work)).ok()?
}

pub(crate) fn is_running() -> bool {
    with_running(|_| ()).is_some()
}

/// The remedies in force, which outside a trial are none.
pub(crate) fn remedies() -> Remedies {
    with_running(|running| running.remedies).unwrap_or_default()
}

pub(crate) fn observe(note: impl FnOnce(&mut Observed)) {
    with_running(|running| note(&mut running.seen));
}

/// Fails if a job is about to read or change a tensor that it has not made.
#[track_caller]
pub(crate) fn check_own(operation: &str, tensor: &Tensor) {
    if with_running(|running| tensor.storage_serial() < running.first_storage) == Some(true) {
        refuse_foreign(operation, tensor)
    }
}

#[track_caller]
fn refuse_foreign(operation: &str, tensor: &Tensor) -> ! {
    let site = tensor.buffer().block().and_then(|block| block.origin.site.clone());
    let message = format!(
        "`{operation}` touched a tensor from outside the job: {} {:?} on {}{}. A job runs on a fresh simulated card, so it has to build its own model, optimizer and data.",
        tensor.dtype(),
        tensor.shape(),
        tensor.device(),
        site.map(|site| format!(", made at {site}")).unwrap_or_default()
    );
    Error::new(ErrorKind::Device, message).raise()
}

/// Checks an operation's inputs, and applies the remedies to it until the result is dropped.
#[track_caller]
pub(crate) fn enter_operation(name: &str, inputs: &[&Tensor]) -> Option<context::Restore<bool>> {
    let first_storage = with_running(|running| running.first_storage)?;
    if let Some(foreign) = inputs.iter().find(|input| input.storage_serial() < first_storage) {
        refuse_foreign(name, foreign)
    }
    let is_forward =
        context::read(|context| context.phase == Phase::Forward && !context.modes.no_grad);
    if !(is_forward && inputs.iter().any(|input| input.requires_grad())) {
        return None;
    }
    let needs_no_graph = with_running(|running| {
        let seen = &mut running.seen;
        seen.operations += 1;
        seen.most_operations = seen.most_operations.max(seen.operations);
        if let Some(Checkpoints::Operations { every }) = running.remedies.checkpoints
            && (seen.operations - 1).is_multiple_of(every)
        {
            running.next_checkpoint();
        }
        running.line().is_some_and(|line| running.no_grad_lines.contains(&line))
    });
    needs_no_graph?.then(|| context::set(|context| &mut context.modes.no_grad, true))
}

/// Notes which line has recorded the node of this number.
pub(crate) fn note_node(number: u64) {
    with_running(|running| {
        let line =
            running.line().filter(|_| context::read(|context| context.phase == Phase::Forward))?;
        let lines = &mut running.seen.graph_lines;
        (lines.values().next_back() != Some(&line)).then(|| lines.insert(number, line))
    });
}

/// Notes that backward has gone through the node of this number.
pub(crate) fn note_differentiated(number: u64) {
    observe(|seen| {
        let line = seen.graph_lines.range(..=number).next_back();
        seen.differentiated.extend(line.map(|line| line.1.clone()));
    });
}

/// What a remedy asks of one call of a module.
#[derive(Default)]
pub(crate) struct ModuleRemedy {
    pub(crate) checkpoints: bool,
    /// Ends the last run of its parts when it returns.
    _tape: Option<context::Restore<Option<Arc<Tape>>>>,
}

pub(crate) fn enter_module(depth: usize, path: &Arc<str>, type_name: &str) -> ModuleRemedy {
    let enter = |running: &mut Running| {
        if depth == 0 {
            running.model_line = running.line();
        }
        let levels = &mut running.seen.levels;
        levels.resize(levels.len().max(depth + 2), Level::default());
        levels[depth + 1].calls = 0;
        let parent = depth.checked_sub(1).map(|above| levels[above].running.clone());
        let level = &mut levels[depth];
        level.running = (path.clone(), type_name == std::any::type_name::<crate::nn::Sequential>());
        level.calls += 1;
        if level.calls > level.most_calls {
            (level.most_calls, level.example) = (level.calls, path.clone());
            level.parent = parent.unwrap_or_default();
        }
        let Checkpoints::Modules { depth: wanted, every } = running.remedies.checkpoints? else {
            return None;
        };
        let mut remedy = ModuleRemedy::default();
        let tape = context::read(|context| context.modes.tape.clone());
        if every == 1 {
            remedy.checkpoints = depth == wanted;
        } else if depth + 1 == wanted {
            remedy._tape = Some(context::set(|context| &mut context.modes.tape, tape));
        } else if depth == wanted && (level.calls - 1).is_multiple_of(every) {
            running.next_checkpoint();
        }
        Some(remedy)
    };
    with_running(enter).flatten().unwrap_or_default()
}

/// Ends what a user would have wrapped around only the forward pass and the loss.
pub(crate) fn before_backward() {
    observe(|seen| {
        (seen.operations, seen.has_backward) = (0, true);
        seen.levels.iter_mut().take(1).for_each(|outermost| outermost.calls = 0);
    });
    let remedies = remedies();
    if remedies.autocast.is_some() {
        autocast::forget_casts();
    }
    if let Some(Checkpoints::Operations { .. } | Checkpoints::Modules { depth: 0, every: 2.. }) =
        remedies.checkpoints
    {
        context::replace_tape(None);
    }
}
