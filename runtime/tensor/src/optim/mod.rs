//! Optimizers, with the state and the temporaries of PyTorch's.
//!
//! Each starts in its foreach form, as PyTorch's does on a GPU. That form makes a temporary for
//! all parameters at once, where the single-tensor form makes them one at a time. The fused form
//! makes none.

mod adagrad;
mod adam;
mod common;
mod nesterov;
mod rmsprop;
mod scaler;
mod sgd;

pub use adagrad::Adagrad;
pub use adam::{Adam, AdamW};
pub use nesterov::UnfusedNesterov;
pub use rmsprop::RMSprop;
pub use scaler::GradScaler;
pub use sgd::SGD;

use crate::{Tensor, Tracer, trial};

/// Something that updates parameters from their gradients.
pub trait Optimizer {
    /// The parameters that it updates.
    fn params(&self) -> &[Tensor];

    /// Updates each parameter that has a gradient.
    #[track_caller]
    fn step(&mut self);

    /// The learning rate.
    fn lr(&self) -> f64;

    /// Sets the learning rate.
    #[track_caller]
    fn set_lr(&mut self, lr: f64);

    /// Shows all that it owns.
    #[doc(hidden)]
    fn show_optimizer(&self, tracer: &mut Tracer) {
        tracer.part("parameters", self.params());
    }

    /// Frees the gradients.
    #[track_caller]
    fn zero_grad(&mut self) {
        self.zero_grad_with(true);
    }

    /// Frees the gradients, or without `set_to_none` keeps their memory and fills it with zeros.
    #[track_caller]
    fn zero_grad_with(&mut self, set_to_none: bool) {
        trial::observe(|seen| seen.zeroes_gradients = true);
        let set_to_none = set_to_none || trial::remedies().free_gradients;
        for parameter in self.params() {
            match parameter.grad() {
                Some(grad) if !set_to_none => _ = grad.zero_(),
                _ => parameter.set_grad(None),
            }
        }
    }
}
