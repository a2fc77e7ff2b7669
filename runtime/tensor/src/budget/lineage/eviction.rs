//! Choosing the value to free: the one with the least cost / (size × staleness).

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Booking, Lineage, ValueId};

/// Running an operation costs about this much work before it does any. It keeps tiny tensors, which
/// free next to nothing, from being chosen as readily as large ones.
const WORK_OF_A_LAUNCH: f64 = 10_000.0;
/// Of a value with many readers or inputs, as in a recurrent layer, only so many count as neighbours.
const MOST_NEIGHBOURS: usize = 16;
/// All values are ranked afresh after one in so many has been freed. So a choice takes a constant
/// number of scores, however many values there are.
const CHOICES_ONE_IN: usize = 64;
/// A shortlist this long is mostly of values that have gone, and is dropped.
const MOST_ENTRIES_PER_VALUE: usize = 2;
/// Of the values that are in use during a choice, so many stay on the shortlist for the next one.
const MOST_IN_USE: usize = 16;

/// The bits of a positive number, which sort as the number does.
type Score = u64;
/// Below any real score, so that the next choice works the real one out.
const UNSCORED: Score = 0;

/// The candidates, by the scores that they had when they were last looked at.
#[derive(Default)]
pub(super) struct Shortlist {
    best_first: BinaryHeap<Reverse<(Score, ValueId)>>,
    choices_left: usize,
}

impl Lineage {
    /// Notes that a value has both a block and a recipe. It joins the shortlist at once, or that
    /// would run out of large values, and go on with tiny ones that are dear to compute.
    pub(super) fn add_evictable(&mut self, id: ValueId) {
        self.evictable.insert(id);
        let Shortlist { best_first, choices_left } = &mut self.shortlist;
        if best_first.len() > MOST_ENTRIES_PER_VALUE * self.evictable.len() {
            self.shortlist = Shortlist::default();
        } else if *choices_left > 0 {
            best_first.push(Reverse((UNSCORED, id)));
        }
    }

    /// Frees the block that is the least missed, and returns whether there was one to free.
    pub(in crate::budget) fn evict_one(&mut self) -> bool {
        let Some(id) = self.choose() else { return false };
        let value = self.value_mut(id);
        value.booking = value.block.as_ref().and_then(|block| {
            let role = block.block()?.origin.role;
            Some(Booking { role, awaits_backward: block.awaits_backward() })
        });
        self.take_block(id);
        self.review(id);
        true
    }

    fn choose(&mut self) -> Option<ValueId> {
        if self.shortlist.choices_left > 0
            && let Some(id) = self.best_of_shortlist()
        {
            self.shortlist.choices_left -= 1;
            return Some(id);
        }
        let entry = |&id| Reverse((self.score(id).unwrap_or(UNSCORED), id));
        let best_first = self.evictable.iter().map(entry).collect();
        self.shortlist =
            Shortlist { best_first, choices_left: self.evictable.len() / CHOICES_ONE_IN };
        self.best_of_shortlist()
    }

    /// A score rises when a neighbour is freed, so the best is checked before it is taken.
    fn best_of_shortlist(&mut self) -> Option<ValueId> {
        let mut in_use = SmallVec::<[ValueId; MOST_IN_USE]>::new();
        let best = loop {
            let Some(Reverse((listed, id))) = self.shortlist.best_first.pop() else { break None };
            match self.score(id) {
                Some(score) if score <= listed => break Some(id),
                Some(score) => self.shortlist.best_first.push(Reverse((score, id))),
                None if in_use.len() < MOST_IN_USE && self.evictable.contains(&id) => {
                    in_use.push(id);
                }
                None => {}
            }
        };
        self.shortlist.best_first.extend(in_use.into_iter().map(|id| Reverse((UNSCORED, id))));
        best
    }

    /// `None` for a value that cannot be freed now.
    fn score(&self, id: ValueId) -> Option<Score> {
        let value =
            self.values.get(&id).filter(|value| value.source.is_some() && value.bytes > 0)?;
        let block = value.block.as_ref().filter(|block| Arc::strong_count(block) == 1)?;
        let cost = self.work_to_make(id) + self.clusters.work_around(&self.neighbours(id));
        // As in Coop (Zhang et al., 2023), a block beside a hole is worth more: it makes that one of
        // use. Pages can move, so the hole counts for no more than the block itself.
        let size = value.size() as u64;
        let room = size + block.free_beside().min(size);
        let staleness = self.clock - value.last_use + 1;
        Some((cost / (room as f64 * staleness as f64)).to_bits())
    }

    /// The work of a value's own step.
    pub(super) fn work_to_make(&self, id: ValueId) -> f64 {
        self.values[&id].source.map_or(0.0, |source| self.steps[&source].work) + WORK_OF_A_LAUNCH
    }

    /// The values that one is made from, and those that are made from it.
    pub(super) fn neighbours(&self, id: ValueId) -> SmallVec<[ValueId; 8]> {
        let value = &self.values[&id];
        let inputs = value.source.iter().flat_map(|source| &self.steps[source].recipe.values);
        let latest_readers = value.readers.iter().rev().take(MOST_NEIGHBOURS);
        let results = latest_readers.flat_map(|reader| &self.steps[reader].results);
        let inputs = inputs.copied().take(MOST_NEIGHBOURS);
        inputs.chain(results.map(|&(_, result)| result)).collect()
    }
}
