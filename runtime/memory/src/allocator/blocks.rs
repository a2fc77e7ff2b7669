//! Segments as linked lists of blocks, and the pools that index the idle ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use crate::config::TieBreak;
use crate::segment::PoolKey;

pub(crate) type BlockId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Free,
    /// Part of an expandable range with no memory behind it.
    Unmapped,
    Allocated,
    /// Freed, but another stream's work may still touch it.
    AwaitingFree,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    pub address: u64,
    pub size: u64,
    pub requested: u64,
    pub state: State,
    pub pool: PoolKey,
    /// The start of the block's segment or range.
    pub base: u64,
    pub expandable: bool,
    /// Segments are numbered in the order of their creation.
    pub segment_number: u64,
    /// The number of searches that its pool had seen when the block was cached.
    pub cached_at: u64,
    pub prev: Option<BlockId>,
    pub next: Option<BlockId>,
}

impl Block {
    pub fn is_split(&self) -> bool {
        self.prev.is_some() || self.next.is_some()
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Free | State::Unmapped)
    }
}

#[derive(Debug, Default)]
struct Pool {
    /// By size, tie-breaker and address.
    free: BTreeSet<(u64, u64, u64, BlockId)>,
    unmapped: BTreeSet<(u64, BlockId)>,
}

/// All blocks of one allocator.
///
/// An idle block is *listed* in its pool between operations. Only an unlisted one may be changed.
#[derive(Debug, Default)]
pub(crate) struct Blocks {
    slots: Vec<Option<Block>>,
    vacant: Vec<BlockId>,
    pools: BTreeMap<PoolKey, Pool>,
    segments_made: u64,
    tie_break: TieBreak,
    /// Searches of the large and of the small pools, which is the clock that cached blocks age by.
    pub searches: [u64; 2],
    /// The unbooked change in the count and the bytes of free blocks in split segments, likewise.
    pub inactive_split: [(i64, i64); 2],
}

impl Blocks {
    /// Adds a segment as one unlisted block.
    pub fn add_segment(&mut self, address: u64, size: u64, pool: PoolKey, state: State) -> BlockId {
        self.segments_made += 1;
        self.store(Block {
            address,
            size,
            requested: 0,
            state,
            pool,
            base: address,
            expandable: state == State::Unmapped,
            segment_number: self.segments_made,
            cached_at: 0,
            prev: None,
            next: None,
        })
    }

    /// Forgets an unlisted block.
    pub fn remove(&mut self, id: BlockId) -> Block {
        self.vacant.push(id);
        self.slots[id].take().expect("a block is removed once")
    }

    /// Cuts an unlisted block after `size` bytes, and returns the rest, unlisted too.
    pub fn split(&mut self, id: BlockId, size: u64) -> Option<BlockId> {
        let block = self[id];
        if size >= block.size {
            return None;
        }
        let rest = self.store(Block {
            address: block.address + size,
            size: block.size - size,
            prev: Some(id),
            ..block
        });
        if let Some(next) = block.next {
            self[next].prev = Some(rest);
        }
        self[id].size = size;
        self[id].next = Some(rest);
        Some(rest)
    }

    /// Unlists the part of a listed block at `address`. What lies before and after stays listed.
    pub fn carve(&mut self, mut id: BlockId, address: u64, size: u64) -> BlockId {
        self.unlist(id);
        let lead = address - self[id].address;
        if lead > 0 {
            let front = id;
            id = self.split(front, lead).expect("the address lies in the block");
            self.list(front);
        }
        if let Some(rest) = self.split(id, size) {
            self.list(rest);
        }
        id
    }

    /// Gives an unlisted block an idle state, merges it with neighbours in that state, and lists it.
    pub fn settle(&mut self, mut id: BlockId, state: State) -> BlockId {
        self[id].state = state;
        if let Some(prev) = self[id].prev.filter(|&prev| self[prev].state == state) {
            self.unlist(prev);
            self.absorb_next(prev);
            id = prev;
        }
        if let Some(next) = self[id].next.filter(|&next| self[next].state == state) {
            self.unlist(next);
            self.absorb_next(id);
        }
        self.list(id);
        id
    }

    pub fn list(&mut self, id: BlockId) {
        self[id].cached_at = self.searches[usize::from(self[id].pool.small)];
        self.set_listed(id, true);
    }

    pub fn unlist(&mut self, id: BlockId) {
        self.set_listed(id, false);
    }

    /// The free blocks of a pool that hold at least `size` bytes, the best fit first.
    pub fn free_from(&self, pool: PoolKey, size: u64) -> impl DoubleEndedIterator<Item = BlockId> {
        let entries = self.pools.get(&pool).map(|pool| pool.free.range((size, 0, 0, 0)..));
        entries.into_iter().flatten().map(|entry| entry.3)
    }

    /// The unmapped blocks of a pool, by address.
    pub fn unmapped(&self, pool: PoolKey) -> impl Iterator<Item = BlockId> {
        self.pools.get(&pool).into_iter().flat_map(|pool| &pool.unmapped).map(|entry| entry.1)
    }

    /// All free blocks: the large pools first, each by stream, size and address.
    pub fn all_free(&self) -> Vec<BlockId> {
        self.pools.values().flat_map(|pool| &pool.free).map(|entry| entry.3).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Block> {
        self.slots.iter().flatten()
    }

    pub fn set_tie_break(&mut self, tie_break: TieBreak) {
        let free = self.all_free();
        free.iter().for_each(|&id| self.set_listed(id, false));
        self.tie_break = tie_break;
        free.iter().for_each(|&id| self.set_listed(id, true));
    }

    fn set_listed(&mut self, id: BlockId, listed: bool) {
        fn set<T: Ord>(members: &mut BTreeSet<T>, entry: T, listed: bool) {
            let changed = if listed { members.insert(entry) } else { members.remove(&entry) };
            debug_assert!(changed, "a block was listed or unlisted twice");
        }
        let block = self[id];
        let pool = self.pools.entry(block.pool).or_default();
        if block.state == State::Unmapped {
            return set(&mut pool.unmapped, (block.address, id), listed);
        }
        let tie = if self.tie_break == TieBreak::Age { block.segment_number } else { 0 };
        set(&mut pool.free, (block.size, tie, block.address, id), listed);
        if block.is_split() && !block.expandable {
            let sign = if listed { 1 } else { -1 };
            let (count, bytes) = &mut self.inactive_split[usize::from(block.pool.small)];
            *count += sign;
            *bytes += sign * block.size as i64;
        }
    }

    fn absorb_next(&mut self, id: BlockId) {
        let next = self.remove(self[id].next.expect("a neighbour to absorb"));
        self[id].size += next.size;
        self[id].next = next.next;
        if let Some(after) = next.next {
            self[after].prev = Some(id);
        }
    }

    fn store(&mut self, block: Block) -> BlockId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[id] = Some(block);
        id
    }
}

impl Index<BlockId> for Blocks {
    type Output = Block;

    fn index(&self, id: BlockId) -> &Block {
        self.slots[id].as_ref().expect("a block that still exists")
    }
}

impl IndexMut<BlockId> for Blocks {
    fn index_mut(&mut self, id: BlockId) -> &mut Block {
        self.slots[id].as_mut().expect("a block that still exists")
    }
}
