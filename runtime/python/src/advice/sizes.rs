//! The search for the largest batch that fits.
//!
//! A trial takes seconds, so this aims by the peaks that it has seen, and bisects only near there.

use anyhow::Result;
use oomph_diagnosis::Change;
use oomph_memory::Card;

use super::side_by_side;
use super::trial::{self, Manner, Outcome, Runner, Trials};
use crate::Simulation;

/// Beside live tensors, the allocator seldom loses more of a full card than this leaves.
const LEAST_USABLE_SHARE: f64 = 0.85;
/// No trial has a batch of more than so many times the largest that is known to fit.
const LONGEST_STRIDE: usize = 16;
/// The values of `{batch}` that show what a sample costs. Batch norm refuses to train on a single one.
const FIRST_ARGUMENTS: [usize; 2] = [2, 16];

/// What a search has found.
#[derive(Debug, Clone, Copy)]
pub(super) struct Largest {
    /// 0 if no batch fits.
    pub batch: usize,
    /// Whether the next one runs out of memory.
    pub is_limit: bool,
}

/// What is known of the batches so far.
struct Bounds {
    fitting: usize,
    /// The smallest batch that failed.
    failing: Option<usize>,
    /// Whether it failed with an error of the program's own.
    is_refused: bool,
    /// Batches with their peaks of allocated bytes, in ascending order.
    peaks: Vec<(usize, u64)>,
    available: u64,
    most: usize,
}

impl Bounds {
    fn new(available: u64, most: usize) -> Self {
        Self { fitting: 0, failing: None, is_refused: false, peaks: Vec::new(), available, most }
    }

    fn note(&mut self, batch: usize, outcome: Option<Outcome>) {
        if outcome.is_some_and(|outcome| outcome.trial.fits) {
            self.fitting = batch;
        } else {
            self.failing = Some(batch);
            self.is_refused = outcome.is_none();
        }
        if let Some(outcome) = outcome.filter(|outcome| !outcome.has_run_out) {
            self.peaks.retain(|&(other, _)| other != batch);
            self.peaks.push((batch, outcome.trial.peak_allocated));
            self.peaks.sort_unstable();
        }
    }

    /// The batch whose tensors would fill the card. With one peak, all of it is taken to grow.
    fn filling_batch(&self) -> Option<f64> {
        let (smaller, larger) = match self.peaks[..] {
            [] => return None,
            [only] => ((0, 0), only),
            [.., smaller, larger] => (smaller, larger),
        };
        let [(smaller_batch, smaller_peak), (batch, peak)] =
            [smaller, larger].map(|(batch, peak)| (batch as f64, peak as f64));
        let bytes_per_sample = (peak - smaller_peak) / (batch - smaller_batch);
        (bytes_per_sample > 0.0).then(|| batch + (self.available as f64 - peak) / bytes_per_sample)
    }

    /// The batch to try next, unless the answer is known.
    fn next(&self) -> Option<usize> {
        let beyond = self.failing.unwrap_or(self.most + 1);
        if self.fitting + 1 >= beyond {
            return None;
        }
        let farthest = match self.failing {
            Some(failing) => failing - 1,
            None => self.most.min(LONGEST_STRIDE * self.fitting),
        };
        let aim = self.filling_batch().and_then(|filling| {
            let low = self.fitting.max((LEAST_USABLE_SHARE * filling) as usize);
            let high = self.failing.unwrap_or(usize::MAX).min(filling as usize + 2);
            (low + 1 < high).then(|| low.midpoint(high))
        });
        let blind = self.failing.map_or(farthest, |failing| self.fitting.midpoint(failing));
        Some(aim.unwrap_or(blind).min(farthest))
    }
}

/// A value for `{batch}` at which remedies matter: the largest power of two that is likely to fit.
pub fn filling_argument(simulation: &Simulation, runner: Runner<'_>) -> Result<usize> {
    let card: Card = simulation.card.parse()?;
    let run = |&batch: &usize| {
        let roomy = trial::with_room(&trial::surveyed(simulation, Some(batch)));
        runner(&trial::cut_short(&roomy)).ok()
    };
    let mut bounds = Bounds::new(card.available(), usize::MAX);
    for (batch, finished) in FIRST_ARGUMENTS.into_iter().zip(side_by_side(&FIRST_ARGUMENTS, run)) {
        // The run that the user sees will show any error.
        let Some(finished) = finished else { continue };
        bounds.most = bounds.most.min(finished.survey.largest_useful_batch());
        bounds.note(batch, Outcome::of(&finished, batch).ok());
    }
    let likely = bounds.filling_batch().map(|filling| (LEAST_USABLE_SHARE * filling) as usize);
    Ok(1 << likely.unwrap_or(FIRST_ARGUMENTS[1]).min(bounds.most).max(1).ilog2())
}

/// The largest batch that fits under some changes, given one outcome under them.
pub(super) fn largest(trials: &Trials<'_>, changes: &[Change], known: Outcome) -> Largest {
    let from = known.trial.argument;
    let run = |to: usize, manner: Manner| {
        let changes = [changes, &[Change::SmallerArgument { from, to }]].concat();
        trials.run(&changes, manner).ok()
    };
    let mut bounds = Bounds::new(trials.available, trials.survey.largest_useful_batch());
    bounds.note(from, Some(known));
    // A leak that fills the card mostly does so at any batch, which one trial shows.
    if known.leaks && !known.trial.fits && from > 1 {
        bounds.note(1, run(1, Manner::Whole));
    }

    let can_hurry =
        trials.survey.varies_training() && !known.leaks && trials.simulation.steps.is_none();
    if can_hurry {
        let proved = bounds.fitting;
        while let Some(batch) = bounds.next() {
            bounds.note(batch, run(batch, Manner::Short));
        }
        let unproved = std::mem::replace(&mut bounds.fitting, proved);
        if unproved != proved {
            bounds.note(unproved, run(unproved, Manner::Whole));
        }
    }
    while let Some(batch) = bounds.next() {
        bounds.note(batch, run(batch, Manner::Whole));
    }
    Largest { batch: bounds.fitting, is_limit: bounds.failing.is_some() && !bounds.is_refused }
}

#[cfg(test)]
mod tests {
    use oomph_diagnosis::Trial;

    use super::*;

    const AVAILABLE: u64 = 1 << 34;

    /// The answer and the number of trials, for a program whose peak is `fixed + each × batch`.
    fn search(start: usize, fixed: u64, each: u64, usable_share: f64) -> (usize, usize) {
        let outcome = |batch: usize, is_roomy: bool| {
            let mut trial = Trial::default();
            trial.peak_allocated = fixed + each * batch as u64;
            trial.fits = trial.peak_allocated as f64 <= usable_share * AVAILABLE as f64;
            let has_run_out = !trial.fits && !is_roomy;
            Some(Outcome { trial, has_run_out, leaks: false, operations: 0.0 })
        };
        let mut bounds = Bounds::new(AVAILABLE, 1 << 20);
        bounds.note(start, outcome(start, true));
        let mut trials = 0;
        while let Some(batch) = bounds.next() {
            bounds.note(batch, outcome(batch, false));
            trials += 1;
        }
        (bounds.fitting, trials)
    }

    #[test]
    fn the_limit_is_exact_from_any_start_and_found_in_few_trials() {
        for start in [1, 7, 64, 200, 5000] {
            for fixed in [0, AVAILABLE / 50, AVAILABLE / 2, AVAILABLE * 2] {
                for usable_share in [1.0, 0.97, 0.9, 0.6] {
                    let each = AVAILABLE / 190;
                    let room = ((usable_share * AVAILABLE as f64) as u64).saturating_sub(fixed);
                    let (found, trials) = search(start, fixed, each, usable_share);
                    assert_eq!(found as u64, room / each, "{start} {fixed} {usable_share}");
                    assert!(trials <= 16, "{trials} trials for {start} {fixed} {usable_share}");
                }
            }
        }
        assert!(search(64, AVAILABLE / 50, AVAILABLE / 190, 0.97).1 <= 7);
    }

    #[test]
    fn a_batch_that_changes_nothing_ends_at_the_largest_useful_one() {
        assert_eq!(search(8, 1000, 0, 1.0), (1 << 20, 5));
    }
}
