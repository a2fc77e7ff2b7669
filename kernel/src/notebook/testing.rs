//! Runs a notebook's cells, and judges each by its tags.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::case::{Case, CaseResult, Problem, ProblemKind};
use super::file::{Cell, CellResult, Notebook};
use super::kernel::{Execution, Kernel};
use super::outputs;
use crate::engine::{Failure, FailureKind, Settings};
use crate::jupyter::OutputMessage;

const SKIP_TAG: &str = "skip-execution";
const FAILS_TAG: &str = "raises-exception";
/// A tag that starts like this names a kind of failure.
const EXPECT_PREFIX: &str = "expect:";

/// What came of one notebook.
pub struct TestRun {
    pub cases: Vec<Case>,
    /// Whether the user has pressed Ctrl-C.
    pub was_interrupted: bool,
}

/// Runs a notebook in a kernel of its own, up to the first cell that does not do what is expected.
/// Each cell has `time_limit`, and gets its new outputs.
pub fn test(
    notebook: &mut Notebook,
    settings: Settings,
    time_limit: Option<Duration>,
) -> Result<TestRun> {
    // As in Jupyter, a notebook's paths start at its own folder.
    let first_folder = std::env::current_dir()?;
    std::env::set_current_dir(first_folder.join(&notebook.path).parent().unwrap_or(&first_folder))?;

    let mut tester = Tester {
        kernel: Kernel::start(settings)?,
        time_limit,
        nominal_language: notebook.nominal_language.as_deref(),
        execution_count: 0,
        has_failed: false,
    };
    let cells = notebook.cells.iter_mut().filter(|cell| !cell.source.trim().is_empty());
    let cases = cells.map(|cell| tester.test_cell(cell)).collect();
    let was_interrupted = tester.kernel.was_interrupted;
    tester.kernel.stop();

    std::env::set_current_dir(&first_folder)?;
    Ok(TestRun { cases, was_interrupted })
}

struct Tester<'a> {
    kernel: Kernel,
    time_limit: Option<Duration>,
    nominal_language: Option<&'a str>,
    execution_count: u32,
    has_failed: bool,
}

impl Tester<'_> {
    fn test_cell(&mut self, cell: &mut Cell) -> Case {
        let first_line = cell.source.trim().lines().next().unwrap_or_default();
        if cell.is_tagged(SKIP_TAG) {
            let result = CaseResult::Skipped { reason: "It is tagged skip-execution." };
            return Case::without_run(first_line, result);
        }
        let previous = self.execution_count;
        self.execution_count += 1;
        let name = format!("cell {}: {first_line}", self.execution_count);
        if self.has_failed {
            return Case::without_run(
                &name,
                CaseResult::Skipped { reason: "An earlier cell failed." },
            );
        }

        let case = if self.kernel.wants_to_quit {
            let summary =
                format!("Cell {previous} said `:quit`, so the cells after it did not run.");
            Case::without_run(&name, CaseResult::Failed(Problem::brief(ProblemKind::Quit, summary)))
        } else {
            self.run(cell, name)
        };
        self.has_failed = case.problem().is_some();
        case
    }

    fn run(&mut self, cell: &mut Cell, name: String) -> Case {
        let execution_count = self.execution_count;
        let started = Instant::now();
        let Execution { mut outputs, failure } =
            self.kernel.execute(execution_count, &cell.source, self.time_limit);
        if let Some(failure) = &failure {
            outputs.push(OutputMessage::error(failure));
        }
        let outputs = outputs::to_stored(outputs);
        let mut case = Case {
            name,
            result: judge(cell, execution_count, failure.as_ref()),
            duration: started.elapsed(),
            output: outputs::plain_text(&outputs),
        };

        if let Some(language) = self.nominal_language
            && let CaseResult::Failed(problem) = &mut case.result
            && problem.kind == ProblemKind::Failure(FailureKind::CompileError)
        {
            // The cell keeps its outputs from another kernel, which are worth more than this error.
            problem.details +=
                &format!("\n\nThe notebook names {language} as its language, and oomph runs Rust.");
        } else if !matches!(case.result, CaseResult::Broken(_)) {
            cell.result = Some(CellResult { execution_count, outputs });
        }
        case
    }
}

/// What a cell's tags say about its ending.
enum Expectation<'a> {
    Success,
    AnyFailure,
    /// A failure of one of these kinds.
    FailureAmong(Vec<&'a str>),
}

impl<'a> Expectation<'a> {
    fn of(cell: &'a Cell) -> Self {
        let named = cell.tags.iter().filter_map(|tag| tag.strip_prefix(EXPECT_PREFIX));
        let kinds: Vec<_> = named.map(str::trim).collect();
        if !kinds.is_empty() {
            Self::FailureAmong(kinds)
        } else if cell.is_tagged(FAILS_TAG) {
            Self::AnyFailure
        } else {
            Self::Success
        }
    }
}

fn judge(cell: &Cell, execution_count: u32, failure: Option<&Failure>) -> CaseResult {
    let problem = |kind, what_happened: String| {
        describe_problem(kind, cell, &format!("Cell {execution_count} {what_happened}"))
    };
    let Some(failure) = failure else {
        let expected = match Expectation::of(cell) {
            Expectation::Success => return CaseResult::Passed,
            Expectation::AnyFailure => "an error".to_owned(),
            Expectation::FailureAmong(kinds) => kinds.join(" or "),
        };
        let what_happened = format!("should have failed with {expected}, and it succeeded.");
        return CaseResult::Failed(problem(ProblemKind::NoError, what_happened));
    };

    let kind = ProblemKind::Failure(failure.kind.clone());
    let failed = format!("failed:\n{failure}");
    if failure.kind.is_external() {
        return CaseResult::Broken(problem(kind, failed));
    }
    // No tag can ask for a timeout.
    if failure.kind == FailureKind::Timeout {
        return CaseResult::Failed(problem(kind, failed));
    }
    match Expectation::of(cell) {
        Expectation::Success => CaseResult::Failed(problem(kind, failed)),
        Expectation::AnyFailure => CaseResult::Passed,
        Expectation::FailureAmong(kinds) if kinds.contains(&failure.kind.name()) => {
            CaseResult::Passed
        }
        Expectation::FailureAmong(kinds) => {
            let what_happened = format!(
                "should have failed with {}, and it failed with {}:\n{}",
                kinds.join(" or "),
                failure.kind.name(),
                failure.message
            );
            CaseResult::Failed(problem(kind, what_happened))
        }
    }
}

fn describe_problem(kind: ProblemKind, cell: &Cell, text: &str) -> Problem {
    let quoted: String = cell.source.lines().map(|line| format!("  | {line}\n")).collect();
    // The first line says that the cell failed, and the second starts to say why.
    let opening: Vec<_> = text.lines().take(2).collect();
    Problem { kind, summary: opening.join(" "), details: format!("{quoted}\n{text}") }
}
