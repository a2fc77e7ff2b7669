//! One run of a job on a fresh card.

use std::any::Any;
use std::rc::Rc;

use oomph_diagnosis::{Change, OutOfMemory, Trial};
use oomph_memory::Ledger;

use super::observer::{Observations, Observer};
use super::remedies;
use crate::context::{self, Modes};
use crate::device::{Device, Limit};
use crate::error::{Error, ErrorKind, Handler, attempt};
use crate::interceptor::Guards;
use crate::random;

/// A job, and the device whose card it is tried on.
pub(super) struct Job<'a> {
    code: &'a dyn Fn(usize),
    pub(super) device: Device,
}

/// How a job is run.
#[derive(Clone, Copy)]
pub(super) struct Setup<'a> {
    pub(super) argument: usize,
    pub(super) changes: &'a [Change],
    pub(super) limit: Limit,
    /// Whether running out of memory gets a report. Most runs only have to know that they did.
    pub(super) explains_failure: bool,
}

impl Setup<'_> {
    /// The job as it is, on its card.
    pub(super) fn new(argument: usize) -> Self {
        Self { argument, changes: &[], limit: Limit::Card, explains_failure: false }
    }
}

/// What one run of a job has shown.
pub(super) struct Run {
    pub(super) trial: Trial,
    pub(super) seen: Observations,
    /// All the bytes that it ever asked for, and in how many blocks.
    pub(super) requested_bytes: u64,
    pub(super) allocations: u64,
    /// How it ran out of memory, if that was to be explained.
    pub(super) failure: Option<OutOfMemory>,
}

impl<'a> Job<'a> {
    pub(super) fn new(code: &'a dyn Fn(usize)) -> Self {
        // A real device's free memory changes, so all runs go by the first look at it.
        Self { code, device: Device::current().simulated_twin(Limit::Card) }
    }

    /// Runs the job once. Running out of memory is an outcome, and any other failure an error.
    pub(super) fn run(&self, setup: Setup<'_>) -> Result<Run, Error> {
        let card = self.device.simulated_twin(setup.limit);
        let observer = Rc::new(Observer::new());
        let outcome = self.run_isolated(setup, &card, &observer);

        let stats = card.stats();
        let fits = outcome.is_ok();
        let failure = match outcome.map_err(|payload| payload.downcast::<Error>()) {
            Ok(()) => None,
            Err(Ok(error)) => match error.kind() {
                ErrorKind::OutOfMemory => error.out_of_memory().cloned(),
                ErrorKind::Interrupted => error.raise(),
                _ => return Err(*error),
            },
            // The job has caught the failure itself, and then given up.
            Err(Err(_)) if stats.num_ooms > 0 => None,
            Err(Err(panic)) => return Err(error_of_panic(&*panic, setup.argument)),
        };

        let highest = card.memory().inspect(Ledger::high_water);
        let mut trial = Trial::default();
        trial.argument = setup.argument;
        trial.fits = fits;
        trial.peak_allocated = highest.allocated;
        trial.peak_reserved = highest.reserved;
        Ok(Run {
            trial,
            seen: observer.finish(),
            requested_bytes: stats.requested_bytes.all.allocated,
            allocations: stats.allocation.all.allocated,
            failure,
        })
    }

    /// Calls the job's code, apart from all that is in force for the caller.
    fn run_isolated(
        &self,
        setup: Setup<'_>,
        card: &Device,
        observer: &Rc<Observer>,
    ) -> std::thread::Result<()> {
        let _modes = context::set(|context| &mut context.modes, Modes::default());
        let _isolated = context::set(|context| &mut context.is_isolated, true);
        let mut guards = Guards::default();
        guards.install(observer.clone());
        for change in setup.changes {
            remedies::apply(change, card, observer, &mut guards);
        }

        let handler = if setup.explains_failure { Handler::ReadsAll } else { Handler::ReadsKind };
        let code = || attempt(handler, || (self.code)(setup.argument));
        card.scope(|| random::replaying(random::state(), code))
    }

    /// Like [`Job::run`]. If the job does not fit, the figures are from a card with no limit.
    pub(super) fn measure(&self, setup: Setup<'_>) -> Result<Run, Error> {
        let on_card = self.run(setup)?;
        if on_card.trial.fits { Ok(on_card) } else { self.measure_beyond_card(setup) }
    }

    /// What a job that does not fit would need.
    pub(super) fn measure_beyond_card(&self, setup: Setup<'_>) -> Result<Run, Error> {
        let mut run = self.run(Setup { limit: Limit::Unlimited, ..setup })?;
        run.trial.fits = false;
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
