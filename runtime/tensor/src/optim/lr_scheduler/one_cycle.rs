//! Smith's schedule of one rise and one fall.

use std::f64::consts::PI;

use super::scheduler::{Rates, Schedule, at_least_one, at_least_zero, require};

const NAME: &str = "OneCycleLR";

/// Raises the rate to a highest one, and then lowers it far below its start. The momentum goes the
/// other way. The optimizer's own rate plays no part.
#[derive(Debug, Clone)]
pub struct OneCycleLR {
    max_lr: f64,
    total_steps: usize,
    pct_start: f64,
    div_factor: f64,
    final_div_factor: f64,
    is_linear: bool,
    cycle_momentum: bool,
    base_momentum: f64,
    max_momentum: f64,
}

impl OneCycleLR {
    /// With PyTorch's defaults: it rises from a 25th of `max_lr` for 30% of the steps, along a cosine.
    #[track_caller]
    pub fn new(max_lr: f64, total_steps: usize) -> Self {
        Self {
            max_lr: at_least_zero(NAME, "max_lr", max_lr),
            total_steps: at_least_one(NAME, "total_steps", total_steps),
            pct_start: 0.3,
            div_factor: 25.0,
            final_div_factor: 1e4,
            is_linear: false,
            cycle_momentum: true,
            base_momentum: 0.85,
            max_momentum: 0.95,
        }
    }

    /// Sets the share of the steps in which the rate rises.
    #[track_caller]
    pub fn pct_start(self, pct_start: f64) -> Self {
        let holds = (0.0..=1.0).contains(&pct_start);
        require(NAME, holds, format_args!("`pct_start` to be from 0 to 1, not {pct_start}"));
        Self { pct_start, ..self }
    }

    /// Sets by how much the first rate is below the highest.
    #[track_caller]
    pub fn div_factor(self, div_factor: f64) -> Self {
        Self { div_factor: divisor("div_factor", div_factor), ..self }
    }

    /// Sets by how much the last rate is below the first.
    #[track_caller]
    pub fn final_div_factor(self, final_div_factor: f64) -> Self {
        Self { final_div_factor: divisor("final_div_factor", final_div_factor), ..self }
    }

    /// Chooses straight lines: PyTorch's `anneal_strategy="linear"`.
    pub fn linear(self, is_linear: bool) -> Self {
        Self { is_linear, ..self }
    }

    /// Chooses whether it sets the momentum, or Adam's first beta.
    pub fn cycle_momentum(self, cycle_momentum: bool) -> Self {
        Self { cycle_momentum, ..self }
    }

    /// Sets the lowest and the highest momentum, which are 0.85 and 0.95 at first.
    pub fn momentum_range(self, base_momentum: f64, max_momentum: f64) -> Self {
        Self { base_momentum, max_momentum, ..self }
    }

    /// The value at a step of something that goes through these three.
    fn follow(&self, step: usize, [first, turning, last]: [f64; 3]) -> f64 {
        let step = step as f64;
        let turning_step = self.pct_start * self.total_steps as f64 - 1.0;
        let last_step = self.total_steps as f64 - 1.0;
        let (from, to, start, end) = if step <= turning_step {
            (first, turning, 0.0, turning_step)
        } else {
            (turning, last, turning_step, last_step)
        };
        let done = if end > start { (step - start) / (end - start) } else { 1.0 };
        let share = if self.is_linear { done } else { (1.0 - (PI * done).cos()) / 2.0 };
        from * (1.0 - share) + to * share
    }
}

#[track_caller]
fn divisor(setting: &str, value: f64) -> f64 {
    require(NAME, value > 0.0, format_args!("`{setting}` to be above 0, not {value}"));
    value
}

impl Schedule for OneCycleLR {
    fn lr(&self, step: usize, _: Rates) -> f64 {
        let total = self.total_steps;
        require(
            NAME,
            step <= total,
            format_args!("more `total_steps` than {total} for step {step}"),
        );
        let first = self.max_lr / self.div_factor;
        // A straight line can go below 0 after the last step, where no update uses it.
        self.follow(step, [first, self.max_lr, first / self.final_div_factor]).max(0.0)
    }

    fn momentum(&self, step: usize) -> Option<f64> {
        let course = [self.max_momentum, self.base_momentum, self.max_momentum];
        self.cycle_momentum.then(|| self.follow(step.min(self.total_steps - 1), course))
    }

    fn name(&self) -> &'static str {
        NAME
    }
}
