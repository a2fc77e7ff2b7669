//! The random number generator of each thread.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use oomph_kernels::Distribution;

thread_local! {
    static STATE: Cell<u64> = Cell::new(RandomState::new().hash_one(0));
}

/// Makes the random numbers that this thread draws from now on repeatable, on any device.
pub fn manual_seed(seed: u64) {
    STATE.set(seed);
}

/// Sets aside `count` random numbers, and returns the state that gives them.
pub(crate) fn draw(count: usize) -> u64 {
    STATE.replace(Distribution::advance(STATE.get(), count as u64))
}

/// The state from which the next numbers will be drawn.
pub(crate) fn state() -> u64 {
    STATE.get()
}

/// Runs `body` with the numbers that an earlier state gave, and then goes on as if it had not.
pub(crate) fn replaying<T>(state: u64, body: impl FnOnce() -> T) -> T {
    struct Restore(u64);
    impl Drop for Restore {
        fn drop(&mut self) {
            STATE.set(self.0);
        }
    }
    let _current = Restore(STATE.replace(state));
    body()
}

/// Puts items into a random order.
pub(crate) fn shuffle<T>(items: &mut [T]) {
    let state = draw(items.len());
    for last in 1..items.len() as u64 {
        items.swap(last as usize, (Distribution::bits(state, last) % (last + 1)) as usize);
    }
}
