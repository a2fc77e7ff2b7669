//! Memory over time, stacked by role.

use std::collections::BTreeMap;

use super::lines::{place, shortened};
use super::svg::{INK, RED, Svg, colour_of, letter_of};
use super::{Document, Report};
use crate::units::{counted, format_size, grouped};
use crate::{HISTORY_LIMIT, History, Mark, Role, Site};

const MOST_POINTS: u64 = 260;
/// The left, top, width and height of the area in which the memory is.
const PLOT: [f64; 4] = [66.0, 20.0, 520.0, 230.0];
const MOST_TOOLTIPS: usize = 65;
const MOST_STEP_MARKS: usize = 60;
const TEXT_COLUMNS: usize = 72;
const TEXT_ROWS: u64 = 10;

/// The answer of `:timeline`. Its time is counted in allocations.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Timeline {
    /// The device's name.
    pub device: String,
    /// What the card leaves for the allocator.
    pub capacity_bytes: u64,
    /// The fullest moment in each of some equal stretches of time, and then the present.
    pub points: Vec<TimelinePoint>,
    /// The times at which steps ended.
    pub steps: Vec<u64>,
    /// The times of failed requests, each with its bytes.
    pub failures: Vec<(u64, u64)>,
    /// How many earlier allocations are missing, because the history is bounded.
    pub allocations_cut: u64,
    #[serde(skip)]
    start: u64,
    /// The bytes that live tensors had asked for at the end of each step.
    #[serde(skip)]
    after_steps: Vec<u64>,
}

/// One moment of a [`Timeline`].
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct TimelinePoint {
    /// The number of blocks before it.
    pub time: u64,
    /// The bytes in live blocks.
    pub allocated: u64,
    /// The bytes taken from the driver.
    pub reserved: u64,
    /// Allocated bytes by what they are used for.
    pub roles: BTreeMap<Role, u64>,
    /// The operation that was allocating, unless this is the present.
    pub operation: Option<&'static str>,
    /// Its line.
    pub site: Option<Site>,
}

/// The bytes that live tensors had asked for at each of some times. Padding would blur a trend.
fn requested_at(times: &[u64], history: &History) -> Vec<u64> {
    let mut changes = vec![0i64; times.len() + 1];
    for life in &history.lives {
        let bytes = life.block.requested_size as i64;
        changes[times.partition_point(|&time| time <= life.block.serial)] += bytes;
        // What is freed between a step's last block and the next one's first still counts.
        let freed = life.freed_at.unwrap_or(u64::MAX);
        changes[times.partition_point(|&time| time <= freed)] -= bytes;
    }
    let levels = changes.into_iter().take(times.len()).scan(0, |level, change| {
        *level += change;
        Some(*level as u64)
    });
    levels.collect()
}

impl Timeline {
    /// The history from the time `since` on.
    pub fn new(history: &History, since: u64) -> Self {
        let start = since.max(history.complete_from).min(history.now);
        let span = history.now - start;
        let mut levels = vec![[0i64; Role::ALL.len()]; span as usize + 1];
        for life in &history.lives {
            let (role, size) = (life.block.origin.role as usize, life.block.size as i64);
            levels[life.block.serial.saturating_sub(start) as usize][role] += size;
            if let Some(freed) = life.freed_at {
                levels[freed.saturating_sub(start) as usize][role] -= size;
            }
        }
        for at in 1..levels.len() {
            levels[at] = std::array::from_fn(|role| levels[at - 1][role] + levels[at][role]);
        }
        let allocated = |time: u64| levels[(time - start) as usize].iter().sum::<i64>() as u64;
        let point = |time: u64| {
            let made = history.made_at(time);
            let bytes = levels[(time - start) as usize].map(|bytes| bytes as u64);
            TimelinePoint {
                time,
                allocated: allocated(time),
                reserved: made.map_or(history.reserved, |life| life.reserved),
                roles: Role::ALL.iter().copied().zip(bytes).filter(|role| role.1 > 0).collect(),
                operation: made.map(|life| life.block.origin.operation),
                site: made.and_then(|life| life.block.origin.site.clone()),
            }
        };
        let count = span.min(MOST_POINTS);
        let stretches =
            (0..count).map(|at| start + span * at / count..start + span * (at + 1) / count);
        let fullest = stretches.filter_map(|stretch| stretch.max_by_key(|&time| allocated(time)));
        let mut steps = history.step_ends();
        steps.retain(|&time| time > start);
        let failures = history.marks.iter().filter_map(|&(time, mark)| match mark {
            Mark::Failure(bytes) if time > start || start == 0 => Some((time, bytes)),
            _ => None,
        });
        Self {
            device: history.device.clone(),
            capacity_bytes: history.driver.free + history.reserved,
            points: fullest.chain([history.now]).map(point).collect(),
            after_steps: requested_at(&steps, history),
            steps,
            failures: failures.collect(),
            allocations_cut: if start > since { start } else { 0 },
            start,
        }
    }

    fn now(&self) -> &TimelinePoint {
        self.points.last().expect("the present is always there")
    }

    /// How far along a time is, from 0 to 1. The present has a stretch of its own.
    fn share(&self, time: u64) -> f64 {
        let stretches = self.points.len() as f64;
        let past = (time - self.start) as f64 / (self.now().time - self.start).max(1) as f64;
        past * (stretches - 1.0) / stretches
    }

    /// The top of the scale. A capacity far above the rest would flatten it.
    fn highest(&self) -> u64 {
        let reserved = self.points.iter().map(|point| point.reserved).max().unwrap_or(0).max(1);
        let is_near = reserved >= self.capacity_bytes / 3;
        if is_near { self.capacity_bytes.max(reserved) } else { reserved }
    }

    fn roles(&self) -> Vec<Role> {
        let is_used = |role: &Role| self.points.iter().any(|point| point.roles.contains_key(role));
        Role::ALL.iter().copied().filter(is_used).collect()
    }

    fn conclusion(&self) -> String {
        let peak = self.points.iter().map(|point| point.allocated).max().unwrap_or(0);
        let [peak, capacity, now] =
            [peak, self.capacity_bytes, self.now().allocated].map(format_size);
        // The first step makes state, and any one step may end on what the next one drops.
        let rising = self.after_steps.windows(2).rev().take_while(|pair| pair[0] < pair[1]).count();
        let course = match &self.after_steps[..] {
            [.., last] if rising >= 3 => {
                let first = self.after_steps[self.after_steps.len() - rising];
                let each = format_size((last - first) / (rising as u64 - 1));
                format!(" Each of the last {} steps added about {each}.", rising - 1)
            }
            [.., before, last] if before == last => " The last step added nothing.".into(),
            _ => String::new(),
        };
        let failed = match self.failures.len() as u64 {
            0 => String::new(),
            count => format!(" {} failed.", counted(count, "request")),
        };
        format!(
            "On {}, memory peaked at {peak} of {capacity} and is at {now} now.{course}{failed}",
            self.device
        )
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
        let ends = key(&mut svg, &format!("capacity {}", format_size(self.capacity_bytes)));
        if self.capacity_bytes <= self.highest() {
            svg.line(RED, dashed, ends);
            svg.line(RED, dashed, [left, right].map(|x| (x, y(self.capacity_bytes))));
        } else {
            svg.text(ends[0].0 + 10.0, ends[0].1 + 4.0, "middle", "↑");
        }
        let ends = key(&mut svg, "reserved");
        svg.line(INK, thin, ends);
        for role in self.roles().into_iter().rev() {
            let upper = stairs(&|point| point.roles.range(..=role).map(|role| role.1).sum());
            svg.area(colour_of(role), upper.into_iter().chain([(right, bottom), (left, bottom)]));
            let ends = key(&mut svg, &role.to_string());
            svg.line(colour_of(role), r#"stroke-width="10""#, ends);
        }
        svg.line(INK, thin, stairs(&|point| point.reserved));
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

impl Report for Timeline {
    fn document(&self) -> Document {
        if self.points.len() == 1 && self.failures.is_empty() && self.now().allocated == 0 {
            return Document::new(format!("Nothing has been allocated on {}.", self.device));
        }
        let mut document = Document::new(self.conclusion()).picture(self.to_svg(), self.to_text());
        if self.allocations_cut > 0 {
            document = document.paragraph(format!(
                "The history was cut: it keeps the last {} freed blocks, so the first {} are not shown.",
                grouped(HISTORY_LIMIT as u64),
                counted(self.allocations_cut, "allocation")
            ));
        }
        document.paragraph(match self.failures.is_empty() {
            true => "`:peak` breaks the highest point down, and `:who` the present.",
            false => "`:why` explains the last failure.",
        })
    }
}
