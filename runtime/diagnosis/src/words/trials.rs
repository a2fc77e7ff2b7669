//! What running a job on simulated cards has shown.

use oomph_memory::units::{format_size, grouped};

use crate::analysis::trials::COMBINATION;
use crate::render::document::{Document, Table};
use crate::words::oom::OutOfMemory;
use crate::words::report::Report;

const ONE_STEP: &str = "The job takes only one optimizer step. Later steps start with the optimizer's state in place and can need more, so let it take two.";

/// One run of a job on a fresh card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The job's argument.
    pub argument: usize,
    /// Whether it ran to its end on the card.
    pub fits: bool,
    /// The most bytes in live blocks. If it does not fit, this is from a card with no limit.
    pub peak_allocated: u64,
    /// The most bytes taken from the driver, in that same run.
    pub peak_reserved: u64,
}

/// The answer of `:fit`.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Fit {
    /// The simulated card.
    pub device: String,
    /// The largest argument that fits, or 0 if none does.
    pub max: usize,
    /// False if the search gave up without having run out of memory.
    pub is_limit: bool,
    /// The run with that argument, the next larger one, and some smaller ones.
    pub trials: Vec<Trial>,
    /// How the next larger argument failed.
    pub failure: Option<OutOfMemory>,
    /// How many steps the job's busiest optimizer takes.
    pub optimizer_steps: u64,
}

impl Report for Fit {
    fn document(&self) -> Document {
        let (device, max) = (&self.device, grouped(self.max as u64));
        let conclusion = match (self.max, self.is_limit) {
            (0, _) => {
                format!("No argument fits on {device}: even the smallest runs out of memory.")
            }
            (_, true) => format!("The largest argument that fits on {device} is {max}."),
            (_, false) => format!(
                "Every argument up to {max} fits on {device}. The search ended there, because the job refuses larger ones or needs no more memory for them."
            ),
        };
        let mut table = Table::new(&[">argument", ">peak", ">reserved", "on this card"]);
        for trial in &self.trials {
            let [peak, reserved] = [trial.peak_allocated, trial.peak_reserved].map(format_size);
            let outcome = if trial.fits { "fits" } else { "out of memory" };
            table.row([grouped(trial.argument as u64), peak, reserved, outcome.into()]);
        }
        let mut document = Document::new(conclusion).table(table);
        if self.optimizer_steps == 1 {
            document = document.paragraph(ONE_STEP);
        }
        let Some((failure, beyond)) = self.failure.as_ref().zip(self.trials.last()) else {
            return document;
        };
        document.paragraph(format!("At {}: {}", grouped(beyond.argument as u64), failure.conclusion())).paragraph(
            "A real card varies by some hundred MiB, so stay a little below. `:advise` measures what would make room for more.",
        )
    }
}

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
    /// What it does to the job's results. That is known of the remedy, since a simulation has no values.
    pub results: Results,
    /// What to add to the code. A combination has a line for each of its parts.
    pub lines: Vec<String>,
    /// For a combination, the names of its parts.
    pub parts: Vec<String>,
}

/// What a remedy does to results.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Results {
    /// Nothing.
    #[default]
    Same,
    /// The same formula is rounded differently.
    Rounding,
    /// They are computed in half precision.
    HalfPrecision,
    /// It is another computation.
    Different,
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

impl Trial {
    /// Whether it fits where `other` does not, or needs a hundredth less of the card.
    pub fn improves_on(&self, other: &Self) -> bool {
        let is_less = |own: u64, theirs: u64| own < theirs - theirs / 100;
        let saves = is_less(self.peak_allocated, other.peak_allocated)
            || self.fits == other.fits && self.peak_reserved < other.peak_reserved / 20 * 19;
        if self.fits == other.fits { saves } else { self.fits }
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
        let helpful = || {
            self.fixes.iter().filter(|fix| fix.trial.fits && fix.trial.improves_on(&self.baseline))
        };
        let is_enough = |fix: &&Fix| {
            !self.baseline.fits || fix.trial.peak_allocated < self.baseline.peak_allocated / 10 * 9
        };
        let cost = |fix: &&Fix| {
            (
                fix.results.max(Results::Rounding),
                fix.extra_compute > 0.02,
                !fix.parts.is_empty(),
                fix.name == "checkpointing",
            )
        };
        helpful().filter(is_enough).min_by_key(cost).or(helpful().next())
    }

    fn conclusion(&self) -> String {
        let (device, peak) = (&self.device, format_size(self.baseline.peak_allocated));
        let state = match self.baseline.fits {
            true => format!("The job fits on {device}, with a peak of {peak}."),
            false => format!("The job does not fit on {device}: its tensors peak at {peak}."),
        };
        let Some(fix) = self.recommended() else {
            let effect = if self.baseline.fits { "lowers that" } else { "makes it fit" };
            return format!("{state} No remedy {effect}.");
        };
        let (lower, name) = (format_size(fix.trial.peak_allocated), fix.title());
        format!("{state} The cheapest fix is {name}: it fits, with a peak of {lower}.")
    }
}

impl Fix {
    /// Its name, or those of its parts.
    #[doc(hidden)]
    pub fn title(&self) -> String {
        if self.parts.is_empty() { self.name.clone() } else { self.parts.join(" + ") }
    }
}

impl Advice {
    /// Adds the remedies' tables.
    #[doc(hidden)]
    pub fn add_to(&self, document: Document) -> Document {
        let mut table =
            Table::new(&["remedy", ">peak", ">reserved", "fits", ">arithmetic", "results"]);
        let (helpful, useless): (Vec<&Fix>, _) = self
            .fixes
            .iter()
            .filter(|fix| fix.parts.len() > 1 || fix.name != COMBINATION)
            .partition(|fix| fix.trial.improves_on(&self.baseline));
        let as_it_is = Fix { name: "none".into(), trial: self.baseline, ..Fix::default() };
        let mut lines = Table::new(&["remedy", "what to add"]);
        for fix in helpful.into_iter().chain([&as_it_is]) {
            let Trial { peak_allocated, peak_reserved, fits, .. } = fix.trial;
            let [peak, reserved] = [peak_allocated, peak_reserved].map(format_size);
            let extra = format!("{:+}%", (100.0 * fix.extra_compute).round() as i64);
            let (fits, results) = (if fits { "yes" } else { "no" }, fix.results.words());
            let share = peak_allocated as f64 / self.baseline.peak_allocated.max(1) as f64;
            table.row_with_bar(
                [fix.name.clone(), peak, reserved, fits.into(), extra, results.into()],
                share,
            );
            match &fix.lines[..] {
                _ if !fix.parts.is_empty() => lines.row([fix.name.clone(), fix.title()]),
                [line] => lines.row([fix.name.clone(), line.clone()]),
                _ => {}
            }
        }
        let mut document = document.table(table).table(lines);
        let useless = Vec::from_iter(useless.iter().map(|fix| fix.name.as_str()));
        let useless = (!useless.is_empty()).then(|| format!("No help: {}. ", useless.join(", ")));
        document = document.paragraph(format!(
            "{}Each peak is that of a simulated run. Arithmetic is counted, not timed, and the effect on results is known of each remedy, not measured.",
            useless.unwrap_or_default()
        ));
        for (name, error) in &self.failed {
            document = document.paragraph(format!("With {name}, the job failed: {error}"));
        }
        document
    }
}

impl Report for Advice {
    fn document(&self) -> Document {
        let mut document = self.add_to(Document::new(self.conclusion()));
        if self.optimizer_steps == 1 {
            document = document.paragraph(ONE_STEP);
        }
        let next = match self.baseline.fits {
            true => "Run the job, and see with `:peak` what it needs.",
            false => {
                "Run the job on a larger card, such as `:device sim h100`, and see with `:peak` what it needs."
            }
        };
        match self.recommended() {
            Some(fix) => document
                .paragraph("Try this first:")
                .verbatim(format!("    {}", fix.lines.join("\n    "))),
            None => document.paragraph(next),
        }
    }
}
