//! Memory over time, stacked by role.

mod draw;

use std::collections::BTreeMap;

use oomph_memory::units::{counted, format_size, grouped};
use oomph_memory::{HISTORY_LIMIT, History, Mark, Role, Site, TimedMark};

use crate::render::document::Document;
use crate::words::report::Report;

const MOST_POINTS: u64 = 260;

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
    for life in &history.lifetimes {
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
        for life in &history.lifetimes {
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
            let made =
                history.made_before(time + 1).last().filter(|made| made.block.serial == time);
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
        let failures = history.marks.iter().filter_map(|&TimedMark { time, mark }| match mark {
            Mark::Failure(bytes) if time > start || start == 0 => Some((time, bytes)),
            _ => None,
        });
        Self {
            device: history.device.clone(),
            capacity_bytes: history.driver.room(history.reserved),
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

    fn most(&self, figure: fn(&TimelinePoint) -> u64) -> u64 {
        self.points.iter().map(figure).max().unwrap_or(0)
    }

    fn conclusion(&self) -> String {
        let peak = self.most(|point| point.allocated);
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
}

impl Report for Timeline {
    fn document(&self) -> Document {
        if self.points.len() == 1 && self.failures.is_empty() && self.now().allocated == 0 {
            return Document::new(format!("Nothing has been allocated on {}.", self.device));
        }
        let mut document = self.draw(Document::new(self.conclusion()));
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
