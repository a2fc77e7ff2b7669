//! Segments as linked lists of blocks, and the pools that index the idle ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut, Range};

use crate::config::TieBreak;
use crate::segment::PoolKey;
use crate::sizes::SizeClass;

/// A block's index in [`Blocks`]. It is used again once the block has been merged or removed.
pub(crate) type BlockId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// Cached for reuse.
    Free,
    /// Part of an expandable range with no memory behind it.
    Unmapped,
    /// Handed out.
    Allocated,
    /// Freed, but another stream's work may still touch it.
    AwaitingFree,
}

/// A piece of a segment or of an expandable range, linked to its neighbours there.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    pub address: u64,
    pub size: u64,
    /// The bytes that were asked for, while the block is in use.
    pub requested: u64,
    pub state: State,
    pub pool: PoolKey,
    /// The start of the block's segment or range.
    pub base: u64,
    pub expandable: bool,
    /// The unit in which the driver takes it back: a page of its range, or its whole segment.
    pub page: u64,
    /// When the block's segment was made, on the clock [`Blocks::births`].
    pub segment_birth: u64,
    /// When PyTorch would have made the object that stands for the block, on the same clock.
    pub birth: u64,
    /// The number of searches that its pool had seen when the block was cached.
    pub cached_at: u64,
    pub prev: Option<BlockId>,
    pub next: Option<BlockId>,
}

impl Block {
    /// Whether the block shares its segment with another.
    pub fn is_split(&self) -> bool {
        self.prev.is_some() || self.next.is_some()
    }

    /// The addresses of the pages that lie wholly within it. The range can end before it starts.
    pub fn whole_pages(&self) -> Range<u64> {
        let offset = self.address - self.base;
        let start = offset.next_multiple_of(self.page);
        let end = (offset + self.size) / self.page * self.page;
        self.base + start..self.base + end
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Free | State::Unmapped)
    }
}

/// A free block in its pool. The order of the fields makes the first that fits the best fit.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct FreeEntry {
    size: u64,
    /// A time of birth where age breaks ties, and otherwise 0.
    tie_breaker: u64,
    address: u64,
    id: BlockId,
}

/// Which piece of a block that is cut keeps the block's age. The other pieces are new.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Heir {
    /// The piece that is cut out, as with pages that are mapped or unmapped.
    Part,
    /// What is left after it, as with a request.
    Rest,
}

/// The idle blocks of one pool.
#[derive(Debug, Default)]
struct Pool {
    free: BTreeSet<FreeEntry>,
    /// The address and the id of each unmapped block.
    unmapped: BTreeSet<(u64, BlockId)>,
    /// The size of the smallest segment or page that the pool has had.
    smallest_piece: Option<u64>,
}

/// A change in the free blocks that share a segment, which PyTorch calls "inactive split".
#[derive(Debug, Default)]
pub(crate) struct InactiveSplitChange {
    pub blocks: i64,
    pub bytes: i64,
}

/// What all pools of one size class count together.
#[derive(Debug, Default)]
struct ClassCounts {
    /// The searches so far. This is the clock by which cached blocks age.
    searches: u64,
    /// The change that the statistics do not have yet.
    inactive_split: InactiveSplitChange,
}

/// All blocks of one allocator.
///
/// An idle block is *listed* in its pool between operations. Only an unlisted one may be changed.
#[derive(Debug, Default)]
pub(crate) struct Blocks {
    slots: Vec<Option<Block>>,
    vacant: Vec<BlockId>,
    pools: BTreeMap<PoolKey, Pool>,
    /// Counts the segments and the blocks that have been made.
    births: u64,
    tie_break: TieBreak,
    /// Indexed by [`SizeClass`].
    counts: [ClassCounts; 2],
}

impl Blocks {
    /// Adds a segment as one unlisted free block. With a page size, it is an unmapped range.
    pub fn add_segment(
        &mut self,
        address: u64,
        size: u64,
        pool: PoolKey,
        page: Option<u64>,
    ) -> BlockId {
        let birth = self.next_birth();
        let piece = page.unwrap_or(size);
        let smallest_piece = &mut self.pools.entry(pool).or_default().smallest_piece;
        *smallest_piece = Some(smallest_piece.map_or(piece, |smallest| smallest.min(piece)));
        self.store(Block {
            address,
            size,
            requested: 0,
            state: if page.is_some() { State::Unmapped } else { State::Free },
            pool,
            base: address,
            expandable: page.is_some(),
            page: piece,
            segment_birth: birth,
            birth,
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
    pub fn carve(&mut self, mut id: BlockId, address: u64, size: u64, heir: Heir) -> BlockId {
        self.unlist(id);
        let lead = address - self[id].address;
        if lead > 0 {
            let front = id;
            id = self.split(front, lead).expect("the address lies in the block");
            self[front].birth = self.next_birth();
            self.list(front);
        }
        if let Some(rest) = self.split(id, size) {
            let new_piece = if heir == Heir::Rest { id } else { rest };
            self[new_piece].birth = self.next_birth();
            self.list(rest);
        }
        id
    }

    /// Gives an unlisted block an idle state, merges it with neighbours in that state,
    /// and lists it. The merged block keeps this one's age.
    pub fn settle(&mut self, mut id: BlockId, state: State) -> BlockId {
        self[id].state = state;
        if let Some(prev) = self[id].prev.filter(|&prev| self[prev].state == state) {
            self.unlist(prev);
            self[prev].birth = self[id].birth;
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

    /// Makes an idle block available in its pool. Its age starts now.
    pub fn list(&mut self, id: BlockId) {
        let block = self[id];
        self[id].cached_at = self.counts[block.pool.size_class as usize].searches;
        let entry = self.free_entry(id);
        let pool = self.pools.entry(block.pool).or_default();
        if block.state == State::Unmapped {
            pool.unmapped.insert((block.address, id));
        } else {
            let is_new = pool.free.insert(entry);
            debug_assert!(is_new, "a block was listed twice");
            self.note_inactive_split(&block, 1);
        }
    }

    /// Takes an idle block out of its pool, so that it can be changed.
    pub fn unlist(&mut self, id: BlockId) {
        let block = self[id];
        let entry = self.free_entry(id);
        let pool = self.pools.entry(block.pool).or_default();
        if block.state == State::Unmapped {
            pool.unmapped.remove(&(block.address, id));
        } else {
            let was_listed = pool.free.remove(&entry);
            debug_assert!(was_listed, "a block was unlisted twice");
            self.note_inactive_split(&block, -1);
        }
    }

    /// The free blocks of a pool that hold at least `size` bytes, the best fit first.
    pub fn free_from(&self, pool: PoolKey, size: u64) -> impl Iterator<Item = BlockId> {
        let smallest = FreeEntry { size, ..FreeEntry::default() };
        let entries = self.pools.get(&pool).map(|pool| pool.free.range(smallest..));
        entries.into_iter().flatten().map(|entry| entry.id)
    }

    /// The unmapped blocks of a pool, by address.
    pub fn unmapped(&self, pool: PoolKey) -> impl Iterator<Item = BlockId> {
        self.pools.get(&pool).into_iter().flat_map(|pool| &pool.unmapped).map(|&(_, id)| id)
    }

    /// The free blocks that are large enough to be a segment or to hold a page: the large pools
    /// first, each in the order of the best fit.
    ///
    /// A full card asks for these at every retry, so the many small holes are never looked at.
    pub fn release_candidates(&self) -> Vec<BlockId> {
        let pools = self.pools.iter();
        pools
            .flat_map(|(&key, pool)| self.free_from(key, pool.smallest_piece.unwrap_or(0)))
            .collect()
    }

    /// All blocks, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &Block> {
        self.slots.iter().flatten()
    }

    /// Changes the order among free blocks of one size.
    pub fn set_tie_break(&mut self, tie_break: TieBreak) {
        self.tie_break = tie_break;
        self.sort_pools();
    }

    /// How many times of birth have been given out. They count from 0.
    pub fn births(&self) -> u64 {
        self.births
    }

    /// Gives everything that was born at the time `t` the time `new_births[t]`.
    pub fn change_births(&mut self, new_births: &[u64]) {
        for block in self.slots.iter_mut().flatten() {
            block.birth = new_births[block.birth as usize];
            block.segment_birth = new_births[block.segment_birth as usize];
        }
        self.sort_pools();
    }

    /// What decides a tie for a block. The least wins, and then the lowest address.
    pub fn tie_breaker(&self, id: BlockId) -> u64 {
        match self.tie_break {
            TieBreak::Address => 0,
            TieBreak::Age => self[id].segment_birth,
            TieBreak::BlockAge => self[id].birth,
        }
    }

    fn next_birth(&mut self) -> u64 {
        self.births += 1;
        self.births - 1
    }

    fn sort_pools(&mut self) {
        let mut pools = std::mem::take(&mut self.pools);
        for pool in pools.values_mut() {
            pool.free = pool.free.iter().map(|entry| self.free_entry(entry.id)).collect();
        }
        self.pools = pools;
    }

    /// Notes a search, which makes every cached block of its class one older.
    pub fn count_search(&mut self, class: SizeClass) {
        self.counts[class as usize].searches += 1;
    }

    /// How many searches a free block has been cached for.
    pub fn age(&self, id: BlockId) -> u64 {
        let block = &self[id];
        self.counts[block.pool.size_class as usize].searches - block.cached_at
    }

    /// Returns the change since the last call.
    pub fn take_inactive_split(&mut self, class: SizeClass) -> InactiveSplitChange {
        std::mem::take(&mut self.counts[class as usize].inactive_split)
    }

    /// Notes that a free block has been listed (`sign` is 1) or unlisted (-1).
    fn note_inactive_split(&mut self, block: &Block, sign: i64) {
        if block.is_split() && !block.expandable {
            let change = &mut self.counts[block.pool.size_class as usize].inactive_split;
            change.blocks += sign;
            change.bytes += sign * block.size as i64;
        }
    }

    fn free_entry(&self, id: BlockId) -> FreeEntry {
        let block = &self[id];
        let tie_breaker = self.tie_breaker(id);
        FreeEntry { size: block.size, tie_breaker, address: block.address, id }
    }

    /// Merges a block with the one after it. Both are unlisted.
    fn absorb_next(&mut self, id: BlockId) {
        let next = self.remove(self[id].next.expect("a neighbour to absorb"));
        self[id].size += next.size;
        self[id].next = next.next;
        if let Some(after) = next.next {
            self[after].prev = Some(id);
        }
    }

    fn store(&mut self, block: Block) -> BlockId {
        if let Some(id) = self.vacant.pop() {
            self.slots[id] = Some(block);
            return id;
        }
        self.slots.push(Some(block));
        self.slots.len() - 1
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
