//! The largest argument with which a job fits.

use oomph_memory::units::{format_size, grouped};

use super::warn_of_single_step;
use crate::analysis::trials::Trial;
use crate::render::document::{Document, Table};
use crate::words::oom::OutOfMemory;
use crate::words::report::Report;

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

impl Fit {
    fn conclusion(&self) -> String {
        let device = &self.device;
        let max = grouped(self.max as u64);
        if self.max == 0 {
            format!("No argument fits on {device}: even the smallest runs out of memory.")
        } else if self.is_limit {
            format!("The largest argument that fits on {device} is {max}.")
        } else {
            format!(
                "Every argument up to {max} fits on {device}. The search ended there, because the job refuses larger ones or needs no more memory for them."
            )
        }
    }

    fn table(&self) -> Table {
        let mut table = Table::new(&[">argument", ">peak", ">reserved", "on this card"]);
        for trial in &self.trials {
            table.row([
                grouped(trial.argument as u64),
                format_size(trial.peak_allocated),
                format_size(trial.peak_reserved),
                if trial.fits { "fits" } else { "out of memory" }.into(),
            ]);
        }
        table
    }
}

impl Report for Fit {
    fn document(&self) -> Document {
        let document = Document::new(self.conclusion()).table(self.table());
        let document = warn_of_single_step(document, self.optimizer_steps);
        let Some((failure, too_large)) = self.failure.as_ref().zip(self.trials.last()) else {
            return document;
        };
        let argument = grouped(too_large.argument as u64);
        document.paragraph(format!("At {argument}: {}", failure.conclusion())).paragraph(
            "A real card varies by some hundred MiB, so stay a little below. `:advise` measures what would make room for more.",
        )
    }
}
