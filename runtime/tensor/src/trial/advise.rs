//! Each remedy, tried on a job and measured.

use std::collections::BTreeSet;

use oomph_diagnosis::{Advice, COMBINATION, Fix, Report, Results, Trial};

use super::{Checkpoints, Job, Language, Remedies, Run, fit};
use crate::{Card, DType, Error, context};

const ALLOCATOR_OPTIONS: [&str; 3] =
    ["expandable_segments:True", "max_split_size_mb:128", "roundup_power2_divisions:4"];
/// Checkpoints are tried around modules down to this depth.
const DEPTHS: usize = 4;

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
    advise_with(&|argument| _ = job(argument), Some(argument))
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
    let baseline = job.measure(argument.unwrap_or(0), Remedies::default())?;
    Adviser { job: &job, baseline, language }.advise()
}

/// One change to a job.
#[derive(Clone)]
struct Remedy {
    name: &'static str,
    line: String,
    results: Results,
    /// Only its own field is set.
    change: Remedies,
}

fn together<'a>(remedies: impl IntoIterator<Item = &'a Remedy>) -> Remedies {
    remedies.into_iter().fold(Remedies::default(), |all, Remedy { change, .. }| Remedies {
        fused: all.fused || change.fused,
        free_gradients: all.free_gradients || change.free_gradients,
        no_grad: all.no_grad || change.no_grad,
        autocast: all.autocast.or(change.autocast),
        checkpoints: all.checkpoints.or(change.checkpoints),
        allocator: all.allocator.or(change.allocator),
    })
}

struct Adviser<'a> {
    job: &'a Job<'a>,
    baseline: Run,
    language: Language,
}

impl Adviser<'_> {
    fn advise(&self) -> Result<Advice, Error> {
        if self.baseline.seen.requested == 0 && self.baseline.trial.fits {
            return Err(self.job.allocates_nothing());
        }
        let (mut advice, mut usable) = (Advice::default(), Vec::new());
        for variants in self.remedies() {
            let name = variants[0].name;
            match self.best_of(variants) {
                Ok((remedy, run)) => {
                    advice.fixes.push(self.fix(name, &[&remedy], &run));
                    usable.push(remedy);
                }
                Err(error) => {
                    advice.failed.push((name.into(), error.document().to_text().replace('\n', " ")))
                }
            }
        }
        advice.fixes.extend(self.smaller_argument());
        advice.fixes.extend(self.combination(usable));
        advice.fixes.sort_by_key(|fix| {
            (fix.trial.peak_allocated, fix.parts.len(), fix.trial.peak_reserved)
        });
        advice.device = self.job.device.to_string();
        (advice.baseline, advice.optimizer_steps) =
            (self.baseline.trial, self.baseline.seen.optimizer_steps);
        Ok(advice)
    }

    fn measure(&self, remedies: Remedies) -> Result<Run, Error> {
        self.job.measure(self.baseline.trial.argument, remedies)
    }

    /// Each remedy in its variants, the simplest first.
    fn remedies(&self) -> Vec<Vec<Remedy>> {
        let (seen, none) = (&self.baseline.seen, Remedies::default());
        let one = |name, line, results, change| Remedy { name, line, results, change };
        let language = self.language;
        let has_bf16 = self.job.device.card().is_none_or(Card::has_bf16);
        let half = if has_bf16 { DType::BF16 } else { DType::F16 };
        // A job that never clears its gradients may be adding them up on purpose.
        let free_gradients = seen.zeroes_gradients;
        let allocator = |options| {
            let change = Remedies { allocator: Some(options), ..none };
            one("allocator options", language.allocator(options), Results::Same, change)
        };
        let mut all = vec![
            vec![one(
                "fused optimizer",
                language.fused(seen.optimizer.unwrap_or("Adam")),
                Results::Rounding,
                Remedies { fused: true, ..none },
            )],
            vec![one(
                "freeing gradients",
                language.free_gradients(),
                Results::Same,
                Remedies { free_gradients, ..none },
            )],
            vec![one(
                "autocast",
                language.autocast(half, seen.has_backward),
                Results::HalfPrecision,
                Remedies { autocast: Some(half), ..none },
            )],
            self.checkpoints(),
            ALLOCATOR_OPTIONS.map(allocator).into(),
        ];
        let unused = seen.graph_lines.values().filter(|line| !seen.differentiated.contains(line));
        let unused = BTreeSet::from_iter(
            self.job.without_backward.get_or_init(|| unused.cloned().collect()),
        );
        if !unused.is_empty() {
            let lines =
                Vec::from_iter(unused.iter().take(4).map(ToString::to_string)).join(" and ");
            let more = if unused.len() > 4 { ", and so on" } else { "" };
            let line = format!("no_grad(|| …) // around {lines}{more}");
            all.push(vec![one("no_grad", line, Results::Same, Remedies { no_grad: true, ..none })]);
        }
        all
    }

    fn checkpoints(&self) -> Vec<Remedy> {
        let seen = &self.baseline.seen;
        let calls = seen.levels.iter().map(|level| level.most_calls).take(DEPTHS).enumerate();
        let calls = calls.filter(|&(_, calls)| calls > 0 && seen.has_backward);
        let each = calls.clone().map(|(depth, _)| Checkpoints::Modules { depth, every: 1 });
        // Runs of the root of their number keep the least: one input for each, and one run's results.
        let runs = calls
            .filter(|&(_, calls)| calls >= 4)
            .map(|(depth, calls)| Checkpoints::Modules { depth, every: (calls - 1).isqrt() + 1 });
        let mut all = Vec::from_iter(each.chain(runs));
        // Modules that call no others, and plain tensor code, have only operations to go by.
        if seen.levels.iter().all(|level| level.most_calls < 2) || all.is_empty() {
            all.push(Checkpoints::Operations { every: seen.most_operations.isqrt() + 1 });
        }
        let remedy = |checkpoints| Remedy {
            name: "checkpointing",
            line: self.language.checkpoints(checkpoints, &seen.levels),
            results: Results::Same,
            change: Remedies {
                checkpoints: seen.has_backward.then_some(checkpoints),
                ..Remedies::default()
            },
        };
        all.into_iter().map(remedy).collect()
    }

    /// A later variant is more trouble, so it has to save a tenth or make the job fit.
    fn best_of(&self, variants: Vec<Remedy>) -> Result<(Remedy, Run), Error> {
        let runs =
            variants.into_iter().map(|remedy| self.measure(remedy.change).map(|run| (remedy, run)));
        let best = runs.reduce(|best, next| match (&best, &next) {
            (Ok((_, old)), Ok((_, new))) if is_far_better(new.trial, old.trial) => next,
            (Err(_), Ok(_)) => next,
            _ => best,
        });
        best.expect("each remedy has a variant")
    }

    fn fix(&self, name: &str, parts: &[&Remedy], run: &Run) -> Fix {
        let (mut fix, work) = (Fix::default(), self.baseline.seen.work);
        (fix.name, fix.trial) = (name.into(), run.trial);
        fix.extra_compute = if work > 0.0 { run.seen.work / work - 1.0 } else { 0.0 };
        fix.results = parts.iter().map(|part| part.results).max().unwrap_or_default();
        fix.lines = parts.iter().map(|part| part.line.clone()).collect();
        fix
    }

    /// Half the argument, or if the job does not fit the largest that does.
    fn smaller_argument(&self) -> Option<Fix> {
        let (mut argument, none) = (self.baseline.trial.argument, Remedies::default());
        let half = Some(argument / 2).filter(|&half| half > 0)?;
        let largest = match self.baseline.trial.fits {
            true => None,
            false => fit::bisect(self.job, none, 0, &mut argument).ok()?,
        };
        let run = largest.or_else(|| self.job.measure(half, none).ok())?;
        let (name, line) = self.language.smaller(run.trial.argument, self.baseline.trial.argument);
        let remedy = Remedy { name, line, results: Results::Different, change: none };
        Some(self.fix(remedy.name, &[&remedy], &run))
    }

    /// All remedies together, less each that adds nothing to the others. One that is no help alone
    /// can be once another has moved the peak.
    fn combination(&self, mut parts: Vec<Remedy>) -> Option<Fix> {
        let all = self.measure(together(&parts)).ok()?;
        let mut lean = None;
        // Once a part is gone, one that was kept for its sake can go too.
        let mut count = usize::MAX;
        while std::mem::replace(&mut count, parts.len()) > parts.len() {
            for at in (0..parts.len()).rev() {
                let part = parts.remove(at);
                match self.measure(together(&parts)) {
                    Ok(run) if !all.trial.improves_on(&run.trial) => lean = Some(run),
                    _ => parts.insert(at, part),
                }
            }
        }
        let mut fix = self.fix(COMBINATION, &Vec::from_iter(&parts), &lean.unwrap_or(all));
        fix.parts = parts.iter().map(|part| part.name.into()).collect();
        Some(fix)
    }
}

fn is_far_better(new: Trial, old: Trial) -> bool {
    let saves = new.peak_allocated < old.peak_allocated / 10 * 9
        || new.peak_reserved < old.peak_reserved / 10 * 9;
    if new.fits == old.fits { saves } else { new.fits }
}
