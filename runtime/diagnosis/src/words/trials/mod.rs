//! What running a job on simulated cards has shown.

mod advice;
mod code;
mod fit;

pub use advice::{Advice, Fix};
pub use fit::Fit;

use crate::render::document::Document;

/// Warns of a job that stops before its optimizer has reached its full size.
fn warn_of_single_step(document: Document, optimizer_steps: u64) -> Document {
    if optimizer_steps != 1 {
        return document;
    }
    document.paragraph(
        "The job takes only one optimizer step. Later steps start with the optimizer's state in place and can need more, so let it take two.",
    )
}
