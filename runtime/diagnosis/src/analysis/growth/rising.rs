//! Which lines' tensors grow over the steps of a loop. [`Trend`] judges each line.

use std::collections::BTreeMap;

use oomph_memory::{BEFORE_THE_RECORDING, History, Origin, Role, Site};
use rustc_hash::FxHashMap;

use crate::analysis::change::{Change, LineChange};
use crate::analysis::loops::Loop;
use crate::analysis::trend::{Measure, Observation, Trend};

/// The allocator rounds every request up to this. Any further padding would blur a trend.
const BLOCK_GRAIN: u64 = 512;
/// A full buffer seems to grow while it swaps blocks from before a trace for new ones. So growth
/// has to be this many times what such blocks gave back.
const GROWTH_OVER_REPLACED: u64 = 2;

/// The blocks that one operation on one line makes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Line<'a> {
    pub site: Option<&'a Site>,
    pub operation: &'static str,
    /// Whether they are what training keeps anyway: parameters, gradients or an optimizer's state.
    pub is_state: bool,
}

impl<'a> Line<'a> {
    pub fn of(origin: &'a Origin) -> Self {
        let is_state = !matches!(origin.role, Role::Activation | Role::Other);
        Self { site: origin.site.as_ref(), operation: origin.operation, is_state }
    }
}

/// How a line's live blocks changed, for each step in which they did.
type Changes = BTreeMap<usize, Change>;

/// A line that grows.
pub(super) struct Rise<'a> {
    pub line: Line<'a>,
    /// Whether its tensors get larger, and not more.
    pub swells: bool,
    /// The number of steps from its first new high to its last.
    pub steps: u64,
    pub bytes_per_step: u64,
    pub total: Change,
}

impl Rise<'_> {
    pub fn as_line_change(&self) -> LineChange {
        LineChange::new(self.line.site, self.line.operation, self.total)
    }
}

/// The lines that grow over a loop.
pub(super) fn rising_lines<'a>(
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
