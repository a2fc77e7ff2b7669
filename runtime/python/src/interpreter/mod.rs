//! Finds the user's Python, and checks that a card can be simulated under it.

mod cure;
mod query;
mod search;

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use cure::Build;
use query::Facts;

/// A Python with a PyTorch that is recent enough.
#[derive(Debug, Clone)]
pub struct Interpreter {
    /// The command that starts it.
    pub executable: PathBuf,
    /// The folder of the package `torch`.
    pub torch_folder: PathBuf,
    /// Its `sys.path`, without the program's own folder.
    pub import_paths: Vec<PathBuf>,
}

impl Interpreter {
    /// Finds the Python that `--python` names, or else the active environment's.
    /// An error says how to mend what is wrong.
    pub fn find(choice: Option<&OsStr>) -> Result<Self> {
        Self::find_with(choice, Build::Cuda)
    }

    /// The same for a real run, for which PyTorch need not be built for CUDA.
    pub fn find_any_build(choice: Option<&OsStr>) -> Result<Self> {
        Self::find_with(choice, Build::Any)
    }

    fn find_with(choice: Option<&OsStr>, build: Build) -> Result<Self> {
        let candidates = match choice {
            Some(choice) => vec![search::named(choice)?],
            None => search::likely(),
        };
        let mut first_problem = None;
        for executable in candidates {
            match query::ask(&executable).and_then(|facts| Self::new(executable, &facts, build)) {
                Ok(interpreter) => return Ok(interpreter),
                Err(problem) => _ = first_problem.get_or_insert(problem),
            }
        }
        Err(first_problem.unwrap_or_else(|| anyhow!(cure::NO_PYTHON)))
    }

    fn new(executable: PathBuf, facts: &Facts, build: Build) -> Result<Self> {
        let torch_folder = cure::usable_torch(facts, build)?.folder.clone();
        Ok(Self { executable, torch_folder, import_paths: facts.import_paths.clone() })
    }
}
