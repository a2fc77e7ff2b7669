//! Drawings that need nothing but themselves, and can be read on white and on black.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use oomph_memory::units::format_size;

use crate::render::document::escape;

pub(crate) const COLOURS: [&str; 6] =
    ["#3b8fd9", "#e08214", "#2ca25f", "#c2569e", "#8c7ae6", "#a08c3c"];
pub(crate) const RED: &str = "#e5484d";
/// The colour of the page's text.
pub(crate) const INK: &str = "currentColor";
/// Stands in for that in an image, which cannot know it.
const GREY: &str = "#808080";
const WIDTH: u32 = 760;

/// A drawing in the making.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Svg {
    height: f64,
    shapes: String,
    tooltips: String,
}

/// XML allows no control character but white space.
fn as_xml(text: &str) -> String {
    escape(&text.replace(
        |c: char| c.is_control() && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}'),
        " ",
    ))
}

fn coordinates(points: impl IntoIterator<Item = (f64, f64)>) -> String {
    let mut points = Vec::from_iter(points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}")));
    points.dedup();
    points.join(" ")
}

impl Svg {
    pub(crate) fn new(height: f64) -> Self {
        Self { height, shapes: String::new(), tooltips: String::new() }
    }

    /// `anchor` is `start`, `middle` or `end`.
    pub(crate) fn text(&mut self, x: f64, y: f64, anchor: &str, words: &str) {
        let words = as_xml(words);
        _ = write!(
            self.shapes,
            r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{words}</text>"#
        );
    }

    /// `style` is further attributes.
    pub(crate) fn line(
        &mut self,
        colour: &str,
        style: &str,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) {
        let points = coordinates(points);
        _ = write!(
            self.shapes,
            r#"<polyline fill="none" stroke="{colour}" {style} points="{points}"/>"#
        );
    }

    pub(crate) fn area(&mut self, colour: &str, points: impl IntoIterator<Item = (f64, f64)>) {
        _ = write!(self.shapes, r#"<polygon fill="{colour}" points="{}"/>"#, coordinates(points));
    }

    /// The place is the left, the top, the width and the height.
    pub(crate) fn rectangle(&mut self, colour: &str, opacity: f64, place: [f64; 4]) {
        let place = attributes(place);
        _ = write!(self.shapes, r#"<rect {place} fill="{colour}" fill-opacity="{opacity}"/>"#);
    }

    /// Shows some lines while the pointer is over a place.
    pub(crate) fn tooltip(&mut self, place: [f64; 4], lines: &str) {
        let (place, lines) = (attributes(place), as_xml(lines));
        _ = write!(self.tooltips, "<rect {place}><title>{lines}</title></rect>");
    }

    /// Draws a scale of bytes, with lines across a plot, that reaches at least to `highest`.
    /// Returns the height in the drawing of a number of bytes.
    pub(crate) fn byte_axis(
        &mut self,
        plot: [f64; 4],
        highest: u64,
    ) -> impl Fn(u64) -> f64 + use<> {
        let [left, top, width, height] = plot;
        let tick = highest.div_ceil(8).checked_next_power_of_two().unwrap_or(1);
        let ticks = highest.div_ceil(tick).max(1);
        let y =
            move |bytes: u64| top + height - height * bytes as f64 / (ticks as f64 * tick as f64);
        for bytes in (0..=ticks).map(|count| count.saturating_mul(tick)) {
            // PyTorch's wording, which the reports follow, would say 1024 MiB for 1 GiB.
            let label = format_size(bytes.saturating_add(u64::from(bytes >= 1024)));
            self.text(left - 6.0, y(bytes) + 4.0, "end", &label.replace(".00", ""));
            self.line(INK, r#"opacity="0.15""#, [(left, y(bytes)), (left + width, y(bytes))]);
        }
        y
    }

    fn whole(&self, style: &str, tooltips: &str) -> String {
        let Self { height, shapes, .. } = self;
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height:.0}" viewBox="0 0 {WIDTH} {height:.0}" font-family="sans-serif" font-size="12" fill="{INK}" style="{style}">{shapes}{tooltips}</svg>"#
        )
    }

    /// Jupyter strips SVG and style sheets from a notebook that it has not run itself, and keeps
    /// images, which cannot have tooltips. So the style sheet is what swaps the image for the SVG.
    pub(crate) fn to_html(&self, description: &str) -> String {
        let still = BASE64_STANDARD.encode(self.whole(&format!("color:{GREY}"), ""));
        let image =
            format!(r#"alt="{}" src="data:image/svg+xml;base64,{still}""#, escape(description));
        if self.tooltips.is_empty() {
            return format!("<img {image}>");
        }
        let tooltips = format!(r#"<g class="oomph-tips" fill-opacity="0">{}</g>"#, self.tooltips);
        format!(
            r#"<style>.oomph-live{{display:block!important}}.oomph-still{{display:none!important}}.oomph-tips :hover{{fill-opacity:0.2}}</style><div class="oomph-live" style="display:none" hidden>{}</div><img class="oomph-still" {image}>"#,
            self.whole("max-width:100%;height:auto", &tooltips)
        )
    }
}

fn attributes([x, y, width, height]: [f64; 4]) -> String {
    format!(r#"x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}""#)
}

#[cfg(test)]
impl Svg {
    pub(crate) fn source(&self) -> String {
        self.whole("", &self.tooltips)
    }
}
