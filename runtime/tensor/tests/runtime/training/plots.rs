//! Plots of any series.

use oomph::prelude::*;
use oomph::report::Report;

#[test]
fn a_loss_falls_from_the_top_left_to_the_bottom_right() {
    let losses: Vec<f64> = (0..300).map(|step| 0.5 + 2.0 * 0.98f64.powi(step)).collect();
    let text = plot("loss", &losses).to_string();
    assert!(text.starts_with("loss goes from 2.5 to 0.5048."), "{text}");
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(lines[2], "     2.5 ┤•");
    assert_eq!(lines[7], "   1.502 ┤      •••");
    assert!(lines[12].starts_with("  0.5048 ┤ ") && lines[12].ends_with('•'));
    assert_eq!(Vec::from_iter(lines[14].split_whitespace()), ["0", "step", "299"]);
}

#[test]
fn values_that_cannot_be_drawn_are_counted() {
    let text = plot("loss", [3.0, 1.0, f32::INFINITY, f32::NAN]).to_string();
    assert!(text.contains("lowest value is 1, at step 1."), "{text}");
    assert!(text.contains("2 of its 4 values cannot be drawn, the first being inf at step 2."));
    assert!(plot("lr", [1, 0]).log_scale(true).to_string().contains("1 of its 2 values"));

    assert_eq!(plot("loss", [0.0; 0]).to_string(), "loss has no values.");
    assert_eq!(LinePlot::new("", "").to_string(), "The plot has no lines.");
    let simulated = plot("loss", [f64::NAN; 3]).render();
    assert!(!simulated.html.contains("<img") && simulated.json.contains("null"));
}

#[test]
fn a_huge_series_makes_a_small_picture_that_keeps_its_spike() {
    let values = (0..300_000).map(|step| if step == 123_457 { 50 } else { step % 3 });
    let document = plot("loss", values).document();
    assert!(document.to_html().len() < 50_000);
    assert!(document.to_text().lines().any(|line| line.contains("50 ┤") && line.contains('•')));
}

#[test]
fn labels_stay_text() {
    let name = "<b>\u{1b}[2J\n";
    let plot = LinePlot::new(name, name).line(name, [1, 2]).points("other", [(0.5, 4), (0.25, 3)]);
    let rendered = plot.render();
    assert!(!rendered.html.contains("<b>") && !rendered.text.contains('\u{1b}'));
    assert!(rendered.text.contains("other goes from 3 to 4.") && rendered.text.contains("+ other"));
}
