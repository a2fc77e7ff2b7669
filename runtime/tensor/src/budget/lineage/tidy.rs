//! Letting go of what small results keep, so that a loop that collects them fills neither the
//! device nor the host.
//!
//! A value can shrink to a loss far from its constants, and no review reaches back that far. So
//! all is looked over now and then, at intervals that grow with the work that it takes.

use super::{Lineage, Value, ValueId};

/// The kept constants are looked over at most once in so many operations.
const LEAST_INTERVAL: usize = 32;
/// Fewer steps than this take too little of the host's memory to matter.
const STEPS_THAT_MATTER: usize = 1 << 13;
/// A step and its results take at least so many bytes on the host.
const HOST_BYTES_OF_STEP: usize = 512;

#[derive(Default)]
pub(super) struct Schedule {
    /// The time at which the kept constants are next looked over.
    constants_at: u64,
    /// The steps that were left when the recipes were last looked over.
    steps_left: usize,
}

impl Lineage {
    /// Does whatever is due.
    pub(in crate::budget) fn tidy(&mut self) {
        if self.clock >= self.tidying.constants_at {
            let work = self.drop_outgrown_constants();
            self.tidying.constants_at = self.clock + work.max(LEAST_INTERVAL) as u64;
        }
        self.tidying.steps_left = self.tidying.steps_left.min(self.steps.len());
        if self.steps.len() >= STEPS_THAT_MATTER.max(2 * self.tidying.steps_left) {
            self.drop_outgrown_recipes();
            self.tidying.steps_left = self.steps.len();
        }
    }

    /// Decides again on each kept constant that is no longer smaller than what follows from it.
    /// Returns the number of dependents of the others.
    fn drop_outgrown_constants(&mut self) -> usize {
        let mut work = 0;
        for id in self.kept.clone() {
            let Some(value) = self.values.get(&id).filter(|value| value.claims == 0) else {
                continue;
            };
            let dependents = self.dependents(id);
            let worth: usize = dependents.iter().map(|id| self.values[id].size()).sum();
            if value.size() < worth {
                work += dependents.len();
            } else {
                self.kept.remove(&id);
                self.review(id);
            }
        }
        work
    }

    /// Makes constants of the final results that are smaller than their recipes.
    fn drop_outgrown_recipes(&mut self) {
        let is_outgrown = |value: &Value| {
            let is_final = value.readers.is_empty() && value.holds == 0;
            is_final
                && value.size() < value.chain as usize * HOST_BYTES_OF_STEP
                && value.block.as_ref().is_some_and(|block| !block.awaits_backward())
        };
        let evictable = self.evictable.iter().copied();
        let outgrown: Vec<ValueId> = evictable.filter(|id| is_outgrown(&self.values[id])).collect();
        self.make_constant(&outgrown);
    }
}
