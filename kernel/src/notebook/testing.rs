//! Runs a notebook's cells, and judges each by its tags.

use std::time::{Duration, Instant};

use super::file::{Cell, Notebook};
use super::kernel::{Execution, Kernel, TIMEOUT};
use super::outputs;
use crate::engine::Failure;
use crate::jupyter::error_content;
use crate::terminal::describe;

/// One cell as a test, or a notebook that could not be read or saved.
pub struct Case {
    pub name: String,
    pub verdict: Verdict,
    pub took: Duration,
    /// What it printed and showed.
    pub shown: String,
}

/// How a case ended.
pub enum Verdict {
    Passed,
    /// It did not run, for this reason.
    Skipped(&'static str),
    /// It did not do what its tags say.
    Failed(Problem),
    /// Something that says nothing about the cell kept it from a verdict.
    Broken(Problem),
}

/// What went wrong.
pub struct Problem {
    pub kind: String,
    /// In one line.
    pub summary: String,
    /// In full, with the cell's code.
    pub details: String,
}

impl Case {
    /// One that did not run.
    pub fn new(name: impl Into<String>, verdict: Verdict) -> Self {
        Self { name: name.into(), verdict, took: Duration::ZERO, shown: String::new() }
    }

    /// What went wrong, if anything did.
    pub fn problem(&self) -> Option<&Problem> {
        match &self.verdict {
            Verdict::Failed(problem) | Verdict::Broken(problem) => Some(problem),
            Verdict::Passed | Verdict::Skipped(_) => None,
        }
    }
}

/// Runs the cells up to the first that does not do what is expected, and stores their outputs.
pub fn test(notebook: &mut Notebook, kernel: &mut Kernel, limit: Option<Duration>) -> Vec<Case> {
    let (mut cases, mut count, mut has_failed) = (Vec::new(), 0, false);
    for cell in notebook.cells.iter_mut().filter(|cell| !cell.source.trim().is_empty()) {
        let first_line = cell.source.trim().lines().next().unwrap_or_default();
        if cell.is_tagged("skip-execution") {
            cases.push(Case::new(first_line, Verdict::Skipped("It is tagged skip-execution.")));
            continue;
        }
        count += 1;
        let mut case = Case::new(
            format!("cell {count}: {first_line}"),
            Verdict::Skipped("An earlier cell failed."),
        );
        if kernel.wants_to_quit && !has_failed {
            let summary =
                format!("Cell {} said `:quit`, so the cells after it did not run.", count - 1);
            let details = summary.clone();
            case.verdict = Verdict::Failed(Problem { kind: "Quit".into(), summary, details });
        } else if !has_failed {
            run(cell, count, kernel, limit, &mut case);
        }
        if let (Verdict::Failed(problem), Some(language)) =
            (&mut case.verdict, &notebook.nominal_language)
            && problem.kind == "CompileError"
        {
            problem.details +=
                &format!("\n\nThe notebook names {language} as its language, and oomph runs Rust.");
            // Outputs from another kernel are worth more than this error.
            cell.result = None;
        }
        has_failed |= case.problem().is_some();
        cases.push(case);
    }
    cases
}

fn run(cell: &mut Cell, count: u32, kernel: &mut Kernel, limit: Option<Duration>, case: &mut Case) {
    let started = Instant::now();
    let Execution { mut outputs, failure } = kernel.execute(count, &cell.source, limit);
    outputs.extend(failure.as_ref().map(|failure| ("error", error_content(failure))));
    let outputs = outputs::stored(outputs);
    (case.took, case.shown) = (started.elapsed(), outputs::plain_text(&outputs));
    case.verdict = judge(cell, count, failure.as_ref());
    if !matches!(case.verdict, Verdict::Broken(_)) {
        cell.result = Some((count, outputs));
    }
}

fn judge(cell: &Cell, count: u32, failure: Option<&Failure>) -> Verdict {
    let kinds: Vec<_> =
        cell.tags.iter().filter_map(|tag| tag.strip_prefix("expect:")).map(str::trim).collect();
    let should_fail = !kinds.is_empty() || cell.is_tagged("raises-exception");
    let expected = if kinds.is_empty() { "an error".to_owned() } else { kinds.join(" or ") };
    let problem = |kind: &str, what: String| {
        let quoted = String::from_iter(cell.source.lines().map(|line| format!("  | {line}\n")));
        let sentence = format!("Cell {count} {what}");
        let summary = Vec::from_iter(sentence.lines().take(2)).join(" ");
        Problem { kind: kind.into(), summary, details: format!("{quoted}\n{sentence}") }
    };
    let Some(failure @ Failure { kind, message, .. }) = failure else {
        let what = format!("should have failed with {expected}, and it succeeded.");
        return if should_fail {
            Verdict::Failed(problem("NoError", what))
        } else {
            Verdict::Passed
        };
    };
    let failed = || problem(kind, format!("failed:\n{}", describe(failure)));
    match kind.as_str() {
        "Toolchain" | "Interrupted" => Verdict::Broken(failed()),
        kind if kind == TIMEOUT || !should_fail => Verdict::Failed(failed()),
        kind if kinds.is_empty() || kinds.contains(&kind) => Verdict::Passed,
        kind => Verdict::Failed(problem(
            kind,
            format!("should have failed with {expected}, and it failed with {kind}:\n{message}"),
        )),
    }
}
