//! The cards on which a Python program fits.

use oomph_memory::units::format_size;
use serde::Serialize;

use crate::render::document::{Document, Table};
use crate::words::program::ProgramReport;
use crate::words::report::Report;

/// The answer of `oomph python --card all`.
#[derive(Debug, Clone, Serialize)]
pub struct CardsReport {
    simulated: bool,
    /// Whether any card would do.
    fits: bool,
    leaking: bool,
    /// The smallest first.
    cards: Vec<CardOutcome>,
    /// The run on the largest card.
    #[serde(skip)]
    largest: ProgramReport,
}

/// How a program does on one card.
#[derive(Debug, Clone, Serialize)]
pub struct CardOutcome {
    /// Its name.
    pub card: String,
    /// What the allocator can have of it.
    pub available: u64,
    /// `None` if the program fails there for another reason.
    pub fits: Option<bool>,
    /// The peak of tensors on a card of its generation that has room, if there is one.
    pub peak_allocated: Option<u64>,
    /// The error for which `fits` is `None`.
    pub error: Option<String>,
}

impl CardsReport {
    /// Takes the outcomes in any order.
    pub fn new(mut cards: Vec<CardOutcome>, largest: ProgramReport) -> Self {
        cards.sort_by_key(|card| card.available);
        let fits = cards.iter().any(|card| card.fits == Some(true));
        Self { simulated: true, fits, leaking: largest.is_leaking(), cards, largest }
    }

    /// Whether the program fails on every card, for another reason than memory.
    pub fn has_failed(&self) -> bool {
        self.cards.iter().all(|card| card.fits.is_none())
    }

    /// Whether no card would do or the program leaks, which `--deny` makes a failure.
    pub fn is_denied(&self) -> bool {
        !self.fits || self.leaking
    }

    fn conclusion(&self) -> String {
        let fitting: Vec<&CardOutcome> =
            self.cards.iter().filter(|card| card.fits == Some(true)).collect();
        let Some(smallest) = fitting.first() else {
            if self.has_failed() {
                return "The program fails with an error of its own.".into();
            }
            return format!("It fits on no card. {}", self.largest.conclusion());
        };
        let peaks = || fitting.iter().filter_map(|card| card.peak_allocated);
        let [least, most] =
            [peaks().min(), peaks().max()].map(|peak| format_size(peak.unwrap_or(0)));
        let peak = if least == most { least } else { format!("{least} to {most}, by generation") };
        format!(
            "It fits on {} of {} cards, of which {} is the smallest. Tensors peak at {peak}.",
            fitting.len(),
            self.cards.len(),
            smallest.card
        )
    }

    fn names_where(&self, is_wanted: impl Fn(&CardOutcome) -> bool) -> Option<String> {
        let wanted = self.cards.iter().filter(|card| is_wanted(card));
        let names: Vec<&str> = wanted.map(|card| card.card.as_str()).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }
}

impl Report for CardsReport {
    fn document(&self) -> Document {
        let mut document = Document::new(self.conclusion());
        if self.leaking && self.fits {
            document = document.paragraph(self.largest.conclusion());
        }
        document = self.largest.add_fixes(document);

        let mut table = Table::new(&["card", ">available", ">peak", ">to spare"]);
        for card in self.cards.iter().filter(|card| card.fits == Some(true)) {
            let peak = card.peak_allocated.unwrap_or(0);
            let spare = card.available.saturating_sub(peak);
            let [available, peak, spare] = [card.available, peak, spare].map(format_size);
            table.row([card.card.clone(), available, peak, spare]);
        }
        document = document.table(table);
        if let Some(names) = self.names_where(|card| card.fits == Some(false)).filter(|_| self.fits)
        {
            document = document.paragraph(format!("It does not fit on {names}."));
        }
        let mut errors: Vec<&String> = self.cards.iter().flat_map(|card| &card.error).collect();
        errors.sort();
        errors.dedup();
        for error in errors {
            let names = self.names_where(|card| card.error.as_ref() == Some(error));
            document = document.paragraph(format!("On {}, it fails:", names.unwrap_or_default()));
            document = document.verbatim(format!("    {error}"));
        }
        document.paragraph(
            "The program was simulated on the largest card of each generation, and on any smaller one that this left in doubt. `--card NAME --advise` looks for a way onto a smaller card.",
        )
    }
}
