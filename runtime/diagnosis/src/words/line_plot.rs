//! Any series of numbers, such as a loss, as a picture and as text.

use crate::render::axis::number;
use crate::render::curves::{Curve, Curves, MAX_NAME_CHARS, can_show};
use crate::render::document::Document;
use crate::render::text::shortened;
use crate::words::report::Report;

/// A number that can be plotted, or a reference to one.
pub trait PlotValue {
    /// The number as a float.
    fn plotted(&self) -> f64;
}

macro_rules! plot_values {
    ($($type:ty),*) => {$(
        impl PlotValue for $type {
            fn plotted(&self) -> f64 {
                *self as f64
            }
        }
    )*};
}

plot_values!(f32, f64, u8, u32, u64, usize, i32, i64);

impl<T: PlotValue> PlotValue for &T {
    fn plotted(&self) -> f64 {
        T::plotted(self)
    }
}

/// Plots one series over its steps: `plot("loss", &losses)`.
pub fn plot(name: impl Into<String>, values: impl IntoIterator<Item: PlotValue>) -> LinePlot {
    LinePlot::new("", "step").line(name, values)
}

/// Lines of any numbers: `LinePlot::new("Loss", "step").line("train", &losses)`.
///
/// A line has a gap at each NaN or infinity, and the text counts those. In JSON they are `null`.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct LinePlot {
    title: String,
    across: String,
    lines: Vec<Line>,
    log_scale: bool,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize)]
struct Line {
    name: String,
    /// `[x, y]`, in the order of `x`.
    points: Vec<[f64; 2]>,
}

impl LinePlot {
    /// An empty plot. `across` says what the horizontal axis counts.
    pub fn new(title: impl Into<String>, across: impl Into<String>) -> Self {
        Self { title: title.into(), across: across.into(), lines: Vec::new(), log_scale: false }
    }

    /// Adds a line whose values are at 0, 1, 2 and so on.
    pub fn line(self, name: impl Into<String>, values: impl IntoIterator<Item: PlotValue>) -> Self {
        self.points(name, values.into_iter().enumerate())
    }

    /// Adds a line through `(x, y)` pairs, such as a validation loss after every hundredth step.
    pub fn points(
        mut self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = (impl PlotValue, impl PlotValue)>,
    ) -> Self {
        let points = points.into_iter().map(|(x, y)| [x.plotted(), y.plotted()]).collect();
        self.lines.push(Line::new(name.into(), points));
        self
    }

    /// Makes the vertical axis logarithmic. It then has no place for 0 or less.
    pub fn log_scale(self, log_scale: bool) -> Self {
        Self { log_scale, ..self }
    }

    fn curves(&self) -> Curves<'_> {
        let curves = self.lines.iter().map(|line| Curve { name: &line.name, points: &line.points });
        Curves::new(curves.collect(), &self.across, self.log_scale)
    }

    /// What a line does, in a sentence or three.
    fn describe(&self, line: &Line) -> String {
        let name = shortened(&line.name, MAX_NAME_CHARS);
        let across = shortened(&self.across, MAX_NAME_CHARS);
        let (first, last) = match line.points[..] {
            [] => return format!("{name} has no values."),
            [[_, only]] => return format!("{name} has one value, {}.", number(only)),
            [[_, first], .., [_, last]] => (first, last),
        };
        let mut text = format!("{name} goes from {} to {}.", number(first), number(last));

        let finite = line.points.iter().filter(|[_, y]| y.is_finite());
        if let Some(&[x, lowest]) = finite.min_by(|[_, a], [_, b]| a.total_cmp(b))
            && lowest != first
            && lowest != last
        {
            text += &format!(" Its lowest value is {}, at {across} {}.", number(lowest), number(x));
        }

        let mut gaps = line.points.iter().filter(|&&point| !can_show(point, self.log_scale));
        if let Some(&[x, y]) = gaps.next() {
            text += &format!(
                " {} of its {} values cannot be drawn, the first being {} at {across} {}.",
                gaps.count() + 1,
                line.points.len(),
                number(y),
                number(x)
            );
        }
        text
    }
}

impl Line {
    fn new(name: String, mut points: Vec<[f64; 2]>) -> Self {
        points.sort_by(|[a, _], [b, _]| a.total_cmp(b));
        Self { name, points }
    }
}

impl Report for LinePlot {
    fn document(&self) -> Document {
        let mut sentences: Vec<String> =
            self.lines.iter().map(|line| self.describe(line)).collect();
        if sentences.is_empty() {
            sentences.push("The plot has no lines.".into());
        }
        let title = self.title.replace(char::is_control, " ");
        let conclusion = if title.is_empty() { sentences.remove(0) } else { title };
        let document = sentences.into_iter().fold(Document::new(conclusion), Document::paragraph);

        let mut points = self.lines.iter().flat_map(|line| &line.points);
        if !points.any(|&point| can_show(point, self.log_scale)) {
            return document;
        }
        let curves = self.curves();
        document.picture(curves.to_svg(), curves.to_text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drawing_has_gaps_and_dots_and_no_number_that_is_not_finite() {
        let gapped = plot("<b>", [1.0, 2.0, f64::NAN, 3.0, f64::INFINITY, 2.0, 1.0]);
        let svg = gapped.curves().to_svg().source();
        assert!(svg.contains(r#"points="76.0,232.0 149.0,122.0""#), "{svg}");
        assert_eq!(svg.matches("<rect").count(), 1);
        assert!(svg.contains("&lt;b&gt;"));

        let extremes = [f64::MAX, f64::MIN, 0.0, 5e-324, f64::MIN_POSITIVE, 1.0, 1.0 + 1e-15];
        for (first, second) in extremes.iter().flat_map(|a| extremes.iter().map(move |b| (a, b))) {
            for log_scale in [false, true] {
                let plot = plot("", [first, second]).log_scale(log_scale);
                let both = plot.curves().to_svg().source() + &plot.curves().to_text();
                assert!(!both.contains("NaN") && !both.contains("inf"), "{first} {second}: {both}");
            }
        }
    }
}
