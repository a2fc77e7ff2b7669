//! Tied weights. An archive lists each name of one, and its graph reads only one of the names.

use std::collections::HashMap;

use super::program::{Program, Weight};

/// Marks each weight that is another's name. `storages` settles that where the values are in the
/// archive. Without them, a weight is tied if its own module reads another of its shape instead.
pub fn find(program: &mut Program, storages: &HashMap<String, String>) {
    let by_slot = HashMap::<_, _>::from_iter(program.weights.iter().map(|it| (it.slot, it)));
    let kind = |weight: &Weight| {
        let recorded = &program.tensors[weight.slot];
        format!("{} {:?}", recorded.dtype, recorded.sizes)
    };
    let (mut stored, mut read_within) = (HashMap::new(), HashMap::new());
    let mut is_read = vec![false; program.tensors.len()];
    for step in &program.steps {
        for &weight in step.reads().filter_map(|slot| by_slot.get(&slot)) {
            is_read[weight.slot] = true;
            stored.insert((storages.get(&weight.name), kind(weight)), weight);
            let callers = step.modules.iter().map(|call| &call.path).chain([&program.name]);
            for path in callers.filter(|&path| *path != program.owner(weight)) {
                read_within.insert((path.clone(), kind(weight)), weight);
            }
        }
    }
    let twin = |weight: &Weight| match storages.get(&weight.name) {
        _ if is_read[weight.slot] => None,
        Some(entry) => stored.get(&(Some(entry), kind(weight))),
        None => read_within.get(&(program.owner(weight), kind(weight))),
    };
    let tied = program.weights.iter().filter_map(twin).map(|&it| (kind(it), it));
    let tied = HashMap::<_, _>::from_iter(tied);
    // A module that never runs can hold one more name of a tied weight, as T5's `shared` does.
    let idle_twin = |weight: &Weight| {
        tied.get(&kind(weight)).filter(|_| !is_read[weight.slot] && storages.is_empty())
    };
    let name = |weight| Some(twin(weight).or_else(|| idle_twin(weight))?.name.clone());
    let twins = Vec::from_iter(program.weights.iter().map(name));
    program.weights.iter_mut().zip(twins).for_each(|(weight, twin)| weight.tied_to = twin);
}
