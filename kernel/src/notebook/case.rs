//! The results of running notebooks as tests.

use std::time::Duration;

use crate::engine::FailureKind;

/// The results of one notebook.
pub struct Suite {
    /// The notebook's path, as the user gave it.
    pub name: String,
    pub cases: Vec<Case>,
}

/// One cell as a test, or a notebook that could not be read or saved.
pub struct Case {
    pub name: String,
    pub result: CaseResult,
    pub duration: Duration,
    /// What it printed and showed, as plain text.
    pub output: String,
}

/// How a case ended.
pub enum CaseResult {
    Passed,
    Skipped {
        reason: &'static str,
    },
    /// The cell did not do what its tags say.
    Failed(Problem),
    /// Something that says nothing about the cell kept it from a result.
    Broken(Problem),
}

/// What went wrong.
pub struct Problem {
    pub kind: ProblemKind,
    /// The problem in one line.
    pub summary: String,
    /// The problem in full, with the cell's code.
    pub details: String,
}

/// The kind of a problem.
#[derive(PartialEq)]
pub enum ProblemKind {
    Failure(FailureKind),
    /// A cell that was to fail has succeeded.
    NoError,
    /// An earlier cell has said `:quit`.
    Quit,
}

impl ProblemKind {
    /// The name in a JUnit report.
    pub fn name(&self) -> &str {
        match self {
            Self::Failure(kind) => kind.name(),
            Self::NoError => "NoError",
            Self::Quit => "Quit",
        }
    }
}

impl Problem {
    /// A problem about which one line says all.
    pub fn brief(kind: ProblemKind, summary: String) -> Self {
        Self { kind, details: summary.clone(), summary }
    }
}

impl Case {
    /// A case in which no code ran.
    pub fn without_run(name: &str, result: CaseResult) -> Self {
        Self { name: name.to_owned(), result, duration: Duration::ZERO, output: String::new() }
    }

    /// A case for a `step` outside the cells, such as reading the notebook, that has failed.
    pub fn file_problem(step: &str, message: String) -> Self {
        let problem = Problem::brief(ProblemKind::Failure(FailureKind::File), message);
        Self::without_run(step, CaseResult::Broken(problem))
    }

    /// Whether the cell ran and did what its tags say.
    pub fn has_passed(&self) -> bool {
        matches!(self.result, CaseResult::Passed)
    }

    /// What went wrong, if anything did.
    pub fn problem(&self) -> Option<&Problem> {
        match &self.result {
            CaseResult::Failed(problem) | CaseResult::Broken(problem) => Some(problem),
            CaseResult::Passed | CaseResult::Skipped { .. } => None,
        }
    }
}
