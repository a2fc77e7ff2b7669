//! What all optimizers share: their settings, and the walk over parameters that have a gradient.

use oomph_kernels::UpdateRule;
use oomph_memory::{Mark, Phase, Role};

use crate::error::fail;
use crate::ops::FusedStep;
use crate::{Tensor, context, dispatch, trial};

#[derive(Debug, crate::Holds)]
pub(super) struct Common {
    pub(super) name: &'static str,
    pub(super) parameters: Vec<Tensor>,
    pub(super) lr: f64,
    pub(super) weight_decay: f64,
    pub(super) foreach: bool,
    pub(super) fused: bool,
    steps: u64,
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
        name: &'static str,
        parameters: impl IntoIterator<Item = Tensor>,
        lr: f64,
    ) -> Self {
        context::note_caller();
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
        let common =
            Self { name, parameters, lr, weight_decay: 0.0, foreach: true, fused: false, steps: 0 };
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
                self.name,
                "needs `{setting}` to be at least 0{below}, not {value}"
            );
        }
        value
    }

    #[track_caller]
    pub(super) fn at_least_zero(&self, setting: &str, value: f64) -> f64 {
        self.below(f64::INFINITY, setting, value)
    }

    /// Takes on the leanest form that it has, if a trial asks for that.
    pub(super) fn before_step(&mut self) {
        if trial::remedies().fused {
            (self.fused, self.foreach) = (self.name != "RMSprop", false);
        }
    }

    #[track_caller]
    pub(super) fn after_step(&mut self) {
        self.steps += 1;
        self.parameters[0].device().memory().mark(Mark::Step);
        trial::observe(|seen| {
            seen.optimizer = Some(self.name);
            seen.optimizer_steps = seen.optimizer_steps.max(self.steps);
        });
        if trial::remedies().free_gradients {
            self.parameters.iter().for_each(|parameter| parameter.set_grad(None));
        }
    }

    /// Calls `update` with the parameters that have a gradient, so many at a time.
    #[track_caller]
    pub(super) fn in_groups_of(&self, size: usize, mut update: impl FnMut(&mut [Update<'_>])) {
        context::note_caller();
        dispatch::check_interrupt();
        let _phase = context::set(|context| &mut context.phase, Phase::Optimizer);
        let _plain = context::plain();
        let updates = self.parameters.iter().enumerate();
        let mut updates = updates.filter_map(|(index, parameter)| {
            Some(Update { index, parameter, grad: parameter.grad()? })
        });
        let groups = std::iter::repeat_with(|| updates.by_ref().take(size).collect::<Vec<_>>());
        groups.take_while(|group| !group.is_empty()).for_each(|mut group| update(&mut group));
    }

    /// Calls `update` with all of them at once, or in the single-tensor form with each.
    #[track_caller]
    pub(super) fn in_groups(&self, update: impl FnMut(&mut [Update<'_>])) {
        self.in_groups_of(if self.is_single_tensor() { 1 } else { usize::MAX }, update);
    }

    pub(super) fn is_single_tensor(&self) -> bool {
        !self.foreach && !self.fused
    }

    /// Makes any state that is missing. PyTorch does that before it updates anything.
    #[track_caller]
    pub(super) fn make_state<S>(
        &self,
        state: &mut [Option<S>],
        make: impl Fn(&dyn Fn() -> Tensor) -> S,
    ) {
        self.in_groups_of(1, |group| {
            let Update { index, parameter, .. } = group[0];
            state[index].get_or_insert_with(|| make(&|| as_state(parameter.zeros_like())));
        });
    }

    /// Adds the weight decay to a copy of each gradient. The fused kernel needs no such copy.
    pub(super) fn decay(&self, group: &mut [Update<'_>]) {
        for update in group.iter_mut().filter(|_| self.weight_decay != 0.0) {
            update.grad = update.grad.add_scaled(update.parameter, self.weight_decay);
        }
    }

    /// Readies a group for an optimizer whose foreach form computes with the fused kernel, and
    /// returns the memory of the `count` temporaries for each parameter that PyTorch's has at once.
    pub(super) fn prepare(&self, group: &mut [Update<'_>], count: usize) -> Vec<Tensor> {
        if self.is_single_tensor() {
            self.decay(group);
        }
        let all = std::iter::repeat_n(&*group, if self.foreach && !self.fused { count } else { 0 });
        all.flatten().map(|update| update.parameter.reserve_like("foreach")).collect()
    }

    pub(super) fn kernel(&self, rule: UpdateRule) -> FusedStep {
        FusedStep { rule, step_size: self.lr, weight_decay: self.weight_decay, shrink: 1.0 }
    }
}

pub(super) fn as_state(tensor: Tensor) -> Tensor {
    tensor.set_role(Role::OptimizerState);
    tensor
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

/// All of [`Optimizer`](super::Optimizer), for a type that has a `common` and an `update`.
macro_rules! methods {
    () => {
        fn step(&mut self) {
            self.common.before_step();
            self.update();
            self.common.after_step();
        }

        fn show_optimizer(&self, tracer: &mut crate::Tracer) {
            crate::Holds::show_holdings(self, tracer);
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
