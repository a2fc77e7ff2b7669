//! Applying a schedule to an optimizer.

use std::fmt;

use crate::error::fail;
use crate::holds::Holds;
use crate::nn::StateDict;
use crate::optim::Optimizer;
use crate::resume::{StateReader, StateWriter, Stateful, or_refuse};
use crate::tracer::Tracer;

/// The learning rates of one group that a schedule can go by.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Rates {
    /// The rate when the scheduler was made.
    pub initial: f64,
    /// The rate now. A schedule that goes by it keeps a change that something else has made.
    pub current: f64,
}

/// How a learning rate changes.
pub trait Schedule: Send + Sync {
    /// The rate after so many steps of the scheduler. It is asked for step 0, then 1, and so on.
    #[track_caller]
    fn lr(&self, step: usize, rates: Rates) -> f64;

    /// The momentum after so many steps, if the schedule sets that too.
    fn momentum(&self, _step: usize) -> Option<f64> {
        None
    }

    /// What a saved state calls it.
    fn name(&self) -> &'static str {
        "LRScheduler"
    }
}

/// Sets the learning rates of an optimizer by a schedule. Step it after the optimizer.
pub struct LRScheduler {
    schedule: Box<dyn Schedule>,
    progress: Progress,
}

#[derive(Debug)]
struct Progress {
    steps: usize,
    initial_lrs: Vec<f64>,
    last_lrs: Vec<f64>,
}

impl LRScheduler {
    /// Gives the optimizer the schedule's first rates.
    #[track_caller]
    pub fn new(
        optimizer: &mut (impl Optimizer + ?Sized),
        schedule: impl Schedule + 'static,
    ) -> Self {
        let progress = Progress { steps: 0, initial_lrs: Vec::new(), last_lrs: Vec::new() };
        let mut scheduler = Self { schedule: Box::new(schedule), progress };
        scheduler.apply(optimizer, 0);
        scheduler
    }

    /// Gives the optimizer the next rates.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized)) {
        self.apply(optimizer, self.progress.steps + 1);
    }

    /// The rate that it last gave each group.
    pub fn get_last_lr(&self) -> &[f64] {
        &self.progress.last_lrs
    }

    /// How often it has stepped. A resumed loop can start from here.
    pub fn last_epoch(&self) -> usize {
        self.progress.steps
    }

    #[track_caller]
    fn apply(&mut self, optimizer: &mut (impl Optimizer + ?Sized), step: usize) {
        let lrs = self.lrs_at(step, &optimizer.group_lrs());
        if let Some(momentum) = self.schedule.momentum(step)
            && !optimizer.try_set_momentum(momentum)
        {
            fail!(
                InvalidInput,
                self.schedule.name(),
                "needs an optimizer with a momentum or betas. For any other, add `.cycle_momentum(false)`"
            );
        }
        for (group, &lr) in lrs.iter().enumerate() {
            optimizer.set_group_lr(group, lr);
        }
        self.progress.steps = step;
        self.progress.last_lrs = lrs;
    }

    #[track_caller]
    fn lrs_at(&mut self, step: usize, current_lrs: &[f64]) -> Vec<f64> {
        // A group that was added since starts from the rate that it has.
        let initial_lrs = &mut self.progress.initial_lrs;
        initial_lrs.extend(current_lrs.iter().skip(initial_lrs.len()));
        let mut lrs = Vec::new();
        for (&initial, &current) in initial_lrs.iter().zip(current_lrs) {
            lrs.push(self.schedule.lr(step, Rates { initial, current }));
        }
        lrs
    }

    fn read(&self, state: &StateDict) -> Result<Progress, String> {
        let state = StateReader::new(state, self.schedule.name())?;
        Ok(Progress {
            steps: state.count("last_epoch")? as usize,
            initial_lrs: state.values("base_lrs")?,
            last_lrs: state.values("last_lr")?,
        })
    }
}

/// The state says how far it has come. The current rates are part of the optimizer's.
impl Stateful for LRScheduler {
    fn state_dict(&self) -> StateDict {
        let mut state = StateWriter::new(self.schedule.name());
        state.count("last_epoch", self.progress.steps as u64);
        state.values("base_lrs", &self.progress.initial_lrs);
        state.values("last_lr", &self.progress.last_lrs);
        state.finish()
    }

    fn load_state_dict(&mut self, state: &StateDict) {
        self.progress = or_refuse(self.read(state));
    }

    fn check_state_dict(&self, state: &StateDict) -> Result<(), String> {
        self.read(state).map(drop)
    }
}

impl Holds for LRScheduler {
    fn show_holdings(&self, _: &mut Tracer) {}
}

impl fmt::Debug for LRScheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Progress { steps, last_lrs, .. } = &self.progress;
        write!(f, "{} after {steps} steps, at {last_lrs:?}", self.schedule.name())
    }
}

/// Fails unless a setting of a schedule is as `needed` says.
#[track_caller]
pub(super) fn require(schedule: &str, holds: bool, needed: fmt::Arguments<'_>) {
    if !holds {
        fail!(InvalidInput, schedule, "needs {needed}");
    }
}

/// Returns a setting that has to be a number from 0 on.
#[track_caller]
pub(super) fn at_least_zero(schedule: &str, setting: &str, value: f64) -> f64 {
    let holds = (0.0..f64::INFINITY).contains(&value);
    require(schedule, holds, format_args!("`{setting}` to be at least 0, not {value}"));
    value
}

/// Returns a number of steps that cannot be 0.
#[track_caller]
pub(super) fn at_least_one(schedule: &str, setting: &str, steps: usize) -> usize {
    require(schedule, steps > 0, format_args!("`{setting}` to be at least 1"));
    steps
}
