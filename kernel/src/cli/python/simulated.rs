//! One run of a program on a simulated card.

use std::process::ExitStatus;

use anyhow::{Result, ensure};
use oomph_diagnosis::{ProgramEvidence, ProgramReport, Report};
use oomph_page::{Page, Side};
use oomph_python::{Scratch, Simulation, Steps};

use super::Arguments;
use crate::cli::outcome::Answer;
use crate::cli::page;
use crate::engine::Stream;
use crate::notebook::save;
use crate::program::{Console, Interrupted, Run};

const RUNNING_AGAIN: &str = "oomph: that error may come from an evaluation that was cut short, so \
    the program runs again with whole ones.\n";

/// A run that has been diagnosed.
pub struct Simulated {
    pub run: Run,
    pub evidence: ProgramEvidence,
    pub report: ProgramReport,
}

/// Runs the program and diagnoses it. That it does not fit is an answer too, and so a success.
pub fn run(
    arguments: &Arguments,
    mut simulation: Simulation,
    console: &mut dyn Console,
) -> Result<Answer> {
    let simulated = Simulated::new(&mut simulation, console)?;
    simulated.answer(arguments, &simulated.report)
}

/// Runs a simulation to its end, and has `read` take up what it has left.
pub(super) fn run_and_read<Evidence>(
    simulation: &Simulation,
    console: &mut dyn Console,
    read: fn(&Simulation, &Scratch, ExitStatus) -> Result<Evidence>,
) -> Result<(Run, Evidence)> {
    let run = Run::to_end(simulation, console)?;
    let evidence = read(simulation, &run.scratch, run.status);
    // Ctrl-C reaches the program too, and may have ended it before we heard of it.
    ensure!(!console.is_interrupted(), Interrupted);
    Ok((run, evidence?))
}

/// Whether a run's error may come from a short evaluation. If so, the next run has whole ones.
pub(super) fn needs_whole_evaluations(
    simulation: &mut Simulation,
    evidence: &ProgramEvidence,
    console: &mut dyn Console,
) -> bool {
    let may_be_our_fault =
        simulation.steps.is_none() && evidence.has_failed_after_short_evaluation();
    if may_be_our_fault {
        console.show(Stream::Stderr, RUNNING_AGAIN.as_bytes());
        simulation.steps = Some(Steps::WholeEvaluations);
    }
    may_be_our_fault
}

impl Simulated {
    /// Changes the simulation's steps if the program cannot do with short evaluations.
    pub fn new(simulation: &mut Simulation, console: &mut dyn Console) -> Result<Self> {
        let (mut run, mut evidence) = run_and_read(simulation, console, Simulation::evidence)?;
        if needs_whole_evaluations(simulation, &evidence, console) {
            drop(run);
            (run, evidence) = run_and_read(simulation, console, Simulation::evidence)?;
        }
        Ok(Self { run, report: ProgramReport::new(&evidence), evidence })
    }

    /// Writes the files that are asked for, and answers with `shown`.
    pub fn answer(&self, arguments: &Arguments, shown: &impl Report) -> Result<Answer> {
        let Self { run, evidence, report } = self;
        if let Some(path) = &arguments.html {
            let title = format!("GPU memory of {}", arguments.program().name.display());
            let side = Side { main_device: report.main_device(), ..Side::of(&evidence.runs) };
            page::write(path, &Page::new(title, &shown.document()).with(side))?;
        }
        if let Some(path) = &arguments.snapshot {
            save::replace(path, &std::fs::read(run.scratch.snapshot())?)?;
        }
        let has_passed = !(report.has_failed() || (arguments.deny && report.is_denied()));
        Ok(Answer { report: shown.render(), wants_json: arguments.json, is_success: has_passed })
    }
}
