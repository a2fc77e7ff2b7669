//! Readings of memory over time, as a picture and as text.

use oomph_memory::units::format_size;

use crate::render::bars::sparkline;
use crate::render::curves::{AREA, LEGEND, LINE_WIDTH};
use crate::render::document::Document;
use crate::render::geometry::Point;
use crate::render::legend::{ENTRY_HEIGHT, LegendColumn};
use crate::render::plot::{BOTTOM_MARGIN, MAX_INTERVALS};
use crate::render::style::{PALETTE, Pen};
use crate::render::svg::Svg;
use crate::render::text::widest;
use crate::words::byte_plot::byte_plot;
use crate::words::report::Report;

const MAX_TEXT_COLUMNS: usize = 56;

/// Lines of bytes over evenly spaced readings:
/// `Chart::new("Reserved", "step").line("Adam", bytes)`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Chart {
    title: String,
    across: String,
    lines: Vec<Named<Vec<u64>>>,
    limit: Option<Named<u64>>,
}

/// A line's readings or a limit's level, with its name in the legend.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Named<Bytes> {
    name: String,
    bytes: Bytes,
}

/// In JSON, the name and the bytes are a pair.
impl<Bytes: serde::Serialize> serde::Serialize for Named<Bytes> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.name, &self.bytes).serialize(serializer)
    }
}

impl Chart {
    /// An empty chart. `across` says what one reading stands for.
    pub fn new(title: impl Into<String>, across: impl Into<String>) -> Self {
        Self { title: title.into(), across: across.into(), lines: Vec::new(), limit: None }
    }

    /// Adds a line.
    pub fn line(mut self, name: impl Into<String>, bytes: impl IntoIterator<Item = u64>) -> Self {
        self.lines.push(Named { name: name.into(), bytes: bytes.into_iter().collect() });
        self
    }

    /// Marks a level, such as a card's capacity.
    pub fn limit(self, name: impl Into<String>, bytes: u64) -> Self {
        Self { limit: Some(Named { name: name.into(), bytes }), ..self }
    }

    /// The number of readings in the longest line.
    fn reading_count(&self) -> usize {
        self.lines.iter().map(|line| line.bytes.len()).max().unwrap_or(0)
    }

    /// The top of the scale, which is never zero.
    fn highest(&self) -> u64 {
        let highest_reading = self.lines.iter().map(|line| largest(&line.bytes)).max().unwrap_or(0);
        let limit = self.limit.as_ref().map_or(0, |limit| limit.bytes);
        highest_reading.max(limit).max(1)
    }

    fn to_text(&self) -> String {
        let name_width = widest(self.lines.iter().map(|line| line.name.as_str()));
        let readings_per_column = self.reading_count().div_ceil(MAX_TEXT_COLUMNS).max(1);
        let columns = self.reading_count().div_ceil(readings_per_column);
        let highest = self.highest();

        let mut rows = Vec::new();
        for Named { name, bytes } in &self.lines {
            let levels = sparkline(bytes.chunks(readings_per_column).map(largest), highest);
            let least = format_size(bytes.iter().copied().min().unwrap_or(0));
            let most = format_size(largest(bytes));
            rows.push(format!("  {name:<name_width$}  {levels:<columns$}  {least} to {most}"));
        }
        if let Some(Named { name, bytes }) = &self.limit {
            rows.push(format!("  {name}: {}", format_size(*bytes)));
        }
        rows.join("\n")
    }

    fn to_svg(&self) -> Svg {
        let legend_bottom = AREA.top + ENTRY_HEIGHT * (self.lines.len() + 1) as f64;
        let svg = Svg::new(legend_bottom.max(AREA.bottom() + BOTTOM_MARGIN));
        let mut plot = byte_plot(svg, AREA, self.highest());

        let last_reading = self.reading_count().saturating_sub(1).max(1);
        let x_of = |reading: usize| AREA.left + AREA.width * reading as f64 / last_reading as f64;
        for reading in (0..=last_reading).step_by(last_reading.div_ceil(MAX_INTERVALS as usize)) {
            plot.tick_label(x_of(reading), &reading.to_string());
        }
        plot.axis_title(&self.across);

        let mut legend = LegendColumn::beside(AREA, LEGEND);
        if let Some(limit) = &self.limit {
            let sample = legend.add(&mut plot.svg, &limit.name);
            plot.level_line(Pen::Limit, limit.bytes);
            plot.svg.line(Pen::Limit, sample.ends());
        }
        for (line, colour) in self.lines.iter().zip(PALETTE.into_iter().cycle()) {
            let pen = Pen::Solid { colour, width: LINE_WIDTH };
            let point = |(reading, &bytes)| Point { x: x_of(reading), y: plot.y_of(bytes) };
            let points: Vec<Point> = line.bytes.iter().enumerate().map(point).collect();
            let sample = legend.add(&mut plot.svg, &line.name);
            plot.svg.line(pen, points);
            plot.svg.line(pen, sample.ends());
        }
        plot.svg
    }
}

fn largest(readings: &[u64]) -> u64 {
    readings.iter().copied().max().unwrap_or(0)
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
