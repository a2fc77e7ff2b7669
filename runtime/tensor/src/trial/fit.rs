//! The search for the largest argument that fits.

use oomph_diagnosis::Fit;

use super::{Job, Remedies, Run};
use crate::{Error, ErrorKind, context};

/// A job can refuse small arguments, such as an image below its filters' size, up to here.
const LARGEST_REFUSED: usize = 1 << 12;
/// A job can take only some arguments, such as multiples of 8, but one among so many in a row.
const WIDEST_GAP: usize = 64;
/// The search ends once the peak has stayed the same for so many doublings.
const FLAT_DOUBLINGS: usize = 10;
/// Or sooner, once a run with that same peak has grown to so many blocks.
const LONG_RUN: u64 = 200_000;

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
    search(&Job::new(&|argument| _ = job(argument))).unwrap_or_else(|error| error.raise())
}

/// Whether it is the argument that a job objects to.
fn is_refusal(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::InvalidShape | ErrorKind::InvalidIndex | ErrorKind::InvalidInput
    )
}

/// The run with the first of these arguments that the job takes, or else its first refusal.
fn first_accepted(
    job: &Job<'_>,
    remedies: Remedies,
    arguments: impl Iterator<Item = usize>,
) -> Result<Run, Error> {
    let mut refusal: Option<Error> = None;
    for argument in arguments {
        match job.run(argument, remedies, false) {
            // An operation names its shapes, so the very same words are not about the argument.
            Err(error)
                if error.kind() != ErrorKind::InvalidInput
                    && refusal
                        .as_ref()
                        .is_some_and(|first| first.to_string() == error.to_string()) =>
            {
                break;
            }
            Err(error) if is_refusal(&error) => _ = refusal.get_or_insert(error),
            outcome => return outcome,
        }
    }
    Err(refusal.expect("there was an argument"))
}

pub(super) fn search(job: &Job<'_>) -> Result<Fit, Error> {
    let (mut fitting, mut too_large) = (Vec::<Run>::new(), None);
    for argument in (0..usize::BITS - 2).map(|doublings| 1 << doublings) {
        match first_accepted(job, Remedies::default(), (argument..2 * argument).take(WIDEST_GAP)) {
            Err(error)
                if is_refusal(&error)
                    && fitting.last().is_some_and(|run| run.trial.argument <= argument / 4) =>
            {
                break;
            }
            Err(error)
                if is_refusal(&error) && (argument < LARGEST_REFUSED || !fitting.is_empty()) => {}
            Err(error) => return Err(error),
            Ok(run) if run.trial.fits => fitting.push(run),
            Ok(run) => too_large = Some(run.trial.argument),
        }
        if too_large.is_some() || has_no_limit(&fitting) {
            break;
        }
    }
    let mut report = Fit::default();
    report.device = job.device.to_string();
    let mut best = fitting.pop();
    if too_large.is_none() && best.as_ref().is_none_or(|run| run.seen.requested == 0) {
        return Err(job.allocates_nothing());
    }
    if let Some(too_large) = &mut too_large {
        let fits = best.as_ref().map_or(*too_large / 2, |run| run.trial.argument);
        best = bisect(job, Remedies::default(), fits, too_large)?.or(best);
    }
    report.max = best.as_ref().map_or(0, |run| run.trial.argument);
    fitting.retain(|run| run.trial.argument <= report.max / 3 * 2);
    // With room to go on, the job may turn out to refuse that argument.
    let measure = |argument| {
        let none = Remedies::default();
        job.measure(argument, none).or_else(|_| job.run(argument, none, false))
    };
    let beyond = too_large.map(measure).transpose()?;
    let shown = fitting.iter().rev().take(2).rev().chain(&best).chain(&beyond);
    report.trials = shown.clone().map(|run| run.trial).collect();
    report.optimizer_steps = shown.map(|run| run.seen.optimizer_steps).max().unwrap_or(0);
    report.is_limit = beyond.is_some();
    report.failure = beyond.and_then(|run| run.failure?.out_of_memory().cloned());
    Ok(report)
}

/// Whether the job ignores its argument, or only repeats itself so many times.
fn has_no_limit(runs: &[Run]) -> bool {
    let Some(last) = runs.last() else { return false };
    let same_peak =
        runs.iter().rev().take_while(|run| run.trial.peak_allocated == last.trial.peak_allocated);
    let ignoring = same_peak.clone().take_while(|run| run.seen.requested == last.seen.requested);
    ignoring.count() > FLAT_DOUBLINGS || same_peak.count() > 2 && last.seen.allocations > LONG_RUN
}

/// Narrows the gap between an argument that fits and one that does not, and returns the best run.
pub(super) fn bisect(
    job: &Job<'_>,
    remedies: Remedies,
    mut fits: usize,
    too_large: &mut usize,
) -> Result<Option<Run>, Error> {
    let mut best = None;
    while *too_large - fits > 1 {
        let middle = fits.midpoint(*too_large);
        let (above, below) = (middle..*too_large, (fits + 1..middle).rev());
        match first_accepted(job, remedies, above.take(WIDEST_GAP).chain(below.take(WIDEST_GAP))) {
            Err(error) if is_refusal(&error) => break,
            Err(error) => return Err(error),
            Ok(run) if run.trial.fits => (fits, best) = (run.trial.argument, Some(run)),
            Ok(run) => *too_large = run.trial.argument,
        }
    }
    Ok(best)
}
