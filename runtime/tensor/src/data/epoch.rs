//! One pass over a data set: its batches, their random numbers, and how far it has come.

use std::sync::Mutex;
use std::vec;

use crate::tensor::lock;
use crate::{dispatch, random};

/// How far a loader has come in an epoch.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    /// The state of the random numbers when the epoch began.
    pub(super) rng_state: u64,
    pub(super) batches_given: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) enum Position {
    #[default]
    BetweenEpochs,
    Within(Place),
    /// A state was loaded, so the next epoch is the rest of the saved one.
    ToResume(Place),
}

/// A loader's position, which its epochs update.
#[derive(Debug, Default)]
pub(super) struct Bookmark(Mutex<Position>);

impl Bookmark {
    pub(super) fn get(&self) -> Position {
        *lock(&self.0)
    }

    pub(super) fn set(&self, position: Position) {
        *lock(&self.0) = position;
    }
}

impl Clone for Bookmark {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.get()))
    }
}

/// What it takes to fetch one batch, on any thread.
#[derive(Clone)]
pub(super) struct Order {
    indices: Vec<usize>,
    /// Each batch has random numbers of its own, so that it does not matter who fetches it when.
    rng_state: u64,
}

/// The samples of one batch.
pub(super) struct Fetched<T> {
    samples: Vec<T>,
    has_drawn: bool,
}

impl Order {
    /// Its samples, with the thread's own random numbers. Decoding can be slow, so an interrupt is
    /// noticed before each.
    pub(super) fn samples<T>(&self, sample: &dyn Fn(usize) -> T) -> Vec<T> {
        let mut samples = Vec::with_capacity(self.indices.len());
        for &index in &self.indices {
            dispatch::check_interrupt();
            samples.push(sample(index));
        }
        samples
    }

    /// The same with the batch's random numbers, as a worker needs them.
    pub(super) fn fetch<T>(&self, sample: &dyn Fn(usize) -> T) -> Fetched<T> {
        random::replaying(self.rng_state, || {
            let samples = self.samples(sample);
            Fetched { samples, has_drawn: random::state() != self.rng_state }
        })
    }
}

impl<T> Fetched<T> {
    /// Hands the samples to the loop. Random ones move its generator on, so that epochs differ.
    pub(super) fn deliver(self) -> Vec<T> {
        if self.has_drawn {
            random::draw(1);
        }
        self.samples
    }
}

/// The batches of an epoch that are still to come.
pub(super) struct Epoch<'a> {
    orders: vec::IntoIter<Order>,
    place: Place,
    bookmark: &'a Bookmark,
}

impl<'a> Epoch<'a> {
    /// Begins an epoch, or goes on with a loaded one. `arrange` gives the indices in each batch.
    pub(super) fn begin(bookmark: &'a Bookmark, arrange: &dyn Fn() -> Vec<Vec<usize>>) -> Self {
        let (place, batches) = match bookmark.get() {
            Position::ToResume(place) => (place, random::replaying(place.rng_state, arrange)),
            _ => (Place { rng_state: random::state(), batches_given: 0 }, arrange()),
        };
        bookmark.set(Position::Within(place));

        let order = |(indices, number)| Order {
            indices,
            rng_state: random::branch(place.rng_state, number),
        };
        let all = batches.into_iter().zip(0..).map(order);
        let orders: Vec<Order> = all.skip(place.batches_given as usize).collect();
        Self { orders: orders.into_iter(), place, bookmark }
    }

    pub(super) fn remaining(&self) -> &[Order] {
        self.orders.as_slice()
    }
}

impl Iterator for Epoch<'_> {
    type Item = Order;

    fn next(&mut self) -> Option<Order> {
        let order = self.orders.next();
        self.place.batches_given += 1;
        self.bookmark.set(match order {
            Some(_) => Position::Within(self.place),
            None => Position::BetweenEpochs,
        });
        order
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.orders.size_hint()
    }
}

impl ExactSizeIterator for Epoch<'_> {}
