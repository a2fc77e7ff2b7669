//! The statement that makes a holder grow, and what it should keep instead.

use oomph_memory::Site;

use crate::analysis::leak::LeakCause;
use crate::analysis::leak_kind::LeakKind;
use crate::analysis::program::evidence::{Store, StoreForm, StoredTensor, Upkeep, UpkeepKind};

/// The change to the code that stops a leak, as far as it is known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repair {
    /// The variable that leaks.
    pub holder: Option<String>,
    /// The line that fills it.
    pub site: Option<Site>,
    /// The statement to write.
    pub statement: Option<String>,
    /// The statement that it replaces. `None` if it is a new one.
    pub replaces: Option<String>,
}

/// What to keep of a tensor, so that it holds no memory on the card beyond its step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    /// The Python number.
    Number,
    /// The values without their graph, where they are used as a tensor later.
    Values,
    /// The values without their graph, on the host.
    ValuesOnHost,
    /// The values without their graph, for the next step to start from.
    State {
        /// Whether the state is a tuple of tensors, as an LSTM's is.
        is_tuple: bool,
    },
    /// The tensor, which has no graph, on the host.
    OnHost,
    /// A copy of a view.
    Copy,
}

impl Keep {
    /// What helps against a cause, unless only keeping less does.
    pub fn against(cause: &LeakCause, store: Option<&Store>, upkeep: &[Upkeep]) -> Option<Self> {
        let is_number = cause.holds_numbers();
        let is_joined = upkeep_of(cause, UpkeepKind::Joins, upkeep).is_some();
        let replaces = store.map_or(!is_number, |store| store.form == StoreForm::Replaces);
        match cause.kind {
            LeakKind::Graph if cause.is_one_tensor && replaces => {
                Some(Self::State { is_tuple: cause.held_tensors > 1 })
            }
            LeakKind::Graph if is_number && is_joined => Some(Self::Values),
            LeakKind::Graph | LeakKind::View if is_number && !is_joined => Some(Self::Number),
            LeakKind::Graph if cause.is_one_tensor => Some(Self::Values),
            LeakKind::Graph => Some(Self::ValuesOnHost),
            LeakKind::View => Some(Self::Copy),
            LeakKind::Collection if cause.bytes_per_step == 0 => None,
            LeakKind::Collection if is_number && !is_joined => Some(Self::Number),
            LeakKind::Collection => Some(Self::OnHost),
            LeakKind::Unreachable | LeakKind::HostHeap => None,
        }
    }
}

/// The names in a holder's path.
fn names_in(holder: &str) -> impl Iterator<Item = &str> {
    let is_separator = |letter: char| !(letter.is_alphanumeric() || letter == '_');
    holder.split(is_separator).filter(|name| !name.is_empty())
}

/// The line that does this to a cause's holder, if there is one.
pub(crate) fn upkeep_of<'a>(
    cause: &LeakCause,
    kind: UpkeepKind,
    upkeep: &'a [Upkeep],
) -> Option<&'a Site> {
    let holder = cause.holder.as_deref()?;
    let is_wanted =
        |found: &&Upkeep| found.kind == kind && names_in(holder).any(|name| name == found.name);
    let candidates = upkeep.iter().filter(is_wanted).map(|found| &found.site);
    candidates.min_by_key(|site| distance(cause.site.as_ref(), site))
}

/// What speaks against a statement being the one to change, the weightiest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Doubts {
    /// `meter = Meter()` only makes the object, whose field the holder is.
    makes_owner: bool,
    replaces: bool,
    other_keys: usize,
    cannot_keep_it: bool,
    /// A meter's `update` serves other callers too, so its caller's line is the better one.
    is_passed_in: bool,
    distance: Distance,
}

/// The likeliest statement to have put a cause's tensors into its holder.
pub(crate) fn store_of<'a>(cause: &LeakCause, stores: &'a [Store]) -> Option<&'a Store> {
    let holder = cause.holder.as_deref()?;
    let could_fill = |store: &&Store| {
        // Only a tensor that is carried on can grow by being replaced.
        (store.form == StoreForm::Adds || cause.is_one_tensor)
            && names_in(holder).any(|name| name == store.name)
    };
    stores.iter().filter(could_fill).min_by_key(|store| {
        let replaces = store.form == StoreForm::Replaces;
        Doubts {
            makes_owner: replaces && !holder.ends_with(&store.name),
            replaces,
            other_keys: store.keys.iter().filter(|key| !holder.contains(key.as_str())).count(),
            cannot_keep_it: !replaces && !could_keep(store, cause),
            is_passed_in: store.tensor.as_ref().is_some_and(|tensor| tensor.is_passed_in),
            distance: distance(cause.site.as_ref(), &store.site),
        }
    })
}

/// The stored value, if it is the tensor itself and not a tuple or an object around it.
pub(crate) fn stored_tensor<'a>(cause: &LeakCause, store: &'a Store) -> Option<&'a StoredTensor> {
    let (_, after_name) = cause.holder.as_deref()?.rsplit_once(store.name.as_str())?;
    let containers = after_name.matches('[').count() + cause.nesting;
    let is_in_an_element = after_name.contains("].");
    store.tensor.as_ref().filter(|_| containers <= store.depth && !is_in_an_element)
}

/// Whether a statement's value can be what the holder keeps, as `loss.detach()` cannot be a graph.
fn could_keep(store: &Store, cause: &LeakCause) -> bool {
    let Some(tensor) = &store.tensor else { return false };
    let cure = match cause.kind {
        LeakKind::Graph => ".detach()",
        LeakKind::View => ".clone()",
        LeakKind::Collection if cause.bytes_per_step > 0 => ".cpu()",
        _ => return true,
    };
    !tensor.value.contains(cure)
}

/// How far a store is from the line that made the tensor. It is kept after it has been made.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    LinesAfter(u32),
    LinesBefore(u32),
    InAnotherFile,
}

fn distance(made: Option<&Site>, stored: &Site) -> Distance {
    match (made, stored) {
        (Some(Site::Frame { path, line, .. }), Site::Frame { path: other, line: later, .. })
            if path == other =>
        {
            match later.checked_sub(*line) {
                Some(lines) => Distance::LinesAfter(lines),
                None => Distance::LinesBefore(line - later),
            }
        }
        _ => Distance::InAnotherFile,
    }
}
