//! Lines through any points, as a drawing and as characters.

use crate::render::axis::Axis;
use crate::render::geometry::{Point, Rect};
use crate::render::legend::{ENTRY_HEIGHT, Indents, LegendColumn};
use crate::render::plot::{AXIS_TITLE_DROP, BOTTOM_MARGIN, TICK_LABEL_DROP};
use crate::render::style::{Fill, PALETTE, Pen};
use crate::render::svg::{Anchor, BASELINE_DROP, LABEL_GAP, Svg};
use crate::render::text::{shortened, widest};

/// The area of the lines. It leaves much room on its right, because users name their own lines.
pub(crate) const AREA: Rect = Rect { left: 76.0, top: 12.0, width: 440.0, height: 220.0 };
pub(crate) const LEGEND: Indents = Indents { sample_start: 14.0, sample_end: 36.0, label: 42.0 };
pub(crate) const LINE_WIDTH: f64 = 2.0;
/// A point with no neighbour is a square of this size.
const DOT_SIZE: f64 = 4.0;
/// A longer name would leave the drawing.
pub(crate) const MAX_NAME_CHARS: usize = 30;

const TEXT_COLUMNS: usize = 60;
const TEXT_ROWS: usize = 11;
/// The characters of successive lines.
const MARKS: [char; 6] = ['•', '+', 'o', 'x', '#', '*'];

/// A named line. Its points are `[x, y]`, and it has a gap at each that cannot be shown.
pub(crate) struct Curve<'a> {
    pub name: &'a str,
    pub points: &'a [[f64; 2]],
}

/// Some lines between two axes.
pub(crate) struct Curves<'a> {
    curves: Vec<Curve<'a>>,
    across: &'a str,
    x: Axis,
    y: Axis,
    is_logarithmic: bool,
}

/// The values of a line that fall into one column, as shares of the vertical axis.
#[derive(Clone, Copy)]
struct Column {
    first: f64,
    low: f64,
    high: f64,
    last: f64,
    /// Whether the line comes from the previous column that has values.
    is_joined: bool,
}

pub(crate) fn can_show([x, y]: [f64; 2], is_logarithmic: bool) -> bool {
    x.is_finite() && Axis::can_show(y, is_logarithmic)
}

impl<'a> Curves<'a> {
    /// The points of each line have to be in the order of their `x`.
    pub(crate) fn new(curves: Vec<Curve<'a>>, across: &'a str, is_logarithmic: bool) -> Self {
        let points = || curves.iter().flat_map(|curve| curve.points).copied();
        let x = Axis::around(points().map(|[x, _]| x).filter(|x| x.is_finite()), false);
        let shown = points().filter(|&point| can_show(point, is_logarithmic));
        let y = Axis::around(shown.map(|[_, y]| y), is_logarithmic);
        Self { curves, across, x, y, is_logarithmic }
    }

    /// A line in so many columns, each with its position. Each keeps its extremes, so that no spike
    /// is lost, however long the line is.
    fn columns(&self, curve: &Curve<'_>, count: usize) -> Vec<(usize, Column)> {
        let mut columns: Vec<(usize, Column)> = Vec::new();
        let mut is_joined = false;
        for &point @ [x, y] in curve.points {
            if !can_show(point, self.is_logarithmic) {
                is_joined = false;
                continue;
            }
            let position = (self.x.share_of(x) * (count - 1) as f64).round() as usize;
            let share = self.y.share_of(y);
            match columns.last_mut() {
                Some((last, column)) if *last == position => {
                    column.low = column.low.min(share);
                    column.high = column.high.max(share);
                    column.last = share;
                }
                _ => {
                    let column =
                        Column { first: share, low: share, high: share, last: share, is_joined };
                    columns.push((position, column));
                }
            }
            is_joined = true;
        }
        columns
    }

    pub(crate) fn to_text(&self) -> String {
        let mut grid = [[' '; TEXT_COLUMNS]; TEXT_ROWS];
        let top_row = TEXT_ROWS - 1;
        let row_of = |share: f64| (share * top_row as f64).round() as usize;
        let mut legend = Vec::new();
        for (curve, mark) in self.curves.iter().zip(MARKS.into_iter().cycle()) {
            legend.push(format!("{mark} {}", shortened(curve.name, MAX_NAME_CHARS)));
            for (position, column) in self.columns(curve, TEXT_COLUMNS) {
                for row in &mut grid[row_of(column.low)..=row_of(column.high)] {
                    row[position] = mark;
                }
            }
        }

        let label_of = |row: usize| match row % (top_row / 2) {
            0 => self.y.label_at(row as f64 / top_row as f64),
            _ => String::new(),
        };
        let labels: Vec<String> = (0..TEXT_ROWS).map(label_of).collect();
        let width = widest(labels.iter().map(String::as_str));
        let mut lines = Vec::new();
        for (label, row) in labels.iter().zip(grid).rev() {
            let edge = if label.is_empty() { '│' } else { '┤' };
            lines.push(format!("  {label:>width$} {edge}{}", String::from_iter(row).trim_end()));
        }
        lines.push(format!("  {:width$} └{}", "", "─".repeat(TEXT_COLUMNS)));

        let start = self.x.label_at(0.0);
        let end = self.x.label_at(1.0);
        let room = TEXT_COLUMNS.saturating_sub(start.len() + end.len());
        let across = shortened(self.across, MAX_NAME_CHARS);
        lines.push(format!("  {:width$}  {start}{across:^room$}{end}", ""));
        if legend.len() > 1 {
            lines.push(format!("  {:width$}  {}", "", legend.join("   ")));
        }
        lines.join("\n")
    }

    pub(crate) fn to_svg(&self) -> Svg {
        let legend_bottom = AREA.top + ENTRY_HEIGHT * self.curves.len() as f64;
        let mut svg = Svg::new(legend_bottom.max(AREA.bottom() + BOTTOM_MARGIN));
        self.draw_axes(&mut svg);

        let mut legend = LegendColumn::beside(AREA, LEGEND);
        for (curve, colour) in self.curves.iter().zip(PALETTE.into_iter().cycle()) {
            let pen = Pen::Solid { colour, width: LINE_WIDTH };
            let sample = legend.add(&mut svg, &shortened(curve.name, MAX_NAME_CHARS));
            svg.line(pen, sample.ends());

            let columns = self.columns(curve, AREA.width as usize + 1);
            for stretch in columns.chunk_by(|_, (_, next)| next.is_joined) {
                let corners = stretch.iter().flat_map(|&(position, column)| {
                    let x = AREA.left + position as f64;
                    [column.first, column.low, column.high, column.last]
                        .map(|share| Point { x, y: height_of(share) })
                });
                let corners: Vec<Point> = corners.collect();
                if stretch.len() == 1 {
                    let Point { x: left, y: top } =
                        corners[0].offset(-DOT_SIZE / 2.0, -DOT_SIZE / 2.0);
                    svg.rectangle(
                        Fill::solid(colour),
                        Rect { left, top, width: DOT_SIZE, height: DOT_SIZE },
                    );
                }
                svg.line(pen, corners);
            }
        }
        svg
    }

    fn draw_axes(&self, svg: &mut Svg) {
        for value in self.y.ticks(0.0) {
            let y = height_of(self.y.share_of(value));
            let end = Point { x: AREA.left - LABEL_GAP, y: y + BASELINE_DROP };
            svg.label(end, Anchor::End, &self.y.label(value));
            svg.line(Pen::Grid, [Point { x: AREA.left, y }, Point { x: AREA.right(), y }]);
        }

        // Steps have no halves.
        let mut points = self.curves.iter().flat_map(|curve| curve.points);
        let least_interval = if points.all(|[x, _]| x.fract() == 0.0) { 1.0 } else { 0.0 };
        for value in self.x.ticks(least_interval) {
            let x = AREA.left + AREA.width * self.x.share_of(value);
            svg.label(
                Point { x, y: AREA.bottom() + TICK_LABEL_DROP },
                Anchor::Middle,
                &self.x.label(value),
            );
        }
        let middle = Point { x: AREA.left + AREA.width / 2.0, y: AREA.bottom() + AXIS_TITLE_DROP };
        svg.label(middle, Anchor::Middle, &shortened(self.across, MAX_NAME_CHARS));
    }
}

fn height_of(share: f64) -> f64 {
    AREA.bottom() - AREA.height * share
}
