//! `oomph run`: a notebook as a test.

mod file;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use oomph::units::counted;
use serde_json::Value;

use crate::engine::{Engine, Failure, Frontend, Interrupter, Output};
use crate::jupyter::{error_content, output_content};
use crate::terminal::{BuildProgress, describe, print_line};
use file::{Cell, Notebook};

/// Runs each notebook in a kernel of its own, and returns whether all passed.
pub fn run(paths: &[PathBuf], output: Option<&Path>, device: Option<String>) -> Result<bool> {
    let notebooks = paths.iter().map(|path| Notebook::read(path)).collect::<Result<Vec<_>>>()?;
    let (interrupter, start_folder) = (Interrupter::on_signal()?, std::env::current_dir()?);
    let mut all_passed = true;
    for (path, mut notebook) in paths.iter().zip(notebooks) {
        // As in Jupyter, a notebook's paths start at its own folder.
        std::env::set_current_dir(start_folder.join(path).parent().unwrap_or(&start_folder))?;
        let started = Instant::now();
        let verdict = test(&mut notebook, Engine::start(device.clone(), interrupter.clone()));
        std::env::set_current_dir(&start_folder)?;
        match &verdict {
            Ok(cells) => {
                let (cells, seconds) =
                    (counted((*cells).into(), "cell"), started.elapsed().as_secs());
                print_line(&format!("ok    {} ({cells}, {seconds} s)", path.display()));
            }
            Err(problem) => print_line(&format!("FAIL  {}\n\n{problem}\n", path.display())),
        }
        if interrupter.count() > 0 {
            return Ok(false);
        }
        all_passed &= verdict.is_ok();
        output.map_or(Ok(()), |output| notebook.write(output))?;
    }
    Ok(all_passed)
}

/// Runs the cells up to the first that does not do what is expected, and stores their outputs.
fn test(notebook: &mut Notebook, mut engine: Engine) -> Result<u32, String> {
    let (mut count, mut problem) = (0, None);
    for mut cell in notebook.code_cells() {
        let source = cell.source();
        let is_skipped = source.trim().is_empty() || cell.tags().any(|tag| tag == "skip-execution");
        if engine.wants_to_quit() && !is_skipped {
            problem.get_or_insert(format!(
                "Cell {count} said `:quit`, so the cells after it did not run."
            ));
        }
        if is_skipped || problem.is_some() {
            cell.set_outputs(None, Vec::new());
            continue;
        }
        count += 1;
        let mut recorder = Recorder { count, outputs: Vec::new(), building: None };
        let failure = engine.execute(count, &source, &mut recorder).err();
        let quoted = String::from_iter(source.lines().map(|line| format!("  | {line}\n")));
        problem = judge(&cell, failure.as_ref())
            .map(|problem| format!("{quoted}\nCell {count} {problem}"));
        recorder.outputs.extend(failure.map(|failure| ("error", error_content(&failure))));
        cell.set_outputs(Some(count), recorder.outputs);
    }
    problem.map_or(Ok(count), Err)
}

/// What is wrong with how a cell ended, as the rest of a sentence.
fn judge(cell: &Cell<'_>, failure: Option<&Failure>) -> Option<String> {
    let kinds: Vec<_> =
        cell.tags().filter_map(|tag| tag.strip_prefix("expect:")).map(str::trim).collect();
    let should_fail = !kinds.is_empty() || cell.tags().any(|tag| tag == "raises-exception");
    let expected = if kinds.is_empty() { "an error".to_owned() } else { kinds.join(" or ") };
    match failure {
        None => {
            should_fail.then(|| format!("should have failed with {expected}, and it succeeded."))
        }
        // These two say nothing about the cell.
        Some(failure)
            if !should_fail || matches!(failure.kind.as_str(), "Toolchain" | "Interrupted") =>
        {
            Some(format!("failed:\n{}", describe(failure)))
        }
        Some(failure) if kinds.is_empty() || kinds.contains(&failure.kind.as_str()) => None,
        Some(failure) => Some(format!(
            "should have failed with {expected}, and it failed with {}:\n{}",
            failure.kind, failure.message
        )),
    }
}

struct Recorder {
    count: u32,
    outputs: Vec<(&'static str, Value)>,
    building: Option<BuildProgress>,
}

impl Frontend for Recorder {
    fn show(&mut self, output: Output) {
        match output {
            Output::Building(package) => BuildProgress::update(&mut self.building, package),
            Output::Gauge(_) => {}
            output => self.outputs.push(output_content(output, self.count)),
        }
    }
}
