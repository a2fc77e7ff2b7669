//! Which lines' tensors pile up over the steps of a history. [`Trend`] judges each line.

use std::collections::{BTreeMap, BTreeSet};

use oomph_memory::{BEFORE_THE_RECORDING, Block, History, Moment, Origin, Role, Site};
use rustc_hash::FxHashMap;

use crate::analysis::change::{Change, LineChange};
use crate::analysis::evidence::Evidence;
use crate::analysis::lines::LineUse;
use crate::analysis::loops::Loop;
use crate::analysis::trend::{Measure, Observation, Trend};
use crate::analysis::{change, lines};

/// The allocator rounds every request up to this. Any further padding would blur a trend.
const BLOCK_GRAIN: u64 = 512;
/// A full buffer seems to grow while it swaps blocks from before a trace for new ones. So growth
/// has to be this many times what such blocks gave back.
const GROWTH_OVER_REPLACED: u64 = 2;
/// The rhythm of a failed request often is just the known steps, cut at another place. It is
/// another loop only where it shows this many times their growth.
const RHYTHM_OVER_KNOWN_STEPS: u64 = 2;
/// Growth that needs more steps than this to double what is alive is no concern.
const STEPS_TO_DOUBLE: u64 = 10_000;

/// A loop, and what grew over it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Steps {
    /// The loop, up to any failure.
    pub of_loop: Loop,
    /// What its steps added, if any line grows.
    pub growth: Option<StepGrowth>,
    /// What the growing lines held at a failure.
    pub left_behind: Option<Growth>,
}

/// What the steps of a history have added.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct StepGrowth {
    /// The mean of what a step added.
    pub bytes_per_step: u64,
    /// All that they added.
    pub bytes: u64,
    /// What each line added in all, the most bytes first.
    pub lines: Vec<LineChange>,
}

/// What earlier steps left behind.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// All of it.
    pub bytes: u64,
    /// The number of steps that added to it.
    pub steps: u64,
    /// The lines that made it, the most bytes first.
    pub lines: Vec<LineUse>,
}

impl StepGrowth {
    /// Whether it matters beside the bytes that are alive.
    pub(crate) fn is_serious(&self, alive_bytes: u64) -> bool {
        self.bytes_per_step >= alive_bytes / STEPS_TO_DOUBLE
    }
}

impl Steps {
    /// Tries each way to cut the history into steps, and keeps the one that shows the most growth.
    pub(crate) fn most_telling(evidence: &Evidence) -> Option<Self> {
        let history = evidence.history.as_deref()?;
        let loops = evidence.loops.as_ref()?;
        let (Some(request), Some(moment)) = (evidence.request(), &evidence.moment) else {
            return Self::most_growth(
                loops.iter().map(|known| Self::over(known.clone(), history, None)),
            );
        };

        let until_failure = |of_loop: Loop| Self::over(of_loop, history, Some(moment));
        let known =
            Self::most_growth(loops.iter().map(|known| until_failure(known.until(moment.time))));
        let known_bytes = known.as_ref().map_or(0, Self::left_behind_bytes);
        let by_rhythm = Loop::around(&request.origin, moment.time, history).map(until_failure);
        by_rhythm
            .filter(|rhythm| rhythm.left_behind_bytes() > RHYTHM_OVER_KNOWN_STEPS * known_bytes)
            .or(known)
    }

    fn most_growth(candidates: impl Iterator<Item = Self>) -> Option<Self> {
        candidates.max_by_key(|steps| {
            let added = steps.growth.as_ref().map(|growth| growth.bytes);
            (steps.left_behind_bytes(), added, steps.of_loop.ends.len())
        })
    }

    pub(crate) fn left_behind_bytes(&self) -> u64 {
        self.left_behind.as_ref().map_or(0, |left_behind| left_behind.bytes)
    }

    fn over(of_loop: Loop, history: &History, failed_at: Option<&Moment>) -> Self {
        let observation =
            if failed_at.is_some() { Observation::UntilFailure } else { Observation::Recorded };
        let rising = rising_lines(&of_loop, history, observation);
        if rising.is_empty() {
            return Self { of_loop, growth: None, left_behind: None };
        }
        let growth = StepGrowth {
            bytes_per_step: rising.iter().map(|rise| rise.bytes_per_step).sum(),
            bytes: rising.iter().map(|rise| rise.total.bytes as u64).sum(),
            lines: change::ranked(rising.iter().map(Rise::as_line_change).collect()),
        };
        let at_failure = |moment| Piles { rising: &rising, of_loop: &of_loop, moment, history };
        let left_behind = failed_at.and_then(|moment| at_failure(moment).left_behind());
        Self { of_loop, growth: Some(growth), left_behind }
    }
}

/// The blocks that one operation on one line makes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Line<'a> {
    site: Option<&'a Site>,
    operation: &'static str,
    /// Whether they are what training keeps anyway: parameters, gradients or an optimizer's state.
    is_state: bool,
}

impl<'a> Line<'a> {
    fn of(origin: &'a Origin) -> Self {
        let is_state = !matches!(origin.role, Role::Activation | Role::Other);
        Self { site: origin.site.as_ref(), operation: origin.operation, is_state }
    }
}

/// How a line's live blocks changed, for each step in which they did.
type Changes = BTreeMap<usize, Change>;

/// A line that grows.
struct Rise<'a> {
    line: Line<'a>,
    /// Whether its tensors get larger, and not more.
    swells: bool,
    /// The number of steps from its first new high to its last.
    steps: u64,
    bytes_per_step: u64,
    total: Change,
}

impl Rise<'_> {
    fn as_line_change(&self) -> LineChange {
        LineChange::new(self.line.site, self.line.operation, self.total)
    }
}

fn rising_lines<'a>(
    of_loop: &Loop,
    history: &'a History,
    observation: Observation,
) -> Vec<Rise<'a>> {
    let changes = changes_by_line(of_loop, history);
    let last_step = of_loop.ends.len().saturating_sub(1);
    let mut rising = Vec::new();
    let mut replaced_bytes = 0;
    for (line, changes) in changes {
        if line.site.is_none() && line.operation == BEFORE_THE_RECORDING {
            // The second step still lets go of what the one before the trace left.
            replaced_bytes +=
                changes.range(2..).map(|(_, change)| change.bytes.unsigned_abs()).sum::<u64>();
        }
        // A loop that builds a model has a rhythm too.
        if !(line.is_state && of_loop.is_rhythm()) {
            let mut found = rise(line, &changes, last_step, observation);
            // A pile that fails need not get as high as one that an earlier epoch let go of.
            if found.is_none() && observation == Observation::UntilFailure {
                found = rise(line, &since_last_release(&changes), last_step, observation);
            }
            rising.extend(found);
        }
    }
    let added_bytes: u64 = rising.iter().map(|rise| rise.total.bytes as u64).sum();
    if added_bytes > GROWTH_OVER_REPLACED * replaced_bytes { rising } else { Vec::new() }
}

/// The changes after the last step that freed at least half of what a line had gained.
fn since_last_release(changes: &Changes) -> Changes {
    let mut gained = 0;
    let mut first_step = 0;
    for (&step, change) in changes {
        if change.bytes < 0 && -change.bytes >= gained / 2 {
            first_step = step + 1;
        }
        gained += change.bytes;
    }
    changes.range(first_step..).map(|(&step, &change)| (step, change)).collect()
}

/// Compares what was alive as each step made its last block, which is before the program cleans up.
/// The first step makes state, so it is only the level to compare with.
fn changes_by_line<'a>(of_loop: &Loop, history: &'a History) -> FxHashMap<Line<'a>, Changes> {
    let mut lines = FxHashMap::<Line<'_>, Changes>::default();
    let steps = of_loop.ends.len();
    for lifetime in history.made_before(of_loop.ends.last().copied().unwrap_or(0)) {
        let made_in = of_loop.step_of(lifetime.block.serial);
        let freed_in = lifetime.freed_at.map_or(steps, |time| of_loop.step_of(time));
        if made_in == freed_in {
            continue;
        }
        let bytes = lifetime.block.requested_size.next_multiple_of(BLOCK_GRAIN) as i64;
        let changes = lines.entry(Line::of(&lifetime.block.origin)).or_default();
        if made_in > 0 {
            *changes.entry(made_in).or_default() += Change { blocks: 1, bytes };
        }
        if freed_in < steps {
            *changes.entry(freed_in).or_default() += Change { blocks: -1, bytes: -bytes };
        }
    }
    lines
}

/// A line grows if its tensors get more, or else if they get larger, as with `all = cat(all, new)`.
fn rise<'a>(
    line: Line<'a>,
    changes: &Changes,
    last_step: usize,
    observation: Observation,
) -> Option<Rise<'a>> {
    let trend_of = |figure: fn(&Change) -> i64| {
        let changes = changes.iter().map(|(&step, change)| (step, figure(change)));
        Trend::of_changes(changes, last_step, observation)
    };
    let count = trend_of(|change| change.blocks);
    let size = trend_of(|change| change.bytes);
    let count_measure = if line.is_state { Measure::CountOfState } else { Measure::Count };
    let swells = !count.is_growing(count_measure);
    if swells && !size.is_growing(Measure::Size) {
        return None;
    }
    let steps = if swells { size.rising_steps()? } else { count.rising_steps()? };

    let mut total = Change::default();
    for (_, &change) in changes.range(steps.clone()) {
        total += change;
    }
    // The first new high can be that of a value which only waits for its successor.
    let after_first = total.bytes - changes[steps.start()].bytes;
    let bytes_per_step = after_first / (steps.end() - steps.start()) as i64;
    if bytes_per_step <= 0 || total.bytes <= 0 {
        return None;
    }
    Some(Rise {
        line,
        swells,
        steps: steps.count() as u64,
        bytes_per_step: bytes_per_step as u64,
        total,
    })
}

/// The growing lines at a failure.
struct Piles<'a> {
    rising: &'a [Rise<'a>],
    of_loop: &'a Loop,
    moment: &'a Moment,
    history: &'a History,
}

impl Piles<'_> {
    /// What the lines hold from earlier steps. That can be far older than a history that wrapped.
    fn left_behind(&self) -> Option<Growth> {
        let mut alive_by_line = FxHashMap::<Line<'_>, Vec<&Block>>::default();
        for block in self.moment.blocks() {
            alive_by_line.entry(Line::of(&block.origin)).or_default().push(block);
        }

        let mut left_behind = Growth { bytes: 0, steps: 0, lines: Vec::new() };
        let mut located = Vec::new();
        let mut largest_pile = 0;
        for rise in self.rising {
            let mut pile = alive_by_line.remove(&rise.line).unwrap_or_default();
            pile.retain(|block| self.is_from_an_earlier_step(block, rise));
            let mut bytes: u64 = pile.iter().map(|block| block.size).sum();
            if rise.line.site.is_some() {
                located.extend(&pile);
            } else {
                // Blocks without a line are all alike, so of those only the measured rise counts.
                bytes = bytes.min(rise.total.bytes as u64);
            }
            left_behind.bytes += bytes;
            if bytes > largest_pile {
                largest_pile = bytes;
                left_behind.steps = self.steps_that_added(&pile, rise);
            }
        }
        located.sort_by_key(|block: &&Block| block.serial);
        left_behind.lines = lines::by_line(located.into_iter());
        (left_behind.bytes > 0).then_some(left_behind)
    }

    fn is_from_an_earlier_step(&self, block: &Block, rise: &Rise<'_>) -> bool {
        match self.of_loop.ends[..] {
            // A rhythm's last round ends at the failure. A swelling tensor that is younger than a
            // whole round is only this step's larger batch.
            [.., round_start, _] if rise.swells && self.of_loop.is_rhythm() => {
                block.serial <= round_start
            }
            _ => self.of_loop.step_of(block.serial) < self.of_loop.ends.len(),
        }
    }

    /// How many steps added to a line's pile.
    fn steps_that_added(&self, pile: &[&Block], rise: &Rise<'_>) -> u64 {
        let steps_for = |bytes: u64| bytes / rise.bytes_per_step;
        let is_cut = self.history.complete_from > 0;
        if rise.swells {
            // Where the history lacks the start, a swelling tensor can be dated only by its pace.
            let bytes = pile.iter().map(|block| block.requested_size).sum();
            return if is_cut { steps_for(bytes).max(1) } else { rise.steps + 1 };
        }
        let mut steps = BTreeSet::new();
        let mut undated_bytes = 0;
        for block in pile {
            let step = self.of_loop.step_of(block.serial);
            steps.insert(step);
            if step == 0 && block.serial < self.history.complete_from {
                undated_bytes += block.requested_size;
            }
        }
        // The undated blocks have been counted as one step already.
        steps.len() as u64 + steps_for(undated_bytes).saturating_sub(1)
    }
}
