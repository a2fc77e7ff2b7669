//! The answer of `:why`: a live failure with all its evidence.

use oomph_memory::units::format_size;

use crate::analysis::language::Language;
use crate::analysis::verdict::Verdict;
use crate::render::document::{Document, Section, Table};
use crate::words::holder::{Holder, HostColumn};
use crate::words::oom::{FAILURE_ROWS, OutOfMemory};
use crate::words::report::Report;
use crate::words::{holder, lines, segments};

/// A variable below one part in so many of the live bytes gets no row.
const PARTS_FOR_A_ROW: u64 = 100;

/// The answer of `:why`: the last failure with all its evidence.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Why {
    /// `None` if no request has failed.
    pub failure: Option<OutOfMemory>,
    language: Language,
}

impl Why {
    /// Explains a failure, or says that there was none.
    pub fn new(failure: Option<OutOfMemory>) -> Self {
        Self { failure, language: Language::Rust }
    }

    /// The same for a reader of this language.
    #[doc(hidden)]
    pub fn in_language(self, language: Language) -> Self {
        Self { language, ..self }
    }

    /// The main cause.
    pub fn verdict(&self) -> Option<Verdict> {
        self.failure.as_ref().map(|failure| failure.verdict)
    }
}

impl serde::Serialize for Why {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.failure {
            Some(failure) => failure.serialize(serializer),
            None => serde_json::json!({"verdict": null}).serialize(serializer),
        }
    }
}

impl Report for Why {
    fn document(&self) -> Document {
        let Some(failure) = &self.failure else {
            return Document::new("No allocation has failed.").paragraph(match self.language {
                Language::Rust => "`:peak` shows what came closest, and `:who` what is held now.",
                Language::Python => {
                    "`%timeline` shows what came closest, and `%who_holds` what is held now."
                }
            });
        };
        let document = failure.add_request(Document::new(failure.conclusion()));
        let document =
            document.paragraph(format!("{} {}", state_sentence(failure), cache_sentence(failure)));
        let document = document.in_section(Section::Notes, |notes| add_evidence(notes, failure));
        let document = failure.add_next_steps(document);
        match failure.findings.iter().find(|finding| !failure.could_lead(finding)) {
            Some(further) => document.paragraph(further.text()),
            None => document,
        }
    }
}

fn state_sentence(failure: &OutOfMemory) -> String {
    let figures = &failure.figures;
    format!(
        "At that moment {} had {} allocated, {} cached, {} outside the allocator and {} free.",
        failure.device,
        format_size(figures.allocated),
        format_size(figures.cached()),
        format_size(figures.outside()),
        format_size(figures.driver.free),
    )
}

fn cache_sentence(failure: &OutOfMemory) -> &'static str {
    if failure.empty_cache_helps {
        "Emptying the cache would make room."
    } else if failure.verdict == Verdict::Fragmentation {
        "Emptying the cache cannot help now, since live tensors pin these segments. It would have, just before they were made."
    } else {
        "Emptying the cache cannot help: the allocator did that before it gave up."
    }
}

/// Adds the tables that bear out the verdict.
fn add_evidence(document: Document, failure: &OutOfMemory) -> Document {
    match (failure.verdict, &failure.growth) {
        (Verdict::RequestExceedsCard, _) => document,
        (Verdict::Fragmentation, _) => document.table(segments::table(&failure.pinned_segments)),
        (Verdict::Growth, Some(growth)) => document
            .table(holders_table(failure))
            .table(lines::table("left behind", &growth.lines, FAILURE_ROWS)),
        _ => failure.alive.add_to(document.table(holders_table(failure)), FAILURE_ROWS),
    }
}

/// The variables that outlived the failure, and then those that it dropped.
fn holders_table(failure: &OutOfMemory) -> Table {
    let least_bytes = failure.figures.allocated / PARTS_FOR_A_ROW;
    let large = failure.holders.iter().filter(|holder| holder.weight >= least_bytes);
    let kept: Vec<&Holder> = large.take(FAILURE_ROWS).collect();
    let mut table = holder::table(&kept, HostColumn::Hidden);
    for dropped in
        failure.dropped.iter().filter(|dropped| dropped.bytes >= least_bytes).take(FAILURE_ROWS)
    {
        let bytes = format_size(dropped.bytes);
        table.row([
            dropped.variable.clone(),
            bytes.clone(),
            bytes,
            "dropped by the failure".into(),
        ]);
    }
    table
}
