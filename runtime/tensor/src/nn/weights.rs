//! Saving a model's tensors, and matching names and shapes to load them again.
//!
//! An error of type `String` here is the end of a sentence about the file or the state.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use oomph_memory::nearest;

use super::safetensors::{self, Reader};
use crate::context;
use crate::error::fail;
use crate::tensor::Tensor;

/// A message lists this many tensors and counts the rest, since a model can have hundreds.
const MAX_LISTED: usize = 3;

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
    with_reader(path.as_ref(), |reader| {
        let mut state = StateDict::new();
        for name in reader.names() {
            let tensor = reader.read(&name)?;
            state.insert(name, tensor);
        }
        Ok(state)
    })
}

/// Which of a model's tensors a file has to have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Names {
    /// Exactly all of them.
    All,
    /// Any. The others are listed.
    Matching,
}

/// Copies a file's tensors into the model's, one at a time. Nothing is changed unless all that is
/// loaded fits.
#[track_caller]
pub(super) fn read_into(model: &StateDict, path: &Path, required: Names) -> LoadReport {
    with_reader(path, |reader| {
        let names = reader.names();
        let comparison = Comparison::new(model, &names, |name| reader.shape(name))?;
        if required == Names::All {
            comparison.check_shapes_and_names()?;
        } else {
            comparison.check_shapes()?;
        }

        for name in &names {
            if let Some(target) = model.get(name) {
                let values = target.device().scope(|| reader.read(name))?;
                target.copy_(values);
            }
        }
        Ok(comparison.report)
    })
}

/// Copies the given tensors into the model's. Nothing is changed unless all names and shapes match.
#[track_caller]
pub(super) fn copy_into(model: &StateDict, given: &StateDict) {
    context::note_caller();
    let _plain = context::plain();
    let names: Vec<_> = given.keys().cloned().collect();
    let checked = Comparison::new(model, &names, |name| Ok(given[name].shape()))
        .and_then(|comparison| comparison.check_shapes_and_names());
    if let Err(problem) = checked {
        fail!(InvalidInput, "load_state_dict", "cannot use this state: {problem}");
    }

    for (name, values) in given {
        model[name].copy_(values);
    }
}

/// Opens a file for `read`, which records no graph, and fails with the problem of either.
#[track_caller]
fn with_reader<T>(path: &Path, read: impl FnOnce(Reader) -> Result<T, String>) -> T {
    context::note_caller();
    let _plain = context::plain();
    match Reader::open(path).and_then(read) {
        Ok(result) => result,
        Err(problem) => fail!(File, "load", "cannot use {}: {problem}", path.display()),
    }
}

/// Where a tensor's elements lie. Tied weights have several names and one place.
#[derive(PartialEq, Eq, Hash)]
struct Place {
    storage: u64,
    offset: usize,
    elements: usize,
}

impl Place {
    fn of(tensor: &Tensor) -> Self {
        Self {
            storage: tensor.storage_serial(),
            offset: tensor.layout().offset,
            elements: tensor.numel(),
        }
    }
}

/// How the tensors that are offered to a model differ from its own.
struct Comparison {
    report: LoadReport,
    /// A phrase for each tensor whose name matches and whose shape does not.
    wrong_shapes: Vec<String>,
}

impl Comparison {
    /// Compares the model with the tensors of these names. It fails only where `shape_of` does.
    fn new<'a>(
        model: &StateDict,
        names: &[String],
        shape_of: impl Fn(&str) -> Result<&'a [usize], String>,
    ) -> Result<Self, String> {
        let mut report = LoadReport::default();
        let mut wrong_shapes = Vec::new();
        // A file has only one name of a tied weight, so what counts is the places that get values.
        let mut filled = HashSet::new();
        for name in names {
            let Some(target) = model.get(name) else {
                report.unexpected.push(name.clone());
                continue;
            };
            filled.insert(Place::of(target));
            let shape = shape_of(name)?;
            if shape != target.shape() {
                let wanted = target.shape();
                wrong_shapes
                    .push(format!("`{name}` is {shape:?} there and {wanted:?} in the model"));
            }
        }
        report.unexpected.sort();

        for (name, tensor) in model {
            // Older files lack a batch norm's counter, and PyTorch too does without it.
            let is_optional = name.ends_with("num_batches_tracked");
            if !is_optional && !filled.contains(&Place::of(tensor)) {
                report.missing.push(name.clone());
            }
        }
        Ok(Self { report, wrong_shapes })
    }

    fn check_shapes(&self) -> Result<(), String> {
        if self.wrong_shapes.is_empty() { Ok(()) } else { Err(abridged(&self.wrong_shapes)) }
    }

    /// Fails with every kind of difference at once.
    fn check_shapes_and_names(&self) -> Result<(), String> {
        let LoadReport { missing, unexpected } = &self.report;
        let mut problems = Vec::new();
        if let Err(problem) = self.check_shapes() {
            problems.push(problem);
        }
        if !missing.is_empty() {
            problems.push(format!("it lacks {}", abridged_names(missing)));
        }
        if !unexpected.is_empty() {
            problems.push(format!("the model has no {}", abridged_names(unexpected)));
        }
        if let Some(cause) = self.likely_cause() {
            problems.push(cause);
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
    }

    /// Why the first missing name may be missing: a prefix such as `module.`, or another spelling.
    fn likely_cause(&self) -> Option<String> {
        let LoadReport { missing, unexpected } = &self.report;
        let wanted = missing.first()?;
        if let Some(prefix) = unexpected.iter().find_map(|name| name.strip_suffix(wanted)) {
            return Some(format!("its names have `{prefix}` in front"));
        }
        let similar = nearest(wanted, unexpected.iter().map(String::as_str))?;
        Some(format!("`{similar}` may be meant for `{wanted}`"))
    }
}

/// The first few items and the number of the others: "a, b, c and 2 more".
fn abridged(items: &[String]) -> String {
    let (listed, rest) = items.split_at(items.len().min(MAX_LISTED));
    let listed = listed.join(", ");
    if rest.is_empty() { listed } else { format!("{listed} and {} more", rest.len()) }
}

fn abridged_names(names: &[String]) -> String {
    let quoted: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
    abridged(&quoted)
}
