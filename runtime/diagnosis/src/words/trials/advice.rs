//! The remedies that were measured on a job, and which one to try first.

use oomph_memory::units::{format_size, grouped};

use super::fix::Fix;
use super::{budget, caveats};
use crate::analysis::budget::BudgetPoint;
use crate::analysis::trials::{Change, JobCaveat, Results, Trial, is_notably_larger};
use crate::render::document::{Document, Table};
use crate::words::budget::percent_more;
use crate::words::report::Report;

/// The answer of `:advise`.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// The simulated card.
    pub device: String,
    /// The job as it is.
    pub baseline: Trial,
    /// The largest argument that was found to fit with the job as it is, or 0 if none does. It is
    /// `None` where there was no search.
    pub max: Option<usize>,
    /// Whether that search ended at an argument that does not fit.
    pub is_limit: bool,
    /// The job under each remedy, the lowest peak first.
    pub fixes: Vec<Fix>,
    /// The name of [`Advice::recommended`], for JSON.
    recommended: Option<String>,
    /// The remedies under which the job failed for another reason than memory, each with the error.
    pub failed: Vec<(String, String)>,
    /// How many steps the job's busiest optimizer takes.
    pub optimizer_steps: u64,
    /// What budgets of several sizes cost, the smallest first.
    pub budget_curve: Vec<BudgetPoint>,
    /// Whether the job is a PyTorch model.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_for_pytorch: bool,
    /// What a reader has to know to trust the figures.
    #[doc(hidden)]
    pub caveats: Vec<JobCaveat>,
}

impl Results {
    fn words(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Rounding => "same but for rounding",
            Self::HalfPrecision => "half precision",
            Self::EightBitState => "state in 8 bits",
            Self::FourBitWeights => "weights in 4 bits",
            Self::Different => "different",
        }
    }
}

/// The fixes of an advice, by what they are good for.
#[derive(Default)]
pub(super) struct SortedFixes<'a> {
    /// Those that save memory or let a larger argument fit, in the order in which to try them.
    pub helpful: Vec<&'a Fix>,
    /// Those that do so only as parts of a combination.
    only_combined: Vec<&'a Fix>,
    useless: Vec<&'a Fix>,
}

impl Advice {
    /// The remedy of this name.
    pub fn fix(&self, name: &str) -> Option<&Fix> {
        self.fixes.iter().find(|fix| fix.name == name)
    }

    /// The remedy that does the job at the least cost: one that fits, or if the job did anyway, one
    /// that saves a tenth.
    pub fn recommended(&self) -> Option<&Fix> {
        self.recommended_among(|_| true)
    }

    pub(super) fn recommended_among(&self, is_wanted: fn(&Fix) -> bool) -> Option<&Fix> {
        // A budget is only for a job that needs one, and PyTorch has nothing like it.
        let allows_budget = !self.baseline.fits && !self.is_for_pytorch;
        let wanted =
            self.shown().filter(|fix| is_wanted(fix) && (allows_budget || !fix.is_budget()));
        let mut helpful = wanted.filter(|fix| fix.trial.fits && fix.saves(&self.baseline));
        let enough = helpful.clone().filter(|fix| fix.trial.is_enough_for(&self.baseline));
        // Where none saves enough, the one with the lowest peak is the best there is.
        enough.min_by_key(|fix| fix.cost()).or_else(|| helpful.next())
    }

    /// Takes all the fixes that were measured, in any order.
    #[doc(hidden)]
    pub fn set_fixes(&mut self, mut fixes: Vec<Fix>) {
        fixes.sort_by_key(|fix| {
            (fix.trial.peak_allocated, fix.parts.len(), fix.trial.peak_reserved)
        });
        self.fixes = fixes;
        self.recommended = self.recommended().map(|fix| fix.name.clone());
    }

    fn shown(&self) -> impl Iterator<Item = &Fix> + Clone {
        self.fixes.iter().filter(|fix| !fix.recipe.is_redundant())
    }

    fn raises_max(&self, fix: &Fix) -> bool {
        fix.max.zip(self.max).is_some_and(|(with, without)| is_notably_larger(with, without))
    }

    pub(super) fn sorted_fixes(&self) -> SortedFixes<'_> {
        let (mut helpful, rest): (Vec<&Fix>, Vec<&Fix>) =
            self.shown().partition(|fix| fix.saves(&self.baseline) || self.raises_max(fix));
        let recommended = self.recommended();
        helpful.sort_by_key(|&fix| (Some(fix) != recommended, !fix.trial.fits, fix.cost()));

        let mut sorted = SortedFixes { helpful, ..SortedFixes::default() };
        for fix in rest.into_iter().filter(|fix| fix.parts.is_empty()) {
            if self.shown().any(|combination| combination.parts.contains(&fix.name)) {
                sorted.only_combined.push(fix);
            } else {
                sorted.useless.push(fix);
            }
        }
        sorted
    }

    fn conclusion(&self) -> String {
        let device = &self.device;
        let peak = format_size(self.baseline.peak_allocated);
        let state = if self.baseline.fits {
            format!("The job fits on {device}, with a peak of {peak}.")
        } else {
            let is_allocator = |fix: &&Fix| matches!(fix.changes(), [Change::Allocator(_)]);
            let allocator = self.fixes.iter().find(is_allocator);
            let no_setting = allocator.is_some_and(|fix| !fix.trial.fits);
            let rest =
                if no_setting { ", and no allocator setting makes room for them" } else { "" };
            format!("The job does not fit on {device}: its live tensors peak at {peak}{rest}.")
        };
        let Some(fix) = self.recommended() else {
            let effect = if self.baseline.fits { "lowers that" } else { "makes it fit" };
            return format!("{state} No remedy {effect}.");
        };
        let name = fix.title();
        let lower_peak = format_size(fix.trial.peak_allocated);
        let choice =
            format!("{state} The cheapest fix is {name}: it fits, with a peak of {lower_peak}.");
        let is_other_budget = |other: &&Fix| other.is_budget() && *other != fix;
        match self.fixes.iter().find(is_other_budget).filter(|_| !self.baseline.fits) {
            Some(budget) => format!(
                "{choice} With no edit at all, `:budget card` makes it fit for {} more arithmetic.",
                percent_more(budget.extra_compute)
            ),
            None => choice,
        }
    }

    /// Adds the remedies' tables, and at the end the code of `first_to_try`.
    #[doc(hidden)]
    pub fn add_to(&self, document: Document, first_to_try: Option<&Fix>) -> Document {
        let sorted = self.sorted_fixes();
        let with_code = [&sorted.helpful[..], &sorted.only_combined].concat();
        let mut document =
            document.table(self.figures_table(&sorted.helpful)).table(code_table(&with_code));
        for fix in with_code.iter().filter(|fix| has_long_code(fix)) {
            if !first_to_try.is_some_and(|first| first.lines.contains(&fix.lines[0])) {
                document = add_code(document, &format!("For {}:", fix.name), fix);
            }
        }

        let checkpoints = sorted.helpful.iter().copied().find(|fix| fix.is_checkpointing());
        document =
            budget::add_curve(document, &self.budget_curve, checkpoints, !self.is_for_pytorch);
        document = document.paragraph(self.footnote(&sorted));
        for (name, error) in &self.failed {
            document = document.paragraph(format!("With {name}, the job failed: {error}"));
        }
        match first_to_try {
            Some(fix) => add_code(document, "Try this first:", fix),
            None => document,
        }
    }

    /// A row for each fix, and a last one for the job as it is.
    pub(super) fn figures_table(&self, fixes: &[&Fix]) -> Table {
        let has_sizes = fixes.iter().any(|fix| fix.max.is_some());
        let mut titles = vec!["remedy", ">peak", ">reserved", "fits"];
        titles.extend(has_sizes.then_some(">largest"));
        titles.extend([">arithmetic", "results"]);
        let mut table = Table::new(&titles);

        let Self { baseline: trial, max, is_limit, .. } = *self;
        let as_it_is = Fix { name: "none".into(), trial, max, is_limit, ..Fix::default() };
        for fix in fixes.iter().copied().chain([&as_it_is]) {
            let Trial { peak_allocated, peak_reserved, fits, .. } = fix.trial;
            let mut cells = vec![
                fix.name.clone(),
                format_size(peak_allocated),
                format_size(peak_reserved),
                if fits { "yes" } else { "no" }.into(),
            ];
            cells.extend(has_sizes.then(|| largest_size(fix)));
            cells.push(format!("{:+}%", (100.0 * fix.extra_compute).round() as i64));
            cells.push(fix.results.words().into());
            let share = peak_allocated as f64 / self.baseline.peak_allocated.max(1) as f64;
            table.row_with_bar(cells, share);
        }
        table
    }

    fn footnote(&self, sorted: &SortedFixes<'_>) -> String {
        let mut sentences = Vec::new();
        let raising = sorted.helpful.iter().filter(|fix| self.raises_max(fix));
        // Of several with the same size, this finds the first, which is the cheapest.
        if let Some(fix) = raising.min_by_key(|fix| std::cmp::Reverse(fix.max)) {
            sentences.push(format!(
                "The largest size that fits rises from {} to {} with {}.",
                grouped(self.max.unwrap_or(0) as u64),
                largest_size(fix),
                fix.title()
            ));
        }
        sentences.push(sorted.footnote());
        sentences.join(" ")
    }
}

impl SortedFixes<'_> {
    /// Names the fixes that have no row, and says how the figures came about.
    pub fn footnote(&self) -> String {
        let mut sentences = Vec::new();
        for (label, fixes) in
            [("Useful only in a combination", &self.only_combined), ("No help", &self.useless)]
        {
            let names: Vec<&str> = fixes.iter().map(|fix| fix.name.as_str()).collect();
            if !names.is_empty() {
                sentences.push(format!("{label}: {}.", names.join(", ")));
            }
        }
        sentences.push(
            "Each peak is that of a simulated run. Arithmetic is counted, not timed, and the effect on results is known of each remedy, not measured.".into(),
        );
        sentences.join(" ")
    }
}

pub(super) fn largest_size(fix: &Fix) -> String {
    let Some(max) = fix.max else { return String::new() };
    format!("{}{}", grouped(max as u64), if fix.is_limit { "" } else { " or more" })
}

/// Whether it is one change whose code would not fit into a table's cell.
fn has_long_code(fix: &Fix) -> bool {
    fix.parts.is_empty() && fix.lines.iter().any(|code| code.contains('\n'))
}

/// What to add for each fix. A combination only names its parts.
fn code_table(fixes: &[&Fix]) -> Table {
    let mut table = Table::new(&["remedy", "what to add"]);
    for fix in fixes {
        let addition = if has_long_code(fix) {
            "the code below".into()
        } else if fix.parts.is_empty() {
            fix.lines.concat()
        } else {
            fix.title()
        };
        table.row([fix.name.clone(), addition]);
    }
    table
}

pub(super) fn add_code(document: Document, heading: &str, fix: &Fix) -> Document {
    let code = fix.lines.join("\n").replace('\n', "\n    ");
    document.paragraph(heading).verbatim(format!("    {code}"))
}

impl Report for Advice {
    fn document(&self) -> Document {
        let document = caveats::opening(&self.caveats, self.conclusion());
        let document = caveats::add_minor(document, &self.caveats);
        let document = self.add_to(document, self.recommended());
        match self.recommended() {
            Some(_) => document,
            None if self.baseline.fits => {
                document.paragraph("Run the job, and see with `:peak` what it needs.")
            }
            None => document.paragraph(
                "Run the job on a larger card, such as `:device sim h100`, and see with `:peak` what it needs.",
            ),
        }
    }
}
