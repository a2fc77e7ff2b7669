//! Parameters that share their settings.

use std::collections::BTreeMap;

use oomph_macros::Holds;

use crate::tensor::Tensor;

/// A number that steers an optimizer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Holds)]
pub(super) enum Setting {
    Lr,
    WeightDecay,
    Momentum,
    FirstBeta,
    SecondBeta,
    Eps,
    Alpha,
}

pub(super) type Settings = BTreeMap<Setting, f64>;

impl Setting {
    /// The name of its setter.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Lr => "lr",
            Self::WeightDecay => "weight_decay",
            Self::Momentum => "momentum",
            Self::FirstBeta | Self::SecondBeta => "betas",
            Self::Eps => "eps",
            Self::Alpha => "alpha",
        }
    }

    /// Its name in a saved state.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::FirstBeta => "betas.0",
            Self::SecondBeta => "betas.1",
            other => other.name(),
        }
    }

    /// Says what a value has to be, unless it is that.
    pub(super) fn check(self, value: f64) -> Result<f64, String> {
        let is_beta = matches!(self, Self::FirstBeta | Self::SecondBeta);
        let (limit, below) = if is_beta { (1.0, " and below 1") } else { (f64::INFINITY, "") };
        if (0.0..limit).contains(&value) {
            Ok(value)
        } else {
            Err(format!("needs `{}` to be at least 0{below}, not {value}", self.name()))
        }
    }
}

/// Some parameters with settings of their own. What a group does not set, it takes from its
/// optimizer.
#[derive(Debug, Clone, Holds)]
pub struct ParamGroup {
    pub(super) parameters: Vec<Tensor>,
    pub(super) settings: Settings,
}

impl ParamGroup {
    /// A group with no settings of its own yet.
    pub fn new(parameters: impl IntoIterator<Item = Tensor>) -> Self {
        Self { parameters: parameters.into_iter().collect(), settings: Settings::new() }
    }

    fn with(mut self, setting: Setting, value: f64) -> Self {
        self.settings.insert(setting, value);
        self
    }

    /// Sets its learning rate.
    pub fn lr(self, lr: f64) -> Self {
        self.with(Setting::Lr, lr)
    }

    /// Sets its weight decay.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        self.with(Setting::WeightDecay, weight_decay)
    }

    /// Sets its momentum, for SGD and RMSprop.
    pub fn momentum(self, momentum: f64) -> Self {
        self.with(Setting::Momentum, momentum)
    }

    /// Sets its betas, for the forms of Adam.
    pub fn betas(self, first: f64, second: f64) -> Self {
        self.with(Setting::FirstBeta, first).with(Setting::SecondBeta, second)
    }

    /// Sets what is added to its denominators.
    pub fn eps(self, eps: f64) -> Self {
        self.with(Setting::Eps, eps)
    }

    /// Sets its `alpha`, for RMSprop.
    pub fn alpha(self, alpha: f64) -> Self {
        self.with(Setting::Alpha, alpha)
    }
}
