//! The remedies that were measured on a Python program, and the lines of each.

use oomph_memory::units::{format_size, grouped};
use serde::Serialize;

use super::patch::Edit;
use super::prescription::Prescription;
use crate::analysis::evidence::Language;
use crate::analysis::ranks::Rank;
use crate::analysis::trials::{Candidate, Change, Obstacle, ProgramChange, Survey};
use crate::render::document::{Document, Section, Table};
use crate::words::program::ProgramReport;
use crate::words::report::Report;
use crate::words::trials::advice::{add_code, largest_size};
use crate::words::trials::{Advice, Fix};

/// The answer of `oomph python --advise`. It has the keys of the program's own report too.
#[derive(Debug, Clone, Serialize)]
pub struct ProgramAdvice {
    #[serde(flatten)]
    report: ProgramReport,
    /// The batch with which the program ran.
    batch: Option<usize>,
    /// The largest batch that fits with no remedy, or 0 if none does.
    max_batch: Option<usize>,
    /// The name of the fix to try first.
    recommended: Option<String>,
    /// Whether the program leaks under that fix too.
    pub still_leaks: bool,
    fixes: Vec<WrittenFix>,
    not_applied: Vec<NotApplied>,
    /// Each rank of the program as it is, if it has ranks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    #[serde(skip)]
    advice: Advice,
    /// Whether oomph has chosen the batch, since the user named none.
    #[serde(skip)]
    pub is_batch_chosen: bool,
}

#[derive(Debug, Clone, Serialize)]
struct WrittenFix {
    #[serde(flatten)]
    fix: Fix,
    edits: Vec<Edit>,
}

#[derive(Debug, Clone, Serialize)]
struct NotApplied {
    name: String,
    reason: String,
}

impl ProgramAdvice {
    /// Takes the run of the program as it is, its trials, and the remedies that had none.
    pub fn new(
        report: ProgramReport,
        survey: &Survey,
        mut advice: Advice,
        obstructed: &[Candidate],
    ) -> Self {
        let mut fixes = Vec::new();
        for fix in &mut advice.fixes {
            let prescription = Prescription::new(survey, fix.changes());
            fix.lines = prescription.lines();
            fixes.push(WrittenFix { fix: fix.clone(), edits: prescription.edits });
        }
        let failed = advice.failed.iter().map(|(name, error)| NotApplied {
            name: name.clone(),
            reason: format!("The program fails under it: {error}"),
        });
        let hindered = obstructed.iter().filter_map(|candidate| {
            let name = candidate.change.name(Language::Python).into();
            Some(NotApplied { name, reason: reason(candidate.obstacle?).into() })
        });
        Self {
            batch: survey.batch_size(),
            max_batch: advice.max,
            recommended: Self::first_to_try(&advice).map(|fix| fix.name.clone()),
            not_applied: failed.chain(hindered).collect(),
            still_leaks: false,
            ranks: Vec::new(),
            is_batch_chosen: false,
            report,
            fixes,
            advice,
        }
    }

    /// The cheapest fix. A program that fits needs no smaller batch, but its leak has to go.
    pub fn first_to_try(advice: &Advice) -> Option<&Fix> {
        if !advice.baseline.fits {
            return advice.recommended();
        }
        let mends_leak =
            |fix: &&Fix| matches!(fix.changes(), [Change::OfProgram(ProgramChange::Release(_))]);
        let keeps_batch = |fix: &Fix| fix.changes().iter().all(|part| part.new_batch().is_none());
        advice.fixes.iter().find(mends_leak).or_else(|| advice.recommended_among(keeps_batch))
    }

    /// The report on the program as it is.
    pub fn report(&self) -> &ProgramReport {
        &self.report
    }

    fn conclusion(&self, first: Option<&Fix>) -> String {
        let mut sentences = Vec::new();
        if let Some(batch) = self.batch.filter(|_| self.is_batch_chosen) {
            sentences.push(format!("With no `--batch`, it ran with {}.", grouped(batch as u64)));
        }
        sentences.push(self.state());
        sentences.push(match first {
            Some(fix) => format!(
                "The cheapest {} is {}: it fits, with a peak of {}.",
                if self.report.is_denied() { "fix" } else { "saving" },
                fix.title(),
                format_size(fix.trial.peak_allocated)
            ),
            None if self.advice.baseline.fits => "No remedy lowers that.".into(),
            None => "No remedy makes it fit. `--card all` says which cards would do.".into(),
        });
        if self.still_leaks {
            sentences.push("It still leaks then, so a longer run can fail.".into());
        }
        sentences.extend(self.batch_sentence(first));
        sentences.join(" ")
    }

    /// The failure showed only one moment. A run with room has shown what the whole step needs.
    fn state(&self) -> String {
        let needed = self.advice.baseline.peak_allocated;
        let available = self.report.available();
        if needed <= available || self.report.is_leaking() {
            return self.report.conclusion();
        }
        format!(
            "It does not fit on {}: its tensors peak at {} of the {} available.",
            self.advice.device,
            format_size(needed),
            format_size(available)
        )
    }

    fn batch_sentence(&self, first: Option<&Fix>) -> Option<String> {
        let Advice { max, is_limit, .. } = self.advice;
        let as_it_is = match max? {
            0 => "As it is, no batch fits".into(),
            _ => {
                let largest = largest_size(&Fix { max, is_limit, ..Fix::default() });
                format!("As it is, the largest batch that fits is {largest}")
            }
        };
        Some(match first.filter(|fix| fix.max.is_some() && fix.max != max) {
            Some(fix) => {
                format!("{as_it_is}. With that change, the largest is {}.", largest_size(fix))
            }
            None => format!("{as_it_is}."),
        })
    }

    fn add_not_applied(&self, document: Document) -> Document {
        let mut table = Table::new(&["not applied", "why"]);
        for NotApplied { name, reason } in &self.not_applied {
            table.row([name.clone(), reason.clone()]);
        }
        document.table(table)
    }
}

fn reason(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::AlreadyUsed => "The program has it already.",
        Obstacle::NoTraining => "The program does not train.",
        Obstacle::OtherOptimizer => "Its optimizer has no such form.",
        Obstacle::NoBitsandbytes => "It needs `pip install bitsandbytes`.",
        Obstacle::NoLine => "oomph found no line of yours to change for it.",
        Obstacle::NoBlocks => "The model has no repeated blocks.",
        Obstacle::EvaluationMode => "transformers makes checkpoints only after `model.train()`.",
        Obstacle::NoIdleGraph => "No line records a graph in vain.",
        Obstacle::NoBatch => "oomph found no batch size. Write `{batch}` for it in the arguments.",
        Obstacle::SmallestBatch => "The batch is 1.",
        Obstacle::StillLeaks => "The program still leaks with its line changed.",
    }
}

impl Report for ProgramAdvice {
    fn document(&self) -> Document {
        let first = Self::first_to_try(&self.advice);
        let mut sorted = self.advice.sorted_fixes();
        sorted.helpful.sort_by_key(|&fix| Some(fix) != first);
        let mut document = Document::new(self.conclusion(first));
        document = match first {
            Some(fix) => add_code(document, "Try this first:", fix),
            None => self.report.add_fixes(document),
        };
        document = document.table(self.advice.figures_table(&sorted.helpful));
        let is_shown = |fix: &Fix| {
            first.is_some_and(|first| first.name == fix.name || first.parts.contains(&fix.name))
        };
        for fix in sorted.helpful.iter().filter(|fix| !is_shown(fix) && fix.trial.fits) {
            document = add_code(document, &format!("For {}:", fix.title()), fix);
        }
        document = self.add_not_applied(document).paragraph(sorted.footnote());
        document.in_section(Section::Notes, |notes| self.report.add_limits(notes))
    }
}
