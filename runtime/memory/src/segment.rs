//! Segments and their blocks, as a snapshot shows them.

use std::sync::{Arc, LazyLock};

use crate::origin::Origin;
use crate::units::format_size;

/// Blocks only ever serve requests of their own pool. The field order is the order of release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolKey {
    /// A CUDA graph's private pool, or (0, 0).
    pub private: (u64, u64),
    /// Whether it serves requests of up to 1 MiB.
    pub small: bool,
    /// The stream whose requests it serves.
    pub stream: u64,
}

/// Memory from the driver, cut into blocks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment {
    /// Where it starts.
    pub address: u64,
    /// Its size.
    pub size: u64,
    /// The stream whose requests it serves.
    pub stream: u64,
    /// Whether it serves requests of up to 1 MiB.
    pub is_small: bool,
    /// Whether it is a mapped run of an expandable range.
    pub is_expandable: bool,
    /// The CUDA graph pool that owns it, or (0, 0).
    pub private_pool: (u64, u64),
    /// Its blocks, by address.
    pub blocks: Vec<Block>,
}

impl Segment {
    /// A segment with no blocks yet.
    pub fn new(address: u64, size: u64, pool: PoolKey, is_expandable: bool) -> Self {
        let PoolKey { private: private_pool, small: is_small, stream } = pool;
        Self { address, size, stream, is_small, is_expandable, private_pool, blocks: Vec::new() }
    }

    /// The pool that it belongs to.
    pub fn pool(&self) -> PoolKey {
        PoolKey { private: self.private_pool, small: self.is_small, stream: self.stream }
    }

    /// Fills the gaps between its blocks with free ones.
    pub fn add_free_blocks(&mut self) {
        let (mut blocks, mut end) = (Vec::new(), self.address);
        let gap = |from: u64, to: u64| {
            (from < to).then(|| Block::new(from, to - from, 0, BlockState::Free))
        };
        for block in self.blocks.drain(..) {
            blocks.extend(gap(end, block.address));
            end = block.address + block.size;
            blocks.push(block);
        }
        blocks.extend(gap(end, self.address + self.size));
        self.blocks = blocks;
    }

    /// The bytes in its free blocks.
    pub fn cached_bytes(&self) -> u64 {
        let free = self.blocks.iter().filter(|block| block.state == BlockState::Free);
        free.map(|block| block.size).sum()
    }

    /// The blocks that are not free.
    pub fn occupied(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| block.state != BlockState::Free)
    }
}

/// A piece of a segment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Block {
    /// Where it starts.
    pub address: u64,
    /// Its size, padding included.
    pub size: u64,
    /// The bytes that were asked for, or 0 for a free block.
    pub requested_size: u64,
    /// Whether it is in use.
    pub state: BlockState,
    /// Its place in the order of allocation, where that is known.
    pub serial: u64,
    /// Who asked for it, as far as that is known.
    pub origin: Arc<Origin>,
}

impl Block {
    /// A block of unknown origin.
    pub fn new(address: u64, size: u64, requested_size: u64, state: BlockState) -> Self {
        static UNKNOWN: LazyLock<Arc<Origin>> = LazyLock::new(Arc::default);
        Self { address, size, requested_size, state, serial: 0, origin: UNKNOWN.clone() }
    }

    /// Its tensor's type and shape, or its size where those were not recorded.
    pub fn tensor(&self) -> String {
        match self.origin.dtype {
            "" => format_size(self.requested_size),
            _ => self.origin.tensor(),
        }
    }
}

/// Whether a block is in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockState {
    /// Cached for reuse.
    Free,
    /// Held by a tensor.
    Allocated,
    /// Freed, but another stream may still use it.
    AwaitingFree,
}
