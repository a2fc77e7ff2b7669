//! One run of a job on a fresh card.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use oomph_diagnosis::{Change, OutOfMemory, Trial};
use oomph_memory::Ledger;

use super::observer::{Observations, Observer, Probe, Stopped};
use super::remedies::{self, Stage};
use crate::context::{self, Modes};
use crate::device::{Device, Limit};
use crate::error::{Error, ErrorKind, Handler, attempt};
use crate::interceptor::Guards;
use crate::random;

/// The top bits are left out, so that doubling an argument cannot overflow.
const LARGEST_ARGUMENT: usize = usize::MAX >> 2;

/// A job, and the device whose card it is tried on.
pub(super) struct Job<'a> {
    code: &'a dyn Fn(usize),
    pub(super) device: Device,
    /// The changes that every run has, beside those of its setup.
    pub(super) standing: &'a [Change],
    /// The arguments that a search may try.
    pub(super) arguments: RangeInclusive<usize>,
    /// Whether a run counts in which the job caught an error that is not about memory. Such a run
    /// has left work out, so otherwise it fails with that error.
    pub(super) may_catch_errors: bool,
    has_caught_error: Cell<bool>,
}

/// How a job is run.
#[derive(Clone, Copy)]
pub(super) struct Setup<'a> {
    pub(super) argument: usize,
    pub(super) changes: &'a [Change],
    pub(super) limit: Limit,
    /// Whether running out of memory gets a report. Most runs only have to know that they did.
    pub(super) explains_failure: bool,
    pub(super) probe: Option<Probe>,
}

impl Setup<'_> {
    /// The job as it is, on its card.
    pub(super) fn new(argument: usize) -> Self {
        Self { argument, changes: &[], limit: Limit::Card, explains_failure: false, probe: None }
    }
}

/// What one run of a job has shown.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) trial: Trial,
    pub(super) seen: Rc<Observations>,
    /// All the bytes that it ever asked for.
    pub(super) requested_bytes: u64,
    /// How it first ran out of memory, if that was to be explained.
    pub(super) failure: Option<OutOfMemory>,
    /// Whether it ran out of memory, caught that, and went on.
    pub(super) goes_on_after_failure: bool,
}

impl Run {
    /// The arithmetic that it adds to that of another run, as a share.
    pub(super) fn extra_compute(&self, baseline: &Self) -> f64 {
        let own_work = baseline.seen.work;
        if own_work > 0.0 { self.seen.work / own_work - 1.0 } else { 0.0 }
    }
}

impl<'a> Job<'a> {
    pub(super) fn new(code: &'a dyn Fn(usize)) -> Self {
        Self {
            code,
            // A real device's free memory changes, so all runs go by the first look at it.
            device: Device::current().simulated_twin(Limit::Card),
            standing: &[],
            arguments: 1..=LARGEST_ARGUMENT,
            may_catch_errors: false,
            has_caught_error: Cell::new(false),
        }
    }

    /// The job with only these arguments.
    pub(super) fn taking(self, arguments: RangeInclusive<usize>) -> Self {
        Self { arguments, ..self }
    }

    pub(super) fn always_under(self, standing: &'a [Change]) -> Self {
        Self { standing, ..self }
    }

    /// Whether any run has failed with an error that the job itself had caught.
    pub(super) fn has_caught_error(&self) -> bool {
        self.has_caught_error.get()
    }

    /// Runs the job once. Running out of memory is an outcome, and any other failure an error.
    pub(super) fn run(&self, setup: Setup<'_>) -> Result<Run, Error> {
        let idle_passes = self.idle_passes(setup)?;
        let card = self.device.simulated_twin(setup.limit);
        let observer = Rc::new(Observer::new(setup.probe));
        let outcome =
            self.run_isolated(setup, &Stage { card: &card, observer: &observer, idle_passes });

        let seen = observer.finish();
        let stats = card.stats();
        // The card also counts the failures that a job catches by other means than `catch`.
        let has_failed = stats.num_ooms > 0 || seen.caught_failures > 0;
        let fits =
            outcome.is_ok() && !has_failed && !remedies::has_cost_too_much(setup.changes, &card);
        let mut failure = seen.first_caught_failure.clone();
        let mut goes_on_after_failure = false;
        match outcome.map_err(|payload| payload.downcast::<Error>()) {
            Ok(()) => goes_on_after_failure = has_failed,
            Err(Err(payload)) if payload.is::<Stopped>() => goes_on_after_failure = has_failed,
            Err(Ok(error)) if error.kind() == ErrorKind::Interrupted => error.raise(),
            Err(Ok(error)) if error.kind() == ErrorKind::OutOfMemory => {
                failure = failure.or(Some(*error));
            }
            // The job has caught the failure itself, and then could not go on.
            Err(_) if has_failed => {}
            Err(Ok(error)) => return Err(*error),
            Err(Err(panic)) => return Err(error_of_panic(&*panic, setup.argument)),
        }
        if let Some(error) = seen.caught_error.as_ref().filter(|_| fits && !self.may_catch_errors) {
            self.has_caught_error.set(true);
            return Err(error.clone());
        }

        let highest = card.memory().inspect(Ledger::high_water);
        let mut trial = Trial::default();
        trial.argument = setup.argument;
        trial.fits = fits;
        trial.peak_allocated = highest.allocated;
        trial.peak_reserved = highest.reserved;
        Ok(Run {
            trial,
            seen: Rc::new(seen),
            requested_bytes: stats.requested_bytes.all.allocated,
            failure: failure.and_then(|error| error.out_of_memory().cloned()),
            goes_on_after_failure,
        })
    }

    /// Where `no_grad` is for only some passes of a line, a run without it has to show which.
    fn idle_passes(&self, setup: Setup<'_>) -> Result<Option<BTreeSet<usize>>, Error> {
        let needs_passes =
            |change: &Change| matches!(change, Change::NoGrad { are_shared: true, .. });
        if !setup.changes.iter().any(needs_passes) {
            return Ok(None);
        }
        let mut others = setup.changes.to_vec();
        others.retain(|change| !needs_passes(change));
        let rehearsal = self.run(Setup { changes: &others, limit: Limit::Unlimited, ..setup })?;
        Ok(Some(rehearsal.seen.passes.idle().map(|pass| pass.number).collect()))
    }

    /// Calls the job's code, apart from all that is in force for the caller.
    fn run_isolated(&self, setup: Setup<'_>, stage: &Stage<'_>) -> std::thread::Result<()> {
        let _modes = context::set(|context| &mut context.modes, Modes::default());
        let _isolated = context::set(|context| &mut context.is_isolated, true);
        let _depth = context::set(|context| &mut context.depth, 0);
        let mut guards = Guards::default();
        guards.install(stage.observer.clone());
        for change in self.standing.iter().chain(setup.changes) {
            remedies::apply(change, stage, &mut guards);
        }

        let handler = if setup.explains_failure { Handler::ReadsAll } else { Handler::ReadsKind };
        let code = || attempt(handler, || (self.code)(setup.argument));
        stage.card.scope(|| random::replaying(random::state(), code))
    }

    /// Like [`Job::run`]. If the job does not fit, the figures are from a card with no limit.
    pub(super) fn measure(&self, setup: Setup<'_>) -> Result<Run, Error> {
        let on_card = self.run(setup)?;
        if on_card.trial.fits { Ok(on_card) } else { self.measure_beyond_card(setup, &on_card) }
    }

    /// A run that has failed on the card, with the figures of what the job would need.
    pub(super) fn measure_beyond_card(
        &self,
        setup: Setup<'_>,
        on_card: &Run,
    ) -> Result<Run, Error> {
        let mut run = self.run(Setup { limit: Limit::Unlimited, ..setup })?;
        run.trial.fits = false;
        run.failure.clone_from(&on_card.failure);
        run.goes_on_after_failure = on_card.goes_on_after_failure;
        Ok(run)
    }

    pub(super) fn allocates_nothing(&self) -> Error {
        let message = format!(
            "The job allocated nothing on {}. It has to make its tensors on the current device and on its own thread.",
            self.device
        );
        Error::new(ErrorKind::InvalidInput, message)
    }
}

/// A panic is how a job refuses an argument or a remedy, so it must not end the search.
fn error_of_panic(payload: &(dyn Any + Send), argument: usize) -> Error {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let words = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
    let message = format!("The job panicked with the argument {argument}: {words}");
    Error::new(ErrorKind::InvalidInput, message)
}
