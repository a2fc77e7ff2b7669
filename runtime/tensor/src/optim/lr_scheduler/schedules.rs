//! The simple schedules. Most go from the current rate, as PyTorch's do, so that two schedulers on
//! one optimizer multiply their effects.

use std::f64::consts::PI;

use super::scheduler::{Rates, Schedule, at_least_one, at_least_zero, require};

/// Multiplies the rate by `gamma` after every `step_size` steps.
#[derive(Debug, Clone)]
pub struct StepLR {
    step_size: usize,
    gamma: f64,
}

impl StepLR {
    /// PyTorch's `gamma` is 0.1 unless it is given.
    #[track_caller]
    pub fn new(step_size: usize, gamma: f64) -> Self {
        let step_size = at_least_one("StepLR", "step_size", step_size);
        Self { step_size, gamma: at_least_zero("StepLR", "gamma", gamma) }
    }
}

impl Schedule for StepLR {
    fn lr(&self, step: usize, rates: Rates) -> f64 {
        let is_due = step > 0 && step.is_multiple_of(self.step_size);
        if is_due { rates.current * self.gamma } else { rates.current }
    }

    fn name(&self) -> &'static str {
        "StepLR"
    }
}

/// Multiplies the rate by `gamma` at each milestone.
#[derive(Debug, Clone)]
pub struct MultiStepLR {
    milestones: Vec<usize>,
    gamma: f64,
}

impl MultiStepLR {
    /// A milestone that is listed twice counts twice.
    #[track_caller]
    pub fn new(milestones: impl IntoIterator<Item = usize>, gamma: f64) -> Self {
        let gamma = at_least_zero("MultiStepLR", "gamma", gamma);
        Self { milestones: milestones.into_iter().collect(), gamma }
    }
}

impl Schedule for MultiStepLR {
    fn lr(&self, step: usize, rates: Rates) -> f64 {
        let reached = self.milestones.iter().filter(|&&milestone| milestone == step).count();
        rates.current * self.gamma.powf(reached as f64)
    }

    fn name(&self) -> &'static str {
        "MultiStepLR"
    }
}

/// Multiplies the rate by `gamma` in each step.
#[derive(Debug, Clone)]
pub struct ExponentialLR {
    gamma: f64,
}

impl ExponentialLR {
    /// With this factor.
    #[track_caller]
    pub fn new(gamma: f64) -> Self {
        Self { gamma: at_least_zero("ExponentialLR", "gamma", gamma) }
    }
}

impl Schedule for ExponentialLR {
    fn lr(&self, step: usize, rates: Rates) -> f64 {
        if step == 0 { rates.current } else { rates.current * self.gamma }
    }

    fn name(&self) -> &'static str {
        "ExponentialLR"
    }
}

/// Lowers the rate along half a cosine wave. After `t_max` steps, it rises again.
#[derive(Debug, Clone)]
pub struct CosineAnnealingLR {
    t_max: usize,
    eta_min: f64,
}

impl CosineAnnealingLR {
    /// Reaches 0 after `t_max` steps.
    #[track_caller]
    pub fn new(t_max: usize) -> Self {
        Self { t_max: at_least_one("CosineAnnealingLR", "t_max", t_max), eta_min: 0.0 }
    }

    /// Sets the lowest rate.
    #[track_caller]
    pub fn eta_min(self, eta_min: f64) -> Self {
        Self { eta_min: at_least_zero("CosineAnnealingLR", "eta_min", eta_min), ..self }
    }

    /// The wave, from 1 at its crest to 0 in its trough.
    fn height(&self, step: usize) -> f64 {
        (1.0 + (PI * step as f64 / self.t_max as f64).cos()) / 2.0
    }
}

impl Schedule for CosineAnnealingLR {
    fn lr(&self, step: usize, rates: Rates) -> f64 {
        let Some(previous) = step.checked_sub(1) else { return rates.current };
        // Nothing can be scaled up from the trough.
        if self.height(previous) == 0.0 {
            return rates.current + (rates.initial - self.eta_min) * self.height(step);
        }
        self.height(step) / self.height(previous) * (rates.current - self.eta_min) + self.eta_min
    }

    fn name(&self) -> &'static str {
        "CosineAnnealingLR"
    }
}

/// Scales the rate by a factor that changes in a straight line: a warm-up, or a linear decay.
#[derive(Debug, Clone)]
pub struct LinearLR {
    start_factor: f64,
    end_factor: f64,
    total_iters: usize,
}

impl LinearLR {
    /// Goes from `start_factor` to `end_factor` in `total_iters` steps, and stays there.
    #[track_caller]
    pub fn new(start_factor: f64, end_factor: f64, total_iters: usize) -> Self {
        require(
            "LinearLR",
            start_factor > 0.0 && start_factor <= 1.0,
            format_args!("`start_factor` to be above 0 and at most 1, not {start_factor}"),
        );
        require(
            "LinearLR",
            (0.0..=1.0).contains(&end_factor),
            format_args!("`end_factor` to be from 0 to 1, not {end_factor}"),
        );
        Self { start_factor, end_factor, total_iters }
    }

    fn factor(&self, step: usize) -> f64 {
        let done = step as f64 / self.total_iters as f64;
        self.start_factor * (1.0 - done) + self.end_factor * done
    }
}

impl Schedule for LinearLR {
    fn lr(&self, step: usize, rates: Rates) -> f64 {
        match step {
            0 => rates.current * self.start_factor,
            _ if step > self.total_iters => rates.current,
            _ => rates.current * self.factor(step) / self.factor(step - 1),
        }
    }

    fn name(&self) -> &'static str {
        "LinearLR"
    }
}

/// Scales the rate by one factor for the first steps.
#[derive(Debug, Clone)]
pub struct ConstantLR {
    factor: f64,
    total_iters: usize,
}

impl ConstantLR {
    /// The rate is whole again after `total_iters` steps.
    #[track_caller]
    pub fn new(factor: f64, total_iters: usize) -> Self {
        let holds = factor > 0.0 && factor <= 1.0;
        require(
            "ConstantLR",
            holds,
            format_args!("`factor` to be above 0 and at most 1, not {factor}"),
        );
        Self { factor, total_iters }
    }
}

impl Schedule for ConstantLR {
    fn lr(&self, step: usize, rates: Rates) -> f64 {
        match step {
            0 => rates.current * self.factor,
            _ if step == self.total_iters => rates.current / self.factor,
            _ => rates.current,
        }
    }

    fn name(&self) -> &'static str {
        "ConstantLR"
    }
}

/// Scales the initial rate by any function of the step.
pub struct LambdaLR {
    factor: Box<dyn Fn(usize) -> f64 + Send + Sync>,
}

impl LambdaLR {
    /// `factor` is called with 0 first.
    pub fn new(factor: impl Fn(usize) -> f64 + Send + Sync + 'static) -> Self {
        Self { factor: Box::new(factor) }
    }
}

impl Schedule for LambdaLR {
    fn lr(&self, step: usize, rates: Rates) -> f64 {
        rates.initial * (self.factor)(step)
    }

    fn name(&self) -> &'static str {
        "LambdaLR"
    }
}

/// One schedule after another. Each starts from the initial rate, and counts its own steps from 0.
pub struct SequentialLR {
    /// Each schedule, with the step at which it takes over.
    stages: Vec<(usize, Box<dyn Schedule>)>,
}

impl SequentialLR {
    /// Starts with this schedule.
    pub fn new(first: impl Schedule + 'static) -> Self {
        Self { stages: vec![(0, Box::new(first))] }
    }

    /// Has another schedule take over at the step `milestone`.
    #[track_caller]
    pub fn then(mut self, milestone: usize, next: impl Schedule + 'static) -> Self {
        let (previous, _) = self.stage(usize::MAX);
        let needed = format_args!("rising milestones, and {milestone} comes after {previous}");
        require("SequentialLR", milestone >= previous, needed);
        self.stages.push((milestone, Box::new(next)));
        self
    }

    fn stage(&self, step: usize) -> (usize, &dyn Schedule) {
        let begun = self.stages.iter().rfind(|(start, _)| *start <= step);
        let (start, schedule) = begun.expect("the first stage starts at 0");
        (*start, &**schedule)
    }
}

impl Schedule for SequentialLR {
    fn lr(&self, step: usize, rates: Rates) -> f64 {
        let (start, schedule) = self.stage(step);
        let current = if step == start { rates.initial } else { rates.current };
        schedule.lr(step - start, Rates { current, ..rates })
    }

    fn momentum(&self, step: usize) -> Option<f64> {
        let (start, schedule) = self.stage(step);
        schedule.momentum(step - start)
    }

    fn name(&self) -> &'static str {
        "SequentialLR"
    }
}
