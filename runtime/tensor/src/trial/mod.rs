//! Running a user's job on a fresh simulated card, under remedies that its code knows nothing of.

mod advise;
mod fit;

use std::cell::RefCell;
use std::sync::{Arc, Weak};

pub use advise::advise;
#[cfg(feature = "cells")]
pub(crate) use advise::advise_with;
pub use fit::fit;
use oomph_memory::report::Trial;

use crate::autograd::Tape;
use crate::context::{self, Modes};
use crate::tensor::next_storage_serial;
use crate::{DType, Device, Error, ErrorKind, Tensor, autocast, catch, random};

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

/// A checkpoint around each run of so many modules, at one depth within the outermost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Checkpoints {
    depth: usize,
    every: usize,
}

/// What a job was seen to do.
#[derive(Debug, Clone, Default)]
pub(crate) struct Observed {
    pub(crate) work: f64,
    pub(crate) differentiates: bool,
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

struct Running {
    /// Any earlier storage is from outside.
    first_storage: u64,
    remedies: Remedies,
    seen: Observed,
    /// The checkpoint around the current run of modules.
    tape: Weak<Tape>,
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
        let (wanted, mut remedy) = (running.remedies.checkpoints?, ModuleRemedy::default());
        let tape = context::read(|context| context.modes.tape.clone());
        if wanted.every == 1 {
            remedy.checkpoints = depth == wanted.depth;
        } else if depth + 1 == wanted.depth {
            remedy._tape = Some(context::set(|context| &mut context.modes.tape, tape));
        } else if depth == wanted.depth
            && (level.calls - 1).is_multiple_of(wanted.every)
            && context::is_grad_enabled()
            && tape.is_none_or(|tape| running.tape.ptr_eq(&Arc::downgrade(&tape)))
        {
            let tape = Tape::new(None);
            running.tape = Arc::downgrade(&tape);
            context::replace_tape(Some(tape));
        }
        Some(remedy)
    };
    with_running(enter).flatten().unwrap_or_default()
}

/// Ends what a user would have wrapped around only the forward pass and the loss.
pub(crate) fn before_backward() {
    observe(|seen| seen.levels.iter_mut().take(1).for_each(|outermost| outermost.calls = 0));
    let remedies = remedies();
    if remedies.autocast.is_some() {
        autocast::forget_casts();
    }
    if remedies.checkpoints.is_some_and(|wanted| wanted.depth == 0 && wanted.every > 1) {
        context::replace_tape(None);
    }
}

/// A job, and the device whose card it is tried on.
struct Job<'a> {
    code: &'a dyn Fn(usize),
    device: Device,
}

/// One run of a job.
struct Run {
    trial: Trial,
    seen: Observed,
    /// What it ran out of memory with.
    failure: Option<Error>,
}

/// Puts back the trial that was running before, if any.
struct Outer(Option<Running>);

impl Drop for Outer {
    fn drop(&mut self) {
        RUNNING.set(self.0.take());
    }
}

impl<'a> Job<'a> {
    fn new(code: &'a dyn Fn(usize)) -> Self {
        // A real device's free memory changes, so all runs go by the first look at it.
        Self { code, device: Device::current().simulated_twin(false) }
    }

    /// Runs it once. Running out of memory is an outcome, and any other failure an error.
    fn run(&self, argument: usize, remedies: Remedies, is_unlimited: bool) -> Result<Run, Error> {
        let card = self.device.simulated_twin(is_unlimited);
        if let Some(options) = remedies.allocator {
            card.memory().configure(options.parse()?);
        }
        let (first_storage, seen, tape) = (next_storage_serial(), Observed::default(), Weak::new());
        let _outer = Outer(RUNNING.replace(Some(Running { first_storage, remedies, seen, tape })));
        let modes = Modes { no_grad: remedies.no_grad, ..Modes::default() };
        let _modes = context::set(|context| &mut context.modes, modes);
        let code = || match remedies.autocast {
            Some(dtype) => autocast(dtype, || (self.code)(argument)),
            None => (self.code)(argument),
        };
        let outcome = card.scope(|| random::replaying(random::state(), || catch(code)));
        let failure = match outcome {
            Err(error) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
            outcome => outcome.err(),
        };
        let (mut trial, highest) = (Trial::default(), card.memory().take_high_water());
        (trial.argument, trial.fits) = (argument, failure.is_none());
        (trial.peak_allocated, trial.peak_reserved) = (highest.allocated, highest.reserved);
        let mut seen = with_running(|running| running.seen.clone()).unwrap_or_default();
        let stats = card.stats();
        (seen.requested, seen.allocations) =
            (stats.requested_bytes.all.allocated, stats.allocation.all.allocated);
        Ok(Run { trial, seen, failure })
    }

    /// Like [`Job::run`] on the card. If that fails, the figures are from a card with no limit.
    fn measure(&self, argument: usize, remedies: Remedies) -> Result<Run, Error> {
        let on_card = self.run(argument, remedies, false)?;
        if on_card.trial.fits {
            return Ok(on_card);
        }
        let mut unlimited = self.run(argument, remedies, true)?;
        (unlimited.trial.fits, unlimited.failure) = (false, on_card.failure);
        Ok(unlimited)
    }

    fn allocates_nothing(&self) -> Error {
        let message = format!(
            "The job allocated nothing on {}. It has to make its tensors on the current device and on its own thread.",
            self.device
        );
        Error::new(ErrorKind::InvalidInput, message)
    }
}
