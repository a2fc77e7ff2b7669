//! Learning rates that change as training goes on, with PyTorch's values.
//!
//! A [`Schedule`] such as [`CosineAnnealingLR`] says how the rate changes. An [`LRScheduler`] applies
//! one to any optimizer. [`ReduceLROnPlateau`] follows a metric instead.

mod one_cycle;
mod plateau;
mod scheduler;
mod schedules;

pub use one_cycle::OneCycleLR;
pub use plateau::ReduceLROnPlateau;
pub use scheduler::{LRScheduler, Rates, Schedule};
pub use schedules::{
    ConstantLR, CosineAnnealingLR, ExponentialLR, LambdaLR, LinearLR, MultiStepLR, SequentialLR,
    StepLR,
};
