//! Each remedy, tried on a job and measured.

use oomph_diagnosis::{
    Advice, AllocatorOption, Change, Fix, HalfPrecision, Language, OptimizerKind, Report,
    subsets_by_cost,
};
use oomph_memory::Card;

use super::budgets::Budgets;
use super::caveats::{self, Steering};
use super::job::{Job, Run, Setup};
use super::search::{Found, Search};
use super::{checkpoints, combine};
use crate::context;
use crate::device::Limit;
use crate::error::Error;

/// A budget that adds no more than this share of arithmetic costs less than checkpoints do.
const MODEST_EXTRA_COMPUTE: f64 = 0.2;

/// Runs `job(argument)` on a simulation of the current device's card: as it is, and under each
/// remedy. It also finds the largest argument that fits with each. Each run gets a fresh card, so
/// the job builds its own model and data.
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

/// Like [`advise`], for a job that may have no argument to vary.
#[track_caller]
pub(crate) fn advise_with(job: &dyn Fn(usize), argument: Option<usize>) -> Advice {
    context::note_caller();
    let argument = argument.unwrap_or(0);
    // A job that runs with 0 has no size for an argument.
    let job = if argument == 0 { Job::new(job).taking(0..=0) } else { Job::new(job) };
    advise_in(Language::Rust, job, argument, None).unwrap_or_else(|error| error.raise())
}

/// Tries the `chosen` remedies, or else those that any job can be given.
pub(super) fn advise_in(
    language: Language,
    mut job: Job<'_>,
    argument: usize,
    chosen: Option<&[Change]>,
) -> Result<Advice, Error> {
    job.may_catch_errors = true;
    let baseline = job.measure(Setup::new(argument))?;
    if baseline.requested_bytes == 0 && baseline.trial.fits {
        return Err(job.allocates_nothing());
    }
    // If the job as it is catches no error, then one that it catches later is the remedy's fault.
    job.may_catch_errors = baseline.seen.caught_error.is_some();

    let steering = caveats::steering_by_values(&job, &baseline);
    let has_other_sizes =
        job.arguments.start() < job.arguments.end() && job.arguments.contains(&argument);
    let search = Search::new(&job).about_as_long_as(&baseline);
    let sizes = has_other_sizes.then(|| search.agreeing_with(&baseline).ok()).flatten();
    // A language model's training is slow to simulate, and the searches would be most of its runs.
    let is_in_no_need = chosen.is_some() && baseline.trial.fits && baseline.seen.has_backward;
    let adviser =
        Adviser { job, baseline, steering, sizes, searches_fixes: !is_in_no_need, language };
    let remedies = match chosen {
        Some(chosen) => chosen.iter().map(|change| vec![change.clone()]).collect(),
        None => adviser.remedies(),
    };
    Ok(adviser.advise(remedies))
}

/// The variant of checkpointing that advice would show.
pub(super) fn best_checkpoints(
    language: Language,
    job: Job<'_>,
    argument: usize,
) -> Result<Change, Error> {
    let baseline = job.measure(Setup::new(argument))?;
    let adviser =
        Adviser { job, baseline, steering: None, sizes: None, searches_fixes: false, language };
    Ok(adviser.best_of(adviser.checkpoints())?.change)
}

struct Adviser<'a> {
    job: Job<'a>,
    /// The job as it is.
    baseline: Run,
    steering: Option<Steering>,
    /// The arguments with which the job fits as it is, if it has any others.
    sizes: Option<Found>,
    /// Whether each fix gets a search for its largest argument, and budgets one for the smallest.
    searches_fixes: bool,
    language: Language,
}

/// A change, and the run under it.
struct Measured {
    change: Change,
    run: Run,
}

impl Adviser<'_> {
    fn advise(&self, remedies: Vec<Vec<Change>>) -> Advice {
        let Self { job, baseline, steering, sizes, .. } = self;
        let mut advice = Advice::default();
        advice.device = job.device.to_string();
        advice.is_for_pytorch = self.language == Language::Python;
        advice.baseline = baseline.trial;
        advice.max = sizes.as_ref().map(Found::max);
        advice.is_limit = sizes.as_ref().is_some_and(Found::is_limit);
        advice.optimizer_steps = baseline.seen.optimizer_steps();
        advice.caveats =
            caveats::find(job, baseline, steering.as_ref(), baseline.goes_on_after_failure);

        let mut fixes = Vec::new();
        let mut usable = Vec::new();
        for variants in remedies {
            let name = variants[0].name(self.language);
            match self.best_of(variants) {
                Ok(Measured { change, run }) => {
                    usable.extend(self.applies(&change).then(|| change.clone()));
                    fixes.push(self.with_largest(self.single(change, &run), &run, &fixes));
                }
                Err(error) => {
                    let reason = error.document().to_text().replace('\n', " ");
                    advice.failed.push((name.into(), reason));
                }
            }
        }
        if let Some(Measured { change, run }) = self.smaller_argument() {
            fixes.push(self.with_largest(self.single(change, &run), &run, &fixes));
        }
        if let Some((parts, run)) = combine::leanest(job, baseline.trial.argument, usable.clone()) {
            fixes.push(self.with_largest(self.combination(parts, &run), &run, &fixes));
        }
        if !baseline.trial.fits {
            fixes.extend(self.cheapest_combination(&usable, &fixes).map(Fix::into_cheapest));
        }
        if self.searches_fixes {
            fixes.extend(self.budget(&mut advice, &fixes));
        }
        advice.set_fixes(fixes);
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
        if !self.job.standing.iter().any(|change| matches!(change, Change::Checkpoints(_))) {
            remedies.push(self.checkpoints());
        }
        remedies.push(AllocatorOption::ALL.map(Change::Allocator).into());
        remedies.extend(self.no_grad().map(|change| vec![change]));
        remedies
    }

    fn checkpoints(&self) -> Vec<Change> {
        let plans = checkpoints::plans(&self.baseline.seen, self.language);
        plans.into_iter().map(Change::Checkpoints).collect()
    }

    /// `no_grad` around the passes that no backward goes through, if there are any.
    fn no_grad(&self) -> Option<Change> {
        let passes = &self.baseline.seen.passes;
        let mut lines = passes.idle_lines();
        // A backward that only NaN has kept from running needs its graph on a real card.
        if let Some(steering) = &self.steering {
            let needed = steering.with_number.seen.passes.differentiated_lines();
            lines.retain(|line| !needed.contains(line));
        }
        let are_shared = !lines.is_disjoint(&passes.differentiated_lines());
        let lines = Vec::from_iter(lines);
        (!lines.is_empty()).then_some(Change::NoGrad { lines, are_shared })
    }

    /// Whether a change makes sense for the job. One that does not is listed as no help.
    fn applies(&self, change: &Change) -> bool {
        let seen = &self.baseline.seen;
        match change {
            Change::LeanOptimizer(_) => seen.lean_optimizer.is_some(),
            // A job that never clears its gradients may be adding them up on purpose.
            Change::FreeGradients => seen.zeroes_gradients,
            Change::Checkpoints(_) => seen.has_backward,
            _ => true,
        }
    }

    /// The best variant of a remedy, or the first one's error if none runs.
    fn best_of(&self, variants: Vec<Change>) -> Result<Measured, Error> {
        let outcomes = variants.into_iter().map(|change| {
            if !self.applies(&change) {
                return Ok(Measured { change, run: self.baseline.clone() });
            }
            let changes = std::slice::from_ref(&change);
            let run =
                self.job.measure(Setup { changes, ..Setup::new(self.baseline.trial.argument) })?;
            Ok(Measured { change, run })
        });
        let best = outcomes.reduce(|best, next| match (&best, &next) {
            (Ok(old), Ok(new)) if self.is_worth_more_trouble(new, old) => next,
            (Err(_), Ok(_)) => next,
            _ => best,
        });
        best.expect("each remedy has a variant")
    }

    /// A later variant has to be far better than an earlier one. If there is no Python to paste for
    /// it, the earlier one must also fall short.
    fn is_worth_more_trouble(&self, later: &Measured, earlier: &Measured) -> bool {
        let is_by_hand = |change: &Change| matches!(change, Change::Checkpoints(plan) if plan.needs_edit_of_model());
        let loses_code = self.language == Language::Python
            && is_by_hand(&later.change)
            && !is_by_hand(&earlier.change);
        let suffices = earlier.change.saves(&earlier.run.trial, &self.baseline.trial)
            && (earlier.run.trial.fits || !later.run.trial.fits);
        later.run.trial.is_far_better_than(&earlier.run.trial) && !(loses_code && suffices)
    }

    fn single(&self, change: Change, run: &Run) -> Fix {
        Fix::single(change, run.trial, run.extra_compute(&self.baseline), self.language)
    }

    fn combination(&self, parts: Vec<Change>, run: &Run) -> Fix {
        Fix::combination(parts, run.trial, run.extra_compute(&self.baseline), self.language)
    }

    /// Adds the curve of budgets to the advice, and returns the budget that is a remedy: that of the
    /// card, or where that would show nothing the smallest at a modest cost.
    fn budget(&self, advice: &mut Advice, fixes: &[Fix]) -> Option<Fix> {
        let Self { job, baseline, language, .. } = self;
        let budgets = Budgets { job, baseline };
        let curve = &mut advice.budget_curve;
        *curve = budgets.curve();
        if let Some(checkpoints) = fixes.iter().find(|fix| fix.is_checkpointing())
            && curve.last().is_some_and(|last| checkpoints.trial.peak_allocated < last.budget_bytes)
        {
            curve.extend(budgets.point(checkpoints.trial.peak_allocated));
            curve.sort_by_key(|point| point.budget_bytes);
        }

        // PyTorch's users cannot have the larger arguments that a budget allows.
        let has_largest = *language == Language::Rust && self.searched_sizes().is_some();
        let bytes = if has_largest || !baseline.trial.fits {
            None
        } else {
            let modest = curve.iter().find(|point| point.extra_compute <= MODEST_EXTRA_COMPUTE)?;
            Some(modest.budget_bytes)
        };
        let run = budgets.run(bytes, Limit::Card)?;
        let fix = self.single(Change::Budget { bytes }, &run);
        Some(if has_largest { self.with_largest(fix, &run, fixes) } else { fix })
    }

    /// The job's own sizes, if each fix gets a search for its own.
    fn searched_sizes(&self) -> Option<&Found> {
        self.sizes.as_ref().filter(|sizes| self.searches_fixes && sizes.is_limit())
    }

    /// Adds the largest argument that fits with a fix, given its run and the fixes before it. Where
    /// memory does not limit the job's own argument, no remedy can raise that.
    fn with_largest(&self, mut fix: Fix, run: &Run, earlier: &[Fix]) -> Fix {
        let Some(sizes) = self.searched_sizes() else { return fix };
        let changes_job = |change: &Change| {
            self.applies(change) && !matches!(change, Change::SmallerArgument { .. })
        };
        (fix.max, fix.is_limit) = if !fix.changes().iter().any(changes_job) {
            (Some(sizes.max()), true)
        } else if let Some(same) = earlier.iter().find(|other| other.changes() == fix.changes()) {
            (same.max, same.is_limit)
        } else {
            let found = self.largest_with(fix.changes(), run, sizes);
            (found.as_ref().map(Found::max), found.as_ref().is_some_and(Found::is_limit))
        };
        fix
    }

    /// The search under some changes, from one run under them and the job's own `sizes`.
    fn largest_with(&self, changes: &[Change], known: &Run, sizes: &Found) -> Option<Found> {
        // Most remedies leave the limit where it was, which these two arguments show at once.
        let guesses = sizes.too_large.into_iter().chain([sizes.max()]);
        let search = Search::new(&self.job).under(changes).about_as_long_as(known);
        search.starting_from(known, guesses).ok()
    }

    /// Half the argument, or if the job does not fit the largest that does.
    fn smaller_argument(&self) -> Option<Measured> {
        let from = self.baseline.trial.argument;
        let largest = self.sizes.as_ref().and_then(|sizes| sizes.best.clone());
        let run = match largest {
            Some(run) if !self.baseline.trial.fits => run,
            _ if from / 2 < *self.job.arguments.start() || from == 0 => return None,
            _ => self.job.measure(Setup::new(from / 2)).ok()?,
        };
        Some(Measured { change: Change::SmallerArgument { from, to: run.trial.argument }, run })
    }

    /// The cheapest remedies that fit together, if they cost less than each of `fixes` that fits.
    fn cheapest_combination(&self, usable: &[Change], fixes: &[Fix]) -> Option<Fix> {
        let from = self.baseline.trial.argument;
        let to_beat = fixes.iter().filter(|fix| fix.trial.fits).map(Fix::cost).min();
        let mut candidates = subsets_by_cost(usable, to_beat);
        candidates.retain(|parts| parts.len() > 1);
        if let Some((parts, run)) = combine::first_that_fits(&self.job, from, usable, candidates) {
            return Some(self.with_largest(self.combination(parts, &run), &run, fixes));
        }
        if to_beat.is_some() {
            return None;
        }

        // Neither remedies nor a smaller argument are enough. Together they may be.
        let sizes = self.sizes.as_ref()?;
        let smallest = sizes.too_large.filter(|&smallest| smallest < from)?;
        let candidates = subsets_by_cost(usable, None);
        let (mut parts, run) = combine::first_that_fits(&self.job, smallest, usable, candidates)?;
        let found = self.largest_with(&parts, &run, sizes)?;
        let run = found.best.as_ref().filter(|run| run.trial.argument < from)?;
        parts.push(Change::SmallerArgument { from, to: run.trial.argument });
        let mut fix = self.combination(parts, run);
        (fix.max, fix.is_limit) = (Some(found.max()), found.is_limit());
        Some(fix)
    }
}
