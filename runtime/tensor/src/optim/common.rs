//! What all optimizers share: their settings, and the walk over parameters that have a gradient.

use std::collections::HashSet;
use std::ops::Range;

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::UpdateRule;

use super::groups::{ParamGroup, Setting, Settings};
use super::slots::{Slot, State};
use crate::context;
use crate::error::fail;
use crate::holds::Holds;
use crate::ops::FusedStep;
use crate::tensor::Tensor;
use crate::tracer::Tracer;

/// What tells one of the library's optimizers from another, apart from its update.
#[derive(Debug)]
pub(super) struct Recipe {
    pub(super) name: &'static str,
    pub(super) kind: OptimizerKind,
    /// The settings that it has besides the learning rate, with their defaults.
    pub(super) defaults: &'static [(Setting, f64)],
    /// All that it can keep for a parameter.
    pub(super) slots: fn(&Tensor) -> &'static [Slot],
}

#[derive(Debug)]
pub(super) struct Common {
    pub(super) recipe: Recipe,
    /// The parameters of one group after another.
    pub(super) parameters: Vec<Tensor>,
    /// The state of each parameter.
    pub(super) state: Vec<State>,
    pub(super) groups: Vec<Members>,
    defaults: Settings,
    /// PyTorch's two flags, which together choose the [`Form`].
    pub(super) foreach: bool,
    pub(super) fused: bool,
}

/// A group's place among the parameters, and the settings in which it differs from the defaults.
#[derive(Debug)]
pub(super) struct Members {
    pub(super) range: Range<usize>,
    pub(super) own: Settings,
}

impl Holds for Common {
    fn show_holdings(&self, tracer: &mut Tracer) {
        tracer.part("parameters", &self.parameters);
        tracer.part("state", &self.state);
    }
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
    /// Its position among its group's parameters.
    pub(super) index: usize,
    pub(super) parameter: &'a Tensor,
    pub(super) grad: Tensor,
}

impl Common {
    #[track_caller]
    pub(super) fn new(recipe: Recipe, groups: Vec<ParamGroup>, lr: f64) -> Self {
        context::note_caller();
        if groups.iter().all(|group| group.parameters.is_empty()) {
            fail!(InvalidInput, recipe.name, "was given no parameters");
        }
        let mut common = Self {
            defaults: recipe.defaults.iter().copied().collect(),
            recipe,
            parameters: Vec::new(),
            state: Vec::new(),
            groups: Vec::new(),
            foreach: true,
            fused: false,
        };
        common.set_default(Setting::Lr, lr);
        for group in groups {
            common.add_group(group);
        }
        common
    }

    #[track_caller]
    pub(super) fn add_group(&mut self, group: ParamGroup) {
        let name = self.recipe.name;
        if let Some(computed) = group.parameters.iter().find_map(Tensor::grad_fn) {
            fail!(
                Autograd,
                name,
                "cannot update the result of `{computed}`, which never gets a gradient. Call `requires_grad_(true)` last"
            );
        }
        let known: HashSet<usize> = self.parameters.iter().map(Tensor::identity).collect();
        if let Some(twice) = group.parameters.iter().find(|new| known.contains(&new.identity())) {
            fail!(InvalidInput, name, "was given a parameter, {}, in two groups", twice.kind());
        }
        for (&setting, &value) in &group.settings {
            if !self.has(setting) {
                fail!(InvalidInput, name, "has no `{}` for a group to set", setting.name());
            }
            self.checked(setting, value);
        }

        let start = self.parameters.len();
        self.parameters.extend(group.parameters);
        self.state.resize(self.parameters.len(), State::default());
        self.groups.push(Members { range: start..self.parameters.len(), own: group.settings });
    }

    #[track_caller]
    fn checked(&self, setting: Setting, value: f64) -> f64 {
        match setting.check(value) {
            Ok(value) => value,
            Err(problem) => fail!(InvalidInput, self.recipe.name, "{problem}"),
        }
    }

    pub(super) fn has(&self, setting: Setting) -> bool {
        self.defaults.contains_key(&setting)
    }

    #[track_caller]
    pub(super) fn set_default(&mut self, setting: Setting, value: f64) {
        let value = self.checked(setting, value);
        self.defaults.insert(setting, value);
    }

    #[track_caller]
    pub(super) fn set_in_group(&mut self, group: usize, setting: Setting, value: f64) {
        let value = self.checked(setting, value);
        let count = self.groups.len();
        match self.groups.get_mut(group) {
            Some(members) => members.own.insert(setting, value),
            None => fail!(InvalidIndex, self.recipe.name, "has no group {group} among its {count}"),
        };
    }

    #[track_caller]
    pub(super) fn set_everywhere(&mut self, setting: Setting, value: f64) {
        self.set_default(setting, value);
        for members in &mut self.groups {
            members.own.remove(&setting);
        }
    }

    /// All settings of one group.
    pub(super) fn settings_of(&self, members: &Members) -> Settings {
        self.defaults
            .iter()
            .chain(&members.own)
            .map(|(&setting, &value)| (setting, value))
            .collect()
    }

    pub(super) fn lrs(&self) -> Vec<f64> {
        self.groups.iter().map(|members| self.settings_of(members)[&Setting::Lr]).collect()
    }

    /// Sets the momentum, or for Adam the first beta. Returns whether it has either.
    #[track_caller]
    pub(super) fn set_momentum(&mut self, momentum: f64) -> bool {
        let candidates = [Setting::Momentum, Setting::FirstBeta];
        let Some(setting) = candidates.into_iter().find(|&setting| self.has(setting)) else {
            return false;
        };
        self.set_everywhere(setting, momentum);
        true
    }

    fn form(&self) -> Form {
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
        self.fused = self.recipe.kind.has_fused_form();
        self.foreach = false;
    }

    /// Calls `update` with one group after another, and with the state of its parameters.
    pub(super) fn each_group(&mut self, update: &mut dyn FnMut(&Group<'_>, &mut [State])) {
        for members in &self.groups {
            let group = Group {
                parameters: &self.parameters[members.range.clone()],
                settings: self.settings_of(members),
                form: self.form(),
            };
            let state = &mut self.state[members.range.clone()];
            for Update { index, parameter, .. } in group.updates() {
                state[index].follow(parameter);
            }
            update(&group, state);
        }
    }
}

/// One group of parameters during a step.
pub(super) struct Group<'a> {
    parameters: &'a [Tensor],
    settings: Settings,
    pub(super) form: Form,
}

impl Group<'_> {
    pub(super) fn get(&self, setting: Setting) -> f64 {
        self.settings[&setting]
    }

    /// The parameters that have a gradient.
    pub(super) fn updates(&self) -> impl Iterator<Item = Update<'_>> {
        self.parameters.iter().enumerate().filter_map(|(index, parameter)| {
            Some(Update { index, parameter, grad: parameter.grad()? })
        })
    }

    /// The parameters that have a gradient, so many at a time.
    pub(super) fn batches_of(&self, size: usize) -> impl Iterator<Item = Vec<Update<'_>>> {
        let mut updates = self.updates();
        let batches = std::iter::repeat_with(move || updates.by_ref().take(size).collect());
        batches.take_while(|batch: &Vec<_>| !batch.is_empty())
    }

    /// The parameters that have a gradient: all at once, or in the single-tensor form one by one.
    pub(super) fn batches(&self) -> impl Iterator<Item = Vec<Update<'_>>> {
        self.batches_of(if self.form == Form::SingleTensor { 1 } else { usize::MAX })
    }

    /// Makes any state that is missing. PyTorch does that before it updates anything.
    pub(super) fn make_state(&self, state: &mut [State], slots: &[Slot]) {
        for Update { index, parameter, .. } in self.updates() {
            state[index].make(slots, parameter);
        }
    }

    /// Adds the weight decay to a copy of each gradient. The fused kernel needs no such copy.
    pub(super) fn decay(&self, batch: &mut [Update<'_>], weight_decay: f64) {
        if weight_decay == 0.0 {
            return;
        }
        for update in batch {
            update.grad = update.grad.add_scaled(update.parameter, weight_decay);
        }
    }

    /// Readies a batch for an optimizer whose foreach form computes with the fused kernel. That
    /// form still takes the memory of PyTorch's `temporaries` for each parameter,
    /// which is returned.
    pub(super) fn prepare(
        &self,
        batch: &mut [Update<'_>],
        weight_decay: f64,
        temporaries: usize,
    ) -> Vec<Tensor> {
        let mut reserved = Vec::new();
        match self.form {
            Form::SingleTensor => self.decay(batch, weight_decay),
            Form::Foreach => {
                for _ in 0..temporaries {
                    for update in &*batch {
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
        let weight_decay = self.get(Setting::WeightDecay);
        FusedStep { rule, step_size: self.get(Setting::Lr), weight_decay, shrink: 1.0 }
    }
}

/// The ways to give parameters to a type that has a `common` and a private `from_groups`.
macro_rules! constructors {
    ($(#[$doc:meta])*) => {
        $(#[$doc])*
        #[track_caller]
        pub fn new(parameters: impl IntoIterator<Item = Tensor>, lr: f64) -> Self {
            Self::from_groups(vec![super::groups::ParamGroup::new(parameters)], lr)
        }

        /// Like [`Self::new`], with groups of parameters. `lr` and the setters apply wherever a group
        /// has no value of its own.
        #[track_caller]
        pub fn with_groups(
            groups: impl IntoIterator<Item = super::groups::ParamGroup>,
            lr: f64,
        ) -> Self {
            Self::from_groups(groups.into_iter().collect(), lr)
        }

        /// Adds a group, such as the parameters of layers that have just been thawed.
        #[track_caller]
        pub fn add_param_group(&mut self, group: super::groups::ParamGroup) {
            self.common.add_group(group);
        }
    };
}

/// Setters of numbers that cannot be negative, for a type that has a `common`.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $setting:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(mut self, $name: f64) -> Self {
            self.common.set_default(super::groups::Setting::$setting, $name);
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

/// The traits of a type that has a `common`, and a private `update`. Any further fields that hold
/// tensors follow its name.
macro_rules! optimizer {
    ($name:ident $(, $field:ident)*) => {
        impl super::Optimizer for $name {
            fn update_params(&mut self) {
                self.update();
            }

            fn has_lean_form(&self) -> bool {
                self.common.recipe.kind != oomph_diagnosis::OptimizerKind::Custom
            }

            fn use_lean_form(&mut self) {
                self.common.use_lean_form();
            }

            fn optimizer_kind(&self) -> oomph_diagnosis::OptimizerKind {
                self.common.recipe.kind
            }

            fn show_optimizer(&self, tracer: &mut crate::tracer::Tracer) {
                crate::holds::Holds::show_holdings(self, tracer);
            }

            fn params(&self) -> &[Tensor] {
                &self.common.parameters
            }

            fn lr(&self) -> f64 {
                self.common.lrs()[0]
            }

            fn set_lr(&mut self, lr: f64) {
                self.common.set_everywhere(super::groups::Setting::Lr, lr);
            }

            fn group_lrs(&self) -> Vec<f64> {
                self.common.lrs()
            }

            fn set_group_lr(&mut self, group: usize, lr: f64) {
                self.common.set_in_group(group, super::groups::Setting::Lr, lr);
            }

            fn try_set_momentum(&mut self, momentum: f64) -> bool {
                self.common.set_momentum(momentum)
            }

            fn as_stateful(&self) -> Option<&dyn crate::resume::Stateful> {
                Some(self)
            }

            fn as_stateful_mut(&mut self) -> Option<&mut dyn crate::resume::Stateful> {
                Some(self)
            }
        }

        impl crate::resume::Stateful for $name {
            fn state_dict(&self) -> crate::nn::StateDict {
                self.common.state_dict()
            }

            fn load_state_dict(&mut self, state: &crate::nn::StateDict) {
                self.common.load_state_dict(state);
            }

            fn check_state_dict(&self, state: &crate::nn::StateDict) -> Result<(), String> {
                self.common.check_state_dict(state)
            }
        }

        impl crate::holds::Holds for $name {
            fn show_holdings(&self, tracer: &mut crate::tracer::Tracer) {
                crate::holds::Holds::show_holdings(&self.common, tracer);
                $(tracer.part(stringify!($field), &self.$field);)*
            }
        }
    };
}

pub(super) use {constructors, forms, optimizer, settings};
