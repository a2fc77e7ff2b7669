//! Lowering the rate when a metric has stopped improving.

use oomph_macros::Holds;

use super::scheduler::{at_least_zero, require};
use crate::nn::StateDict;
use crate::optim::Optimizer;
use crate::resume::{StateReader, StateWriter, Stateful, or_refuse};

const NAME: &str = "ReduceLROnPlateau";
/// As in PyTorch, a rate that would fall by no more than this stays.
const LEAST_CHANGE: f64 = 1e-8;

/// Lowers the learning rates when a metric, such as the validation loss, has stopped improving.
#[derive(Debug, Clone, Holds)]
pub struct ReduceLROnPlateau {
    maximize: bool,
    factor: f64,
    patience: u64,
    threshold: f64,
    cooldown: u64,
    min_lr: f64,
    progress: Progress,
}

#[derive(Debug, Clone, Copy, Holds)]
struct Progress {
    best: f64,
    bad_steps: u64,
    cooldown_left: u64,
}

impl Default for ReduceLROnPlateau {
    fn default() -> Self {
        Self {
            maximize: false,
            factor: 0.1,
            patience: 10,
            threshold: 1e-4,
            cooldown: 0,
            min_lr: 0.0,
            progress: Progress { best: f64::INFINITY, bad_steps: 0, cooldown_left: 0 },
        }
    }
}

impl ReduceLROnPlateau {
    /// Divides the rates by ten after more than ten steps without a lower metric.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes a higher metric as better: PyTorch's `mode="max"`.
    pub fn maximize(mut self, maximize: bool) -> Self {
        self.progress.best = if maximize { f64::NEG_INFINITY } else { f64::INFINITY };
        Self { maximize, ..self }
    }

    /// Sets what the rates are multiplied by.
    #[track_caller]
    pub fn factor(self, factor: f64) -> Self {
        let holds = (0.0..1.0).contains(&factor);
        require(NAME, holds, format_args!("`factor` to be at least 0 and below 1, not {factor}"));
        Self { factor, ..self }
    }

    /// Sets how many steps without an improvement it tolerates.
    pub fn patience(self, steps: usize) -> Self {
        Self { patience: steps as u64, ..self }
    }

    /// Sets by what share the metric has to beat the best one. That is 1e-4 at first.
    #[track_caller]
    pub fn threshold(self, threshold: f64) -> Self {
        Self { threshold: at_least_zero(NAME, "threshold", threshold), ..self }
    }

    /// Sets how many steps after a reduction do not count.
    pub fn cooldown(self, steps: usize) -> Self {
        Self { cooldown: steps as u64, ..self }
    }

    /// Sets the lowest rate.
    #[track_caller]
    pub fn min_lr(self, min_lr: f64) -> Self {
        Self { min_lr: at_least_zero(NAME, "min_lr", min_lr), ..self }
    }

    /// Takes the latest metric, and lowers the rates if that is due. NaN is no improvement.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized), metric: f64) {
        if !self.is_due_after(metric) {
            return;
        }
        for (group, lr) in optimizer.group_lrs().into_iter().enumerate() {
            let lowered = (lr * self.factor).max(self.min_lr);
            if lr - lowered > LEAST_CHANGE {
                optimizer.set_group_lr(group, lowered);
            }
        }
    }

    fn is_due_after(&mut self, metric: f64) -> bool {
        let Progress { best, bad_steps, cooldown_left } = &mut self.progress;
        let is_better = if self.maximize {
            metric > *best * (1.0 + self.threshold)
        } else {
            metric < *best * (1.0 - self.threshold)
        };
        if is_better {
            *best = metric;
        }
        *bad_steps = if is_better || *cooldown_left > 0 { 0 } else { *bad_steps + 1 };
        *cooldown_left = cooldown_left.saturating_sub(1);

        let is_due = *bad_steps > self.patience;
        if is_due {
            *bad_steps = 0;
            *cooldown_left = self.cooldown;
        }
        is_due
    }
}

impl Progress {
    fn read(state: &StateDict) -> Result<Self, String> {
        let state = StateReader::new(state, NAME)?;
        Ok(Self {
            best: state.number("best")?,
            bad_steps: state.count("num_bad_epochs")?,
            cooldown_left: state.count("cooldown_counter")?,
        })
    }
}

impl Stateful for ReduceLROnPlateau {
    fn state_dict(&self) -> StateDict {
        let mut state = StateWriter::new(NAME);
        state.number("best", self.progress.best);
        state.count("num_bad_epochs", self.progress.bad_steps);
        state.count("cooldown_counter", self.progress.cooldown_left);
        state.finish()
    }

    fn load_state_dict(&mut self, state: &StateDict) {
        self.progress = or_refuse(Progress::read(state));
    }

    fn check_state_dict(&self, state: &StateDict) -> Result<(), String> {
        Progress::read(state).map(drop)
    }
}
