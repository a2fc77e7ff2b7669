//! Rewrites an error as the compiler printed it, so that it shows the cells' own line numbers and
//! none of the generated code.

use oomph::Site;
use oomph::cell::lines::{parse_marker, site_in_source};

use super::tags;

/// The file into which evcxr writes all cells.
pub(super) const CELL_FILE: &str = "src/lib.rs";

/// A line of a cell.
#[derive(Clone, Copy)]
pub(super) struct CellLine {
    pub cell: u32,
    pub line: u32,
}

/// The line from which a line of the `compiled` text was copied, unless it was generated.
pub(super) fn origin_of(compiled: &str, line: u32) -> Option<CellLine> {
    match site_in_source(compiled, line)? {
        Site::Cell { cell, line, .. } => Some(CellLine { cell, line }),
        _ => None,
    }
}

/// Rewrites one `rendered` error about the `compiled` text.
pub(super) fn renumber(rendered: &str, compiled: &str) -> String {
    let mut rewriter = Rewriter { compiled, ..Rewriter::default() };
    for line in rendered.trim_end().lines() {
        if parse_marker(line).is_none() {
            rewriter.add(line);
        }
    }
    rewriter.lines.join("\n")
}

#[derive(Default)]
struct Rewriter<'a> {
    compiled: &'a str,
    lines: Vec<String>,
    /// Whether the current excerpt is from [`CELL_FILE`].
    is_in_cell_file: bool,
    /// Whether the last line was generated code, or a remark under some.
    is_hiding: bool,
    /// The cell that the last heading named.
    named_cell: Option<u32>,
}

impl Rewriter<'_> {
    fn add(&mut self, line: &str) {
        let text = line.trim_start();
        let digits = text.find(|character: char| !character.is_ascii_digit()).unwrap_or(0);
        let (number, after_number) = text.split_at(digits);

        self.is_hiding = if number.is_empty() {
            let is_remark = text.starts_with('|') && text != "|";
            self.is_hiding && is_remark
        } else {
            self.is_in_cell_file && (text.contains("oomph::cell::") || text.contains(tags::OPENING))
        };
        if self.is_hiding {
            return;
        }

        if let Some(location) = text.strip_prefix("--> ").or(text.strip_prefix("::: ")) {
            self.add_heading(line, location);
        } else if self.is_in_cell_file && !number.is_empty() {
            let margin = line.len() - after_number.len();
            self.add_code(number, margin, after_number);
        } else if !text.contains("this error originates in the macro `::oomph::") {
            self.lines.push(line.to_owned());
        }
    }

    /// Adds the line that opens an excerpt with a `location` such as `src/lib.rs:12:5`.
    fn add_heading(&mut self, line: &str, location: &str) {
        self.is_in_cell_file = location.starts_with(CELL_FILE);
        self.named_cell = None;
        if !self.is_in_cell_file {
            // A file of the runtime lies deep in the cache, where only its name helps.
            let file_name = location.rsplit('/').next().unwrap_or(location);
            self.lines.push(line.replace(location, file_name));
        } else if let Some(origin) = location.split(':').nth(1).and_then(|line| self.origin(line)) {
            self.named_cell = Some(origin.cell);
            let place = format!("cell {}, line {}", origin.cell, origin.line);
            self.lines.push(line.replace(location, &place));
        }
    }

    /// Adds a line of code, whose `number` stood at the right of a margin of this width.
    fn add_code(&mut self, number: &str, margin: usize, code: &str) {
        let Some(CellLine { cell, line }) = self.origin(number) else {
            self.lines.push(format!("{:margin$}{code}", ""));
            return;
        };
        if self.named_cell != Some(cell) {
            self.named_cell = Some(cell);
            self.lines.push(format!("{:margin$}::: cell {cell}, line {line}", ""));
        }
        self.lines.push(format!("{line:>margin$}{code}"));
    }

    fn origin(&self, number: &str) -> Option<CellLine> {
        origin_of(self.compiled, number.parse().ok()?)
    }
}
