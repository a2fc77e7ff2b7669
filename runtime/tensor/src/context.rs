//! What is in force on this thread when an operation runs. All of the library's state for a thread
//! is here.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;

use oomph_memory::{Origin, Phase, Site};
use rustc_hash::FxHashMap;

use crate::device::Device;
use crate::device::last_failure::LastFailure;
use crate::dispatch::Enclosing;
use crate::error::Handler;
use crate::interceptor::{self, Reach, Stack};
use crate::{front_end, random};

/// What changes how an operation runs.
#[derive(Clone, Default)]
pub(crate) struct Modes {
    pub(crate) no_grad: bool,
    pub(crate) interceptors: Stack,
}

/// Tells a value from all others while it stays in place. A struct can start where its first field
/// does, so the address alone would not do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TypedAddress {
    pub(crate) address: usize,
    pub(crate) type_name: &'static str,
}

#[derive(Default)]
pub(crate) struct Context {
    pub(crate) modes: Modes,
    /// Overrides the process's device.
    pub(crate) device: Option<Device>,
    pub(crate) random: random::Generator,

    // What the ledger books an allocation to.
    pub(crate) phase: Phase,
    /// The last of the user's lines that called into the runtime.
    pub(crate) site: Option<Site>,
    /// Whether `site` stays as it was set, whoever calls into the runtime.
    pub(crate) is_site_fixed: bool,
    /// The user's operation that is running, if it is made of others.
    pub(crate) enclosing: Option<Enclosing>,
    /// The path that the ledger shows as the module, such as `Gpt2.h.0`.
    pub(crate) module: Option<Arc<str>>,
    /// How many such paths have been entered, one within the other.
    pub(crate) depth: usize,
    /// The address of the memory that was last allocated from since the outermost path was entered.
    pub(crate) last_memory_in_call: Option<usize>,
    /// The path of each value within the outermost one that was entered.
    pub(crate) paths: FxHashMap<TypedAddress, Arc<str>>,
    /// Whether the innermost path leads to this library's code. The user is not to blame for how
    /// long that keeps a tensor.
    pub(crate) is_in_library: bool,

    // What becomes of a failure.
    pub(crate) handler: Handler,
    /// The thread's last failed request, unless the process serves a front end.
    pub(crate) last_failure: Option<LastFailure>,
    /// Whether the running code must leave no trace: it does not choose the process's device, print
    /// notices or replace the last failure.
    pub(crate) is_isolated: bool,

    /// The line that each caller's address stands for. `None` is none of the user's.
    known_sites: FxHashMap<usize, Option<Site>>,
}

thread_local! {
    static CONTEXT: RefCell<Context> = RefCell::new(Context {
        modes: Modes { no_grad: false, interceptors: interceptor::of_new_thread() },
        ..Context::default()
    });
}

/// Looks at the context. `look` must not call into the runtime.
pub(crate) fn read<T>(look: impl FnOnce(&Context) -> T) -> T {
    CONTEXT.with_borrow(look)
}

/// Like [`read`], for code that can run while its thread is ending, as destructors do.
pub(crate) fn try_read<T>(look: impl FnOnce(&Context) -> T) -> Option<T> {
    CONTEXT.try_with(|context| look(&context.borrow())).ok()
}

/// Changes the context for good. `change` must not call into the runtime or drop a tensor.
pub(crate) fn update<T>(change: impl FnOnce(&mut Context) -> T) -> T {
    CONTEXT.with_borrow_mut(change)
}

/// Changes a setting until the guard is dropped.
pub(crate) fn set<T>(field: fn(&mut Context) -> &mut T, value: T) -> Restore<T> {
    let old = update(|context| std::mem::replace(field(context), value));
    Restore { field, old }
}

/// Puts a setting back when it is dropped.
#[must_use]
pub(crate) struct Restore<T> {
    field: fn(&mut Context) -> &mut T,
    old: T,
}

impl<T> Drop for Restore<T> {
    fn drop(&mut self) {
        // The newer value can own tensors, so it is dropped only after the context is let go.
        update(|context| std::mem::swap((self.field)(context), &mut self.old));
    }
}

/// Remembers the caller's line. Calls from within this library count towards the user's last one.
#[track_caller]
pub(crate) fn note_caller() {
    let location = Location::caller();
    update(|context| {
        let known = context.known_sites.entry(std::ptr::from_ref(location).addr());
        let site = known.or_insert_with(|| users_site(location));
        if site.is_some() && !context.is_site_fixed {
            context.site.clone_from(site);
        }
    });
}

fn users_site(location: &Location<'_>) -> Option<Site> {
    let library_folder = file!().trim_end_matches("context.rs");
    if location.file().starts_with(library_folder) { None } else { front_end::site_of(location) }
}

/// The user's line that is running.
pub(crate) fn site() -> Option<Site> {
    read(|context| context.site.clone())
}

pub(crate) fn phase() -> Phase {
    read(|context| context.phase)
}

/// The ledger's entry for a block that `operation` asks for now.
pub(crate) fn origin(operation: &'static str) -> Origin {
    let mut origin = Origin::default();
    origin.operation = operation;
    read(|context| {
        origin.phase = context.phase;
        origin.module.clone_from(&context.module);
        origin.site.clone_from(&context.site);
    });
    origin
}

/// Starts work that is no part of the user's computation, until the guard is dropped. It records no
/// graph, and only interceptors that reach [everything](Reach::Everything) see it.
pub(crate) fn plain() -> Restore<Modes> {
    let interceptors = read(|context| context.modes.interceptors.reaching(Reach::Everything));
    set(|context| &mut context.modes, Modes { no_grad: true, interceptors })
}

/// Runs `body` without recording a graph, so that nothing is saved for backward.
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    let _mode = set(|context| &mut context.modes.no_grad, true);
    body()
}

/// Runs `body` with recording switched on again inside [`no_grad`].
pub fn enable_grad<T>(body: impl FnOnce() -> T) -> T {
    let _mode = set(|context| &mut context.modes.no_grad, false);
    body()
}

/// Whether operations on this thread record a graph.
pub fn is_grad_enabled() -> bool {
    read(|context| !context.modes.no_grad)
}

/// Whether operations on this thread run in mixed precision.
pub(crate) fn is_mixed_precision() -> bool {
    interceptor::in_force().mixes_precision()
}
