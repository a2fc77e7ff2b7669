//! What budgets would cost a job, as a picture, and beside what its checkpoints cost.

use oomph_memory::units::{GIB, MIB, format_size};

use super::fix::Fix;
use crate::analysis::budget::BudgetPoint;
use crate::render::curves::{Curve, Curves};
use crate::render::document::Document;
use crate::words::budget::percent_more;

/// Adds the curve, if there is one. `checkpoints` is the fix to hold against it.
pub(super) fn add_curve(
    document: Document,
    curve: &[BudgetPoint],
    checkpoints: Option<&Fix>,
    is_available: bool,
) -> Document {
    let [smallest, _, ..] = curve else { return document };
    let mut sentences = vec![format!(
        "A budget frees tensors and computes them again. The smallest that was found to work is {}, for {} more arithmetic.",
        format_size(smallest.budget_bytes),
        percent_more(smallest.extra_compute)
    )];
    if !is_available {
        sentences.push("PyTorch has no such switch, so take it as a yardstick.".into());
    }
    sentences.extend(checkpoints.and_then(|fix| comparison(fix, curve)));

    sentences.push("The picture has that percentage for each size.".into());

    let (unit, across) =
        if smallest.budget_bytes > GIB { (GIB, "budget in GiB") } else { (MIB, "budget in MiB") };
    let place = |bytes: u64, extra_compute: f64| {
        [bytes as f64 / unit as f64, (100.0 * extra_compute).round()]
    };
    let of_budgets =
        Vec::from_iter(curve.iter().map(|at| place(at.budget_bytes, at.extra_compute)));
    let of_checkpoints =
        checkpoints.map(|fix| [place(fix.trial.peak_allocated, fix.extra_compute)]);
    let mut curves = vec![Curve { name: "budget", points: &of_budgets }];
    curves.extend(of_checkpoints.as_ref().map(|points| Curve { name: "checkpointing", points }));
    let curves = Curves::new(curves, across, false);
    document.paragraph(sentences.join(" ")).picture(curves.to_svg(), curves.to_text())
}

/// What checkpoints cost, beside the largest budget that is within their peak.
fn comparison(checkpoints: &Fix, curve: &[BudgetPoint]) -> Option<String> {
    let peak = checkpoints.trial.peak_allocated;
    let point = curve.iter().rfind(|point| point.budget_bytes <= peak)?;
    Some(format!(
        "Checkpointing gets to {} for {} more, and a budget for {} more.",
        format_size(peak),
        percent_more(checkpoints.extra_compute),
        percent_more(point.extra_compute)
    ))
}
