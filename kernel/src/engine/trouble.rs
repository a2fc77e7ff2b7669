//! Puts into words what went wrong around a cell rather than in it, and what was lost.

use super::evaluator::{Shown, Trouble};
use super::{Engine, Failure, listed};
use crate::rust::{Diagnostics, Items};

/// The compiler's code for a crate that another version of it has built.
const OTHER_COMPILER: &str = "E0514";

pub(super) fn check_same_compiler(diagnostics: &Diagnostics) -> Result<(), Failure> {
    let advice = "The Rust compiler has changed since this kernel started. Restart the kernel, which builds the runtime again.";
    match diagnostics.codes().any(|code| code == OTHER_COMPILER) {
        true => Err(Failure::new("Toolchain", advice)),
        false => Ok(()),
    }
}

impl Engine {
    /// Whether the compiler's errors are about the code, and not due to an interrupt or a full disk.
    pub(super) fn is_to_blame_on_code(&self, result: &Result<Shown, Trouble>) -> bool {
        self.interrupter.count() == 0 && matches!(result, Err(Trouble::Other(_)))
    }

    pub(super) fn failure_of(&mut self, trouble: Trouble) -> Failure {
        match trouble {
            Trouble::CellProcessEnded(_) if self.interrupter.count() > 1 => {
                Failure { kind: Failure::interrupted().kind, ..self.crash("The cell was killed.") }
            }
            Trouble::CellProcessEnded(how) => {
                let usual_cause = match &how {
                    how if how.contains("SIGSEGV") => {
                        " The usual cause is recursion that overflows the stack."
                    }
                    how if how.contains("SIGKILL") => {
                        " The usual cause is that the host ran out of memory."
                    }
                    _ => "",
                };
                let how = how
                    .replace("Subprocess terminated with status:", "The cell process ended with");
                self.crash(&format!("{how}.{usual_cause}"))
            }
            Trouble::EvaluatorEnded => self.lose_session(),
            _ if self.interrupter.count() > 0 => Failure::interrupted(),
            Trouble::Toolchain(problem) => Failure::new("Toolchain", problem),
            Trouble::Other(problem) => Failure::new("Error", problem.trim()),
        }
    }

    /// Books the end of the cell process, and says what went with it.
    pub(super) fn crash(&mut self, what_happened: &str) -> Failure {
        let lost = self.lose_variables();
        Failure::new(
            "Crash",
            format!("{what_happened}\n{lost} Functions and types are still defined."),
        )
    }

    /// Books the end of evcxr, which takes the cell process with it. The next cell starts both.
    pub(super) fn lose_session(&mut self) -> Failure {
        (self.session, self.items) = (None, Items::default());
        let lost = self.lose_variables();
        Failure::new(
            "Crash",
            format!(
                "The process that compiles cells has ended.\n{lost} Functions, types and crates have to be defined again."
            ),
        )
    }

    fn lose_variables(&mut self) -> String {
        match &self.variables.remove_others(&[], "was lost when the cell process ended")[..] {
            [] => "No variable was lost.".to_owned(),
            lost => format!("All variables are lost: {}.", listed(lost)),
        }
    }
}
