//! `oomph explain` and `:explain FILE`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oomph_diagnosis::{Difference, Document, Explanation, Recorded, Report};
use oomph_memory::Card;
use oomph_pytorch::input::{self, Input};
use oomph_pytorch::{Snapshot, failures_in, recorded_runs};

use crate::files::{Answer, Misuse};

#[derive(clap::Args)]
pub struct Arguments {
    /// A log, a pasted traceback or a snapshot; - is standard input
    file: PathBuf,
    /// A second snapshot, to see what changed from the first
    second: Option<PathBuf>,
    /// Also write one self-contained page, with the timeline and the segments
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Look at this GPU of a snapshot alone
    #[arg(long, value_name = "N")]
    gpu: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Reads the value of `--card`.
pub fn card(name: Option<&str>) -> Result<Option<Card>, Misuse> {
    name.map(|name| name.parse::<Card>().map_err(|error| Misuse(error.to_string()))).transpose()
}

/// Leaves one device in a snapshot, if one is asked for.
pub fn keep_gpu(snapshot: &mut Snapshot, gpu: Option<u64>) -> Result<()> {
    let Some(gpu) = gpu else { return Ok(()) };
    let all = Vec::from_iter(snapshot.devices.iter().map(|it| it.device.to_string())).join(", ");
    snapshot.devices.retain(|recording| recording.device == gpu);
    ensure!(!snapshot.devices.is_empty(), "it has nothing on GPU {gpu}, only on these: {all}");
    Ok(())
}

fn cannot(path: &Path) -> String {
    format!("cannot explain {}", input::name(path))
}

impl Arguments {
    fn analyse(&self, mut snapshot: Snapshot, card: Option<&Card>) -> Result<Recorded> {
        keep_gpu(&mut snapshot, self.gpu)?;
        Ok(Recorded::new(&recorded_runs(&snapshot, card))?)
    }

    fn answer(&self, report: &impl Report, page: impl FnOnce() -> Document) -> Result<Answer> {
        if let Some(path) = &self.html {
            let inputs = Vec::from_iter([&self.file].into_iter().chain(&self.second));
            let is_input = |input: &&PathBuf| {
                path.canonicalize().is_ok_and(|it| input.canonicalize().ok() == Some(it))
            };
            ensure!(
                !inputs.iter().any(is_input),
                Misuse("`--html` would write over the file that is read".into())
            );
            let names =
                inputs.iter().map(|input| input::name(input.file_name().map_or(input, Path::new)));
            let page =
                page().to_page(&format!("GPU memory in {}", Vec::from_iter(names).join(" and ")));
            std::fs::write(path, page)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(Answer { report: report.render(), wants_json: self.json, is_success: true })
    }
}

/// Explains the messages in a text, or a snapshot, or the difference between two.
pub fn run(arguments: &Arguments, card_name: Option<&str>) -> Result<Answer> {
    let (card, file) = (card(card_name)?, &arguments.file);
    if let Some(second) = &arguments.second {
        let analyse = |path: &PathBuf| {
            let analysed =
                input::snapshot(path).and_then(|it| arguments.analyse(it, card.as_ref()));
            analysed.with_context(|| format!("cannot compare {}", input::name(path)))
        };
        let both = [analyse(file)?, analyse(second)?];
        let difference = Difference::new(&both[0], &both[1])?;
        let parts = ["The first snapshot:", "The second snapshot:"].into_iter().zip(&both);
        let add = |page: Document, (title, it): (_, &Recorded)| {
            page.paragraph(title).followed_by(it.page())
        };
        return arguments.answer(&difference, || parts.fold(difference.document(), add));
    }
    match input::read(file).with_context(|| cannot(file))? {
        Input::Snapshot(snapshot) => {
            let report =
                arguments.analyse(snapshot, card.as_ref()).with_context(|| cannot(file))?;
            arguments.answer(&report, || report.page())
        }
        Input::Text(text) => {
            ensure!(
                card.is_none() && arguments.gpu.is_none(),
                Misuse(
                    "`--card` and `--gpu` are for snapshots. A message names both itself".into()
                )
            );
            let report = Explanation::new(&failures_in(&text));
            let report = report
                .context("there is no out-of-memory error in it")
                .with_context(|| cannot(file))?;
            arguments.answer(&report, || report.document())
        }
    }
}
