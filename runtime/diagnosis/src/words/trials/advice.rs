//! The remedies that were measured on a job, and which one to try first.

use oomph_memory::units::format_size;

use super::warn_of_single_step;
use crate::analysis::evidence::Language;
use crate::analysis::trials::{Change, Recipe, Results, Trial};
use crate::render::document::{Document, Table};
use crate::words::report::Report;

/// The answer of `:advise`.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// The simulated card.
    pub device: String,
    /// The job as it is.
    pub baseline: Trial,
    /// The job under each remedy, the lowest peak first.
    pub fixes: Vec<Fix>,
    /// The remedies under which the job failed for another reason than memory, each with the error.
    pub failed: Vec<(String, String)>,
    /// How many steps the job's busiest optimizer takes.
    pub optimizer_steps: u64,
}

/// A remedy, and what it did to the job.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Fix {
    /// Such as `autocast`.
    pub name: String,
    /// The run.
    #[serde(flatten)]
    pub trial: Trial,
    /// The arithmetic that it adds, as a share of the job's own. It is counted, not timed.
    pub extra_compute: f64,
    /// What it does to the job's results.
    /// That is known of the remedy, since a simulation has no values.
    pub results: Results,
    /// What to add to the code. A combination has a line for each of its parts.
    pub lines: Vec<String>,
    /// For a combination, the names of its parts.
    pub parts: Vec<String>,
    #[serde(skip)]
    recipe: Recipe,
}

impl Fix {
    /// One change, in words for a job in this language.
    #[doc(hidden)]
    pub fn single(change: Change, trial: Trial, extra_compute: f64, language: Language) -> Self {
        let name = change.name(language).into();
        Self { name, trial, extra_compute, ..Self::of(Recipe::Single(change), language) }
    }

    /// Several changes together, in words for a job in this language.
    #[doc(hidden)]
    pub fn combination(
        changes: Vec<Change>,
        trial: Trial,
        extra_compute: f64,
        language: Language,
    ) -> Self {
        let name = "best combination".into();
        let parts = changes.iter().map(|change| change.name(language).into()).collect();
        Self {
            name,
            trial,
            extra_compute,
            parts,
            ..Self::of(Recipe::Combination(changes), language)
        }
    }

    fn of(recipe: Recipe, language: Language) -> Self {
        let lines = recipe.changes().iter().map(|change| change.code(language)).collect();
        Self { results: recipe.results(), lines, recipe, ..Self::default() }
    }

    /// Whether it is one change that can help only a job with a backward pass.
    #[doc(hidden)]
    pub fn needs_training(&self) -> bool {
        matches!(&self.recipe, Recipe::Single(change) if change.needs_training())
    }

    /// Its name, or those of its parts.
    #[doc(hidden)]
    pub fn title(&self) -> String {
        if self.parts.is_empty() { self.name.clone() } else { self.parts.join(" + ") }
    }
}

impl Results {
    fn words(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Rounding => "same but for rounding",
            Self::HalfPrecision => "half precision",
            Self::Different => "different",
        }
    }
}

impl Advice {
    /// The remedy of this name.
    pub fn fix(&self, name: &str) -> Option<&Fix> {
        self.fixes.iter().find(|fix| fix.name == name)
    }

    /// The remedy that does the job at the least cost: one that fits, or if the job did anyway, one
    /// that saves a tenth.
    pub fn recommended(&self) -> Option<&Fix> {
        let mut helpful =
            self.fixes.iter().filter(|fix| fix.trial.fits && fix.trial.improves_on(&self.baseline));
        let enough = helpful.clone().filter(|fix| fix.trial.is_enough_for(&self.baseline));
        let cheapest = enough.min_by_key(|fix| fix.recipe.cost(fix.extra_compute));
        // Where none saves enough, the one with the lowest peak is the best there is.
        cheapest.or_else(|| helpful.next())
    }

    fn conclusion(&self) -> String {
        let device = &self.device;
        let peak = format_size(self.baseline.peak_allocated);
        let state = if self.baseline.fits {
            format!("The job fits on {device}, with a peak of {peak}.")
        } else {
            format!("The job does not fit on {device}: its tensors peak at {peak}.")
        };
        let Some(fix) = self.recommended() else {
            let effect = if self.baseline.fits { "lowers that" } else { "makes it fit" };
            return format!("{state} No remedy {effect}.");
        };
        let name = fix.title();
        let lower_peak = format_size(fix.trial.peak_allocated);
        format!("{state} The cheapest fix is {name}: it fits, with a peak of {lower_peak}.")
    }

    /// Adds the remedies' tables.
    #[doc(hidden)]
    pub fn add_to(&self, document: Document) -> Document {
        let shown = self.fixes.iter().filter(|fix| !fix.recipe.is_redundant());
        let (helpful, useless): (Vec<&Fix>, Vec<&Fix>) =
            shown.partition(|fix| fix.trial.improves_on(&self.baseline));

        let mut document = document
            .table(self.figures_table(&helpful))
            .table(code_table(&helpful))
            .paragraph(footnote(&useless));
        for (name, error) in &self.failed {
            document = document.paragraph(format!("With {name}, the job failed: {error}"));
        }
        document
    }

    /// A row for each fix, and a last one for the job as it is.
    fn figures_table(&self, fixes: &[&Fix]) -> Table {
        let mut table =
            Table::new(&["remedy", ">peak", ">reserved", "fits", ">arithmetic", "results"]);
        let as_it_is = Fix { name: "none".into(), trial: self.baseline, ..Fix::default() };
        for fix in fixes.iter().copied().chain([&as_it_is]) {
            let Trial { peak_allocated, peak_reserved, fits, .. } = fix.trial;
            let cells = [
                fix.name.clone(),
                format_size(peak_allocated),
                format_size(peak_reserved),
                if fits { "yes" } else { "no" }.into(),
                format!("{:+}%", (100.0 * fix.extra_compute).round() as i64),
                fix.results.words().into(),
            ];
            let share = peak_allocated as f64 / self.baseline.peak_allocated.max(1) as f64;
            table.row_with_bar(cells, share);
        }
        table
    }
}

/// What to add for each fix. A combination only names its parts.
fn code_table(fixes: &[&Fix]) -> Table {
    let mut table = Table::new(&["remedy", "what to add"]);
    for fix in fixes {
        let addition = if fix.parts.is_empty() { fix.lines.concat() } else { fix.title() };
        table.row([fix.name.clone(), addition]);
    }
    table
}

fn footnote(useless: &[&Fix]) -> String {
    const METHOD: &str = "Each peak is that of a simulated run. Arithmetic is counted, not timed, and the effect on results is known of each remedy, not measured.";
    if useless.is_empty() {
        return METHOD.into();
    }
    let names: Vec<&str> = useless.iter().map(|fix| fix.name.as_str()).collect();
    format!("No help: {}. {METHOD}", names.join(", "))
}

impl Report for Advice {
    fn document(&self) -> Document {
        let document = self.add_to(Document::new(self.conclusion()));
        let document = warn_of_single_step(document, self.optimizer_steps);
        match self.recommended() {
            Some(fix) => document
                .paragraph("Try this first:")
                .verbatim(format!("    {}", fix.lines.join("\n    "))),
            None if self.baseline.fits => {
                document.paragraph("Run the job, and see with `:peak` what it needs.")
            }
            None => document.paragraph(
                "Run the job on a larger card, such as `:device sim h100`, and see with `:peak` what it needs.",
            ),
        }
    }
}
