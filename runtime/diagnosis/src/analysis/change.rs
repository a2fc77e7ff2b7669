//! How the memory of each line differs between two moments.

use std::cmp::Reverse;
use std::ops::AddAssign;

use oomph_memory::Site;
use rustc_hash::FxHashMap;

use crate::analysis::lines::LineUse;

/// A gain of live blocks, or a loss.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Change {
    pub blocks: i64,
    pub bytes: i64,
}

impl AddAssign for Change {
    fn add_assign(&mut self, other: Self) {
        self.blocks += other.blocks;
        self.bytes += other.bytes;
    }
}

/// What one operation on one line has gained, or lost.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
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

impl LineChange {
    pub(crate) fn new(site: Option<&Site>, operation: &'static str, change: Change) -> Self {
        Self { site: site.cloned(), operation, bytes: change.bytes, blocks: change.blocks }
    }
}

/// Leaves out the lines that are unchanged, and puts the largest change first.
pub(crate) fn ranked(mut lines: Vec<LineChange>) -> Vec<LineChange> {
    lines.retain(|line| line.bytes != 0);
    lines.sort_by_cached_key(|line| (Reverse(line.bytes.abs()), line.site.clone(), line.operation));
    lines
}

/// The changes from one moment to another, the largest first.
pub(crate) fn between(before: &[LineUse], after: &[LineUse]) -> Vec<LineChange> {
    let mut changes = FxHashMap::<(Option<&Site>, &'static str), Change>::default();
    for (lines, sign) in [(before, -1), (after, 1)] {
        for line in lines {
            *changes.entry((line.site.as_ref(), line.operation)).or_default() +=
                Change { blocks: sign * line.blocks as i64, bytes: sign * line.bytes as i64 };
        }
    }
    let lines = changes.into_iter();
    ranked(
        lines.map(|((site, operation), change)| LineChange::new(site, operation, change)).collect(),
    )
}
