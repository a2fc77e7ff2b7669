//! Blocks grouped by the line and the operation that made them.

use std::cmp::Reverse;

use oomph_memory::{Block, Role, Site};
use rustc_hash::FxHashMap;

/// The live blocks that one operation on one line made.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LineUse {
    /// The line, where it is known.
    pub site: Option<Site>,
    /// The operation.
    pub operation: &'static str,
    /// What the blocks are used for.
    pub role: Role,
    /// The type and shape of the largest tensor among the blocks,
    /// or its size where those are unknown.
    pub largest: String,
    /// The number of blocks.
    pub blocks: u64,
    /// The blocks' bytes, padding included.
    pub bytes: u64,
}

/// The line, the operation and the role, which together tell one [`LineUse`] from another.
pub(crate) type LineKey = (Option<Site>, &'static str, Role);

impl LineUse {
    pub(crate) fn key(&self) -> LineKey {
        (self.site.clone(), self.operation, self.role)
    }
}

/// The blocks with one key that have been seen so far.
struct Group<'a> {
    largest: &'a Block,
    blocks: u64,
    bytes: u64,
}

impl Group<'_> {
    fn into_line(self) -> LineUse {
        let origin = &self.largest.origin;
        LineUse {
            site: origin.site.clone(),
            operation: origin.operation,
            role: origin.role,
            largest: self.largest.tensor(),
            blocks: self.blocks,
            bytes: self.bytes,
        }
    }
}

/// Groups blocks, the most bytes first.
pub(crate) fn by_line<'a>(blocks: impl Iterator<Item = &'a Block>) -> Vec<LineUse> {
    let mut groups = FxHashMap::default();
    for block in blocks {
        let key = (block.origin.site.as_ref(), block.origin.operation, block.origin.role);
        let group = groups.entry(key).or_insert(Group { largest: block, blocks: 0, bytes: 0 });
        if block.requested_size > group.largest.requested_size {
            group.largest = block;
        }
        group.blocks += 1;
        group.bytes += block.size;
    }

    let mut lines: Vec<LineUse> = groups.into_values().map(Group::into_line).collect();
    lines.sort_by_cached_key(|line| (Reverse(line.bytes), line.key()));
    lines
}

pub(crate) fn total_bytes(lines: &[LineUse]) -> u64 {
    lines.iter().map(|line| line.bytes).sum()
}

pub(crate) fn total_blocks(lines: &[LineUse]) -> u64 {
    lines.iter().map(|line| line.blocks).sum()
}
