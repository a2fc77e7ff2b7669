//! Each remedy, tried on a job and measured.

use oomph_diagnosis::{
    Advice, AllocatorOption, Change, CheckpointPlan, Fix, HalfPrecision, Language, OptimizerKind,
    Report,
};
use oomph_memory::Card;

use super::fit::bisect;
use super::job::{Job, Run, Setup};
use crate::context;
use crate::error::Error;

/// Checkpoints are tried around modules at so many depths, from the outermost on.
const CHECKPOINT_DEPTHS: usize = 4;
/// Fewer modules in a row than this are not worth grouping into runs.
const FEWEST_MODULES_FOR_RUNS: usize = 4;

/// Runs `job(argument)` on a simulation of the current device's card: as it is, and under each
/// remedy. Each run gets a fresh card, so the job builds its own model and data.
///
/// ```
/// use oomph::prelude::*;
///
/// fn job(batch: usize) {
///     let model = nn::Linear::new(4096, 4096);
///     let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
///     model.forward(&Tensor::randn([batch, 4096])).sum().backward();
///     optimizer.step();
/// }
///
/// let advice = Device::new("sim t4").unwrap().scope(|| advise(job, 32));
/// assert_eq!(advice.recommended().unwrap().name, "fused optimizer");
/// ```
#[track_caller]
pub fn advise<T>(job: impl Fn(usize) -> T, argument: usize) -> Advice {
    advise_with(&|argument| drop(job(argument)), Some(argument))
}

/// Like [`advise`], for a job that may have no argument to lower.
#[track_caller]
pub(crate) fn advise_with(job: &dyn Fn(usize), argument: Option<usize>) -> Advice {
    context::note_caller();
    advise_in(Language::Rust, job, argument).unwrap_or_else(|error| error.raise())
}

pub(super) fn advise_in(
    language: Language,
    job: &dyn Fn(usize),
    argument: Option<usize>,
) -> Result<Advice, Error> {
    let job = Job::new(job);
    let baseline = job.measure(Setup::new(argument.unwrap_or(0)))?;
    if baseline.requested_bytes == 0 && baseline.trial.fits {
        return Err(job.allocates_nothing());
    }
    Ok(Adviser { job, baseline, language }.advise())
}

struct Adviser<'a> {
    job: Job<'a>,
    /// The job as it is.
    baseline: Run,
    language: Language,
}

/// A change, and the run under it.
struct Measured {
    change: Change,
    run: Run,
}

impl Adviser<'_> {
    fn advise(&self) -> Advice {
        let mut advice = Advice::default();
        advice.device = self.job.device.to_string();
        advice.baseline = self.baseline.trial;
        advice.optimizer_steps = self.baseline.seen.optimizer_steps();

        let mut usable = Vec::new();
        for variants in self.remedies() {
            let name = variants[0].name(self.language);
            match self.best_of(variants) {
                Ok(measured) => {
                    advice.fixes.push(self.fix(&measured));
                    usable.push(measured.change);
                }
                Err(error) => {
                    let reason = error.document().to_text().replace('\n', " ");
                    advice.failed.push((name.into(), reason));
                }
            }
        }
        if let Some(smaller) = self.smaller_argument() {
            advice.fixes.push(self.fix(&smaller));
        }
        if let Some(combination) = self.combination(usable) {
            advice.fixes.push(combination);
        }

        advice.fixes.sort_by_key(|fix| {
            (fix.trial.peak_allocated, fix.parts.len(), fix.trial.peak_reserved)
        });
        advice
    }

    /// Each remedy in its variants, the simplest first.
    fn remedies(&self) -> Vec<Vec<Change>> {
        let seen = &self.baseline.seen;
        let mut remedies = Vec::new();
        match seen.lean_optimizer {
            Some(optimizer) => remedies.push(vec![Change::LeanOptimizer(optimizer)]),
            None if seen.has_optimizer_without_lean_form => {}
            // A job that takes no step still gets told that this is no help.
            None => remedies.push(vec![Change::LeanOptimizer(OptimizerKind::Adam)]),
        }
        remedies.push(vec![Change::FreeGradients]);

        let has_bf16 = self.job.device.card().is_none_or(Card::has_bf16);
        let half = if has_bf16 { HalfPrecision::BF16 } else { HalfPrecision::F16 };
        remedies.push(vec![Change::Autocast { half, is_training: seen.has_backward }]);
        remedies.push(self.checkpoint_plans().into_iter().map(Change::Checkpoints).collect());
        remedies.push(AllocatorOption::ALL.map(Change::Allocator).into());

        let lines = seen.lines_without_backward();
        if !lines.is_empty() {
            remedies.push(vec![Change::NoGrad(lines)]);
        }
        remedies
    }

    /// The places for checkpoints that are worth a run, the simplest first. There is at least one.
    fn checkpoint_plans(&self) -> Vec<CheckpointPlan> {
        let seen = &self.baseline.seen;
        let depths = if seen.has_backward { CHECKPOINT_DEPTHS } else { 0 };
        let levels = || seen.levels.iter().take(depths);
        let mut plans = Vec::new();

        for level in levels().filter(|level| level.most_calls > 0) {
            plans.push(CheckpointPlan::Modules { level: level.busiest.clone(), every: 1 });
        }
        // Runs of the root of their number keep the least: one input for each,
        // and one run's results.
        for level in levels().filter(|level| level.most_calls >= FEWEST_MODULES_FOR_RUNS) {
            let every = (level.most_calls - 1).isqrt() + 1;
            plans.push(CheckpointPlan::Modules { level: level.busiest.clone(), every });
        }
        // Modules that call no others, and plain tensor code, have only operations to go by.
        if plans.is_empty() || seen.levels.iter().all(|level| level.most_calls <= 1) {
            plans.push(CheckpointPlan::Operations { every: seen.most_operations.isqrt() + 1 });
        }
        plans
    }

    /// Whether a change makes sense for the job. One that does not is listed as no help.
    fn applies(&self, change: &Change) -> bool {
        match change {
            // A job that never clears its gradients may be adding them up on purpose.
            Change::FreeGradients => self.baseline.seen.zeroes_gradients,
            Change::Checkpoints(_) => self.baseline.seen.has_backward,
            _ => true,
        }
    }

    fn measure(&self, changes: &[Change]) -> Result<Run, Error> {
        let changes: Vec<Change> =
            changes.iter().filter(|change| self.applies(change)).cloned().collect();
        self.job.measure(Setup { changes: &changes, ..Setup::new(self.baseline.trial.argument) })
    }

    /// The best variant of a remedy, or the first one's error if none runs. A later variant is more
    /// trouble, so it has to be far better.
    fn best_of(&self, variants: Vec<Change>) -> Result<Measured, Error> {
        let outcomes = variants.into_iter().map(|change| {
            let run = self.measure(std::slice::from_ref(&change))?;
            Ok(Measured { change, run })
        });
        let best = outcomes.reduce(|best, next| match (&best, &next) {
            (Ok(old), Ok(new)) if new.run.trial.is_far_better_than(&old.run.trial) => next,
            (Err(_), Ok(_)) => next,
            _ => best,
        });
        best.expect("each remedy has a variant")
    }

    fn fix(&self, Measured { change, run }: &Measured) -> Fix {
        Fix::single(change.clone(), run.trial, self.extra_compute(run), self.language)
    }

    /// The arithmetic that a run adds, as a share of the job's own.
    fn extra_compute(&self, run: &Run) -> f64 {
        let own_work = self.baseline.seen.work;
        if own_work > 0.0 { run.seen.work / own_work - 1.0 } else { 0.0 }
    }

    /// Half the argument, or if the job does not fit the largest that does.
    fn smaller_argument(&self) -> Option<Measured> {
        let from = self.baseline.trial.argument;
        let half = from / 2;
        if half == 0 {
            return None;
        }
        let largest_fitting =
            if self.baseline.trial.fits { None } else { bisect(&self.job, 0, from).ok()?.best };
        let run = match largest_fitting {
            Some(run) => run,
            None => self.job.measure(Setup::new(half)).ok()?,
        };
        Some(Measured { change: Change::SmallerArgument { from, to: run.trial.argument }, run })
    }

    /// All remedies together, less each that adds nothing to the others. One that is no help alone
    /// can be once another has moved the peak.
    fn combination(&self, mut parts: Vec<Change>) -> Option<Fix> {
        let mut leanest = self.measure(&parts).ok()?;
        let with_all = leanest.trial;

        // Once a part is gone, one that was kept for its sake can go too.
        let mut has_shrunk = true;
        while has_shrunk {
            has_shrunk = false;
            for position in (0..parts.len()).rev() {
                let part = parts.remove(position);
                match self.measure(&parts) {
                    Ok(without) if !with_all.improves_on(&without.trial) => {
                        leanest = without;
                        has_shrunk = true;
                    }
                    _ => parts.insert(position, part),
                }
            }
        }
        Some(Fix::combination(parts, leanest.trial, self.extra_compute(&leanest), self.language))
    }
}
