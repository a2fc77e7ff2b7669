//! What the compiler said about a cell's generated code.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::code::Position;
use super::renumber::{CELL_FILE, origin_of, renumber};
use super::scan::has_word;
use super::tags::{self, Role};

/// The errors of the borrow checker that keeping a variable which borrows can cause, in a closure
/// or outside one.
const LIFETIME_ERRORS: &[&str] = &[
    "E0373", "E0499", "E0500", "E0501", "E0502", "E0503", "E0505", "E0506", "E0521", "E0524",
    "E0597", "E0712", "E0713", "E0716",
];
/// A variable is used after it was moved, or while it has no value.
const MOVE_ERRORS: &[&str] = &["E0381", "E0382"];
/// A closure returns a reference to its own temporary.
const TEMPORARY_ERRORS: &[&str] = &["E0515"];
/// An impl, a method or a name is defined twice.
const CLASH_ERRORS: &[&str] = &["E0119", "E0428", "E0592"];
/// A name stands for no value.
const MISSING_NAME_ERRORS: &[&str] = &["E0423", "E0425"];
/// A type lacks a trait.
const MISSING_TRAIT_ERRORS: &[&str] = &["E0277"];
/// A crate was built by another version of the compiler.
const OTHER_COMPILER_ERRORS: &[&str] = &["E0514"];
/// A crate or a module's file is missing or unfit, which can change while the code does not.
const FILE_ERRORS: &[&str] =
    &["E0460", "E0461", "E0462", "E0463", "E0464", "E0514", "E0519", "E0583", "E0761", "E0786"];
/// How the compiler's last error starts.
const ABORTING: &str = "aborting due to";

/// The error with which generated code reports that a `cfg` attribute turns a statement off.
pub(super) const TURNED_OFF: &str = "this statement is turned off";

/// The errors and warnings of one compilation.
#[derive(Default)]
pub struct Diagnostics {
    all: Vec<Diagnostic>,
    json: String,
}

/// One error or warning, with the fields of the compiler's JSON that matter here.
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
    /// Where the macro was called, if this lies in one.
    expansion: Option<Box<Expansion>>,
}

#[derive(Deserialize)]
struct Expansion {
    span: Span,
}

#[derive(Deserialize)]
struct Line {
    text: String,
}

/// A diagnostic's pointer at a line that was generated for a variable.
pub(super) struct Mention<'a> {
    pub variable: &'a str,
    /// What the compiler wrote under the line.
    pub label: &'a str,
    pub diagnostic: &'a Diagnostic,
}

/// A statement's move of a variable that is needed later.
pub(super) struct Move<'a> {
    pub statement: usize,
    pub variable: &'a str,
    pub type_name: Option<&'a str>,
    /// Whether it is the cell's own code that needs the variable.
    pub is_used_by_cell: bool,
}

/// A name that the compiler could not find.
pub struct MissingName<'a> {
    pub name: &'a str,
    /// Whether a function or another item asks for it, and not one of the cell's statements.
    pub is_in_item: bool,
}

impl Span {
    fn label(&self) -> &str {
        self.label.as_deref().unwrap_or_default()
    }

    /// The index of the cell's statement in which this lies, or the macro was called that has it.
    fn statement(&self, compiled: &str) -> Option<usize> {
        if let Some(expansion) = &self.expansion {
            return expansion.span.statement(compiled);
        }
        let lines = compiled.lines().take(self.line_start as usize);
        lines.filter_map(|line| Role::Begin.subject_of(line)).last()?.parse().ok()
    }

    fn is_generated(&self) -> bool {
        self.only_line().is_some_and(tags::is_tagged)
    }

    fn only_line(&self) -> Option<&str> {
        match &self.text[..] {
            [line] => Some(&line.text),
            _ => None,
        }
    }
}

impl Diagnostic {
    fn code(&self) -> Option<&str> {
        self.code.as_ref().map(|code| code.code.as_str())
    }

    fn is_among(&self, codes: &[&str]) -> bool {
        self.code().is_some_and(|code| codes.contains(&code))
    }

    fn is_error(&self) -> bool {
        self.level.starts_with("error") && !self.message.starts_with(ABORTING)
    }

    fn mentions(&self, role: Role) -> impl Iterator<Item = Mention<'_>> {
        self.spans.iter().filter_map(move |span| {
            let variable = role.subject_of(span.only_line()?)?;
            Some(Mention { variable, label: span.label(), diagnostic: self })
        })
    }

    fn statements_at(&self, role: Role) -> impl Iterator<Item = usize> {
        self.mentions(role).filter_map(|mention| mention.variable.parse().ok())
    }

    pub(super) fn is_about_a_move(&self) -> bool {
        self.is_among(MOVE_ERRORS)
    }

    pub(super) fn is_about_a_temporary(&self) -> bool {
        self.is_among(TEMPORARY_ERRORS)
    }

    /// The moves that an error about a moved variable, or a moved field of one, points at.
    fn moves(&self, compiled: &str) -> Vec<Move<'_>> {
        let place = self.message.split('`').nth(1).unwrap_or_default();
        let variable = place.split('.').next().unwrap_or_default();
        let has_type = format!("move occurs because `{variable}` has type `");
        let mut labels = self.spans.iter().map(Span::label);
        let type_name = labels.find_map(|label| label.strip_prefix(&has_type)?.split('`').next());
        let is_used_by_cell = self.spans.iter().any(|span| span.is_primary && !span.is_generated());

        let sites = self.spans.iter().filter(|span| has_word(span.label(), "moved"));
        let statements = sites.filter_map(|span| span.statement(compiled));
        statements
            .map(|statement| Move { statement, variable, type_name, is_used_by_cell })
            .collect()
    }

    /// Whether keeping a variable that borrows could have caused this error.
    pub(super) fn is_about_lifetimes(&self) -> bool {
        if self.code.is_some() {
            return self.is_among(LIFETIME_ERRORS);
        }
        self.message.contains("lifetime") || self.message.contains("escape")
    }

    /// Whether it points at nothing but lines that were generated for variables.
    pub(super) fn is_all_generated(&self) -> bool {
        !self.spans.is_empty() && self.spans.iter().all(Span::is_generated)
    }

    /// The name that the compiler could not find, if that is the error.
    fn missing_name(&self, compiled: &str) -> Option<MissingName<'_>> {
        let name = self.message.split('`').nth(1).filter(|_| self.is_among(MISSING_NAME_ERRORS))?;
        let mut places = self.spans.iter().filter(|span| span.is_primary);
        Some(MissingName {
            name,
            is_in_item: places.all(|span| span.statement(compiled).is_none()),
        })
    }
}

impl Diagnostics {
    /// Reads the compiler's JSON lines.
    pub fn parse(json: String) -> Self {
        let all = json.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        Self { all, json }
    }

    /// The lines as the compiler printed them.
    pub fn json(&self) -> &str {
        &self.json
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.all.iter().filter(|diagnostic| diagnostic.is_error())
    }

    /// Whether the compiler found an error.
    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    /// Whether another version of the compiler has built a crate that the cell needs.
    pub fn blame_another_compiler(&self) -> bool {
        self.errors().any(|error| error.is_among(OTHER_COMPILER_ERRORS))
    }

    /// Whether the compiler came to its end, with errors that the same code will always have. Those
    /// about files, the linker and the compiler itself have no code, or one of a few.
    pub fn blame_only_the_code(&self) -> bool {
        let is_of_the_code = |error: &Diagnostic| match error.code {
            Some(_) => !error.is_among(FILE_ERRORS),
            None => error.is_about_lifetimes() && !error.spans.is_empty(),
        };
        self.all.iter().any(|last| last.message.starts_with(ABORTING))
            && self.has_errors()
            && self.errors().all(is_of_the_code)
    }

    /// Whether the errors are all of the kinds from which a plan learns, and whose text is the same
    /// whatever other names are defined.
    pub fn only_teach_the_plan(&self) -> bool {
        let questions = [Role::Trial, Role::Signature, Role::Ask];
        self.errors().all(|error| {
            error.is_about_a_move()
                || error.is_about_lifetimes()
                || error.is_about_a_temporary()
                || questions.iter().any(|role| error.mentions(*role).next().is_some())
                || error.is_all_generated()
        })
    }

    /// The first code that `rustc --explain` knows, such as `E0308`.
    pub fn first_error_code(&self) -> Option<&str> {
        self.errors().filter_map(Diagnostic::code).find(|code| code.starts_with('E'))
    }

    /// Where errors point at generated lines of this role.
    pub(super) fn errors_at(&self, role: Role) -> impl Iterator<Item = Mention<'_>> {
        self.errors().flat_map(move |error| error.mentions(role))
    }

    /// The indices of the statements that a `cfg` attribute turns off.
    pub(super) fn statements_turned_off(&self) -> BTreeSet<usize> {
        let statements = |is_report: bool| -> BTreeSet<usize> {
            let errors = self.errors().filter(|error| (error.message == TURNED_OFF) == is_report);
            errors.flat_map(|error| error.statements_at(Role::Condition)).collect()
        };
        // A malformed condition is reported too, but its statement has to stay and show the error.
        &statements(true) - &statements(false)
    }

    /// The indices of the statements whose closures may be why the borrow checker objects. Of two
    /// that clash, the later one has taken a variable too early.
    pub(super) fn statements_with_blamed_closures(&self) -> impl Iterator<Item = usize> {
        let errors =
            self.errors().filter(|error| error.is_about_lifetimes() || error.is_about_a_move());
        errors.filter_map(|error| error.statements_at(Role::Catch).max())
    }

    /// Every move that an error blames.
    pub(super) fn moves(&self, compiled: &str) -> Vec<Move<'_>> {
        let errors = self.errors().filter(|error| error.is_about_a_move());
        errors.flat_map(|error| error.moves(compiled)).collect()
    }

    /// The variables and fields that errors show a closure in this statement to have taken.
    pub(super) fn captures(&self, statement: usize, compiled: &str) -> Vec<String> {
        let is_capture = |span: &Span| {
            span.label() == "value moved into closure here"
                && !span.is_generated()
                && span.statement(compiled) == Some(statement)
        };
        let errors = self.errors().filter(|error| error.spans.iter().any(is_capture));
        let places: BTreeSet<_> =
            errors.filter_map(|error| error.message.split('`').nth(1)).collect();
        let is_part =
            |place: &str| place.match_indices('.').any(|(dot, _)| places.contains(&place[..dot]));
        places.iter().filter(|place| !is_part(place)).map(|place| place.to_string()).collect()
    }

    /// The indices of the statements in which errors lie.
    pub(super) fn statements_with_errors(&self, compiled: &str) -> BTreeSet<usize> {
        let spans = self.errors().flat_map(|error| &error.spans);
        spans.filter(|span| span.is_primary).filter_map(|span| span.statement(compiled)).collect()
    }

    /// The new variables that were taken to have `Holds`, and then turned out to lack it. That
    /// happens where a part of the type is inferred last of all, as `!` is.
    pub(super) fn variables_without_holds(&self) -> impl Iterator<Item = &str> {
        let errors = self.errors().filter(|error| error.is_among(MISSING_TRAIT_ERRORS));
        let calls =
            errors.flat_map(|error| &error.spans).filter_map(|span| span.expansion.as_ref());
        calls.filter_map(|call| Role::Keep.subject_of(call.span.only_line()?))
    }

    /// Where in the cells each error lies. Two definitions that clash are both to blame.
    pub(super) fn error_positions(&self, compiled: &str) -> Vec<Position> {
        let mut positions = Vec::new();
        for error in self.errors() {
            for span in &error.spans {
                let is_to_blame = span.is_primary || error.is_among(CLASH_ERRORS);
                if is_to_blame
                    && span.file_name == CELL_FILE
                    && let Some(origin) = origin_of(compiled, span.line_start)
                {
                    positions.push(Position {
                        cell: origin.cell,
                        line: origin.line as usize,
                        column: span.column_start - 1,
                    });
                }
            }
        }
        positions
    }

    /// The type of a variable that the cell keeps. The line that keeps it provokes a warning about
    /// dropping a reference, which names the type.
    pub(super) fn type_of(&self, variable: &str) -> Option<&str> {
        self.probed_type(Role::Keep, variable)
    }

    /// The signature of a closure, as the type of a function pointer.
    pub(super) fn signature_of(&self, variable: &str) -> Option<&str> {
        let (_, pointer) = self.probed_type(Role::Signature, variable)?.split_once('<')?;
        pointer.strip_suffix('>')
    }

    fn probed_type(&self, role: Role, variable: &str) -> Option<&str> {
        self.all
            .iter()
            .flat_map(|warning| warning.mentions(role))
            .filter(|mention| mention.variable == variable)
            .find_map(|mention| {
                mention.label.strip_prefix("argument has type `&")?.strip_suffix('`')
            })
    }

    /// The errors as users see them. `why_missing` may know what became of a name.
    pub fn render(
        &self,
        compiled: &str,
        why_missing: impl Fn(MissingName<'_>) -> Option<String>,
    ) -> String {
        let cell_has_errors = self.errors().any(|error| !error.is_all_generated());
        let mut texts = Vec::new();
        for error in self.errors() {
            // Errors in generated code then merely follow from the cell's own.
            if cell_has_errors && error.is_all_generated() {
                continue;
            }
            let text = renumber(&error.rendered, compiled);
            texts.push(match error.missing_name(compiled).and_then(&why_missing) {
                Some(reason) => format!("{text}\n{reason}"),
                None => text,
            });
        }
        texts.join("\n\n")
    }
}
