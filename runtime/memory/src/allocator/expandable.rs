//! Expandable segments: one range of addresses for each pool, mapped page by page.
//!
//! A *gap* is a block of a range that has no memory behind it.

use std::iter::successors;

use crate::allocator::Allocator;
use crate::allocator::blocks::{BlockId, Heir, State};
use crate::allocator::limit::large_page_under;
use crate::segment::PoolKey;
use crate::sizes::{SMALL_SEGMENT, SizeClass};
use crate::source::SegmentSource;
use crate::trace::Action;

/// A simulated driver can report no limit at all, so a range is sized for at most this capacity.
const LARGEST_CAPACITY: u64 = 1 << 50;

impl<S: SegmentSource> Allocator<S> {
    /// A free block's size, with the unmapped gap right after it.
    pub(super) fn reach(&self, id: BlockId) -> u64 {
        let block = &self.blocks[id];
        match block.next.map(|next| &self.blocks[next]) {
            Some(gap) if gap.state == State::Unmapped => block.size + gap.size,
            _ => block.size,
        }
    }

    /// Maps pages until a free block holds `size` bytes.
    pub(super) fn grow_expandable(&mut self, size: u64, pool: PoolKey) -> Option<BlockId> {
        let mut id = match self.lowest_room(size, pool) {
            Some(id) => id,
            None => self.reserve_range(size, pool)?,
        };
        loop {
            let block = self.blocks[id];
            let (gap, missing) = match block.state {
                State::Free if block.size >= size => return Some(id),
                State::Free => (block.next?, size - block.size),
                _ => (id, size),
            };
            let page = block.page;
            let address = self.blocks[gap].address;
            let length = missing.next_multiple_of(page).min(self.blocks[gap].size);
            if length > self.left_of_limit() || !self.source.map(address, length, page) {
                self.drop_range_if_empty(gap);
                return None;
            }
            id = self.add_pages(gap, address, length);
        }
    }

    /// Unmaps every page that lies wholly in a free block.
    pub(super) fn unmap_pages(&mut self, id: BlockId) {
        let block = self.blocks[id];
        let whole_pages = block.whole_pages();
        if whole_pages.is_empty() {
            return;
        }

        let address = whole_pages.start;
        let size = whole_pages.end - address;
        let pages = self.blocks.carve(id, address, size, Heir::Part);
        self.source.unmap(address, size);
        self.count_reserved(Action::SegmentUnmap, address, size, block.pool);
        let gap = self.blocks.settle(pages, State::Unmapped);
        self.drop_range_if_empty(gap);
    }

    /// Asks the driver for a new range in which `size` bytes have room.
    fn reserve_range(&mut self, size: u64, pool: PoolKey) -> Option<BlockId> {
        let range_size = self.range_size(pool);
        if size > range_size {
            return None;
        }
        let address = self.source.reserve_range(range_size)?;
        Some(self.add_range(address, range_size, pool))
    }

    /// Books a range, as one gap.
    pub(super) fn add_range(&mut self, address: u64, size: u64, pool: PoolKey) -> BlockId {
        let id = self.blocks.add_segment(address, size, pool, Some(self.page_size(pool)));
        self.blocks.list(id);
        id
    }

    /// Books newly mapped pages of a gap, and returns the free block that they join.
    pub(super) fn add_pages(&mut self, gap: BlockId, address: u64, size: u64) -> BlockId {
        let pages = self.blocks.carve(gap, address, size, Heir::Part);
        self.count_reserved(Action::SegmentMap, address, size, self.blocks[pages].pool);
        self.blocks.settle(pages, State::Free)
    }

    /// A range spans 9/8 of the card, so that gaps do not stop it from filling the card.
    pub(super) fn range_size(&self, pool: PoolKey) -> u64 {
        let capacity = self.source.memory().capacity.min(LARGEST_CAPACITY);
        (capacity + capacity / 8).next_multiple_of(self.page_size(pool))
    }

    /// The start of the lowest run of idle blocks that includes a gap and has room for `size`.
    fn lowest_room(&self, size: u64, pool: PoolKey) -> Option<BlockId> {
        let blocks = &self.blocks;
        let page = self.page_size(pool);
        for gap in blocks.unmapped(pool).filter(|&gap| blocks[gap].page == page) {
            let start = blocks[gap].prev.filter(|&prev| blocks[prev].is_idle()).unwrap_or(gap);
            let onwards = successors(Some(start), |&id| blocks[id].next).map(|id| &blocks[id]);
            let room: u64 =
                onwards.take_while(|block| block.is_idle()).map(|block| block.size).sum();
            if room >= size {
                return Some(start);
            }
        }
        None
    }

    /// Gives a range back to the driver if `gap` is all of it.
    fn drop_range_if_empty(&mut self, gap: BlockId) {
        if !self.blocks[gap].is_split() {
            self.blocks.unlist(gap);
            let range = self.blocks.remove(gap);
            self.source.release_range(range.address, range.size);
        }
    }

    /// The page size of the ranges that grow now.
    pub(super) fn page_size(&self, pool: PoolKey) -> u64 {
        match pool.size_class {
            SizeClass::Small => SMALL_SEGMENT,
            SizeClass::Large => self.limit.map_or(self.config.large_segment(), large_page_under),
        }
    }
}
