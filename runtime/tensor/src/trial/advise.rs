//! Each remedy, tried on a job and measured.

use std::collections::BTreeSet;

use oomph_memory::report::{Advice, COMBINATION, Fix, Report, Results, Trial};

use super::{Checkpoints, Job, Level, Remedies, Run, fit};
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
    let job = Job::new(job);
    let baseline = job.measure(argument.unwrap_or(0), Remedies::default());
    let advice = baseline.and_then(|baseline| Adviser { job: &job, baseline }.advise());
    advice.unwrap_or_else(|error| error.raise())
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
        checkpoint_operations: all.checkpoint_operations.or(change.checkpoint_operations),
        allocator: all.allocator.or(change.allocator),
    })
}

struct Adviser<'a> {
    job: &'a Job<'a>,
    baseline: Run,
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
        let one =
            |name, line: &str, results, change| Remedy { name, line: line.into(), results, change };
        let fused = match seen.optimizer {
            Some("RMSprop") => "optim::RMSprop::new(…).foreach(false)".into(),
            Some("UnfusedNesterov") => {
                "optim::SGD::new(…).momentum(…).nesterov(true).fused(true)".into()
            }
            name => format!("optim::{}::new(…).fused(true)", name.unwrap_or("Adam")),
        };
        let (half, autocast) = match self.job.device.card().is_none_or(Card::has_bf16) {
            true => {
                (DType::BF16, "let loss = autocast(DType::BF16, || /* forward pass and loss */);")
            }
            false => (
                DType::F16,
                "let loss = autocast(DType::F16, || /* forward pass and loss */); // with a GradScaler",
            ),
        };
        // A job that never clears its gradients may be adding them up on purpose.
        let free_gradients = seen.zeroes_gradients;
        let allocator = |options| {
            let line = format!("set_allocator({options:?});");
            one(
                "allocator options",
                &line,
                Results::Same,
                Remedies { allocator: Some(options), ..none },
            )
        };
        let mut all = vec![
            vec![one(
                "fused optimizer",
                &fused,
                Results::Rounding,
                Remedies { fused: true, ..none },
            )],
            vec![one(
                "freeing gradients",
                "optimizer.step(); optimizer.zero_grad();",
                Results::Same,
                Remedies { free_gradients, ..none },
            )],
            vec![one(
                "autocast",
                autocast,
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
            all.push(vec![one(
                "no_grad",
                &line,
                Results::Same,
                Remedies { no_grad: true, ..none },
            )]);
        }
        all
    }

    fn checkpoints(&self) -> Vec<Remedy> {
        let levels = self.baseline.seen.levels.iter().take(DEPTHS).enumerate();
        let levels = levels.filter(|(_, level)| {
            level.most_calls > 0 && !self.baseline.seen.differentiated.is_empty()
        });
        let each = levels.clone().map(|(depth, level)| (level, Checkpoints { depth, every: 1 }));
        // Runs of the root of their number keep the least: one input for each, and one run's results.
        let long = levels.filter(|(_, level)| level.most_calls >= 4);
        let runs = long.map(|(depth, level)| {
            (level, Checkpoints { depth, every: (level.most_calls - 1).isqrt() + 1 })
        });
        let remedy = |line, checkpoints| Remedy {
            name: "checkpointing",
            line,
            results: Results::Same,
            change: Remedies { checkpoints, ..Remedies::default() },
        };
        let mut all = Vec::from_iter(
            each.chain(runs)
                .map(|(level, where_to)| remedy(checkpoint_line(level, where_to), Some(where_to))),
        );
        // Modules that call no others, and plain tensor code, have only operations to go by.
        if self.baseline.seen.levels.iter().all(|level| level.most_calls < 2) || all.is_empty() {
            let every = self.baseline.seen.most_operations.isqrt() + 1;
            let mut runs =
                remedy(format!("checkpoint(|| …) // around each run of {every} operations"), None);
            runs.change.checkpoint_operations =
                (!self.baseline.seen.differentiated.is_empty()).then_some(every);
            all.push(runs);
        }
        all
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
        let line = format!("{} in place of {}", run.trial.argument, self.baseline.trial.argument);
        let remedy =
            Remedy { name: "smaller argument", line, results: Results::Different, change: none };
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

fn checkpoint_line(level: &Level, Checkpoints { depth, every }: Checkpoints) -> String {
    let (example, (parent, is_sequential)) = (&level.example, &level.parent);
    match (every, depth) {
        _ if *is_sequential && depth == 1 => {
            format!("nn::sequential![…].checkpoint_every({every})")
        }
        _ if *is_sequential => {
            format!(".checkpoint_every({every}) // on {parent} and the sequentials beside it")
        }
        (1, 0) => format!(
            "checkpoint(|| model.forward(…)) // around each call of a model, such as {example}"
        ),
        (1, 1) => format!(
            "checkpoint(|| part.forward(…)) // around each part of a model, such as {example}"
        ),
        (1, _) => format!(
            "checkpoint(|| part.forward(…)) // around each part {depth} levels down, such as {example}"
        ),
        (_, 0) => format!("checkpoint(|| …) // around each run of {every} modules"),
        _ => format!("checkpoint(|| …) // around each run of {every} modules in {parent}"),
    }
}
