//! What was alive when the most bytes were allocated.

use super::lines::request_phrase;
use super::{Breakdown, Document, Finding, FindingKind, Report, findings, idle};
use crate::units::format_size;
use crate::{History, Life, Origin};

const LINE_ROWS: usize = 5;
const SHOWN_FINDINGS: usize = 3;

/// The answer of `:peak`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Peak {
    /// The device's name.
    pub device: String,
    /// The most bytes in live blocks since the peaks were reset.
    pub peak_allocated: u64,
    /// The block that reached it.
    pub reached_by: Option<Origin>,
    /// What was alive.
    #[serde(flatten)]
    pub alive: Breakdown,
    /// What a change to the code would save, the most first.
    pub findings: Vec<Finding>,
    /// Whether the history no longer has the peak, so that some findings can be missing.
    pub history_was_cut: bool,
}

impl Peak {
    /// Describes the moment at which `time` blocks had been made and these were alive, in order.
    pub fn new(time: u64, alive: &[&Life], history: &History) -> Self {
        let blocks = Vec::from_iter(alive.iter().map(|life| &life.block));
        let peak_allocated = blocks.iter().map(|block| block.size).sum();
        let found = [findings::in_blocks(&blocks, history), idle::findings(time, alive, history)];
        let last = blocks.last().filter(|block| block.serial + 1 == time);
        Self {
            device: history.device.clone(),
            peak_allocated,
            reached_by: last.map(|block| Origin::clone(&block.origin)),
            alive: Breakdown::new(&blocks),
            findings: findings::ranked(found.concat(), peak_allocated),
            history_was_cut: time < history.complete_from,
        }
    }

    /// What was found of one kind.
    pub fn finding(&self, kind: FindingKind) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.kind == kind)
    }
}

impl Report for Peak {
    fn document(&self) -> Document {
        let Some(largest) = self.alive.largest_part() else {
            return Document::new(format!("Nothing has been allocated on {}.", self.device));
        };
        let answer = match self.findings.first() {
            Some(finding) => finding.explanation.clone(),
            None => format!("Its largest part is {largest}."),
        };
        let peak = format_size(self.peak_allocated);
        let mut document =
            Document::new(format!("The peak on {} was {peak}. {answer}", self.device));
        if let Some(origin) = &self.reached_by {
            document = document.paragraph(format!("It came when {}.", request_phrase(origin)));
        }
        document = self.alive.add_to(document, LINE_ROWS);
        if self.history_was_cut {
            document = document.paragraph(
                "The history was cut after the peak, so values that were kept for nothing may go unnoticed.",
            );
        }
        let mut findings = self.findings.iter().take(SHOWN_FINDINGS);
        let next = findings.next().map_or(
            "`:advise` measures what each remedy would save. `:reset_peak` starts again from here.",
            |first| &first.fix,
        );
        findings.fold(document.paragraph(next), |document, other| document.paragraph(other.text()))
    }
}
