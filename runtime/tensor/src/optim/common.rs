//! What all optimizers share: their settings, and the walk over parameters that have a gradient.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;
use oomph_macros::Holds;

use super::state::as_state;
use crate::context;
use crate::error::fail;
use crate::ops::FusedStep;
use crate::tensor::Tensor;

#[derive(Debug, Holds)]
pub(super) struct Common {
    pub(super) kind: OptimizerKind,
    pub(super) parameters: Vec<Tensor>,
    pub(super) lr: f64,
    /// The multiple of each parameter that is added to its gradient.
    pub(super) weight_decay: f64,
    /// PyTorch's two flags, which together choose the [`Form`].
    pub(super) foreach: bool,
    pub(super) fused: bool,
}

/// The three ways in which PyTorch computes a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// Plain operations, on one parameter after another.
    SingleTensor,
    /// Each operation on all parameters at once, so that all their temporaries exist together.
    Foreach,
    /// One kernel, and no temporary.
    Fused,
}

/// A parameter with a gradient.
pub(super) struct Update<'a> {
    /// Its position among the optimizer's parameters.
    pub(super) index: usize,
    pub(super) parameter: &'a Tensor,
    pub(super) grad: Tensor,
}

impl Common {
    #[track_caller]
    pub(super) fn new(
        kind: OptimizerKind,
        parameters: impl IntoIterator<Item = Tensor>,
        lr: f64,
    ) -> Self {
        context::note_caller();
        let name = kind.name();
        let parameters: Vec<_> = parameters.into_iter().collect();
        if parameters.is_empty() {
            fail!(InvalidInput, name, "was given no parameters");
        }
        if let Some(computed) = parameters.iter().find_map(Tensor::grad_fn) {
            fail!(
                Autograd,
                name,
                "cannot update the result of `{computed}`, which never gets a gradient. Call `requires_grad_(true)` last"
            );
        }
        let common = Self { kind, parameters, lr, weight_decay: 0.0, foreach: true, fused: false };
        common.at_least_zero("lr", lr);
        common
    }

    /// Returns a setting that lies from 0 up to, but without, `limit`.
    #[track_caller]
    pub(super) fn below(&self, limit: f64, setting: &str, value: f64) -> f64 {
        if !(0.0..limit).contains(&value) {
            let below =
                if limit.is_finite() { format!(" and below {limit}") } else { String::new() };
            fail!(
                InvalidInput,
                self.kind.name(),
                "needs `{setting}` to be at least 0{below}, not {value}"
            );
        }
        value
    }

    #[track_caller]
    pub(super) fn at_least_zero(&self, setting: &str, value: f64) -> f64 {
        self.below(f64::INFINITY, setting, value)
    }

    pub(super) fn form(&self) -> Form {
        if self.fused {
            Form::Fused
        } else if self.foreach {
            Form::Foreach
        } else {
            Form::SingleTensor
        }
    }

    /// Takes on the leanest form that PyTorch has for this optimizer.
    pub(super) fn use_lean_form(&mut self) {
        self.fused = self.kind.has_fused_form();
        self.foreach = false;
    }

    /// The parameters that have a gradient.
    pub(super) fn updates(&self) -> impl Iterator<Item = Update<'_>> {
        self.parameters.iter().enumerate().filter_map(|(index, parameter)| {
            Some(Update { index, parameter, grad: parameter.grad()? })
        })
    }

    /// The parameters that have a gradient, so many at a time.
    pub(super) fn groups_of(&self, size: usize) -> impl Iterator<Item = Vec<Update<'_>>> {
        let mut updates = self.updates();
        let groups = std::iter::repeat_with(move || updates.by_ref().take(size).collect());
        groups.take_while(|group: &Vec<_>| !group.is_empty())
    }

    /// The parameters that have a gradient: all at once, or in the single-tensor form one by one.
    pub(super) fn groups(&self) -> impl Iterator<Item = Vec<Update<'_>>> {
        self.groups_of(if self.form() == Form::SingleTensor { 1 } else { usize::MAX })
    }

    /// Makes any state that is missing. PyTorch does that before it updates anything.
    pub(super) fn make_state<S>(&self, state: &mut [Option<S>], make: impl Fn(&Tensor) -> S) {
        for Update { index, parameter, .. } in self.updates() {
            state[index].get_or_insert_with(|| make(parameter));
        }
    }

    /// Adds the weight decay to a copy of each gradient. The fused kernel needs no such copy.
    pub(super) fn decay(&self, group: &mut [Update<'_>]) {
        if self.weight_decay == 0.0 {
            return;
        }
        for update in group {
            update.grad = update.grad.add_scaled(update.parameter, self.weight_decay);
        }
    }

    /// Readies a group for an optimizer whose foreach form computes with the fused kernel. That
    /// form still takes the memory of PyTorch's `temporaries` for each parameter,
    /// which is returned.
    pub(super) fn prepare(&self, group: &mut [Update<'_>], temporaries: usize) -> Vec<Tensor> {
        let mut reserved = Vec::new();
        match self.form() {
            Form::SingleTensor => self.decay(group),
            Form::Foreach => {
                for _ in 0..temporaries {
                    for update in &*group {
                        reserved.push(update.parameter.reserve_like("foreach"));
                    }
                }
            }
            Form::Fused => {}
        }
        reserved
    }

    /// The fused kernel for a rule, with this learning rate and weight decay.
    pub(super) fn kernel(&self, rule: UpdateRule) -> FusedStep {
        FusedStep { rule, step_size: self.lr, weight_decay: self.weight_decay, shrink: 1.0 }
    }
}

/// New state for a parameter.
pub(super) fn zero_state(parameter: &Tensor) -> Tensor {
    as_state(parameter.zeros_like())
}

/// Setters of numbers that cannot be negative, for a type that has a `common`.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident $(in $part:ident)?;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(mut self, $name: f64) -> Self {
            self$(.$part)?.$name = self.common.at_least_zero(stringify!($name), $name);
            self
        }
    )*};
}

/// The setters that choose among PyTorch's three forms.
macro_rules! forms {
    () => {
        /// Chooses between the foreach form and the single-tensor form.
        pub fn foreach(mut self, foreach: bool) -> Self {
            self.common.foreach = foreach;
            self
        }

        /// Chooses the fused form, which needs no temporary, over both others.
        pub fn fused(mut self, fused: bool) -> Self {
            self.common.fused = fused;
            self
        }
    };
}

/// All of [`Optimizer`](super::Optimizer) but `update_params`, for a type that has a `common`.
macro_rules! methods {
    () => {
        fn has_lean_form(&self) -> bool {
            true
        }

        fn use_lean_form(&mut self) {
            self.common.use_lean_form();
        }

        fn optimizer_kind(&self) -> oomph_diagnosis::OptimizerKind {
            self.common.kind
        }

        fn show_optimizer(&self, tracer: &mut crate::tracer::Tracer) {
            crate::holds::Holds::show_holdings(self, tracer);
        }

        fn params(&self) -> &[Tensor] {
            &self.common.parameters
        }

        fn lr(&self) -> f64 {
            self.common.lr
        }

        fn set_lr(&mut self, lr: f64) {
            self.common.lr = self.common.at_least_zero("lr", lr);
        }
    };
}

pub(super) use {forms, methods, settings};
