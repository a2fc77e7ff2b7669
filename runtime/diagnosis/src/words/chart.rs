//! Readings of memory over time, as a picture and as text.

use oomph_memory::units::format_size;

use crate::render::document::Document;
use crate::render::svg::{COLOURS, RED, Svg};
use crate::words::report::Report;

/// The left, top, width and height of the area in which the lines are.
const PLOT: [f64; 4] = [76.0, 12.0, 440.0, 220.0];
const TEXT_COLUMNS: usize = 56;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Lines of bytes over evenly spaced readings: `Chart::new("Reserved", "step").line("Adam", bytes)`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Chart {
    title: String,
    across: String,
    lines: Vec<(String, Vec<u64>)>,
    limit: Option<(String, u64)>,
}

impl Chart {
    /// An empty chart. `across` says what one reading stands for.
    pub fn new(title: impl Into<String>, across: impl Into<String>) -> Self {
        Self { title: title.into(), across: across.into(), lines: Vec::new(), limit: None }
    }

    /// Adds a line.
    pub fn line(mut self, name: impl Into<String>, bytes: impl IntoIterator<Item = u64>) -> Self {
        self.lines.push((name.into(), bytes.into_iter().collect()));
        self
    }

    /// Marks a level, such as a card's capacity.
    pub fn limit(self, name: impl Into<String>, bytes: u64) -> Self {
        Self { limit: Some((name.into(), bytes)), ..self }
    }

    fn readings(&self) -> usize {
        self.lines.iter().map(|line| line.1.len()).max().unwrap_or(0)
    }

    fn highest(&self) -> u64 {
        let all = self
            .lines
            .iter()
            .flat_map(|line| &line.1)
            .chain(self.limit.iter().map(|limit| &limit.1));
        all.copied().max().unwrap_or(0).max(1)
    }

    fn to_text(&self) -> String {
        let width = self.lines.iter().map(|line| line.0.chars().count()).max().unwrap_or(0);
        let per_column = self.readings().div_ceil(TEXT_COLUMNS).max(1);
        let (columns, highest) = (self.readings().div_ceil(per_column), self.highest() as f64);
        let lines = self.lines.iter().map(|(name, bytes)| {
            let level = |bytes: &[u64]| {
                LEVELS[(bytes.iter().copied().max().unwrap_or(0) as f64 / highest * 7.0).round()
                    as usize]
            };
            let [least, most] = [bytes.iter().min(), bytes.iter().max()]
                .map(|bytes| format_size(*bytes.unwrap_or(&0)));
            format!(
                "  {name:<width$}  {:<columns$}  {least} to {most}",
                String::from_iter(bytes.chunks(per_column).map(level))
            )
        });
        let limit =
            self.limit.iter().map(|(name, bytes)| format!("  {name}: {}", format_size(*bytes)));
        Vec::from_iter(lines.chain(limit)).join("\n")
    }

    fn to_svg(&self) -> Svg {
        let [left, top, width, height] = PLOT;
        let (right, bottom, last) = (left + width, top + height, self.readings().max(2) - 1);
        let mut svg = Svg::new((bottom + 40.0).max(top + 20.0 * (self.lines.len() + 1) as f64));
        let x = |reading: usize| left + width * reading as f64 / last as f64;
        let y = svg.byte_axis(PLOT, self.highest());
        for reading in (0..=last).step_by(last.div_ceil(8)) {
            svg.text(x(reading), bottom + 16.0, "middle", &reading.to_string());
        }
        svg.text(left + width / 2.0, bottom + 34.0, "middle", &self.across);
        let lines =
            self.lines.iter().zip(COLOURS.into_iter().cycle()).map(|((name, bytes), colour)| {
                let points = bytes.iter().enumerate().map(|(at, &bytes)| (x(at), y(bytes)));
                (name, colour, r#"stroke-width="2""#, points.collect())
            });
        let limit = self.limit.iter().map(|(name, bytes)| {
            (name, RED, r#"stroke-dasharray="5 4""#, vec![(left, y(*bytes)), (right, y(*bytes))])
        });
        for (row, (name, colour, style, points)) in limit.chain(lines).enumerate() {
            let level = top + 8.0 + 20.0 * row as f64;
            svg.text(right + 42.0, level + 4.0, "start", name);
            svg.line(colour, style, points);
            svg.line(colour, style, [(right + 14.0, level), (right + 36.0, level)]);
        }
        svg
    }
}

impl Report for Chart {
    fn document(&self) -> Document {
        Document::new(&self.title).picture(self.to_svg(), self.to_text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_shows_its_levels_and_keeps_names_as_text() {
        let chart =
            Chart::new("t", "<b>").line("<b>", [0, 1024, 7168]).line("none", []).limit("<b>", 7168);
        assert!(
            chart.to_text().starts_with("  <b>   ▁▂█  0 bytes to 7.00 KiB"),
            "{}",
            chart.to_text()
        );
        assert_eq!(chart.to_svg().source().matches("&lt;b&gt;").count(), 3);
        assert!(chart.to_svg().source().contains("76.0,232.0 296.0,200.6 516.0,12.0"));
        assert!(!chart.render().html.contains("<b>"));
        assert!(!Chart::new("", "").line("", [u64::MAX]).to_svg().source().contains("NaN"));
    }
}
