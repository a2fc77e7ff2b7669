//! Plain text, laid out for a terminal.

/// A line of a paragraph takes another sentence as long as it stays within this many bytes.
const PARAGRAPH_WIDTH: usize = 100;

/// A user's text on one line, cut after `max_chars` characters.
pub(crate) fn shortened(text: &str, max_chars: usize) -> String {
    let text = text.replace(char::is_control, " ");
    match text.char_indices().nth(max_chars) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

/// The number of characters in the longest of some texts.
pub(crate) fn widest<'a>(texts: impl Iterator<Item = &'a str>) -> usize {
    texts.map(|text| text.chars().count()).max().unwrap_or(0)
}

/// Breaks lines between sentences only, so that a figure stays in one piece with its meaning.
pub(super) fn wrapped(paragraph: &str) -> String {
    let mut lines = Vec::new();
    let mut line = String::new();
    for sentence in paragraph.split_inclusive(". ") {
        if !line.is_empty() && line.len() + sentence.len() > PARAGRAPH_WIDTH {
            lines.push(line.trim_end().to_owned());
            line.clear();
        }
        line += sentence;
    }
    lines.push(line.trim_end().to_owned());
    lines.join("\n")
}

/// Two blocks of text as two columns.
pub(super) fn side_by_side(left: &str, right: &str) -> String {
    let left_width = widest(left.lines());
    let row_count = left.lines().count().max(right.lines().count());

    let mut left_lines = left.lines();
    let mut right_lines = right.lines();
    let mut rows = Vec::new();
    for _ in 0..row_count {
        let left_line = left_lines.next().unwrap_or_default();
        let right_line = right_lines.next().unwrap_or_default();
        rows.push(format!("{left_line:left_width$}  {right_line}").trim_end().to_owned());
    }
    rows.join("\n")
}
