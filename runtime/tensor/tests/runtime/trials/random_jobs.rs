//! What every advice promises, held against random jobs with its remedies written in.

use std::collections::BTreeSet;

use oomph::prelude::*;
use oomph::report::{Advice, Fix};
use oomph_diagnosis::{Change, CheckpointPlan, Cost};

use crate::simulated;

const SEEDS: u64 = 24;
const UNLIMITED: &str = "100GiB context=0";

/// A model of blocks within some wrappers, and the loop around it.
#[derive(Debug)]
struct RandomJob {
    card: String,
    batch: usize,
    width: usize,
    blocks: usize,
    wrappers: usize,
    uses_adam: bool,
    clears_gradients_late: bool,
    /// So many passes after training keep their graphs.
    validations: usize,
}

impl RandomJob {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            card: format!("{}MiB context=0", random.usize(100..400)),
            batch: 1 << random.usize(4..14),
            width: 128 * random.usize(2..12),
            blocks: random.usize(2..5),
            wrappers: random.usize(0..2),
            uses_adam: random.bool(),
            clears_gradients_late: random.bool(),
            validations: 3 * random.usize(0..2),
        }
    }

    /// `checkpoints` gives the length of the runs among the modules at a depth, or 0.
    fn model(&self, checkpoints: impl Fn(usize) -> usize) -> nn::Sequential {
        let linear = || nn::Linear::new(self.width, self.width);
        let block = |_| {
            let layers = nn::sequential![linear(), nn::GELU, linear(), nn::Tanh];
            layers.checkpoint_every(checkpoints(self.wrappers + 2))
        };
        let stack: nn::Sequential = (0..self.blocks).map(block).collect();
        let mut model = stack.checkpoint_every(checkpoints(self.wrappers + 1));
        for depth in (1..=self.wrappers).rev() {
            model = nn::sequential![model].checkpoint_every(checkpoints(depth));
        }
        model
    }

    /// The job as a user would have edited it.
    fn run(&self, batch: usize, changes: &[Change]) {
        if changes.iter().any(|change| matches!(change, Change::Budget { .. })) {
            let mut others = changes.to_vec();
            others.retain(|change| !matches!(change, Change::Budget { .. }));
            let room = Device::current().card().unwrap().available();
            return budget(room, || self.run(batch, &others));
        }
        let has = |is_it: fn(&Change) -> bool| changes.iter().any(is_it);
        let mut checkpoints = None;
        for change in changes {
            match change {
                Change::Allocator(option) => set_allocator(option.setting()),
                Change::Checkpoints(CheckpointPlan::Modules { sets, every }) => {
                    checkpoints = Some((sets[0].depth, *every));
                }
                _ => {}
            }
        }
        let every_at = |depth| checkpoints.filter(|at| at.0 == depth).map_or(0, |at| at.1);
        let model = self.model(every_at);
        let is_fused = has(|change| matches!(change, Change::LeanOptimizer(_)));
        let mut optimizer: Box<dyn Optimizer> = if self.uses_adam {
            Box::new(optim::Adam::new(model.parameters(), 0.1).fused(is_fused))
        } else {
            Box::new(optim::SGD::new(model.parameters(), 0.1).fused(is_fused))
        };
        let is_mixed = has(|change| matches!(change, Change::Autocast { .. }));
        let in_precision = |body: &dyn Fn() -> Tensor| {
            if is_mixed { autocast(DType::BF16, body) } else { body() }
        };
        let input = Tensor::randn([batch, self.width]);
        let predict = || {
            if every_at(0) > 0 {
                checkpoint(|| model.forward(&input))
            } else {
                model.forward(&input)
            }
        };

        for _ in 0..2 {
            if !self.clears_gradients_late {
                optimizer.zero_grad();
            }
            let loss = in_precision(&|| predict().square().mean());
            optimizer.zero_grad();
            loss.backward();
            optimizer.step();
            if has(|change| matches!(change, Change::FreeGradients)) {
                optimizer.zero_grad();
            }
        }
        let validate = || {
            in_precision(&|| {
                (0..self.validations)
                    .fold(Tensor::zeros([]), |sum, _| sum + predict().square().mean())
            })
        };
        let records_no_graph = has(|change| matches!(change, Change::NoGrad { .. }));
        if records_no_graph {
            no_grad(validate)
        } else {
            validate()
        };
    }

    fn fits(&self, batch: usize, changes: &[Change]) -> bool {
        simulated(&self.card, || catch(|| self.run(batch, changes)).is_ok())
    }

    /// The most bytes in tensors and from the driver: on the card, or else without a limit.
    fn peaks(&self, batch: usize, changes: &[Change]) -> (u64, u64) {
        simulated(if self.fits(batch, changes) { &self.card } else { UNLIMITED }, || {
            self.run(batch, changes);
            (max_memory_allocated(), max_memory_reserved())
        })
    }
}

/// The names after a label in the report's footnote.
fn listed_as(label: &str, advice: &Advice) -> Vec<String> {
    let text = advice.to_string().replace('\n', " ");
    let names = text.split_once(label).and_then(|(_, rest)| rest.split_once('.'));
    names.map_or(Vec::new(), |(names, _)| names.split(", ").map(String::from).collect())
}

fn check_sizes(job: &RandomJob, fix: &Fix, context: &str) {
    let changes = fix.changes();
    assert_eq!(job.fits(fix.trial.argument, changes), fix.trial.fits, "{}: {context}", fix.name);
    let max = fix.max.expect("memory limits each of these jobs");
    assert!(max == 0 || job.fits(max, changes), "{}: {context}", fix.name);
    let is_too_large = simulated(&job.card, || {
        catch(|| job.run(max + 1, changes)).is_err() || budget_report().extra_compute > 1.0
    });
    assert!(fix.is_limit && is_too_large, "{}: {context}", fix.name);
}

fn check_each_part_saves(job: &RandomJob, fix: &Fix, context: &str) {
    let batch = fix.trial.argument;
    for part in fix.changes() {
        let others: Vec<Change> =
            fix.changes().iter().filter(|&other| other != part).cloned().collect();
        let batch_without =
            if let Change::SmallerArgument { from, .. } = *part { from } else { batch };
        let (allocated, reserved) = job.peaks(batch_without, &others);
        let is_needed_to_fit = fix.trial.fits && !job.fits(batch_without, &others);
        let shrinks_cache =
            matches!(part, Change::Allocator(_)) && fix.trial.peak_reserved < reserved;
        let saves = is_needed_to_fit || shrinks_cache || fix.trial.peak_allocated < allocated;
        assert!(saves, "{part:?} in {}: {context}", fix.name);
    }
}

/// No choice among the single remedies fits at less cost than the recommended fix.
fn check_nothing_is_cheaper(job: &RandomJob, advice: &Advice, context: &str) {
    let singles =
        advice.fixes.iter().filter(|fix| fix.parts.is_empty() && fix.trial.argument == job.batch);
    // A budget is in no combination.
    let singles = singles.filter(|fix| fix.name != "budget");
    let singles: Vec<&Change> = singles.flat_map(Fix::changes).collect();
    let to_beat = advice.recommended().map(Fix::cost);
    for choice in 1..1_usize << singles.len() {
        let is_chosen = |index: &usize| choice >> index & 1 == 1;
        let changes: Vec<Change> =
            (0..singles.len()).filter(is_chosen).map(|index| singles[index].clone()).collect();
        if to_beat.is_none_or(|to_beat| Cost::expected(&changes) < to_beat) {
            assert!(!job.fits(job.batch, &changes), "{changes:?}: {context}");
        }
    }
}

#[test]
fn advice_never_contradicts_itself_and_each_size_that_it_reports_fits() {
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        let job = RandomJob::new(seed);
        let advice = simulated(&job.card, || advise(|batch| job.run(batch, &[]), job.batch));
        let context = format!("seed {seed}, {job:?}\n{advice}");
        assert!(advice.failed.is_empty(), "{context}");

        let no_help = listed_as("No help: ", &advice);
        let first = advice.recommended();
        assert!(
            first.is_none_or(|fix| fix.trial.fits && !no_help.contains(&fix.name)),
            "{context}"
        );
        for fix in &advice.fixes {
            check_sizes(&job, fix, &context);
            if fix.parts.len() > 1 {
                assert!(fix.parts.iter().all(|part| !no_help.contains(part)), "{context}");
                check_each_part_saves(&job, fix, &context);
                seen.insert(fix.name.clone());
            }
        }
        if !advice.baseline.fits {
            check_nothing_is_cheaper(&job, &advice, &context);
        }

        seen.insert(if advice.baseline.fits { "fits" } else { "does not fit" }.into());
        for label in ["No help: ", "Useful only in a combination: "] {
            seen.extend((!listed_as(label, &advice).is_empty()).then(|| label.to_owned()));
        }
    }
    // Both kinds of combination, both outcomes and both labels have to come up.
    assert_eq!(seen.len(), 6, "{seen:?}");
}
