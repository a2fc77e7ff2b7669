//! The notebook or REPL that this process serves, if any.

use std::panic::Location;
use std::sync::OnceLock;

use oomph_diagnosis::Rendered;
use oomph_memory::Site;

use crate::tracer::Tracer;

/// What the runtime asks of a notebook or a REPL.
pub(crate) trait FrontEnd: Sync {
    /// The line of the user's that a location in compiled code stands for, if any.
    fn site_of(&self, location: &Location<'_>) -> Option<Site>;

    /// Shows the variables that it keeps for the calling thread.
    fn show_variables(&self, tracer: &mut Tracer);

    /// Shows a report to the user, and returns whether it could.
    fn display(&self, report: &Rendered) -> bool;
}

static ATTACHED: OnceLock<&'static dyn FrontEnd> = OnceLock::new();

/// Makes this process serve a front end from now on.
#[cfg(feature = "cells")]
pub(crate) fn attach(front_end: &'static dyn FrontEnd) {
    ATTACHED.get_or_init(|| front_end);
}

pub(crate) fn attached() -> Option<&'static dyn FrontEnd> {
    ATTACHED.get().copied()
}

pub(crate) fn is_attached() -> bool {
    attached().is_some()
}

/// The user's line that a location stands for, or `None` for generated code.
pub(crate) fn site_of(location: &Location<'_>) -> Option<Site> {
    match attached() {
        Some(front_end) => front_end.site_of(location),
        None => Some(site_in_file(location)),
    }
}

/// A location as the line of an ordinary source file.
pub(crate) fn site_in_file(location: &Location<'_>) -> Site {
    Site::File { path: location.file().into(), line: location.line() }
}
