//! Memory over time, stacked by role: the sentences, and a picture as `svg` and as `text`.

mod axes;
mod svg;
mod text;

use oomph_memory::HISTORY_LIMIT;
use oomph_memory::units::{counted, format_size, grouped};

use crate::analysis::language::Language;
use crate::analysis::step_levels::LastSteps;
use crate::analysis::timeline::Timeline;
use crate::render::document::{Document, Section};
use crate::words::remedies::commands;
use crate::words::report::Report;

impl Report for Timeline {
    fn document(&self) -> Document {
        if self.is_empty() {
            return Document::new(format!("Nothing has been allocated on {}.", self.device));
        }
        let mut document = self.draw(Document::new(self.conclusion()));
        if self.allocations_cut > 0 && self.language == Language::Python {
            document = document.paragraph(
                "The history is bounded and starts with `%load_ext oomph`, so earlier allocations are not shown.",
            );
        } else if self.allocations_cut > 0 {
            document = document.paragraph(format!(
                "The history was cut: it keeps the last {} freed blocks, so the first {} are not shown.",
                grouped(HISTORY_LIMIT as u64),
                counted(self.allocations_cut, "allocation")
            ));
        }
        document.paragraph(match self.language {
            language if !self.failures.is_empty() => {
                format!("`{}` explains the last failure.", commands(language).why)
            }
            Language::Rust => {
                "`:peak` breaks the highest point down, and `:who` the present.".into()
            }
            Language::Python => "`%who_holds` breaks the present down.".into(),
        })
    }
}

impl Timeline {
    /// Adds the picture.
    pub(crate) fn draw(&self, document: Document) -> Document {
        document.in_section(Section::Explorer, |document| {
            document.picture(svg::to_svg(self), text::to_text(self))
        })
    }

    fn conclusion(&self) -> String {
        let mut sentences = vec![format!(
            "On {}, memory peaked at {} of {} and is at {} now.",
            self.device,
            format_size(self.peak_allocated()),
            format_size(self.capacity_bytes),
            format_size(self.now().allocated)
        )];
        match self.trend.last_steps {
            LastSteps::Rising(climb) => sentences.push(format!(
                "Each of the last {} steps added about {}.",
                climb.steps,
                format_size(climb.bytes_per_step())
            )),
            LastSteps::Overtaken(bytes) => sentences.push(format!(
                "After the last step, memory rose {} above that step's peak.",
                format_size(bytes)
            )),
            LastSteps::Level | LastSteps::Unclear => {}
        }
        if let Some(climb) = self.trend.earlier {
            sentences.push(format!(
                "Earlier, {} steps in a row added about {} each.",
                climb.steps,
                format_size(climb.bytes_per_step())
            ));
        }
        if self.trend.last_steps == LastSteps::Level {
            sentences.push("The last step added nothing.".into());
        }
        if !self.failures.is_empty() {
            sentences.push(format!("{} failed.", counted(self.failures.len() as u64, "request")));
        }
        sentences.join(" ")
    }
}
