//! The search for the largest argument that fits.

use oomph_diagnosis::Fit;

use super::job::{Job, Run, Setup};
use crate::context;
use crate::error::{Error, ErrorKind};

/// A job can refuse small arguments, such as an image below its filters' size, up to here.
const LARGEST_REFUSED: usize = 1 << 12;
/// A job can take only some arguments, such as multiples of 8, but one among so many in a row.
const WIDEST_GAP: usize = 64;
/// The search ends once the peak has stayed the same for so many doublings.
const FLAT_DOUBLINGS: usize = 10;
/// Or sooner, once it has stayed the same for so many, and a run has grown to so many blocks.
const FLAT_DOUBLINGS_OF_LONG_RUN: usize = 2;
const LONG_RUN_BLOCKS: u64 = 200_000;
/// How many arguments well below the largest the report shows, for a sense of the growth.
const SMALLER_SHOWN: usize = 2;

/// The largest argument with which `job` runs on a simulation of the current device's card.
///
/// Each run gets a fresh card, so the job builds its own model and data. Blocks do not always pack
/// the same way, so the answer is an argument that fits while the next one does not.
///
/// ```
/// use oomph::prelude::*;
///
/// let card = Device::new("sim 1GiB context=0").unwrap();
/// assert_eq!(card.scope(|| fit(|n| Tensor::zeros([n, 1 << 20]))).max, 256);
/// ```
#[track_caller]
pub fn fit<T>(job: impl Fn(usize) -> T) -> Fit {
    context::note_caller();
    let code = |argument| drop(job(argument));
    search(&Job::new(&code)).unwrap_or_else(|error| error.raise())
}

pub(super) fn search(job: &Job<'_>) -> Result<Fit, Error> {
    let Doublings { mut fitting, too_large } = double_until_full(job)?;
    let mut best = fitting.pop();
    let mut beyond = None;
    if let Some(too_large) = too_large {
        let fits = best.as_ref().map_or(too_large / 2, |run| run.trial.argument);
        let boundary = bisect(job, fits, too_large)?;
        best = boundary.best.or(best);
        beyond = Some(explain_failure(job, boundary.too_large)?);
    } else if best.as_ref().is_none_or(|run| run.requested_bytes == 0) {
        return Err(job.allocates_nothing());
    }

    let mut report = Fit::default();
    report.device = job.device.to_string();
    report.max = best.as_ref().map_or(0, |run| run.trial.argument);
    report.is_limit = beyond.is_some();

    // An argument above two thirds of the largest would tell nothing new.
    fitting.retain(|run| run.trial.argument <= report.max / 3 * 2);
    let smaller = &fitting[fitting.len().saturating_sub(SMALLER_SHOWN)..];
    for run in smaller.iter().chain(&best).chain(&beyond) {
        report.trials.push(run.trial);
        report.optimizer_steps = report.optimizer_steps.max(run.seen.optimizer_steps());
    }
    report.failure = beyond.and_then(|run| run.failure);
    Ok(report)
}

/// What doubling the argument has shown.
struct Doublings {
    fitting: Vec<Run>,
    /// The argument that did not fit, unless the search ended for another reason.
    too_large: Option<usize>,
}

fn double_until_full(job: &Job<'_>) -> Result<Doublings, Error> {
    let mut fitting: Vec<Run> = Vec::new();
    // The top bits are left out, so that doubling cannot overflow.
    for doublings in 0..usize::BITS - 2 {
        let argument: usize = 1 << doublings;
        match first_accepted(job, (argument..2 * argument).take(WIDEST_GAP)) {
            Ok(run) if run.trial.fits => fitting.push(run),
            Ok(run) => return Ok(Doublings { fitting, too_large: Some(run.trial.argument) }),
            Err(error) if !is_refusal(&error) => return Err(error),
            Err(error) => match fitting.last() {
                // Two doublings in a row were refused, so the job takes nothing larger.
                Some(last) if last.trial.argument <= argument / 4 => break,
                None if argument >= LARGEST_REFUSED => return Err(error),
                _ => {}
            },
        }
        if has_no_limit(&fitting) {
            break;
        }
    }
    Ok(Doublings { fitting, too_large: None })
}

/// Whether the job ignores its argument, or only repeats itself so many times.
fn has_no_limit(runs: &[Run]) -> bool {
    let Some(last) = runs.last() else { return false };
    let same_peak =
        runs.iter().rev().take_while(|run| run.trial.peak_allocated == last.trial.peak_allocated);
    let same_requests =
        same_peak.clone().take_while(|run| run.requested_bytes == last.requested_bytes);

    let ignores_argument = same_requests.count() > FLAT_DOUBLINGS;
    let repeats_itself =
        same_peak.count() > FLAT_DOUBLINGS_OF_LONG_RUN && last.allocations > LONG_RUN_BLOCKS;
    ignores_argument || repeats_itself
}

/// Where arguments stop fitting.
pub(super) struct Boundary {
    /// The run with the largest argument that was found to fit, if any was.
    pub(super) best: Option<Run>,
    pub(super) too_large: usize,
}

/// Narrows the gap between an argument that fits and one that does not.
pub(super) fn bisect(
    job: &Job<'_>,
    mut fits: usize,
    mut too_large: usize,
) -> Result<Boundary, Error> {
    let mut best = None;
    while too_large - fits > 1 {
        let middle = fits.midpoint(too_large);
        let above = (middle..too_large).take(WIDEST_GAP);
        let below = (fits + 1..middle).rev().take(WIDEST_GAP);
        match first_accepted(job, above.chain(below)) {
            Ok(run) if run.trial.fits => {
                fits = run.trial.argument;
                best = Some(run);
            }
            Ok(run) => too_large = run.trial.argument,
            Err(error) if is_refusal(&error) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(Boundary { best, too_large })
}

/// The run with an argument that does not fit. It is the only one whose failure gets a report.
fn explain_failure(job: &Job<'_>, argument: usize) -> Result<Run, Error> {
    let setup = Setup::new(argument);
    let on_card = job.run(Setup { explains_failure: true, ..setup })?;
    if on_card.trial.fits {
        return Ok(on_card);
    }
    match job.measure_beyond_card(setup) {
        Ok(unlimited) => Ok(Run { failure: on_card.failure, ..unlimited }),
        // With room to go on, the job can turn out to refuse the argument.
        Err(_) => Ok(on_card),
    }
}

/// The run with the first of these arguments that the job takes, or else its first refusal.
fn first_accepted(job: &Job<'_>, arguments: impl Iterator<Item = usize>) -> Result<Run, Error> {
    let mut first_refusal: Option<Error> = None;
    for argument in arguments {
        let error = match job.run(Setup::new(argument)) {
            Err(error) if is_refusal(&error) => error,
            outcome => return outcome,
        };
        match &first_refusal {
            None => first_refusal = Some(error),
            Some(first) if is_unrelated_to_argument(first, &error) => break,
            Some(_) => {}
        }
    }
    Err(first_refusal.expect("there was an argument"))
}

/// Whether a job may be objecting to its argument.
fn is_refusal(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::InvalidShape | ErrorKind::InvalidIndex | ErrorKind::InvalidInput
    )
}

/// An operation names its shapes, so the very same words for two arguments are about neither.
fn is_unrelated_to_argument(first: &Error, second: &Error) -> bool {
    second.kind() != ErrorKind::InvalidInput && first.to_string() == second.to_string()
}
