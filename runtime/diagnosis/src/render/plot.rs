//! A drawing with a vertical scale: lines, stairs and filled areas between two axes.

use crate::render::geometry::{Point, Rect};
use crate::render::style::{Colour, Pen};
use crate::render::svg::{Anchor, BASELINE_DROP, LABEL_GAP, Svg};

/// An axis has at most this many intervals between its labels.
pub(crate) const MAX_INTERVALS: u64 = 8;
/// The room under a plot, for the labels and the title of its horizontal axis.
pub(crate) const BOTTOM_MARGIN: f64 = 40.0;
pub(super) const TICK_LABEL_DROP: f64 = 16.0;
pub(super) const AXIS_TITLE_DROP: f64 = 34.0;
/// A divider reaches this far below the plot, as a tick for its label.
const TICK_LENGTH: f64 = 4.0;
/// Stairs that differ by fewer pixels are drawn as one, since coordinates have one decimal.
const LEAST_RISE: f64 = 0.05;

/// A vertical scale from zero, whose ticks are multiples of a power of two.
pub(crate) struct Scale {
    /// The scale reaches at least this value.
    pub highest: u64,
    /// Names a tick.
    pub label: fn(u64) -> String,
}

/// A drawing, and the area in it where values are plotted.
pub(crate) struct Plot {
    pub svg: Svg,
    area: Rect,
    /// The value at the area's top edge.
    top_value: f64,
}

impl Plot {
    /// Starts a plot in an area of `svg`, by drawing its scale.
    pub(crate) fn new(svg: Svg, area: Rect, scale: Scale) -> Self {
        let interval =
            scale.highest.div_ceil(MAX_INTERVALS).checked_next_power_of_two().unwrap_or(1);
        let intervals = scale.highest.div_ceil(interval).max(1);
        let mut plot = Self { svg, area, top_value: intervals as f64 * interval as f64 };

        for tick in 0..=intervals {
            let value = tick.saturating_mul(interval);
            let end = Point { x: area.left - LABEL_GAP, y: plot.y_of(value) + BASELINE_DROP };
            plot.svg.label(end, Anchor::End, &(scale.label)(value));
            plot.level_line(Pen::Grid, value);
        }
        plot
    }

    /// The height in the drawing at which a value lies.
    pub(crate) fn y_of(&self, value: u64) -> f64 {
        self.area.bottom() - self.area.height * value as f64 / self.top_value
    }

    /// Draws a line across the plot at one value.
    pub(crate) fn level_line(&mut self, pen: Pen, value: u64) {
        let y = self.y_of(value);
        self.svg.line(pen, [Point { x: self.area.left, y }, Point { x: self.area.right(), y }]);
    }

    /// Draws a dotted line down the plot.
    pub(crate) fn divider(&mut self, x: f64) {
        let top = Point { x, y: self.area.top };
        let bottom = Point { x, y: self.area.bottom() + TICK_LENGTH };
        self.svg.line(Pen::Divider, [top, bottom]);
    }

    /// Draws values as stairs of equal width.
    pub(crate) fn stairs(&mut self, pen: Pen, values: &[u64]) {
        self.svg.line(pen, self.corners_of_stairs(values));
    }

    /// Fills all that is under such stairs. To stack areas, fill their running totals, the highest
    /// first.
    pub(crate) fn filled_stairs(&mut self, colour: Colour, values: &[u64]) {
        let mut corners = self.corners_of_stairs(values);
        corners.push(Point { x: self.area.right(), y: self.area.bottom() });
        corners.push(Point { x: self.area.left, y: self.area.bottom() });
        self.svg.polygon(colour, corners);
    }

    fn corners_of_stairs(&self, values: &[u64]) -> Vec<Point> {
        let stair_width = self.area.width / values.len() as f64;
        let mut corners: Vec<Point> = Vec::new();
        for (index, &value) in values.iter().enumerate() {
            let start =
                Point { x: self.area.left + stair_width * index as f64, y: self.y_of(value) };
            let end = start.offset(stair_width, 0.0);
            match corners.last_mut() {
                Some(last) if (last.y - start.y).abs() < LEAST_RISE => *last = end,
                _ => corners.extend([start, end]),
            }
        }
        corners
    }

    /// Labels a place on the horizontal axis.
    pub(crate) fn tick_label(&mut self, x: f64, text: &str) {
        self.svg.label(Point { x, y: self.area.bottom() + TICK_LABEL_DROP }, Anchor::Middle, text);
    }

    /// Says what the horizontal axis stands for.
    pub(crate) fn axis_title(&mut self, text: &str) {
        let x = self.area.left + self.area.width / 2.0;
        self.svg.label(Point { x, y: self.area.bottom() + AXIS_TITLE_DROP }, Anchor::Middle, text);
    }
}
