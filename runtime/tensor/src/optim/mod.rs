//! Optimizers, with the state and the temporaries of PyTorch's.
//!
//! Each starts in its foreach form, as PyTorch's does on a GPU. That form makes a temporary for
//! all parameters at once, where the single-tensor form makes them one at a time. The fused form
//! makes none.
//!
//! To write one of your own, implement [`Optimizer`].

mod adagrad;
mod adam;
mod adam8bit;
mod common;
mod groups;
mod hooks;
pub mod lr_scheduler;
mod nesterov;
mod rmsprop;
mod saved;
mod scaler;
mod sgd;
mod slots;
mod state;

pub use adagrad::Adagrad;
pub use adam::{Adam, AdamW};
pub use adam8bit::{Adam8bit, AdamW8bit};
pub use groups::ParamGroup;
pub(crate) use hooks::{OptimizerStep, ZeroGrad};
pub use nesterov::UnfusedNesterov;
use oomph_diagnosis::OptimizerKind;
pub use rmsprop::RMSprop;
pub use scaler::GradScaler;
pub use sgd::SGD;
pub use state::as_state;

use crate::error::fail;
use crate::holds::Holds;
use crate::nn::StateDict;
use crate::resume::{Stateful, or_refuse};
use crate::tensor::Tensor;
use crate::tracer::Tracer;

/// Something that updates parameters from their gradients.
///
/// An optimizer implements [`update_params`](Optimizer::update_params), and callers use
/// [`step`](Optimizer::step), which tells reports and [`advise`](crate::advise) what is going on.
///
/// ```
/// use oomph::prelude::*;
///
/// /// Descends by the sign of a moving mean of the gradients.
/// struct Signum {
///     parameters: Vec<Tensor>,
///     means: Vec<Tensor>,
///     lr: f64,
/// }
///
/// impl Optimizer for Signum {
///     fn params(&self) -> &[Tensor] {
///         &self.parameters
///     }
///
///     fn update_params(&mut self) {
///         for (parameter, mean) in self.parameters.iter().zip(&self.means) {
///             let Some(grad) = parameter.grad() else { continue };
///             mean.lerp_(&grad, 0.1);
///             parameter.sub_(mean.sign() * self.lr);
///         }
///     }
///
///     fn lr(&self) -> f64 {
///         self.lr
///     }
///
///     fn set_lr(&mut self, lr: f64) {
///         self.lr = lr;
///     }
/// }
///
/// Device::new("sim t4").unwrap().scope(|| {
///     let model = nn::Linear::new(1024, 1024).without_bias();
///     let parameters = model.parameters();
///     let means = parameters.iter().map(Tensor::zeros_like).collect();
///     let mut optimizer = Signum { parameters, means, lr: 1e-3 };
///
///     model.forward(&Tensor::randn([8, 1024])).sum().backward();
///     optimizer.step();
///     assert_eq!(memory_summary().bytes_of(Role::OptimizerState), 4 * MIB);
/// });
/// ```
pub trait Optimizer {
    /// The parameters that it updates.
    fn params(&self) -> &[Tensor];

    /// The update itself: what `step` is in a PyTorch optimizer. Callers use [`Optimizer::step`].
    ///
    /// It runs without a graph and without autocast, and an interrupt waits until it is done. Once
    /// it returns, the tensors that it has made and kept, or changed in place, count as the
    /// optimizer's state, parameters and gradients aside. If memory runs out after it has changed
    /// something, the error says that the step is half applied.
    fn update_params(&mut self) {
        let name = std::any::type_name::<Self>();
        fail!(
            InvalidInput,
            name,
            "has to implement `Optimizer::update_params` for `step()` to call"
        )
    }

    /// Updates each parameter that has a gradient.
    ///
    /// An optimizer can implement this instead of [`Optimizer::update_params`]. Its steps are then
    /// noticed only afterwards, by [`Optimizer::zero_grad`], and its memory counts as that of any
    /// other code.
    #[track_caller]
    fn step(&mut self) {
        hooks::step(self);
    }

    /// The learning rate, of the first group if there are several.
    fn lr(&self) -> f64;

    /// Sets the learning rate, of all groups.
    #[track_caller]
    fn set_lr(&mut self, lr: f64);

    /// The learning rate of each group of parameters. Schedulers go by this.
    fn group_lrs(&self) -> Vec<f64> {
        vec![self.lr()]
    }

    /// Sets the learning rate of one group.
    #[track_caller]
    fn set_group_lr(&mut self, group: usize, lr: f64) {
        if group > 0 {
            fail!(
                InvalidIndex,
                std::any::type_name::<Self>(),
                "has one group, and no group {group}"
            );
        }
        self.set_lr(lr);
    }

    /// Sets the momentum of all groups, or Adam's first beta, as
    /// [`OneCycleLR`](lr_scheduler::OneCycleLR) does. Returns false if it has neither.
    #[track_caller]
    fn try_set_momentum(&mut self, _momentum: f64) -> bool {
        false
    }

    /// `Some(self)` if it is [`Stateful`], so that it can be saved as a `dyn Optimizer` too.
    fn as_stateful(&self) -> Option<&dyn Stateful> {
        None
    }

    /// The same, for loading.
    fn as_stateful_mut(&mut self) -> Option<&mut dyn Stateful> {
        None
    }

    /// Whether it has a form with fewer temporaries, such as a fused one. Only then does
    /// [`advise`](crate::advise) try [`Optimizer::use_lean_form`].
    fn has_lean_form(&self) -> bool {
        false
    }

    /// Switches to the form that needs the least memory, from the next step on.
    fn use_lean_form(&mut self) {}

    /// Frees the gradients.
    #[track_caller]
    fn zero_grad(&mut self) {
        self.zero_grad_with(true);
    }

    /// Frees the gradients, or without `set_to_none` keeps their memory and fills it with zeros.
    #[track_caller]
    fn zero_grad_with(&mut self, set_to_none: bool) {
        let parameters = self.params().to_vec();
        hooks::zero_grad(ZeroGrad { parameters, has_lean_form: self.has_lean_form(), set_to_none });
    }

    /// Which optimizer it is, for advice in its own terms.
    #[doc(hidden)]
    fn optimizer_kind(&self) -> OptimizerKind {
        OptimizerKind::Custom
    }

    /// Shows all that it owns.
    #[doc(hidden)]
    fn show_optimizer(&self, tracer: &mut Tracer) {
        tracer.part("parameters", self.params());
    }
}

impl Holds for dyn Optimizer {
    fn show_holdings(&self, tracer: &mut Tracer) {
        self.show_optimizer(tracer);
    }
}

impl Holds for dyn Optimizer + Send {
    fn show_holdings(&self, tracer: &mut Tracer) {
        self.show_optimizer(tracer);
    }
}

const NOT_STATEFUL: &str = "the optimizer has to implement `Stateful`, and to return itself from `as_stateful` and `as_stateful_mut`";

impl Stateful for dyn Optimizer {
    fn state_dict(&self) -> StateDict {
        match self.as_stateful() {
            Some(optimizer) => optimizer.state_dict(),
            None => fail!(InvalidInput, "state_dict", "found no state: {NOT_STATEFUL}"),
        }
    }

    fn load_state_dict(&mut self, state: &StateDict) {
        or_refuse(self.as_stateful_mut().ok_or(NOT_STATEFUL.into())).load_state_dict(state);
    }

    fn check_state_dict(&self, state: &StateDict) -> Result<(), String> {
        self.as_stateful().ok_or(NOT_STATEFUL)?.check_state_dict(state)
    }
}
