//! The way from a variable to its memory, in words.

use oomph_memory::units::format_size;

use crate::analysis::holdings::Hop;
use crate::words::lines::place;

/// A path is cut to this length in a table or a sentence.
pub(crate) const MAX_PATH_CHARS: usize = 96;

/// A route as a path, such as ``losses[3] → graph → saved by `conv2d` at cell 2, line 1``.
pub(crate) fn path(variable: &str, route: &[Hop]) -> String {
    let hops: String = route.iter().map(hop_in_words).collect();
    format!("{variable}{hops}")
}

fn hop_in_words(hop: &Hop) -> String {
    match hop {
        Hop::Field(name) => format!(".{name}"),
        Hop::Named(text) => text.clone(),
        Hop::Index(index) => format!("[{index}]"),
        Hop::Key(key) => format!("[{key}]"),
        Hop::Gradient => " → gradient".into(),
        Hop::Graph { is_retained: true } => " → retained graph".into(),
        Hop::Graph { is_retained: false } => " → graph".into(),
        Hop::Saved { operation, site: None } => format!(" → saved by `{operation}`"),
        Hop::Saved { operation, site } => {
            format!(" → saved by `{operation}` at {}", place(site.as_ref()))
        }
        Hop::View { bytes_in_view, storage } if !storage.is_exact() => {
            format!(" → view of {} in a larger tensor", format_size(*bytes_in_view))
        }
        Hop::View { bytes_in_view, storage } => {
            format!(" → view of {} in {}", format_size(*bytes_in_view), storage.tensor())
        }
    }
}
