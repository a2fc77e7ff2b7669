//! The state of the library's optimizers as named tensors.

use super::common::Common;
use super::groups::Settings;
use super::slots::{Slot, State};
use crate::context;
use crate::nn::StateDict;
use crate::resume::{StateReader, StateWriter, or_refuse};
use crate::tensor::Tensor;

/// A state that suits the optimizer. Its tensors are still the given ones.
struct Checked {
    settings: Vec<Settings>,
    state: Vec<State>,
}

impl Common {
    pub(super) fn state_dict(&self) -> StateDict {
        let mut saved = StateWriter::new(self.recipe.name);
        saved.values("group_sizes", &self.group_sizes());
        for (group, members) in self.groups.iter().enumerate() {
            for (setting, value) in self.settings_of(members) {
                saved.number(&format!("param_groups.{group}.{}", setting.key()), value);
            }
        }
        let steps: Vec<i64> = self.state.iter().map(|state| state.steps.cast_signed()).collect();
        saved.values("steps", &steps);
        for (index, state) in self.state.iter().enumerate() {
            for (slot, tensor) in &state.tensors {
                saved.tensor(key(index, *slot), tensor);
            }
        }
        saved.finish()
    }

    pub(super) fn check_state_dict(&self, saved: &StateDict) -> Result<(), String> {
        self.read(saved).map(drop)
    }

    #[track_caller]
    pub(super) fn load_state_dict(&mut self, saved: &StateDict) {
        context::note_caller();
        let _plain = context::plain();
        let checked = or_refuse(self.read(saved));
        for ((own, given), parameter) in
            self.state.iter_mut().zip(checked.state).zip(&self.parameters)
        {
            own.tensors.retain(|(slot, _)| given.find(*slot).is_some());
            own.follow(parameter);
            own.steps = given.steps;
            for (slot, values) in given.tensors {
                own.make(&[slot], parameter);
                own.get(slot).copy_(values);
            }
        }
        for (members, settings) in self.groups.iter_mut().zip(checked.settings) {
            members.own = settings;
        }
    }

    fn group_sizes(&self) -> Vec<i64> {
        self.groups.iter().map(|members| members.range.len() as i64).collect()
    }

    fn read(&self, saved: &StateDict) -> Result<Checked, String> {
        let saved = StateReader::new(saved, self.recipe.name)?;
        let sizes = saved.values::<i64>("group_sizes")?;
        let own_sizes = self.group_sizes();
        if sizes != own_sizes {
            return Err(format!(
                "its groups have {sizes:?} parameters, and the optimizer's {own_sizes:?}"
            ));
        }

        let mut settings = Vec::new();
        for (group, members) in self.groups.iter().enumerate() {
            let mut of_group = self.settings_of(members);
            for (setting, value) in &mut of_group {
                let given = saved.number(&format!("param_groups.{group}.{}", setting.key()))?;
                *value =
                    setting.check(given).map_err(|problem| format!("group {group} {problem}"))?;
            }
            settings.push(of_group);
        }

        let steps = saved.values::<i64>("steps")?;
        if steps.len() != self.parameters.len() || steps.iter().any(|&count| count < 0) {
            return Err("`steps` has no count for each parameter".into());
        }
        let mut state = Vec::new();
        for (index, (parameter, steps)) in self.parameters.iter().zip(steps).enumerate() {
            let slots = (self.recipe.slots)(parameter);
            let has_state = steps > 0 || saved.has_any_under(&format!("state.{index}."));
            let mut tensors = Vec::new();
            for &slot in slots {
                let key = key(index, slot);
                if saved.has(&key) || (has_state && !slot.is_optional) {
                    tensors.push((slot, suited(saved.tensor(&key)?, &key, slot, parameter)?));
                }
            }
            state.push(State { steps: steps.cast_unsigned(), tensors });
        }
        Ok(Checked { settings, state })
    }
}

fn key(parameter: usize, slot: Slot) -> String {
    format!("state.{parameter}.{}", slot.name)
}

/// The values for a slot, if they have its shape and its kind of type.
fn suited(values: &Tensor, key: &str, slot: Slot, parameter: &Tensor) -> Result<Tensor, String> {
    let shape = slot.shape(parameter);
    if values.shape() != shape {
        return Err(format!(
            "`{key}` is {:?} there, and its parameter needs {shape:?}",
            values.shape()
        ));
    }
    let dtype = slot.dtype(parameter);
    let are_both_floats = dtype.is_floating_point() && values.dtype().is_floating_point();
    if values.dtype() != dtype && !are_both_floats {
        return Err(format!("`{key}` is {}, and not {dtype}", values.dtype()));
    }
    Ok(values.clone())
}
