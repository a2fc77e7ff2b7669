//! Users' text, made to fit.

/// A user's text on one line of a table.
pub(crate) fn shortened(text: &str, chars: usize) -> String {
    let text = text.replace(char::is_control, " ");
    match text.char_indices().nth(chars) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}
