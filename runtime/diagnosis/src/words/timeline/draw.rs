//! A timeline as SVG and as text.

use oomph_memory::units::{counted, format_size, grouped};
use oomph_memory::{Role, Site};

use crate::render::document::Document;
use crate::render::svg::{INK, RED, Svg};
use crate::render::text::shortened;
use crate::words::lines::place;
use crate::words::roles::{colour_of, letter_of};
use crate::words::timeline::{Timeline, TimelinePoint};

/// The left, top, width and height of the area in which the memory is.
const PLOT: [f64; 4] = [66.0, 20.0, 520.0, 230.0];
const MOST_TOOLTIPS: usize = 65;
const MOST_STEP_MARKS: usize = 60;
const TEXT_COLUMNS: usize = 72;
const TEXT_ROWS: u64 = 10;

impl Timeline {
    /// How far along a time is, from 0 to 1. The present has a stretch of its own.
    fn share(&self, time: u64) -> f64 {
        let stretches = self.points.len() as f64;
        let past = (time - self.start) as f64 / (self.now().time - self.start).max(1) as f64;
        past * (stretches - 1.0) / stretches
    }

    /// The top of the scale. A capacity or an old cache far above the rest would flatten it.
    fn highest(&self) -> u64 {
        let (allocated, reserved) = (self.most(|it| it.allocated), self.most(|it| it.reserved));
        let levels = [self.capacity_bytes.max(reserved), reserved, allocated.max(1)];
        levels.into_iter().find(|&level| level / 4 <= allocated).unwrap_or(1).max(1)
    }

    fn roles(&self) -> Vec<Role> {
        let is_used = |role: &Role| self.points.iter().any(|point| point.roles.contains_key(role));
        Role::ALL.iter().copied().filter(is_used).collect()
    }

    fn tooltip(point: &TimelinePoint) -> String {
        let [allocated, reserved] = [point.allocated, point.reserved].map(format_size);
        let mut lines = vec![format!("{allocated} allocated, {reserved} reserved")];
        let roles = point.roles.iter().rev();
        lines.extend(roles.map(|(role, bytes)| format!("{role}: {}", format_size(*bytes))));
        lines.push(point.operation.map_or("now".into(), |operation| {
            format!("{operation} at {}", place(point.site.as_ref()))
        }));
        lines.extend(point.site.as_ref().and_then(Site::code).map(|code| shortened(code, 60)));
        lines.join("\n")
    }

    pub(crate) fn draw(&self, document: Document) -> Document {
        document.picture(self.to_svg(), self.to_text())
    }

    fn to_svg(&self) -> Svg {
        let [left, top, width, height] = PLOT;
        let (right, bottom, each) = (left + width, top + height, width / self.points.len() as f64);
        let mut svg = Svg::new(bottom + 40.0);
        let y = svg.byte_axis(PLOT, self.highest());
        let stairs = |bytes: &dyn Fn(&TimelinePoint) -> u64| {
            let mut corners: Vec<(f64, f64)> = Vec::new();
            for (at, point) in self.points.iter().enumerate() {
                let (x, level) = (left + each * at as f64, y(bytes(point)));
                if corners.pop_if(|last| (last.1 - level).abs() < 0.05).is_none() {
                    corners.push((x, level));
                }
                corners.push((x + each, level));
            }
            corners
        };
        let mut legend = (1..).map(|row| top + 20.0 * f64::from(row) - 12.0);
        let mut key = |svg: &mut Svg, name: &str| {
            let level = legend.next().unwrap_or(top);
            svg.text(right + 38.0, level + 4.0, "start", name);
            [(right + 12.0, level), (right + 32.0, level)]
        };
        let (dashed, thin) = (r#"stroke-dasharray="5 4""#, r#"stroke-width="1.2""#);
        let reserved = self.most(|point| point.reserved);
        let levels =
            [("capacity", self.capacity_bytes, RED, dashed), ("reserved", reserved, INK, thin)];
        // A snapshot seldom shows the card's capacity.
        for (name, bytes, colour, style) in levels.into_iter().filter(|level| level.1 > 0) {
            let ends = key(&mut svg, &format!("{name} {}", format_size(bytes)));
            match bytes <= self.highest() {
                true => svg.line(colour, style, ends),
                false => svg.text(ends[0].0 + 10.0, ends[0].1 + 4.0, "middle", "↑"),
            }
        }
        if (1..=self.highest()).contains(&self.capacity_bytes) {
            svg.line(RED, dashed, [left, right].map(|x| (x, y(self.capacity_bytes))));
        }
        for role in self.roles().into_iter().rev() {
            let upper = stairs(&|point| point.roles.range(..=role).map(|role| role.1).sum());
            svg.area(colour_of(role), upper.into_iter().chain([(right, bottom), (left, bottom)]));
            let ends = key(&mut svg, &role.to_string());
            svg.line(colour_of(role), r#"stroke-width="10""#, ends);
        }
        if reserved <= self.highest() {
            svg.line(INK, thin, stairs(&|point| point.reserved));
        }
        let every = self.steps.len().div_ceil(MOST_STEP_MARKS).max(1);
        let labelled = every * self.steps.len().div_ceil(every * 10).max(1);
        let mut last_label = f64::MIN;
        for (number, &time) in (1..).zip(&self.steps).filter(|step| step.0 % every == 0) {
            let x = left + width * self.share(time);
            svg.line(INK, r#"opacity="0.4" stroke-dasharray="1 3""#, [(x, top), (x, bottom + 4.0)]);
            if number % labelled == 0 && x > last_label + 28.0 {
                svg.text(x, bottom + 16.0, "middle", &grouped(number as u64));
                last_label = x;
            }
        }
        svg.text(left + width / 2.0, bottom + 34.0, "middle", &self.axis_title());
        let per_tooltip = self.points.len().div_ceil(MOST_TOOLTIPS);
        for (at, points) in self.points.chunks(per_tooltip).enumerate() {
            let x = left + each * (at * per_tooltip) as f64;
            let fullest = points.iter().max_by_key(|point| point.allocated).unwrap_or(&points[0]);
            svg.tooltip([x, top, each * points.len() as f64, height], &Self::tooltip(fullest));
        }
        for (at, &(time, bytes)) in self.failures.iter().rev().take(MOST_STEP_MARKS).enumerate() {
            let x = left + width * self.share(time);
            svg.line(RED, r#"stroke-width="1.5""#, [(x, top - 4.0), (x, bottom)]);
            svg.area(RED, [(x - 5.0, top - 12.0), (x + 5.0, top - 12.0), (x, top - 2.0)]);
            let words = format!("out of memory, asking for {}", format_size(bytes));
            svg.tooltip([x - 6.0, 0.0, 12.0, top + 8.0], &words);
            if at == 0 {
                let [(x, level), _] = key(&mut svg, "out of memory");
                svg.area(
                    RED,
                    [(x + 5.0, level - 5.0), (x + 15.0, level - 5.0), (x + 10.0, level + 5.0)],
                );
            }
        }
        svg
    }

    fn axis_title(&self) -> String {
        let allocations = counted(self.now().time - self.start, "allocation");
        match self.steps.len() as u64 {
            0 => allocations,
            steps => format!("{}, in {allocations}", counted(steps, "step")),
        }
    }

    fn to_text(&self) -> String {
        let (highest, count) = (self.highest(), self.points.len());
        let columns = Vec::from_iter((0..TEXT_COLUMNS).filter_map(|column| {
            let first = column * count / TEXT_COLUMNS;
            let end = ((column + 1) * count / TEXT_COLUMNS).max(first + 1);
            self.points[first..end].iter().max_by_key(|point| point.allocated)
        }));
        let mut lines = Vec::new();
        for row in (1..=TEXT_ROWS).rev() {
            let level = highest / (2 * TEXT_ROWS) * (2 * row - 1);
            let cell = |point: &&TimelinePoint| {
                let below =
                    |role: &Role| point.roles.range(..=role).map(|role| role.1).sum::<u64>();
                let empty = if point.reserved > level { '·' } else { ' ' };
                point
                    .roles
                    .keys()
                    .find(|role| below(role) > level)
                    .map_or(empty, |&role| letter_of(role))
            };
            let label = (row % 5 == 0).then(|| format_size(highest / TEXT_ROWS * row));
            let cells = String::from_iter(columns.iter().map(cell));
            lines.push(format!("{:>12} │{}", label.unwrap_or_default(), cells.trim_end()));
        }
        let mut axis = ['─'; TEXT_COLUMNS];
        let failures = self.failures.iter().map(|failure| (failure.0, 'X'));
        for (time, sign) in self.steps.iter().map(|&time| (time, '┴')).chain(failures) {
            axis[(self.share(time) * TEXT_COLUMNS as f64) as usize] = sign;
        }
        let mut keys =
            Vec::from_iter(self.roles().iter().map(|&role| format!("{} {role}", letter_of(role))));
        keys.push("· cached".into());
        keys.extend((!self.steps.is_empty()).then(|| "┴ step".into()));
        keys.extend((!self.failures.is_empty()).then(|| "X out of memory".into()));
        lines.push(format!("{:>12} └{}", 0, String::from_iter(axis)));
        lines.extend([format!("{:14}{}", "", self.axis_title()), format!("  {}", keys.join("  "))]);
        lines.join("\n")
    }
}
