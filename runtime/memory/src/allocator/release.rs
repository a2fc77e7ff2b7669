//! The ways in which cached memory goes back to the driver.

use crate::allocator::Allocator;
use crate::allocator::blocks::BlockId;
use crate::config::Policy;
use crate::segment::PoolKey;
use crate::source::SegmentSource;
use crate::trace::Action;

impl<S: SegmentSource> Allocator<S> {
    /// Releases every wholly free segment and page, and returns their bytes.
    pub fn empty_cache(&mut self) -> u64 {
        let before = self.reserved();
        self.stats.num_sync_all_streams += 1;
        for id in self.blocks.all_free() {
            // A CUDA graph replays into its private pool, which therefore has to stay.
            if self.blocks[id].pool.private == (0, 0) {
                self.release(id);
            }
        }
        before - self.reserved()
    }

    /// The segments that [`Self::empty_cache`] would release whole, in its order.
    pub fn free_segments(&self) -> impl Iterator<Item = u64> {
        let whole = self.blocks.all_free().into_iter().filter(|&id| self.is_whole_segment(id));
        let blocks = whole.map(|id| &self.blocks[id]);
        blocks.filter(|block| block.pool.private == (0, 0)).map(|block| block.address)
    }

    /// Releases as much of a free block as the driver can take back.
    pub(super) fn release(&mut self, id: BlockId) {
        if self.blocks[id].expandable {
            self.unmap_pages(id);
        } else if self.is_whole_segment(id) {
            self.blocks.unlist(id);
            let segment = self.blocks.remove(id);
            self.source.release(segment.address, segment.size);
            self.count_reserved(Action::SegmentFree, segment.address, segment.size, segment.pool);
        }
    }

    /// What a policy gives back of its own accord before it asks the driver for `size` bytes.
    pub(super) fn make_room(&mut self, size: u64) {
        if self.config.policy == Policy::Exact {
            let driver = self.source.memory();
            if driver.free < size + driver.capacity / 20 {
                self.empty_cache();
            }
        } else if let (Some(threshold), Some(allowed)) = (self.config.gc_threshold, self.allowed())
        {
            self.collect_garbage((threshold * allowed as f64) as u64);
        }
    }

    /// Releases old large segments until no more than `target` bytes are reserved.
    fn collect_garbage(&mut self, target: u64) {
        let now = self.blocks.searches[0];
        let mut candidates = self.blocks.all_free();
        candidates.retain(|&id| {
            let pool = self.blocks[id].pool;
            !pool.small && pool.private == (0, 0) && self.is_whole_segment(id)
        });
        while self.reserved() > target && !candidates.is_empty() {
            let age = |id: BlockId| now - self.blocks[id].cached_at;
            let total: u64 = candidates.iter().map(|&id| age(id)).sum();
            let count = candidates.len() as u64;
            let old;
            (old, candidates) = candidates.into_iter().partition(|&id| age(id) * count >= total);
            old.into_iter().for_each(|id| self.release(id));
        }
    }

    /// Under `max_split_size_mb`, releases just enough oversize blocks. True if that was possible.
    pub(super) fn release_oversize(&mut self, size: u64, pool: PoolKey) -> bool {
        let Some(limit) = self.config.max_split_size else { return false };
        let needed = size.max(limit);
        let mut oversize: Vec<_> = self.blocks.free_from(pool, limit).collect();
        oversize.retain(|&id| self.is_whole_segment(id));
        if let Some(&id) = oversize.iter().find(|&&id| self.blocks[id].size >= needed) {
            self.release(id);
            return true;
        }
        let mut released = 0;
        while released < needed
            && let Some(id) = oversize.pop()
        {
            released += self.blocks[id].size;
            self.release(id);
        }
        released >= needed
    }

    fn is_whole_segment(&self, id: BlockId) -> bool {
        !self.blocks[id].is_split() && !self.blocks[id].expandable
    }
}
