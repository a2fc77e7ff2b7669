//! `oomph explain` and `:explain FILE`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use oomph_diagnosis::{
    Difference, Explanation, ProgramReport, RanksReport, Recorded, RecordedRun, Rendered, Report,
};
use oomph_memory::Card;
use oomph_page::{Page, Side};
use oomph_pytorch::input::{self, Input, Text};
use oomph_pytorch::{Snapshot, recorded_runs};

use super::outcome::{Answer, Misuse};
use super::page;

#[derive(clap::Args)]
pub struct Arguments {
    /// A log, a pasted traceback, a notebook, a snapshot, or a folder of ranks; - is standard input
    file: PathBuf,
    /// A second snapshot, to see what changed from the first
    second: Option<PathBuf>,
    /// More snapshots, one for each rank of a job
    more: Vec<PathBuf>,
    /// Also write the report as one page to explore
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Look at this GPU of a snapshot alone
    #[arg(long, value_name = "N")]
    gpu: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Explains the messages in a text, a snapshot, the difference between two, or a job's ranks.
pub fn run(arguments: &Arguments, card_name: Option<&str>) -> Result<Answer> {
    let card = card(card_name)?;
    if let Some(path) = &arguments.html {
        page::check(path, arguments.files())?;
    }
    if !arguments.more.is_empty() || arguments.files().any(|path| path.is_dir()) {
        ensure!(
            arguments.gpu.is_none(),
            Misuse("`--gpu` is for one snapshot. Name the file of one rank".into())
        );
        let paths: Vec<PathBuf> = arguments.files().cloned().collect();
        let html = arguments.html.as_deref();
        let report = match &paths[..] {
            [folder] if oomph_python::is_of_one_process(folder) => of_process(folder, html)?,
            _ => of_ranks(&paths, card.as_ref(), html)?,
        };
        return Ok(Answer { report, wants_json: arguments.json, is_success: true });
    }
    if let Some(second) = &arguments.second {
        return arguments.compare(&arguments.file, second, card.as_ref());
    }
    let cannot_explain = || format!("cannot explain {}", input::name(&arguments.file));
    match input::read(&arguments.file).with_context(cannot_explain)? {
        Input::Snapshot(snapshot) => {
            let diagnosed =
                arguments.diagnose(snapshot, card.as_ref()).with_context(cannot_explain)?;
            arguments.answer(&diagnosed.report, vec![diagnosed.side(&arguments.file)])
        }
        Input::Text(text) => {
            ensure!(
                card.is_none() && arguments.gpu.is_none(),
                Misuse(
                    "`--card` and `--gpu` are for snapshots. A message names both itself".into()
                )
            );
            let report = explanation(&text).with_context(cannot_explain)?;
            arguments.answer(&report, Vec::new())
        }
    }
}

/// The report on the ranks in some files and folders.
fn of_ranks(paths: &[PathBuf], card: Option<&Card>, html: Option<&Path>) -> Result<Rendered> {
    let more = if paths.len() > 1 { " and the others" } else { "" };
    let ranks = oomph_python::read_ranks(paths, card)
        .with_context(|| format!("cannot explain {}{more}", paths[0].display()))?;
    let report = RanksReport::new(ranks.world, &ranks.main)?;
    if let Some(path) = html {
        page::write_ranks(path, "a job", &report, &ranks.main)?;
    }
    Ok(report.render())
}

/// The report on the evidence that one real process has left.
fn of_process(folder: &Path, html: Option<&Path>) -> Result<Rendered> {
    let evidence = oomph_python::read_real(folder)
        .with_context(|| format!("cannot explain {}", folder.display()))?;
    let report = ProgramReport::new(&evidence);
    if let Some(path) = html {
        let title = format!("GPU memory in {}", page::name_of(folder));
        let side = Side { main_device: report.main_device(), ..Side::of(&evidence.runs) };
        page::write(path, &Page::new(title, &report.document()).with(side))?;
    }
    Ok(report.render())
}

/// The answer for a text in which something failed. For any other, the error says what is in it.
fn explanation(text: &Text) -> Result<Explanation> {
    const NO_FAILURE: &str = "there is no out-of-memory error in it";
    match (Explanation::new(&text.failures), text.other_kind) {
        (Some(report), _) if report.is_failure() => Ok(report),
        (Some(report), _) => bail!("{NO_FAILURE}.\n\n{}", report.document().to_text()),
        (None, Some(kind)) => bail!("{NO_FAILURE}. {kind}"),
        (None, None) => bail!("{NO_FAILURE}, nor any other failure of memory that oomph knows"),
    }
}

/// Reads the value of `--card`.
pub fn card(name: Option<&str>) -> Result<Option<Card>, Misuse> {
    name.map(|name| name.parse::<Card>().map_err(|error| Misuse(error.to_string()))).transpose()
}

/// Leaves one device in a snapshot, if one is asked for.
pub fn keep_gpu(snapshot: &mut Snapshot, gpu: Option<u64>) -> Result<()> {
    let Some(gpu) = gpu else { return Ok(()) };
    let present: Vec<String> =
        snapshot.devices.iter().map(|recording| recording.device.to_string()).collect();
    snapshot.devices.retain(|recording| recording.device == gpu);
    ensure!(
        !snapshot.devices.is_empty(),
        "it has nothing on GPU {gpu}, only on these: {}",
        present.join(", ")
    );
    Ok(())
}

/// A snapshot's devices, and the report on them.
struct Diagnosed {
    runs: Vec<RecordedRun>,
    report: Recorded,
}

impl Diagnosed {
    fn side(&self, file: &Path) -> Side<'_> {
        Side { name: page::name_of(file), runs: &self.runs, main_device: self.report.main_device }
    }
}

impl Arguments {
    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.file).chain(&self.second).chain(&self.more)
    }

    fn diagnose(&self, mut snapshot: Snapshot, card: Option<&Card>) -> Result<Diagnosed> {
        keep_gpu(&mut snapshot, self.gpu)?;
        let runs = recorded_runs(&snapshot, card);
        Ok(Diagnosed { report: Recorded::new(&runs)?, runs })
    }

    fn compare(&self, first: &Path, second: &Path, card: Option<&Card>) -> Result<Answer> {
        let diagnose_file = |path: &Path| {
            input::snapshot(path)
                .and_then(|snapshot| self.diagnose(snapshot, card))
                .with_context(|| format!("cannot compare {}", input::name(path)))
        };
        let before = diagnose_file(first)?;
        let after = diagnose_file(second)?;
        let mut left = before.side(first);
        let mut right = after.side(second);
        if left.name == right.name {
            left.name.insert_str(0, "the first ");
            right.name.insert_str(0, "the second ");
        }
        self.answer(&Difference::new(&before.report, &after.report)?, vec![left, right])
    }

    /// `sides` are what the page of `--html` lets a reader explore.
    fn answer(&self, report: &impl Report, sides: Vec<Side<'_>>) -> Result<Answer> {
        if let Some(path) = &self.html {
            let names: Vec<String> = self.files().map(|file| page::name_of(file)).collect();
            let title = format!("GPU memory in {}", names.join(" and "));
            let page = Page::new(title, &report.document());
            page::write(path, &sides.into_iter().fold(page, Page::with))?;
        }
        Ok(Answer { report: report.render(), wants_json: self.json, is_success: true })
    }
}
