//! What is in force on this thread when an operation runs.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::Location;
use std::sync::Arc;

use oomph_memory::{Origin, Phase, Site};

use crate::autograd::Tape;
use crate::{DType, Device};

/// What changes how an operation runs.
#[derive(Clone, Default)]
pub(crate) struct Modes {
    pub(crate) no_grad: bool,
    /// The half-precision type of autocast.
    pub(crate) autocast: Option<DType>,
    /// The checkpoint that is being recorded.
    pub(crate) tape: Option<Arc<Tape>>,
    /// Whether what is saved for backward goes to the host.
    pub(crate) save_on_cpu: bool,
}

#[derive(Default)]
pub(crate) struct Context {
    pub(crate) modes: Modes,
    pub(crate) phase: Phase,
    /// The path of the module that is running.
    pub(crate) module: Option<Arc<str>>,
    /// How many modules are running, one within the other.
    pub(crate) depth: usize,
    /// The last of the user's lines that called into the runtime.
    pub(crate) site: Option<Site>,
    /// Whether an imported program says what the line is, rather than the callers in Rust.
    pub(crate) is_site_given: bool,
    /// Overrides the process's device.
    pub(crate) device: Option<Device>,
    /// Whether a failure will be caught.
    pub(crate) catching: bool,
    /// What each caller's address stands for. `None` is a line of this library.
    known_sites: HashMap<usize, Option<Site>>,
}

thread_local! {
    static CONTEXT: RefCell<Context> = RefCell::default();
}

pub(crate) fn read<T>(look: impl FnOnce(&Context) -> T) -> T {
    CONTEXT.with_borrow(look)
}

/// Changes the checkpoint that is being recorded, until something else does.
pub(crate) fn replace_tape(tape: Option<Arc<Tape>>) {
    let _old = CONTEXT.with_borrow_mut(|context| std::mem::replace(&mut context.modes.tape, tape));
}

/// Changes a setting until the guard is dropped.
#[must_use]
pub(crate) fn set<T>(field: fn(&mut Context) -> &mut T, value: T) -> Restore<T> {
    let old = CONTEXT.with_borrow_mut(|context| std::mem::replace(field(context), value));
    Restore { field, old }
}

pub(crate) struct Restore<T> {
    field: fn(&mut Context) -> &mut T,
    old: T,
}

impl<T> Drop for Restore<T> {
    fn drop(&mut self) {
        CONTEXT.with_borrow_mut(|context| std::mem::swap((self.field)(context), &mut self.old));
    }
}

/// Remembers the caller's line. Calls from within this library count towards the user's last one.
#[track_caller]
pub(crate) fn note_caller() {
    let location = Location::caller();
    CONTEXT.with_borrow_mut(|context| {
        let known = context.known_sites.entry(std::ptr::from_ref(location).addr());
        let library = file!().trim_end_matches("context.rs");
        let site = known.or_insert_with(|| {
            (!location.file().starts_with(library)).then(|| site_of(location)).flatten()
        });
        if site.is_some() && !context.is_site_given {
            context.site.clone_from(site);
        }
    });
}

/// The line that a location stands for, or `None` for code that was generated around a cell.
pub(crate) fn site_of(location: &Location<'_>) -> Option<Site> {
    #[cfg(feature = "cells")]
    if let Some(site) = crate::cell::site_in_cell(location) {
        return site;
    }
    Some(Site::File { path: location.file().into(), line: location.line() })
}

/// Whether this process runs cells for a notebook or a REPL.
pub(crate) fn is_in_cells() -> bool {
    #[cfg(feature = "cells")]
    if crate::cell::has_front_end() {
        return true;
    }
    false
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

/// Switches every mode off, for work that is no part of the user's computation.
pub(crate) fn plain() -> Restore<Modes> {
    set(|context| &mut context.modes, Modes { no_grad: true, ..Modes::default() })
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
    read(|context| context.modes.autocast.is_some())
}
