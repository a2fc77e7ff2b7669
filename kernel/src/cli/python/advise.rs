//! `oomph python --advise`.

use anyhow::{Result, ensure};
use oomph_diagnosis::Report;
use oomph_python::Simulation;
use oomph_python::advice::{self, Finished};

use super::Arguments;
use super::simulated::Simulated;
use crate::cli::outcome::{Answer, Misuse};
use crate::program::{Console, with_trials};

/// Runs the program as it is, and then under each remedy.
pub fn run(
    arguments: &Arguments,
    mut simulation: Simulation,
    console: &mut dyn Console,
) -> Result<Answer> {
    let has_argument = advice::has_batch_argument(&simulation);
    let mut batch = arguments.batch.map(usize::from);
    ensure!(
        has_argument || batch.is_none(),
        Misuse(
            "`--batch` gives the value of `{batch}`, which no argument of the program has".into()
        )
    );
    let is_batch_chosen = has_argument && batch.is_none();
    if is_batch_chosen {
        batch = Some(with_trials(console, |runner| advice::filling_argument(&simulation, runner))?);
    }

    let mut as_it_is = advice::surveyed(&simulation, batch);
    let simulated = Simulated::new(&mut as_it_is, console)?;
    simulation.steps = as_it_is.steps;
    if simulated.report.has_failed() {
        return simulated.answer(arguments, &simulated.report);
    }
    let first = Finished::with_report(simulated.report.clone(), &simulated.run.scratch)?;
    let mut advice =
        with_trials(console, |runner| advice::advise(&simulation, first, batch, runner))?;
    advice.is_batch_chosen = is_batch_chosen;
    if as_it_is.ranks.is_some() {
        let run = &simulated.run;
        advice.ranks = as_it_is.all_ranks(&run.scratch, run.status)?.world.ranks;
    }
    simulated.answer(arguments, &advice)
}

/// Runs the program on enough cards to say which would do.
pub fn compare_cards(
    arguments: &Arguments,
    simulation: Simulation,
    console: &mut dyn Console,
) -> Result<Answer> {
    let needs_one_card = [
        ("--advise", arguments.advise),
        ("--html", arguments.html.is_some()),
        ("--snapshot", arguments.snapshot.is_some()),
    ];
    for (option, is_given) in needs_one_card {
        ensure!(!is_given, Misuse(format!("`{option}` needs one card, and not `--card all`")));
    }
    let report = with_trials(console, |runner| advice::compare_cards(&simulation, runner))?;
    let is_success = !(report.has_failed() || (arguments.deny && report.is_denied()));
    Ok(Answer { report: report.render(), wants_json: arguments.json, is_success })
}
