//! `oomph run`: a notebook as a test.

mod file;
mod json;
mod junit;
mod kernel;
mod outputs;
mod save;
mod testing;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueHint;
use oomph::units::counted;

use crate::files::Misuse;
use crate::terminal::{print_error, print_line};
use file::Notebook;
use kernel::Kernel;
use testing::{Case, Problem, Verdict};

/// The options of `oomph run`.
#[derive(clap::Args)]
pub struct Arguments {
    /// The notebooks, each of which gets a kernel of its own
    #[arg(required = true, value_hint = ValueHint::FilePath)]
    notebooks: Vec<PathBuf>,
    /// Save the notebook with its new outputs here
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// Write the results here as JUnit XML, with a test for each cell
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    junit: Option<PathBuf>,
    /// Fail a cell that takes longer than this; 0 means no limit
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
}

/// How a run ended.
#[derive(PartialEq)]
pub enum Ending {
    Passed,
    Failed,
    /// The user pressed Ctrl-C.
    Interrupted,
}

/// Runs each notebook in a kernel of its own.
pub fn run(arguments: &Arguments, device: Option<String>) -> Result<Ending> {
    arguments.check()?;
    // A wrong name is reported at once, and not after the notebooks before it.
    let notebooks = Vec::from_iter(arguments.notebooks.iter().map(|path| {
        Notebook::read(path).map_err(|error| file_problem("read the notebook", &error))
    }));
    let (mut suites, mut was_interrupted) = (Vec::new(), false);
    for (path, notebook) in arguments.notebooks.iter().zip(notebooks) {
        let cases = match notebook {
            Err(case) => vec![*case],
            Ok(_) if was_interrupted => continue,
            Ok(mut notebook) => {
                let mut cases;
                (cases, was_interrupted) = arguments.test(path, &mut notebook, device.clone())?;
                let output = arguments.output.as_ref().filter(|_| !was_interrupted);
                if let Some(Err(error)) = output.map(|output| notebook.write(output)) {
                    cases.push(*file_problem("save the notebook", &error));
                }
                cases
            }
        };
        suites.push((path.display().to_string(), cases));
    }
    if let Some(path) = &arguments.junit {
        save::replace(path, &junit::report(&suites)?)?;
    }
    let has_failed = suites.iter().flat_map(|suite| &suite.1).any(|case| case.problem().is_some());
    Ok(match (was_interrupted, has_failed) {
        (true, _) => Ending::Interrupted,
        (false, true) => Ending::Failed,
        (false, false) => Ending::Passed,
    })
}

impl Arguments {
    fn check(&self) -> Result<()> {
        ensure!(
            self.output.is_none() || self.notebooks.len() == 1,
            Misuse("`--output` takes one notebook".into())
        );
        if let Some(junit) = &self.junit {
            // `--junit *.ipynb` is an easy slip.
            let mut notebooks = self.notebooks.iter().chain(&self.output);
            let is_notebook = junit.extension().is_some_and(|it| it.eq_ignore_ascii_case("ipynb"))
                || notebooks.any(|notebook| save::is_same_file(notebook, junit));
            let slip = format!("`--junit` would write over the notebook {}", junit.display());
            ensure!(!is_notebook, Misuse(slip));
        }
        self.output.iter().chain(&self.junit).try_for_each(|path| save::check(path))
    }

    /// Runs a notebook and prints its verdict. The flag says whether the user interrupted it.
    fn test(
        &self,
        path: &Path,
        notebook: &mut Notebook,
        device: Option<String>,
    ) -> Result<(Vec<Case>, bool)> {
        let (start_folder, started) = (std::env::current_dir()?, Instant::now());
        // As in Jupyter, a notebook's paths start at its own folder.
        std::env::set_current_dir(start_folder.join(path).parent().unwrap_or(&start_folder))?;
        let mut kernel = Kernel::start(device)?;
        let limit = (self.timeout > 0).then(|| Duration::from_secs(self.timeout));
        let cases = testing::test(notebook, &mut kernel, limit);
        let was_interrupted = kernel.was_interrupted;
        kernel.stop();
        std::env::set_current_dir(&start_folder)?;
        print_line(&match cases.iter().find_map(Case::problem) {
            Some(problem) => format!("FAIL  {}\n\n{}\n", path.display(), problem.details),
            None => {
                let passed = cases.iter().filter(|case| matches!(case.verdict, Verdict::Passed));
                let cells = counted(passed.count() as u64, "cell");
                format!("ok    {} ({cells}, {} s)", path.display(), started.elapsed().as_secs())
            }
        });
        Ok((cases, was_interrupted))
    }
}

/// Prints why a step outside the cells failed, and makes a case of it.
fn file_problem(step: &str, error: &anyhow::Error) -> Box<Case> {
    let summary = format!("{error:#}");
    print_error(&format!("error: {summary}\n"));
    let problem = Problem { kind: "File".into(), details: summary.clone(), summary };
    Box::new(Case::new(step, Verdict::Broken(problem)))
}
