//! Each remedy, tried on a program and measured.

use anyhow::{Result, anyhow};
use oomph_diagnosis::{
    Advice, Candidate, Change, Fix, Language, Obstacle, ProgramAdvice, ProgramChange,
    ProgramReport, Survey,
};
use oomph_memory::Card;

use super::sizes::{self, Largest};
use super::trial::{self, Finished, Measured, Outcome, Runner, Trials};
use super::{combine, joined, side_by_side};
use crate::Simulation;

/// Accumulated gradients stay alive through the forward pass, so the batch may have to be smaller
/// than it would alone. After so many tries, it is given up.
const MOST_TRIES_OF_ACCUMULATION: usize = 3;

/// Tries each remedy on a program, given its [`surveyed`](super::surveyed) run.
pub fn advise(
    simulation: &Simulation,
    first: Finished,
    batch_argument: Option<usize>,
    runner: Runner<'_>,
) -> Result<ProgramAdvice> {
    let Start { survey, baseline, grows, whole_run } =
        start(simulation, &first, batch_argument, runner)?;
    let mut repairs = first.report.repairs();
    if repairs.is_empty() {
        repairs = whole_run.as_ref().map(ProgramReport::repairs).unwrap_or_default();
    }
    let card: Card = simulation.card.parse()?;
    let candidates = survey.candidates(&card, &repairs);
    let trials = Trials::new(simulation, &survey, first.report.available(), grows, runner);
    let adviser = Adviser { trials, baseline };
    let (advice, obstructed) = adviser.advise(candidates);
    let under_first =
        ProgramAdvice::first_to_try(&advice).map(|fix| adviser.trials.measure(fix.changes()));
    let mut answer = ProgramAdvice::new(first.report, &survey, advice, &obstructed);
    answer.still_leaks = matches!(under_first, Some(Ok(outcome)) if outcome.leaks);
    Ok(answer)
}

/// What is known of the program as it is.
struct Start {
    survey: Survey,
    baseline: Outcome,
    grows: bool,
    /// Its run on a roomy card, if it ran out of memory on its own.
    whole_run: Option<ProgramReport>,
}

fn start(
    simulation: &Simulation,
    first: &Finished,
    batch_argument: Option<usize>,
    runner: Runner<'_>,
) -> Result<Start> {
    // A run that has ended at a full card has shown neither the peak nor the later lines.
    let roomy = trial::with_room(&trial::surveyed(simulation, batch_argument));
    let whole_run = first.report.has_run_out().then(|| runner(&roomy)).transpose()?;
    let whole = whole_run.as_ref().unwrap_or(first);
    let mut survey = whole.survey.clone();
    survey.batch_argument = batch_argument;
    let mut baseline = Outcome::of(whole, survey.batch_size().unwrap_or(0)).map_err(|error| {
        anyhow!("the program runs out of memory. With room enough, it then fails with {error}")
    })?;
    baseline.trial.fits = first.report.fits() == Some(true);
    baseline.leaks |= first.report.is_leaking();
    let grows = first.report.grows() || whole.report.grows();
    Ok(Start { survey, baseline, grows, whole_run: whole_run.map(|run| run.report) })
}

struct Adviser<'a> {
    trials: Trials<'a>,
    baseline: Outcome,
}

/// A remedy, and its trial if it had one.
type Tried = (Candidate, Option<Measured>);

impl Adviser<'_> {
    /// Also returns the remedies that could not be applied.
    fn advise(&self, candidates: Vec<Candidate>) -> (Advice, Vec<Candidate>) {
        let mut advice = Advice::default();
        advice.device = self.trials.simulation.card.clone();
        advice.baseline = self.baseline.trial;
        let mut obstructed = Vec::new();
        std::thread::scope(|scope| {
            let batches = scope.spawn(|| self.try_batches());
            let singles = side_by_side(&candidates, |candidate| self.try_single(candidate));
            let mut fixes = self.sort_out(singles, &mut advice, &mut obstructed);
            let usable: Vec<Change> = fixes.iter().flat_map(Fix::changes).cloned().collect();
            fixes.extend(self.cheapest_combination(&usable, &fixes));
            advice.set_fixes(fixes);
            // A smaller batch may yet prove cheaper, but the searches can run side by side.
            self.add_largest_batch(&mut advice);

            let (largest, smaller) = joined(batches);
            advice.max = largest.map(|largest| largest.batch);
            advice.is_limit = largest.is_some_and(|largest| largest.is_limit);
            let mut fixes = std::mem::take(&mut advice.fixes);
            fixes.extend(self.sort_out(vec![smaller], &mut advice, &mut obstructed));
            if !fixes.iter().any(|fix| fix.trial.fits) {
                fixes.extend(self.combination_with_smaller_batch(&usable));
            }
            advice.set_fixes(fixes);
        });
        (advice, obstructed)
    }

    /// Returns the fixes among some remedies, and notes what became of the others.
    fn sort_out(
        &self,
        tried: Vec<Tried>,
        advice: &mut Advice,
        obstructed: &mut Vec<Candidate>,
    ) -> Vec<Fix> {
        let mut fixes = Vec::new();
        for (candidate, measured) in tried {
            match measured {
                Some(Ok(outcome)) => fixes.push(self.fix(vec![candidate.change], outcome)),
                Some(Err(error)) => {
                    advice.failed.push((candidate.change.name(Language::Python).into(), error));
                }
                None => obstructed.push(candidate),
            }
        }
        fixes
    }

    fn try_single(&self, candidate: &Candidate) -> Tried {
        if candidate.obstacle.is_some() {
            return (candidate.clone(), None);
        }
        let changes = std::slice::from_ref(&candidate.change);
        let is_small_help = matches!(
            candidate.change,
            Change::LeanOptimizer(_)
                | Change::Allocator(_)
                | Change::OfProgram(ProgramChange::EightBitOptimizer)
        );
        let lacks_room = self.baseline.trial.peak_allocated > self.trials.available;
        let measured = match is_small_help && lacks_room {
            true => self.trials.measure_unlikely(changes),
            false => self.trials.measure(changes),
        };
        let is_release = matches!(candidate.change, Change::OfProgram(ProgramChange::Release(_)));
        if is_release && measured.as_ref().is_ok_and(|outcome| self.leaks_as_before(outcome)) {
            return (Candidate { obstacle: Some(Obstacle::StillLeaks), ..candidate.clone() }, None);
        }
        (candidate.clone(), Some(measured))
    }

    fn leaks_as_before(&self, outcome: &Outcome) -> bool {
        outcome.leaks && !outcome.trial.improves_on(&self.baseline.trial)
    }

    /// The largest batch as the program is, and the trial of a smaller one than it has.
    fn try_batches(&self) -> (Option<Largest>, Tried) {
        let survey = self.trials.survey;
        let Some(from) = survey.batch_size() else {
            return (None, (survey.smaller_batch(0), None));
        };
        let largest = sizes::largest(&self.trials, &[], self.baseline);
        let limit = if self.baseline.trial.fits { from / 2 } else { largest.batch };
        let candidate = self.smaller_batch(&[], limit);
        let changes = std::slice::from_ref(&candidate.change);
        let measured = candidate.obstacle.is_none().then(|| self.trials.measure(changes));
        (Some(largest), (candidate, measured))
    }

    /// A batch of at most `limit` that fits under some changes, with accumulation if that does too.
    fn smaller_batch(&self, changes: &[Change], limit: usize) -> Candidate {
        let mut next_limit = limit;
        for _ in 0..MOST_TRIES_OF_ACCUMULATION {
            let candidate = self.trials.survey.smaller_batch(next_limit);
            let all = [changes, std::slice::from_ref(&candidate.change)].concat();
            if candidate.obstacle.is_some() || limit == 0 || self.trials.fits(&all) {
                return candidate;
            }
            next_limit = candidate.change.new_batch().unwrap_or(0) / 2;
        }
        let from = self.baseline.trial.argument;
        Candidate { change: Change::SmallerArgument { from, to: limit }, obstacle: None }
    }

    /// The cheapest remedies that fit together, if they cost less than each of `fixes` that fits.
    fn cheapest_combination(&self, usable: &[Change], fixes: &[Fix]) -> Option<Fix> {
        if self.baseline.trial.fits {
            return None;
        }
        let to_beat = fixes.iter().filter(|fix| fix.trial.fits).map(Fix::cost).min();
        let parts = combine::cheapest(&self.trials, usable, &[], to_beat)?;
        let outcome = self.trials.measure(&parts).ok().filter(|_| parts.len() > 1)?;
        Some(self.fix(parts, outcome))
    }

    /// Neither remedies nor a smaller batch are enough. Together they may be.
    fn combination_with_smaller_batch(&self, usable: &[Change]) -> Option<Fix> {
        let from = self.trials.survey.batch_size().filter(|&batch| batch > 1)?;
        let smallest = [Change::SmallerArgument { from, to: 1 }];
        let mut parts = combine::cheapest(&self.trials, usable, &smallest, None)?;
        let known = self.trials.measure(&parts).ok()?;
        parts.retain(|part| part.new_batch().is_none());
        let largest = sizes::largest(&self.trials, &parts, known);
        parts.push(self.smaller_batch(&parts, largest.batch).change);
        let outcome = self.trials.measure(&parts).ok()?;
        let mut fix = self.fix(parts, outcome);
        (fix.max, fix.is_limit) = (Some(largest.batch), largest.is_limit);
        Some(fix)
    }

    /// Finds the largest batch under the fix that is to be tried first.
    fn add_largest_batch(&self, advice: &mut Advice) {
        let first = ProgramAdvice::first_to_try(advice).map(|fix| fix.name.clone());
        let fix = advice.fixes.iter_mut().find(|fix| Some(&fix.name) == first.as_ref());
        if let Some(fix) = fix.filter(|_| self.trials.survey.batch_size().is_some())
            && let Ok(known) = self.trials.measure(fix.changes())
        {
            let largest = sizes::largest(&self.trials, fix.changes(), known);
            (fix.max, fix.is_limit) = (Some(largest.batch), largest.is_limit);
        }
    }

    fn fix(&self, mut parts: Vec<Change>, outcome: Outcome) -> Fix {
        let for_a_sample = |run: &Outcome| run.operations / run.trial.argument.max(1) as f64;
        let own_work = for_a_sample(&self.baseline);
        let extra = if own_work > 0.0 { for_a_sample(&outcome) / own_work - 1.0 } else { 0.0 };
        match parts.len() {
            1 => Fix::single(parts.remove(0), outcome.trial, extra, Language::Python),
            _ => Fix::combination(parts, outcome.trial, extra, Language::Python).into_cheapest(),
        }
    }
}
