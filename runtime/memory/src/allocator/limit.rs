//! Staying within a limit on reserved memory. PyTorch's allocator has nothing like this.
//!
//! Under a limit all new memory is mapped in small pages, as with expandable segments. So one
//! lasting block cannot pin a large segment, and the room that is freed anywhere serves any request.

use crate::allocator::blocks::{BlockId, State};
use crate::allocator::{Allocator, EXABYTE};
use crate::segment::{DEFAULT_POOL, PoolKey};
use crate::sizes::{DEFAULT_LARGE_SEGMENT, DRIVER_PAGE, SizeClass};
use crate::source::SegmentSource;

/// A limit has about so many pages. Fewer would waste more of it, and each one is a call of the driver.
const PAGES_IN_LIMIT: u64 = 1024;

/// The size of the large pool's pages under a limit.
pub(super) fn large_page_under(limit: u64) -> u64 {
    let whole_driver_pages = limit / PAGES_IN_LIMIT / DRIVER_PAGE * DRIVER_PAGE;
    whole_driver_pages.clamp(DRIVER_PAGE, DEFAULT_LARGE_SEGMENT)
}

impl<S: SegmentSource> Allocator<S> {
    /// Takes no memory from the driver beyond so many bytes in all. Live blocks stay where they are,
    /// so more than that can still be reserved afterwards.
    pub fn set_limit(&mut self, limit: Option<u64>) {
        self.limit = limit;
        let Some(limit) = limit else { return };
        for id in self.blocks.release_candidates() {
            if !self.blocks[id].expandable {
                self.release(id);
            }
        }
        if self.reserved() > limit {
            self.empty_cache();
        }
    }

    /// Has a block ready for a request that is about to come, and returns whether it could. Unlike a
    /// request, it gives back only as much of the cache as it must, and counts no failure.
    pub fn prepare(&mut self, requested: u64, stream: u64) -> bool {
        if requested == 0 || requested >= EXABYTE {
            return requested == 0;
        }
        let size = self.config.round(requested);
        let pool = PoolKey { id: DEFAULT_POOL, size_class: SizeClass::of_request(size), stream };
        if self.best_fit(size, pool).is_some() || self.grow(size, pool).is_some() {
            return true;
        }

        let needed = if self.uses_expandable() {
            size.next_multiple_of(self.page_size(pool))
        } else {
            self.config.segment_size(size)
        };
        let mut available = self.source.memory().free.min(self.left_of_limit());
        let mut to_release = Vec::new();
        for id in self.blocks.release_candidates() {
            if available < needed {
                available += self.releasable_bytes(id);
                to_release.push(id);
            }
        }
        if available < needed {
            return false;
        }
        for id in to_release {
            self.release(id);
        }
        self.grow(size, pool).is_some()
    }

    /// The free bytes that touch the live block at `address`, and would join it if it were freed.
    pub fn free_beside(&self, address: u64) -> u64 {
        let Some(&id) = self.live.get(&address) else { return 0 };
        let neighbours = [self.blocks[id].prev, self.blocks[id].next].into_iter().flatten();
        let blocks = neighbours.map(|neighbour| &self.blocks[neighbour]);
        blocks.filter(|block| block.state == State::Free).map(|block| block.size).sum()
    }

    /// How many more bytes may be taken from the driver.
    pub(super) fn left_of_limit(&self) -> u64 {
        self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.reserved()))
    }

    fn releasable_bytes(&self, id: BlockId) -> u64 {
        let block = &self.blocks[id];
        if block.expandable {
            let pages = block.whole_pages();
            pages.end.saturating_sub(pages.start)
        } else if block.is_split() {
            0
        } else {
            block.size
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Capped, SimulatedDriver};
    use crate::units::{GIB, MIB};

    fn limited_to(limit: u64, options: &str) -> Allocator<Capped> {
        let card = Capped::new(Box::new(SimulatedDriver::default()), GIB, 0);
        let mut allocator = Allocator::new(card, options.parse().unwrap());
        allocator.set_limit(Some(limit));
        allocator
    }

    #[test]
    fn scattered_holes_serve_one_large_request() {
        let mut allocator = limited_to(40 * MIB, "");
        let blocks: Vec<_> = (0..10).map(|_| allocator.allocate(4 * MIB, 0).unwrap()).collect();
        assert!(!allocator.prepare(1, 0));
        for block in blocks.iter().step_by(2) {
            allocator.free(block.address);
        }
        assert_eq!(allocator.free_beside(blocks[1].address), 8 * MIB);

        assert!(!allocator.prepare(21 * MIB, 0));
        assert_eq!(allocator.reserved(), 40 * MIB, "nothing is released in vain");
        assert!(allocator.prepare(20 * MIB, 0));
        allocator.allocate(20 * MIB, 0).unwrap();
        assert_eq!(allocator.stats().reserved_bytes.all.peak, 40 * MIB);
        assert_eq!(allocator.stats().num_ooms, 0);
    }

    #[test]
    fn every_kind_of_allocator_keeps_to_the_limit() {
        for options in ["", "expandable_segments:True", "max_split_size_mb:32", "backend:exact"] {
            let mut allocator = limited_to(100 * MIB, options);
            let served = (0..10).filter(|_| allocator.allocate(30 * MIB, 0).is_ok()).count();
            assert_eq!(served, 3, "`{options}`");
            allocator.set_limit(None);
            assert!(allocator.allocate(30 * MIB, 0).is_ok(), "`{options}`");
        }
    }
}
