//! How the memory of each line changes: from step to step, or between two moments.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::replay::BEFORE_THE_RECORDING;
use crate::report::Table;
use crate::report::lines::{LineUse, MAX_ROWS, place, reminder};
use crate::units::{format_size, grouped};
use crate::{History, Role, Site};

/// A pile has grown so often, since the last step's results can stay until the next one's exist.
const LEAST_RISES_OF_A_PILE: usize = 2;
/// Batches of uneven sizes can rise a few times in a row.
const LEAST_RISES_OF_A_SIZE: usize = 6;

/// What one operation on one line has gained, or lost.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LineChange {
    /// The line, where it is known.
    pub site: Option<Site>,
    /// The operation, where it is known.
    pub operation: &'static str,
    /// The change in bytes.
    pub bytes: i64,
    /// The change in the number of blocks.
    pub blocks: i64,
}

/// What the steps of a trace have left behind.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct StepGrowth {
    /// The mean of what a step added.
    pub bytes_per_step: u64,
    /// All that they added.
    pub bytes: u64,
    /// What each line added in all, the most bytes first.
    pub lines: Vec<LineChange>,
}

fn ranked(mut lines: Vec<LineChange>) -> Vec<LineChange> {
    lines.retain(|line| line.bytes != 0);
    lines.sort_by_cached_key(|line| (Reverse(line.bytes.abs()), line.site.clone(), line.operation));
    lines
}

/// The changes from one moment to another, the largest first.
pub(super) fn between(before: &[LineUse], after: &[LineUse]) -> Vec<LineChange> {
    let mut changes = FxHashMap::<_, [i64; 2]>::default();
    for (sign, line) in before.iter().map(|it| (-1, it)).chain(after.iter().map(|it| (1, it))) {
        let change = changes.entry((line.site.as_ref(), line.operation)).or_default();
        *change = [change[0] + sign * line.blocks as i64, change[1] + sign * line.bytes as i64];
    }
    let change = |((site, operation), [blocks, bytes]): ((Option<&Site>, _), [i64; 2])| {
        LineChange { site: site.cloned(), operation, bytes, blocks }
    };
    ranked(changes.into_iter().map(change).collect())
}

/// The bytes that a line gains in a step, and its blocks and bytes in all, if it keeps setting
/// records. `changes` has those two for each step after the first in which any differ.
fn rise(changes: &BTreeMap<usize, [i64; 2]>, steps: usize) -> Option<(i64, [i64; 2])> {
    let of = |figure: usize, least: usize| {
        let (mut level, mut highest, mut rises, mut records) = (0, 0, 0, Vec::new());
        for (&step, change) in changes {
            level += change[figure];
            rises += usize::from(change[figure] > 0);
            records.extend((level > highest).then_some(step));
            highest = highest.max(level);
        }
        let (first, last) = (*records.first()?, *records.last()?);
        let pace = (last - first).div_ceil((records.len() - 1).max(1));
        // Noise sets few records. A buffer that is full, or is emptied now and then, has stopped.
        let goes_on = records.len() >= least.max(rises / 3) && steps - last <= pace.max(steps / 10);
        let sum = |at: usize| changes.range(first..=last).map(|change| change.1[at]).sum();
        // The first record can be that of a value which only waits for its successor.
        let each = |bytes: i64| (bytes - changes[&first][1]) / (last - first) as i64;
        goes_on.then(|| (each(sum(1)), [sum(0), sum(1)]))
    };
    of(0, LEAST_RISES_OF_A_PILE)
        .or_else(|| of(1, LEAST_RISES_OF_A_SIZE))
        .filter(|rise| rise.0 > 0 && rise.1[1] > 0)
}

impl StepGrowth {
    /// What the growing lines hold among `alive`. A pile can be far older than a trace that wrapped.
    pub(super) fn held_in(&self, alive: &[LineUse]) -> u64 {
        let growing =
            FxHashSet::from_iter(self.lines.iter().map(|line| (&line.site, line.operation)));
        let piles = alive.iter().filter(|line| growing.contains(&(&line.site, line.operation)));
        let results =
            piles.filter(|line| line.site.is_some() && !Role::NEEDED.contains(&line.role));
        results.map(|line| line.bytes).sum::<u64>().max(self.bytes)
    }

    /// Compares what was alive as each step made its last block, which is before the program cleans
    /// up. The first step makes state, and is left out.
    pub(super) fn new(history: &History, ends: &[u64]) -> Option<Self> {
        let mut changes = FxHashMap::<_, BTreeMap<usize, [i64; 2]>>::default();
        for life in &history.lives {
            let born = ends.partition_point(|&end| end <= life.block.serial);
            let gone =
                life.freed_at.map_or(ends.len(), |freed| ends.partition_point(|&end| end <= freed));
            if born < gone {
                // Padding would blur a trend.
                let (origin, bytes) =
                    (&life.block.origin, life.block.requested_size.next_multiple_of(512) as i64);
                let steps = changes.entry((origin.site.as_ref(), origin.operation)).or_default();
                for (step, sign) in
                    [(born, 1), (gone, -1)].into_iter().filter(|it| (1..ends.len()).contains(&it.0))
                {
                    let change = steps.entry(step).or_default();
                    *change = [change[0] + sign, change[1] + sign * bytes];
                }
            }
        }
        let earlier = changes.get(&(None, BEFORE_THE_RECORDING)).into_iter().flatten();
        let replaced = earlier
            .filter(|change| *change.0 > 1)
            .map(|change| change.1[1].unsigned_abs())
            .sum::<u64>();
        let (mut lines, mut bytes_per_step) = (Vec::new(), 0);
        for ((site, operation), changes) in changes {
            if let Some((each, [blocks, bytes])) = rise(&changes, ends.len()) {
                bytes_per_step += each as u64;
                lines.push(LineChange { site: site.cloned(), operation, bytes, blocks });
            }
        }
        let bytes = lines.iter().map(|line| line.bytes as u64).sum();
        // A full buffer seems to grow while it swaps blocks from before the trace for new ones.
        (bytes > 2 * replaced).then(|| Self { bytes_per_step, bytes, lines: ranked(lines) })
    }
}

fn sign(change: i64) -> &'static str {
    ["-", "", "+"][(change.signum() + 1) as usize]
}

pub(super) fn signed_size(change: i64) -> String {
    format!("{}{}", sign(change), format_size(change.unsigned_abs()))
}

/// `amount` is the title of the column of bytes.
pub(super) fn table(amount: &str, lines: &[LineChange]) -> Table {
    let mut table =
        Table::new(&[&format!(">{amount}"), ">tensors", "operation", "made at", "code"]);
    let count = |blocks: i64| format!("{}{}", sign(blocks), grouped(blocks.unsigned_abs()));
    let (shown, rest) = lines.split_at(lines.len().min(MAX_ROWS));
    for LineChange { site, operation, bytes, blocks } in shown {
        let site = site.as_ref();
        table.row([
            signed_size(*bytes),
            count(*blocks),
            (*operation).into(),
            place(site),
            reminder(site),
        ]);
    }
    if !rest.is_empty() {
        let (bytes, blocks) =
            (rest.iter().map(|it| it.bytes).sum(), rest.iter().map(|it| it.blocks).sum());
        table.row([signed_size(bytes), count(blocks), "all others".into()]);
    }
    table
}
