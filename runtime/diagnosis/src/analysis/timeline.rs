//! Memory over time, by role.

use std::collections::BTreeMap;
use std::ops::Range;

use oomph_memory::{History, Mark, Role, Site};

use crate::analysis::language::Language;
use crate::analysis::step_levels::{StepLevels, StepTrend};

/// A longer history is cut into this many stretches, each of which gives one point.
const MAX_STRETCHES: u64 = 260;

/// The answer of `:timeline`. Its time is counted in allocations.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Timeline {
    /// The device's name.
    pub device: String,
    /// The bytes that the card leaves for the allocator.
    pub capacity_bytes: u64,
    /// The fullest moment in each of some equal stretches of time, and then the present.
    pub points: Vec<TimelinePoint>,
    /// The times at which steps ended, in any loop.
    pub steps: Vec<u64>,
    /// Those of them at which a step of training ended: one with a backward pass or an optimizer.
    pub training_steps: Vec<u64>,
    /// The times of failed requests, each with its bytes.
    pub failures: Vec<(u64, u64)>,
    /// How many earlier allocations are missing, because the history is bounded.
    pub allocations_cut: u64,
    /// The time at which the timeline begins.
    #[serde(skip)]
    start: u64,
    /// What the steps did to the memory.
    #[serde(skip)]
    pub(crate) trend: StepTrend,
    #[serde(skip)]
    pub(crate) language: Language,
}

/// One moment of a [`Timeline`].
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct TimelinePoint {
    /// The number of blocks that were made before the moment.
    pub time: u64,
    /// The bytes in live blocks.
    pub allocated: u64,
    /// The bytes taken from the driver.
    pub reserved: u64,
    /// Allocated bytes by what they are used for.
    pub roles: BTreeMap<Role, u64>,
    /// The operation that was allocating, unless this is the present.
    pub operation: Option<&'static str>,
    /// That operation's line.
    pub site: Option<Site>,
}

impl Timeline {
    /// The history from the time `since` on.
    pub fn new(history: &History, since: u64) -> Self {
        let start = since.max(history.complete_from).min(history.now);
        let levels = Levels::new(history, start);
        let mut times = levels.fullest_times();
        times.push(history.now);

        let steps = StepLevels::new(history, start);
        Self {
            device: history.device.clone(),
            capacity_bytes: history.driver.room(history.reserved),
            points: times.into_iter().map(|time| levels.point_at(time)).collect(),
            steps: steps.ends(),
            training_steps: steps.ends_of_training(),
            trend: steps.trend(|times| levels.highest_in(times)),
            failures: failures_after(start, history),
            allocations_cut: if start > since { start } else { 0 },
            start,
            language: Language::Rust,
        }
    }

    /// The same for a reader of this language.
    #[doc(hidden)]
    pub fn in_language(self, language: Language) -> Self {
        Self { language, ..self }
    }

    pub(crate) fn now(&self) -> &TimelinePoint {
        self.points.last().expect("the present is always there")
    }

    /// The number of allocations from the timeline's start to a time.
    pub(crate) fn elapsed_at(&self, time: u64) -> u64 {
        time - self.start
    }

    /// The number of allocations that the timeline covers.
    pub(crate) fn duration(&self) -> u64 {
        self.elapsed_at(self.now().time)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.points.len() == 1 && self.failures.is_empty() && self.now().allocated == 0
    }

    pub(crate) fn peak_allocated(&self) -> u64 {
        fullest(&self.points).allocated
    }

    pub(crate) fn peak_reserved(&self) -> u64 {
        self.points.iter().map(|point| point.reserved).max().unwrap_or(0)
    }

    /// The roles that have bytes at any point, in the order of reports.
    pub(crate) fn roles(&self) -> Vec<Role> {
        let is_used = |role: &Role| self.points.iter().any(|point| point.roles.contains_key(role));
        Role::ALL.iter().copied().filter(is_used).collect()
    }

    /// The steps that a reader counts: those of training, if there are any.
    #[doc(hidden)]
    pub fn numbered_steps(&self) -> &[u64] {
        if self.training_steps.is_empty() { &self.steps } else { &self.training_steps }
    }
}

impl TimelinePoint {
    /// The bytes of a role, and of all that come before it in the order of reports.
    pub(crate) fn bytes_up_to(&self, role: Role) -> u64 {
        self.roles.range(..=role).map(|(_, bytes)| bytes).sum()
    }
}

/// The point with the most allocated bytes, of at least one point.
pub(crate) fn fullest(points: &[TimelinePoint]) -> &TimelinePoint {
    points.iter().max_by_key(|point| point.allocated).expect("there is a point")
}

/// Bytes, or changes in bytes, indexed by role.
type RoleBytes = [i64; Role::ALL.len()];

/// The live bytes of each role at every time from `start` to the present.
struct Levels<'a> {
    history: &'a History,
    start: u64,
    /// Indexed by the time since `start`.
    bytes: Vec<RoleBytes>,
}

impl<'a> Levels<'a> {
    fn new(history: &'a History, start: u64) -> Self {
        let index_of = |time: u64| time.saturating_sub(start) as usize;
        let mut bytes = vec![RoleBytes::default(); index_of(history.now) + 1];

        // Each entry first gets the changes at its time, and then their running total.
        for lifetime in &history.lifetimes {
            let role = lifetime.block.origin.role as usize;
            let size = lifetime.block.size as i64;
            bytes[index_of(lifetime.block.serial)][role] += size;
            if let Some(freed_at) = lifetime.freed_at {
                bytes[index_of(freed_at)][role] -= size;
            }
        }
        let mut total = RoleBytes::default();
        for entry in &mut bytes {
            for role in 0..total.len() {
                total[role] += entry[role];
            }
            *entry = total;
        }
        Self { history, start, bytes }
    }

    fn at(&self, time: u64) -> &RoleBytes {
        &self.bytes[(time - self.start) as usize]
    }

    fn allocated_at(&self, time: u64) -> u64 {
        self.at(time).iter().sum::<i64>() as u64
    }

    fn highest_in(&self, times: Range<u64>) -> u64 {
        times.map(|time| self.allocated_at(time)).max().unwrap_or(0)
    }

    /// Cuts the past into equal stretches, and finds the fullest moment of each.
    fn fullest_times(&self) -> Vec<u64> {
        let duration = self.history.now - self.start;
        let stretches = duration.min(MAX_STRETCHES);
        let start_of = |stretch: u64| self.start + duration * stretch / stretches;
        let fullest_time = |stretch: u64| {
            (start_of(stretch)..start_of(stretch + 1)).max_by_key(|&time| self.allocated_at(time))
        };
        (0..stretches).filter_map(fullest_time).collect()
    }

    fn point_at(&self, time: u64) -> TimelinePoint {
        let mut roles = BTreeMap::new();
        for (&role, &bytes) in Role::ALL.iter().zip(self.at(time)) {
            if bytes != 0 {
                roles.insert(role, bytes as u64);
            }
        }
        let newest = self.history.made_before(time + 1).last();
        let made_then = newest.filter(|lifetime| lifetime.block.serial == time);
        let origin = made_then.map(|lifetime| &lifetime.block.origin);
        TimelinePoint {
            time,
            allocated: self.allocated_at(time),
            reserved: made_then.map_or(self.history.reserved, |lifetime| lifetime.reserved),
            roles,
            operation: origin.map(|origin| origin.operation),
            site: origin.and_then(|origin| origin.site.clone()),
        }
    }
}

/// The time and the bytes of each failed request. From the very start, none is left out.
fn failures_after(start: u64, history: &History) -> Vec<(u64, u64)> {
    let mut failures = Vec::new();
    for timed in history.marks.iter().filter(|timed| start == 0 || timed.time > start) {
        if let Mark::Failure(bytes) = timed.mark {
            failures.push((timed.time, bytes));
        }
    }
    failures
}
