//! The memory of one variable, as data.

use std::sync::Arc;

use oomph_memory::{Origin, Role};

use crate::analysis::holdings::{Reset, Route};
use crate::analysis::language::Language;
use crate::analysis::leak_kind::LeakKind;

/// The memory that one variable reaches. Storage that it reaches in several ways counts once.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct VariableUse {
    /// The variable's name.
    pub variable: String,
    /// The bytes that it reaches on the device.
    pub bytes: u64,
    /// How many of those bytes nothing else holds.
    pub freed_if_dropped: u64,
    /// The bytes on the device for which it is to blame. A graph reaches a model's weights, but the
    /// model is to blame for those.
    pub weight: u64,
    /// The bytes that it reaches on the host: tensors, and an estimate of its heap.
    pub host_bytes: u64,
    /// How many of those bytes nothing else holds.
    pub host_freed_if_dropped: u64,
    /// The bytes that it reaches on other devices.
    pub other_devices_bytes: u64,
    /// The other variables that hold its largest shared block.
    pub shared_with: Vec<String>,
    /// Its fields, the largest first.
    pub parts: Vec<HolderPart>,
    pub(crate) largest: LargestObject,
    /// Whether its weight is mostly graphs that it keeps together with `shared_with`.
    pub(crate) shares_graphs: bool,
    pub(crate) language: Language,
}

/// The object that best explains a variable's memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct LargestObject {
    pub route: Route,
    pub kind: LeakKind,
    /// Where the object came from, unless it is heap.
    pub origin: Option<Arc<Origin>>,
    /// What lets go of the object, and of most else that dropping the variable would free.
    pub reset: Option<Reset>,
}

/// A field of a variable, or all the elements of a container in it.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct HolderPart {
    /// Such as `trainer.history[..].loss`.
    pub path: String,
    /// How the part keeps its memory.
    pub kind: LeakKind,
    /// The bytes that it reaches on the device.
    pub bytes: u64,
    /// The bytes that it reaches on the host.
    pub host_bytes: u64,
}

impl VariableUse {
    /// Whether the variable is a model or an optimizer, which training cannot do without.
    pub(crate) fn is_needed(&self) -> bool {
        self.largest.origin.as_ref().is_some_and(|origin| Role::NEEDED.contains(&origin.role))
    }
}

/// The bytes by which variables are ranked: those on the device or those on the host,
/// whichever are more.
pub(crate) fn blame(weight: u64, host_freed_if_dropped: u64) -> u64 {
    weight.max(host_freed_if_dropped)
}
