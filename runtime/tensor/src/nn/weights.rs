//! Saving a model's tensors, and matching names and shapes to load them again.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use oomph_memory::nearest;

use super::safetensors::{self, Reader};
use crate::error::fail;
use crate::{Tensor, context};

/// Tensors under PyTorch's names, such as `layer1.0.conv1.weight`.
pub type StateDict = BTreeMap<String, Tensor>;

/// The names that did not match when weights were loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The model's tensors that got no values.
    pub missing: Vec<String>,
    /// The file's tensors that the model does not have.
    pub unexpected: Vec<String>,
}

/// Writes tensors as a safetensors file. An earlier file stays whole until the new one is.
#[track_caller]
pub fn save(state: &StateDict, path: impl AsRef<Path>) {
    context::note_caller();
    if let Err(problem) = safetensors::write(state, path.as_ref()) {
        fail!(File, "save", "cannot write {}: {problem}", path.as_ref().display());
    }
}

/// Reads all tensors of a safetensors file onto the current device.
#[track_caller]
pub fn load(path: impl AsRef<Path>) -> StateDict {
    reading(path.as_ref(), |reader| {
        reader.names().into_iter().map(|name| Ok((name.clone(), reader.read(&name)?))).collect()
    })
}

#[track_caller]
fn reading<T>(path: &Path, read: impl FnOnce(Reader) -> Result<T, String>) -> T {
    context::note_caller();
    let _plain = context::plain();
    Reader::open(path)
        .and_then(read)
        .unwrap_or_else(|problem| fail!(File, "load", "cannot use {}: {problem}", path.display()))
}

#[track_caller]
pub(super) fn read_into(model: &StateDict, path: &Path, strict: bool) -> LoadReport {
    reading(path, |reader| {
        let names = reader.names();
        let shape = |name: &str| Ok(reader.describe(name)?.1.to_vec());
        let report = compare(model, &names, shape, strict)?;
        for (name, target) in names.iter().filter_map(|name| model.get_key_value(name)) {
            target.copy_(target.device().scope(|| reader.read(name))?);
        }
        Ok(report)
    })
}

#[track_caller]
pub(super) fn copy_into(model: &StateDict, given: &StateDict) {
    context::note_caller();
    let _plain = context::plain();
    let names = Vec::from_iter(given.keys().cloned());
    if let Err(problem) = compare(model, &names, |name| Ok(given[name].shape().to_vec()), true) {
        fail!(InvalidInput, "load_state_dict", "cannot use this state: {problem}");
    }
    given.iter().for_each(|(name, values)| _ = model[name].copy_(values));
}

/// Checks everything before anything is changed.
fn compare(
    model: &StateDict,
    names: &[String],
    shape_of: impl Fn(&str) -> Result<Vec<usize>, String>,
    strict: bool,
) -> Result<LoadReport, String> {
    let (mut report, mut covered, mut misfits) =
        (LoadReport::default(), HashSet::new(), Vec::new());
    // Files have only one of the names of a tied weight.
    let place = |tensor: &Tensor| (tensor.storage_serial(), tensor.layout().offset, tensor.numel());
    for name in names {
        let Some(target) = model.get(name) else {
            report.unexpected.push(name.clone());
            continue;
        };
        covered.insert(place(target));
        let shape = shape_of(name)?;
        if shape != target.shape() {
            misfits
                .push(format!("`{name}` is {shape:?} there and {:?} in the model", target.shape()));
        }
    }
    // Older files have no counters, and PyTorch does without them too.
    let is_missing = |(name, tensor): &(&String, &Tensor)| {
        !covered.contains(&place(tensor)) && !name.ends_with("num_batches_tracked")
    };
    report.missing = model.iter().filter(is_missing).map(|entry| entry.0.clone()).collect();
    report.unexpected.sort();
    let mut problems = Vec::from_iter(abridged(&misfits));
    if strict {
        let quoted = |names: &[String]| {
            abridged(&Vec::from_iter(names.iter().map(|name| format!("`{name}`"))))
        };
        problems.extend(quoted(&report.missing).map(|names| format!("it lacks {names}")));
        problems
            .extend(quoted(&report.unexpected).map(|names| format!("the model has no {names}")));
        problems.extend(report.missing.first().and_then(|wanted| {
            let prefix = report.unexpected.iter().find_map(|name| name.strip_suffix(wanted));
            let renamed = || {
                nearest(wanted, report.unexpected.iter().map(String::as_str))
                    .map(|name| format!("`{name}` may be meant for `{wanted}`"))
            };
            prefix.map(|prefix| format!("its names have `{prefix}` in front")).or_else(renamed)
        }));
    }
    if problems.is_empty() { Ok(report) } else { Err(problems.join("; ")) }
}

fn abridged(items: &[String]) -> Option<String> {
    let (shown, rest) = items.split_at(items.len().min(3));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    (!items.is_empty()).then(|| shown.join(", ") + &more)
}
