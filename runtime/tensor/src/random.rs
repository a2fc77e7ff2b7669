//! The random number generator of each thread.

use std::hash::{BuildHasher, RandomState};

use oomph_kernels::Distribution;

use crate::context;

/// A counter from which every back end derives the same numbers.
pub(crate) struct Generator {
    state: u64,
}

impl Default for Generator {
    /// Starts at another place in every thread and every run.
    fn default() -> Self {
        Self { state: RandomState::new().hash_one(0) }
    }
}

/// Makes the random numbers that this thread draws from now on repeatable, on any device.
pub fn manual_seed(seed: u64) {
    context::update(|context| context.random.state = seed);
}

/// Where this thread's random numbers have got to.
pub fn get_rng_state() -> u64 {
    state()
}

/// Has this thread's random numbers go on from where [`get_rng_state`] found them.
pub fn set_rng_state(state: u64) {
    manual_seed(state);
}

/// Sets aside `count` random numbers, and returns the state that gives them.
pub(crate) fn draw(count: usize) -> u64 {
    context::update(|context| {
        let state = context.random.state;
        context.random.state = Distribution::advance(state, count as u64);
        state
    })
}

/// The state from which the next numbers will be drawn.
pub(crate) fn state() -> u64 {
    context::read(|context| context.random.state)
}

/// Runs `body` with the numbers that an earlier state gave, and then goes on as if it had not.
pub(crate) fn replaying<T>(state: u64, body: impl FnOnce() -> T) -> T {
    let _generator = context::set(|context| &mut context.random, Generator { state });
    body()
}

/// The state of a sequence of its own, which follows from a state and a number.
pub(crate) fn branch(state: u64, number: u64) -> u64 {
    Distribution::bits(!state, number)
}

/// Puts items into a random order, by Fisher and Yates's method.
pub(crate) fn shuffle<T>(items: &mut [T]) {
    let state = draw(items.len());
    for last in 1..items.len() as u64 {
        let chosen = Distribution::bits(state, last) % (last + 1);
        items.swap(last as usize, chosen as usize);
    }
}
