//! One run of a job on a fresh card.

use std::any::Any;
use std::cell::OnceCell;
use std::collections::HashSet;

use oomph_diagnosis::Trial;

use super::{Observed, RUNNING, Remedies, Running, with_running};
use crate::context::{self, Modes};
use crate::error::attempt;
use crate::tensor::next_storage_serial;
use crate::{Device, Error, ErrorKind, Site, autocast, catch, random};

/// A job, and the device whose card it is tried on.
pub(super) struct Job<'a> {
    code: &'a dyn Fn(usize),
    pub(super) device: Device,
    /// The lines whose graphs no backward pass needs, once that is known.
    pub(super) without_backward: OnceCell<HashSet<Site>>,
}

/// One run of a job.
pub(super) struct Run {
    pub(super) trial: Trial,
    pub(super) seen: Observed,
    /// What it ran out of memory with.
    pub(super) failure: Option<Error>,
}

/// Puts back the trial that was running before, if any.
struct Outer(Option<Running>);

impl Drop for Outer {
    fn drop(&mut self) {
        RUNNING.set(self.0.take());
    }
}

impl<'a> Job<'a> {
    pub(super) fn new(code: &'a dyn Fn(usize)) -> Self {
        // A real device's free memory changes, so all runs go by the first look at it.
        Self {
            code,
            device: Device::current().simulated_twin(false),
            without_backward: OnceCell::new(),
        }
    }

    /// Runs it once. Running out of memory is an outcome, and any other failure an error.
    pub(super) fn run(
        &self,
        argument: usize,
        remedies: Remedies,
        is_unlimited: bool,
    ) -> Result<Run, Error> {
        let card = self.device.simulated_twin(is_unlimited);
        if let Some(options) = remedies.allocator {
            card.memory().configure(options.parse()?);
        }
        let running = Running {
            first_storage: next_storage_serial(),
            no_grad_lines: self
                .without_backward
                .get()
                .filter(|_| remedies.no_grad)
                .cloned()
                .unwrap_or_default(),
            remedies,
            ..Running::default()
        };
        let _outer = Outer(RUNNING.replace(Some(running)));
        let _modes = context::set(|context| &mut context.modes, Modes::default());
        let code = || match remedies.autocast {
            Some(dtype) => autocast(dtype, || (self.code)(argument)),
            None => (self.code)(argument),
        };
        let outcome = card.scope(|| random::replaying(random::state(), || attempt(|| catch(code))));
        let stats = card.stats();
        let (fits, failure) = match outcome.map_err(|payload| from_panic(payload, argument)) {
            Ok(Ok(())) => (true, None),
            Ok(Err(error)) if error.kind() == ErrorKind::OutOfMemory => (false, Some(error)),
            // The job has caught the failure itself, and then given up.
            Err(_) if stats.num_ooms > 0 => (false, None),
            Ok(Err(error)) | Err(error) => return Err(error),
        };
        let (mut trial, highest) =
            (Trial::default(), card.memory().inspect(oomph_memory::Ledger::high_water));
        (trial.argument, trial.fits) = (argument, fits);
        (trial.peak_allocated, trial.peak_reserved) = (highest.allocated, highest.reserved);
        let mut seen = with_running(|running| running.seen.clone()).unwrap_or_default();
        (seen.requested, seen.allocations) =
            (stats.requested_bytes.all.allocated, stats.allocation.all.allocated);
        Ok(Run { trial, seen, failure })
    }

    /// Like [`Job::run`] on the card. If that fails, the figures are from a card with no limit.
    pub(super) fn measure(&self, argument: usize, remedies: Remedies) -> Result<Run, Error> {
        let on_card = self.run(argument, remedies, false)?;
        if on_card.trial.fits {
            return Ok(on_card);
        }
        let mut unlimited = self.run(argument, remedies, true)?;
        (unlimited.trial.fits, unlimited.failure) = (false, on_card.failure);
        Ok(unlimited)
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
fn from_panic(payload: Box<dyn Any + Send>, argument: usize) -> Error {
    // That is an interrupt, since `catch` has had any other.
    if payload.is::<Error>() {
        std::panic::resume_unwind(payload);
    }
    let words =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    let message =
        format!("The job panicked with the argument {argument}: {}", words.unwrap_or_default());
    Error::new(ErrorKind::InvalidInput, message)
}
