//! What the compiler said about a cell's generated code.

use std::collections::BTreeSet;

use oomph::Site;
use oomph::cell::lines::{parse_marker, site_in_source};
use serde::Deserialize;

const CELL_FILE: &str = "src/lib.rs";

/// The errors and warnings of one compilation.
#[derive(Default)]
pub struct Diagnostics {
    all: Vec<Diagnostic>,
    /// As the compiler printed them.
    pub json: String,
}

#[derive(Deserialize)]
pub(super) struct Diagnostic {
    level: String,
    message: String,
    code: Option<ErrorCode>,
    spans: Vec<Span>,
    rendered: String,
}

#[derive(Deserialize)]
struct ErrorCode {
    code: String,
}

#[derive(Deserialize)]
struct Span {
    file_name: String,
    line_start: u32,
    column_start: usize,
    is_primary: bool,
    label: Option<String>,
    text: Vec<Line>,
}

#[derive(Deserialize)]
struct Line {
    text: String,
}

impl Span {
    /// The role and the variable of a generated line.
    fn tag(&self) -> Option<(&str, &str)> {
        let [line] = &self.text[..] else { return None };
        line.text.strip_suffix("*/")?.rsplit_once("/*oomph ")?.1.split_once(' ')
    }
}

impl Diagnostic {
    pub(super) fn code(&self) -> Option<&str> {
        self.code.as_ref().map(|code| code.code.as_str())
    }

    /// The variables whose generated lines of this role it points at, each with its label.
    fn variables(&self, role: &str) -> impl Iterator<Item = (&str, &str)> {
        self.spans.iter().filter_map(move |span| {
            let (_, name) = span.tag().filter(|tag| tag.0 == role)?;
            Some((name, span.label.as_deref().unwrap_or_default()))
        })
    }

    /// Whether keeping a variable that borrows could have caused it.
    pub(super) fn is_about_lifetimes(&self) -> bool {
        const CODES: [&str; 10] = [
            "E0373", "E0499", "E0502", "E0503", "E0505", "E0506", "E0521", "E0597", "E0712",
            "E0716",
        ];
        self.code()
            .map_or(self.message.contains("lifetime") || self.message.contains("escape"), |code| {
                CODES.contains(&code)
            })
    }

    /// Whether it points at nothing but lines that were generated for variables.
    pub(super) fn is_all_generated(&self) -> bool {
        !self.spans.is_empty() && self.spans.iter().all(|span| span.tag().is_some())
    }

    /// The compiler's own rendering, with the cell's line numbers.
    fn render(&self, source: &str) -> String {
        let place = |number: &str| place_in(source, number.parse().ok()?);
        let (mut lines, mut in_cell, mut is_hidden, mut shown_cell) =
            (Vec::new(), false, false, None);
        for line in self.rendered.trim_end().lines().filter(|line| parse_marker(line).is_none()) {
            let text = line.trim_start();
            let number = &text[..text.find(|c: char| !c.is_ascii_digit()).unwrap_or(0)];
            // Generated code is left out, with the remarks under it.
            is_hidden = match number {
                "" => is_hidden && text.starts_with('|') && text != "|",
                _ => in_cell && (text.contains("oomph::cell::") || text.contains("/*oomph ")),
            };
            if is_hidden {
                continue;
            }
            if let Some(file) = text.strip_prefix("--> ").or(text.strip_prefix("::: ")) {
                in_cell = file.starts_with(CELL_FILE);
                let found = file.split(':').nth(1).filter(|_| in_cell).and_then(place);
                shown_cell = found.map(|found| found.0);
                lines.extend(match found {
                    Some((cell, number)) => {
                        Some(line.replace(file, &format!("cell {cell}, line {number}")))
                    }
                    // A file of the runtime lies deep in the cache, where only its name helps.
                    None => (!in_cell)
                        .then(|| line.replace(file, file.rsplit('/').next().unwrap_or(file))),
                });
            } else if in_cell && !number.is_empty() {
                let (width, shown) = (line.len() - text.len() + number.len(), place(number));
                if let Some((cell, number)) =
                    shown.filter(|place| shown_cell.replace(place.0) != Some(place.0))
                {
                    lines.push(format!("{:width$}::: cell {cell}, line {number}", ""));
                }
                lines.push(format!(
                    "{:>width$}{}",
                    shown.map_or(String::new(), |place| place.1.to_string()),
                    &text[number.len()..]
                ));
            } else if !text.contains("this error originates in the macro `::oomph::") {
                lines.push(line.to_owned());
            }
        }
        lines.join("\n")
    }
}

/// The cell and the line that a line of the compiled source was copied from.
fn place_in(source: &str, line: u32) -> Option<(u32, u32)> {
    match site_in_source(source, line)? {
        Site::Cell { cell, line, .. } => Some((cell, line)),
        _ => None,
    }
}

impl Diagnostics {
    /// Reads the compiler's JSON lines.
    pub fn parse(json: String) -> Self {
        Self {
            all: json.lines().filter_map(|line| serde_json::from_str(line).ok()).collect(),
            json,
        }
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.all.iter().filter(|error| {
            error.level.starts_with("error") && !error.message.starts_with("aborting due to")
        })
    }

    /// The variables whose generated lines of this role an error points at, if `accepts` takes that
    /// error and its label.
    pub(super) fn blamed(
        &self,
        role: &str,
        accepts: fn(&Diagnostic, &str) -> bool,
    ) -> BTreeSet<String> {
        let found = self
            .errors()
            .flat_map(|error| error.variables(role).filter(|found| accepts(error, found.1)));
        found.map(|found| found.0.to_owned()).collect()
    }

    /// The cell, the line and the column of each error. Two definitions that clash are both to blame.
    pub(super) fn places(&self, source: &str) -> impl Iterator<Item = (u32, [usize; 2])> {
        let spans = self.errors().flat_map(|error| {
            let is_clash = matches!(error.code(), Some("E0119" | "E0592" | "E0428"));
            error
                .spans
                .iter()
                .filter(move |span| (span.is_primary || is_clash) && span.file_name == CELL_FILE)
        });
        spans.filter_map(|span| {
            let (cell, line) = place_in(source, span.line_start)?;
            Some((cell, [line as usize, span.column_start - 1]))
        })
    }

    /// Whether the compiler found an error.
    pub fn failed(&self) -> bool {
        self.errors().next().is_some()
    }

    /// The codes of the errors, such as `E0308`.
    pub fn codes(&self) -> impl Iterator<Item = &str> {
        self.errors().filter_map(Diagnostic::code).filter(|code| code.starts_with('E'))
    }

    /// The type of a variable that the cell keeps.
    pub(super) fn type_of(&self, name: &str) -> Option<&str> {
        let mut labels = self
            .all
            .iter()
            .flat_map(|warning| warning.variables("keep"))
            .filter(|found| found.0 == name);
        labels.find_map(|found| found.1.strip_prefix("argument has type `&")?.strip_suffix('`'))
    }

    /// The errors as users see them. `source` is what was compiled, and `why_missing` may know what
    /// became of a name.
    pub fn render(&self, source: &str, why_missing: impl Fn(&str) -> Option<String>) -> String {
        let has_own = self.errors().any(|error| !error.is_all_generated());
        let shown = self.errors().filter(|error| !(has_own && error.is_all_generated()));
        let texts = shown.map(|error| {
            let missing = error
                .message
                .split('`')
                .nth(1)
                .filter(|_| matches!(error.code(), Some("E0425" | "E0423")));
            error.render(source)
                + &missing.and_then(&why_missing).map(|why| format!("\n{why}")).unwrap_or_default()
        });
        texts.collect::<Vec<_>>().join("\n\n")
    }
}
