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
    /// The type and shape of the largest tensor among them, or its size where those are unknown.
    pub largest: String,
    /// The number of blocks.
    pub blocks: u64,
    /// Their bytes, padding included.
    pub bytes: u64,
}

pub(crate) type LineKey = (Option<Site>, &'static str, Role);

impl LineUse {
    pub(crate) fn key(&self) -> LineKey {
        (self.site.clone(), self.operation, self.role)
    }
}

/// Groups blocks, the most bytes first.
pub(crate) fn by_line<'a>(blocks: impl Iterator<Item = &'a Block>) -> Vec<LineUse> {
    let mut groups = FxHashMap::<_, (&Block, u64, u64)>::default();
    for block in blocks {
        let key = (block.origin.site.as_ref(), block.origin.operation, block.origin.role);
        let (largest, count, bytes) = groups.entry(key).or_insert((block, 0, 0));
        if block.requested_size > largest.requested_size {
            *largest = block;
        }
        *count += 1;
        *bytes += block.size;
    }
    let mut lines: Vec<_> = (groups.into_iter())
        .map(|((site, operation, role), (largest, blocks, bytes))| LineUse {
            site: site.cloned(),
            operation,
            role,
            largest: largest.tensor(),
            blocks,
            bytes,
        })
        .collect();
    lines.sort_by_cached_key(|line| (Reverse(line.bytes), line.key()));
    lines
}
