//! What becomes of a constant that is dropped or overwritten while values are computed from it.
//!
//! Either it is kept, or those values become constants themselves. Whichever is smaller stays, so a
//! small mask is kept for the activations that follow from it, and old weights are not for a loss.

use std::collections::BTreeSet;

use oomph_kernels::DType;
use rustc_hash::FxHashSet;

use super::{Lineage, Value, ValueId};

/// A value that takes more operations than this to compute again is better kept itself.
const LONGEST_DEAD_CHAIN: usize = 64;

pub(in crate::budget) enum Fate {
    /// Nothing needs its block.
    Unneeded,
    /// Its elements, of this type, have to be kept.
    Keep(DType),
    /// These values have to become constants.
    Release(Vec<ValueId>),
}

/// How a constant is lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::budget) enum Loss {
    Dropped,
    /// Keeping it then takes a copy. That is worth it only for values that are freed already, or
    /// that backward is waiting for.
    Overwritten,
}

impl Lineage {
    /// The first values that follow from this one and that are live or have a block.
    pub(in crate::budget) fn dependents(&self, id: ValueId) -> Vec<ValueId> {
        let mut found = Vec::new();
        let mut seen = FxHashSet::default();
        let mut unvisited = Vec::from_iter(self.values.get(&id));
        while let Some(value) = unvisited.pop() {
            let results = value.readers.iter().flat_map(|reader| &self.steps[reader].results);
            for &(_, result) in results.filter(|(_, result)| seen.insert(*result)) {
                let value = &self.values[&result];
                if value.claims > 0 || value.holds > 0 || value.block.is_some() {
                    found.push(result);
                } else {
                    unvisited.push(value);
                }
            }
        }
        found.sort_unstable();
        found
    }

    /// Whether the values are larger than a constant, together with those that are kept for them already.
    pub(super) fn is_worth_keeping(&self, id: ValueId, dependents: &[ValueId], loss: Loss) -> bool {
        let counts = |value: &&Value| {
            loss == Loss::Dropped
                || value.block.as_ref().is_none_or(|block| block.awaits_backward())
        };
        let values = dependents.iter().map(|dependent| &self.values[dependent]);
        let worth: usize = values.filter(counts).map(Value::size).sum();
        let size = self.values[&id].size();
        size < worth && self.bytes_kept_for(id, dependents).is_some_and(|kept| kept + size < worth)
    }

    /// The bytes of the dead constants other than `id` that some values are directly computed from,
    /// or `None` if that takes a long chain of dead values.
    fn bytes_kept_for(&self, id: ValueId, dependents: &[ValueId]) -> Option<usize> {
        let mut seen = FxHashSet::from_iter([id]);
        let mut unvisited = dependents.to_vec();
        let mut kept = 0;
        while let Some(next) = unvisited.pop() {
            let Some(source) = self.values[&next].source else { continue };
            for &input in &self.steps[&source].recipe.values {
                let value = &self.values[&input];
                if value.claims > 0 || !seen.insert(input) {
                    continue;
                }
                if self.kept.contains(&input) {
                    kept += value.size();
                } else if value.block.is_none() {
                    unvisited.push(input);
                }
            }
            if seen.len() > LONGEST_DEAD_CHAIN * dependents.len() {
                return None;
            }
        }
        Some(kept)
    }

    /// Decides on a value that is about to be lost.
    pub(in crate::budget) fn decide_fate(&mut self, id: ValueId, loss: Loss) -> Fate {
        let is_needed = |value: &Value| value.source.is_none() && !value.readers.is_empty();
        if !self.values.get(&id).is_some_and(is_needed) {
            return Fate::Unneeded;
        }
        let dependents = self.dependents(id);
        if !self.is_worth_keeping(id, &dependents, loss) {
            return Fate::Release(dependents);
        }
        self.kept.insert(id);
        Fate::Keep(self.values[&id].dtype)
    }

    /// Decides on a dead value that is still read. Bringing its dependents back would run
    /// operations, which a drop must not, so that waits for the next operation.
    pub(super) fn review_dead(&mut self, id: ValueId, pending: &mut Vec<ValueId>) {
        // Once the budget has ended, no operation comes for an overdue constant. So it goes here,
        // when its dependents are back.
        let is_waiting = self.overdue.contains(&id) && self.values[&id].demand > 0;
        if is_waiting || self.kept.contains(&id) {
            return;
        }
        self.overdue.remove(&id);
        let Fate::Release(dependents) = self.decide_fate(id, Loss::Dropped) else { return };
        if self.are_settled(&dependents) {
            self.cut_all(&dependents, pending);
        } else {
            self.overdue.insert(id);
        }
    }

    /// Whether values can become constants as they are.
    fn are_settled(&self, values: &[ValueId]) -> bool {
        let is_settled =
            |value: &Value| value.block.is_some() && !value.is_missing && value.holds == 0;
        values.iter().all(|value| is_settled(&self.values[value]))
    }

    /// Frees the kept constants whose dependents are all in memory, and returns whether there were
    /// any. It is the last resort when those are in use: without a budget, the constants would be gone.
    pub(in crate::budget) fn give_up_kept(&mut self) -> bool {
        let mut has_freed = false;
        for id in self.kept.clone() {
            if self.values.get(&id).is_some_and(|value| value.claims == 0 && value.demand == 0) {
                let dependents = self.dependents(id);
                if !dependents.is_empty() && self.are_settled(&dependents) {
                    self.make_constant(&dependents);
                    has_freed = true;
                }
            }
        }
        has_freed
    }

    pub(in crate::budget) fn take_overdue(&mut self) -> BTreeSet<ValueId> {
        std::mem::take(&mut self.overdue)
    }

    /// Keeps values that have a block in memory from now on.
    pub(in crate::budget) fn make_constant(&mut self, values: &[ValueId]) {
        let mut pending = Vec::new();
        self.cut_all(values, &mut pending);
        self.review_all(pending);
    }

    fn cut_all(&mut self, values: &[ValueId], pending: &mut Vec<ValueId>) {
        for &id in values {
            if self.values.get(&id).is_some_and(|value| value.block.is_some()) {
                // A dead one is now a constant that needs a decision, once the rest has gone.
                pending.push(id);
                self.cut(id, pending);
            }
        }
    }
}
