//! The option `--html`, which several commands have.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use oomph_diagnosis::{RankEvidence, RanksReport, Report};
use oomph_page::{Page, Side};
use oomph_pytorch::input;

use super::outcome::Misuse;
use crate::notebook::save;

/// Refuses a page that cannot be written, or that would replace one of the files that are read.
pub fn check<'a>(page: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    for file in inputs {
        ensure!(
            !save::is_same_file(file, page),
            Misuse("`--html` would write over the file that is read".into())
        );
    }
    save::check(page)
}

/// What a page calls a file. People pass pages on, so it has none of the file's folders.
pub fn name_of(file: &Path) -> String {
    input::name(file.file_name().map_or(file, Path::new))
}

/// Writes the page for a job of several ranks, on which a reader can explore the main one.
pub fn write_ranks(
    path: &Path,
    job: &str,
    report: &RanksReport,
    main: &RankEvidence,
) -> Result<()> {
    let title = format!("GPU memory of {job}, rank {}", report.main_rank());
    let side = Side { main_device: report.main_device(), ..Side::of(main.runs()) };
    write(path, &Page::new(title, &report.document()).with(side))
}

/// Writes a page in one step.
pub fn write(path: &Path, page: &Page<'_>) -> Result<()> {
    save::replace(path, page.to_html().as_bytes())
}
