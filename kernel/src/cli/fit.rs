//! `oomph fit` and `:fit MODEL.pt2`.

use anyhow::Result;

use crate::files::{Answer, Misuse};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    question: oomph_export::Arguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Says whether a model fits. That it does not is an answer too, and so a success.
pub fn run(arguments: &Arguments, card: Option<&str>) -> Result<Answer> {
    let report =
        oomph_export::run(&arguments.question, card).map_err(|error| match error
            .downcast::<oomph_export::Misuse>(
        ) {
            Ok(misuse) => Misuse(misuse.0).into(),
            Err(other) => other,
        })?;
    Ok(Answer { report, wants_json: arguments.json, is_success: true })
}
