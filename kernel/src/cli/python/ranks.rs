//! A run of several ranks on simulated cards.

use std::env;

use anyhow::Result;
use oomph_diagnosis::{RankEvidence, RanksReport, Report};
use oomph_python::{Ranks, Simulation};

use super::Arguments;
use super::simulated::{needs_whole_evaluations, run_and_read};
use crate::cli::outcome::Answer;
use crate::cli::page;
use crate::engine::Stream;
use crate::notebook::save;
use crate::program::{Console, Run};

/// The variable that chooses the ranks to simulate.
const CHOICE: &str = "OOMPH_SIMULATED_RANKS";
/// More processes than this could fill the host's memory, unless the user has asked for them.
const MOST_RANKS_AT_ONCE: u64 = 8;
const RUNNING_ALL: &str = "oomph: that error may come from ranks that were not simulated, so the \
    program runs again with all of them.\n";

/// Runs the ranks and compares them. `--html` and `--snapshot` are about the main one.
pub fn run(
    arguments: &Arguments,
    mut simulation: Simulation,
    console: &mut dyn Console,
) -> Result<Answer> {
    let (mut run, mut ranks) = simulate(&simulation, console)?;
    let can_run_all = ranks.world.size <= MOST_RANKS_AT_ONCE && env::var_os(CHOICE).is_none();
    if can_run_all && ranks.world.may_have_failed_for_stand_ins() {
        console.show(Stream::Stderr, RUNNING_ALL.as_bytes());
        simulation.variables.push((CHOICE.into(), "all".into()));
        drop(run);
        (run, ranks) = simulate(&simulation, console)?;
    }
    if let RankEvidence::Program(main) = &ranks.main
        && needs_whole_evaluations(&mut simulation, main, console)
    {
        drop(run);
        (run, ranks) = simulate(&simulation, console)?;
    }
    let report = RanksReport::new(ranks.world, &ranks.main)?;

    if let Some(path) = &arguments.html {
        let name = simulation.program.name.display().to_string();
        page::write_ranks(path, &name, &report, &ranks.main)?;
    }
    if let Some((path, snapshot)) = arguments.snapshot.as_ref().zip(ranks.snapshot) {
        save::replace(path, &std::fs::read(snapshot)?)?;
    }
    drop(run);
    let has_passed = !(report.has_failed() || (arguments.deny && report.is_denied()));
    Ok(Answer { report: report.render(), wants_json: arguments.json, is_success: has_passed })
}

fn simulate(simulation: &Simulation, console: &mut dyn Console) -> Result<(Run, Ranks)> {
    run_and_read(simulation, console, Simulation::all_ranks)
}
