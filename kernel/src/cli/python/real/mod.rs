//! One run of a program for real. Nothing that goes wrong here may stop it, or change its exit code.
//!
//! ```text
//! oomph → Python → loader workers, ranks
//! ```
//!
//! Python saves its evidence into a `folder` as it goes. Meanwhile the `lookout` warns and explains,
//! and `ends` notes how each process has ended. The `surroundings` are a shell or a cell.

mod ends;
mod folder;
mod lookout;
mod surroundings;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};

use anyhow::{Context, Result, anyhow, bail};
use oomph_diagnosis::{ProgramReport, RanksReport, Rendered, Report};
use oomph_page::{Page, Side};
use oomph_python::{Saved, Scratch, WatchedRun};

use self::ends::Ends;
use self::folder::EvidenceFolder;
use self::lookout::Lookout;
use self::surroundings::{InCell, InShell, Surroundings};
use super::Arguments;
use crate::cli::outcome::Answer;
use crate::cli::page;
use crate::engine::Cell;
use crate::notebook::save;
use crate::processes::{self, work_folder::WorkFolder, work_folder::cannot_write};

/// What the evidence has come to.
struct Outcome {
    answer: Answer,
    /// Whether the program does not fit, or leaks.
    is_denied: bool,
    /// Whether it is one rank among others, and has nothing to add to what the first one says.
    is_routine: bool,
}

/// Runs the program, and diagnoses it. In a shell, this process then ends as the program has.
pub fn run(arguments: &Arguments, run: &WatchedRun, cell: Option<Cell<'_>>) -> Result<Answer> {
    let temporary = std::env::temp_dir();
    WorkFolder::remove_abandoned();
    let work = WorkFolder::create_in(&temporary).with_context(|| cannot_write(&temporary))?;
    let scratch = Scratch::at(&std::path::absolute(work.path())?);
    let mut folder = EvidenceFolder::choose(arguments.evidence.as_deref(), run.ranks.is_some())?;
    let mut command = run.prepare(&scratch, folder.path())?;

    let mut surroundings: Box<dyn Surroundings> = match cell {
        Some(cell) => Box::new(InCell::new(cell)),
        None => Box::new(InShell::new()),
    };
    surroundings.connect(&mut command)?;
    // Whoever kills this process means the program.
    processes::end_with_parent(&mut command);
    if let Some(greeting) = folder.greeting() {
        surroundings.tell(&greeting);
    }
    let python = command.spawn().context("cannot start Python")?;
    drop(command);
    let main_process = python.id();
    let status = outlive(python, &scratch, surroundings.as_mut())?;

    let saved = Saved::all_in(&scratch);
    let diagnose = || diagnose(arguments, run, &saved, main_process, folder.path());
    let outcome = catch_unwind(AssertUnwindSafe(diagnose))
        .unwrap_or_else(|_| Err(anyhow!("oomph itself has failed. Please report this")));
    let is_denied = outcome.as_ref().is_ok_and(|outcome| outcome.is_denied);
    let has_ranks = saved.iter().any(|saved| saved.folder != folder.path());
    let was_killed = ends::was_killed(status) && !saved.is_empty();
    if (was_killed || (has_ranks && is_denied))
        && let Some(notice) = folder.keep()
    {
        surroundings.tell(&notice);
    }
    drop((work, folder));

    let has_passed = !arguments.deny || (outcome.is_ok() && !is_denied);
    let answer = outcome.map(|outcome| (!outcome.is_routine).then_some(outcome.answer));
    surroundings.conclude(answer, status, has_passed)
}

/// Waits for the program, and meanwhile passes on its signals and what the lookout has to say.
fn outlive(
    mut python: Child,
    scratch: &Scratch,
    surroundings: &mut dyn Surroundings,
) -> Result<ExitStatus> {
    let lookout = Lookout::start(scratch);
    let mut ends = Ends::new(scratch, python.id());
    loop {
        surroundings.pause(python.id());
        if let Some(status) = python.try_wait().context("the program's exit code is lost")? {
            ends.note_last(status);
            surroundings.finish();
            return Ok(status);
        }
        ends.note_new();
        for message in lookout.messages() {
            surroundings.tell(&message);
        }
    }
}

fn diagnose(
    arguments: &Arguments,
    run: &WatchedRun,
    saved: &[Saved],
    main_process: u32,
    evidence: &Path,
) -> Result<Outcome> {
    let answer = |report| Answer { report, wants_json: arguments.json, is_success: true };
    let name = run.program.name.to_string_lossy();
    let own = match saved {
        [] => bail!("the program never imported torch, or ended before oomph had seen it work"),
        [own] if own.process == main_process || own.folder == evidence => own,
        _ => {
            let ranks = oomph_python::read_ranks(&[evidence.to_owned()], None)?;
            let report = RanksReport::new(ranks.world, &ranks.main)?;
            if let Some(path) = &arguments.html {
                page::write_ranks(path, &name, &report, &ranks.main)?;
            }
            let answer = answer(with_snapshot(report.render(), arguments, ranks.snapshot)?);
            return Ok(Outcome { answer, is_denied: report.is_denied(), is_routine: false });
        }
    };

    let evidence = oomph_python::read_real(&own.folder)?;
    let report = ProgramReport::new(&evidence);
    let real = evidence.real.as_ref().expect("the run was real");
    let is_later_rank = real.rank.is_some_and(|rank| rank > 0);
    let is_routine = is_later_rank && !report.is_denied() && !arguments.json;
    // All ranks are given the same paths.
    let writes_files = !is_later_rank || report.is_denied();
    if let Some(path) = arguments.html.as_ref().filter(|_| writes_files) {
        let mut page = Page::new(format!("Memory of {name}"), &report.document());
        if real.has_card {
            page =
                page.with(Side { main_device: report.main_device(), ..Side::of(&evidence.runs) });
        }
        page::write(path, &page)?;
    }
    let mut rendered = report.render();
    if writes_files {
        rendered = with_snapshot(rendered, arguments, oomph_python::real_snapshot(&own.folder)?)?;
    }
    Ok(Outcome { answer: answer(rendered), is_denied: report.is_denied(), is_routine })
}

/// Writes the file of `--snapshot`, or has the report say why there is none.
fn with_snapshot(
    mut report: Rendered,
    arguments: &Arguments,
    snapshot: Option<PathBuf>,
) -> Result<Rendered> {
    match (&arguments.snapshot, snapshot) {
        (Some(path), Some(snapshot)) => save::replace(path, &std::fs::read(snapshot)?)?,
        (Some(_), None) => {
            report.text += "\n\nThe program used no card, so there is no snapshot to write."
        }
        (None, _) => {}
    }
    Ok(report)
}
