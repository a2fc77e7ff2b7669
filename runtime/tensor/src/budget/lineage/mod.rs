//! Which values were made from which, and which of them are in memory. It runs no operation.
//!
//! A *value* is what a storage holds between two changes in place. It is *live* while a storage has
//! it, and *dead* afterwards. A *constant* has no recipe, so it stays in memory. Any other value
//! can lose its block, and is *missing* if it has none while it is live or a missing value needs it.
//!
//! A dead value stays listed while a live one is computed from it. It keeps its block only for the
//! sake of a missing value, or if it is a constant that is [worth keeping](constants).

mod clusters;
mod constants;
mod eviction;
mod recipe;
mod shares;
mod tidy;

use std::collections::BTreeSet;
use std::sync::Arc;

use clusters::Clusters;
pub(super) use constants::{Fate, Loss};
use eviction::Shortlist;
use oomph_kernels::{Buffer, DType};
use oomph_memory::Role;
use oomph_memory::sizes::MIN_BLOCK;
pub(super) use recipe::{Input, Recipe};
use rustc_hash::{FxHashMap, FxHashSet};
use shares::Sharing;
use smallvec::SmallVec;
use tidy::Schedule;

use crate::tensor::WeakStorage;

/// A value this far from its constants becomes one, so that a loop cannot fill the host with recipes.
const GREATEST_DEPTH: u32 = 1 << 18;
/// Backward ends a graph, but nothing ends a chain outside one. So that is cut after 1,024 steps.
const DEPTH_OF_STEP_OUTSIDE_GRAPH: u32 = 1 << 8;

/// Later values and steps have higher numbers, and no number is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ValueId(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct StepId(u64);

/// What a storage holds when it joins the lineage.
pub(super) struct NewValue {
    pub(super) block: Arc<Buffer>,
    pub(super) dtype: DType,
    pub(super) storage: WeakStorage,
}

struct Value {
    block: Option<Arc<Buffer>>,
    bytes: usize,
    dtype: DType,
    storage: WeakStorage,
    /// The step that makes it. A constant has none.
    source: Option<StepId>,
    /// The steps that read it.
    readers: BTreeSet<StepId>,
    /// It is live while it has any.
    claims: u32,
    /// The running operations that are overwriting it.
    holds: u32,
    /// How many of its readers have a missing result.
    demand: u32,
    is_missing: bool,
    last_use: u64,
    depth: u32,
    /// The steps in the longest chain that leads to it.
    chain: u32,
    /// What the ledger knew of its last block, for the next one.
    booking: Option<Booking>,
}

#[derive(Clone, Copy)]
struct Booking {
    role: Role,
    awaits_backward: bool,
}

impl Value {
    fn is_needed(&self) -> bool {
        self.claims > 0 || self.demand > 0
    }

    /// The bytes that its block takes at least.
    fn size(&self) -> usize {
        self.bytes.next_multiple_of(MIN_BLOCK as usize)
    }
}

/// One run of an operation.
struct Step {
    recipe: Arc<Recipe>,
    /// The values that it is the source of, each with its place among the outcome's tensors.
    results: SmallVec<[(usize, ValueId); 2]>,
    missing_results: u32,
    work: f64,
}

#[derive(Default)]
pub(super) struct Lineage {
    values: FxHashMap<ValueId, Value>,
    steps: FxHashMap<StepId, Step>,
    last_number: u64,
    /// Counts operations, whether they run for the first time or again.
    clock: u64,
    /// The values that have both a block and a recipe.
    evictable: BTreeSet<ValueId>,
    clusters: Clusters,
    shortlist: Shortlist,
    /// Dead constants that are not worth keeping, but that a missing value still needs.
    overdue: BTreeSet<ValueId>,
    /// The constants that were found worth keeping.
    kept: BTreeSet<ValueId>,
    tidying: Schedule,
    /// What reports have worked out since the last change.
    sharing: Option<Sharing>,
    /// Recipes that are to be dropped once the lineage is unlocked.
    discarded: Vec<Arc<Recipe>>,
}

impl Lineage {
    fn value_mut(&mut self, id: ValueId) -> &mut Value {
        self.values.get_mut(&id).expect("what a step or a claim names is listed")
    }

    fn step_mut(&mut self, id: StepId) -> &mut Step {
        self.steps.get_mut(&id).expect("what a value names is listed")
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn tick(&mut self) {
        self.clock += 1;
        self.sharing = None;
    }

    pub(super) fn step_count(&self) -> usize {
        self.steps.len()
    }

    pub(super) fn take_discarded(&mut self) -> Vec<Arc<Recipe>> {
        std::mem::take(&mut self.discarded)
    }

    /// Lists a constant, with one claim.
    pub(super) fn add_constant(&mut self, new: NewValue) -> ValueId {
        let id = ValueId(self.next_number());
        let bytes = new.block.bytes();
        let value = Value {
            block: Some(new.block),
            bytes,
            dtype: new.dtype,
            storage: new.storage,
            source: None,
            readers: BTreeSet::new(),
            claims: 1,
            holds: 0,
            demand: 0,
            is_missing: false,
            last_use: self.clock,
            depth: 0,
            chain: 0,
            booking: None,
        };
        self.values.insert(id, value);
        self.sharing = None;
        id
    }

    /// Lists a step, and returns its results with one claim each. Returns none if they are to stay
    /// constants.
    pub(super) fn add_step(
        &mut self,
        recipe: &Arc<Recipe>,
        work: f64,
        is_in_graph: bool,
        new_values: Vec<(usize, NewValue)>,
    ) -> Vec<ValueId> {
        // Another thread can have overwritten an input meanwhile.
        let depths: Option<Vec<u32>> =
            recipe.values.iter().map(|input| Some(self.values.get(input)?.depth)).collect();
        let Some(depths) = depths else { return Vec::new() };
        let own_depth = if is_in_graph { 1 } else { DEPTH_OF_STEP_OUTSIDE_GRAPH };
        let depth = depths.into_iter().max().unwrap_or(0) + own_depth;
        if depth > GREATEST_DEPTH || new_values.is_empty() {
            return Vec::new();
        }

        let chain = recipe.values.iter().map(|input| self.values[input].chain).max().unwrap_or(0);
        let id = StepId(self.next_number());
        for &input in &recipe.values {
            self.value_mut(input).readers.insert(id);
        }
        let mut results = SmallVec::new();
        for (position, new) in new_values {
            let result = self.add_constant(new);
            let value = self.value_mut(result);
            value.source = Some(id);
            value.depth = depth;
            value.chain = chain + 1;
            self.add_evictable(result);
            results.push((position, result));
        }
        let values = results.iter().map(|&(_, value)| value).collect();
        self.steps.insert(id, Step { recipe: recipe.clone(), results, missing_results: 0, work });
        values
    }

    pub(super) fn block(&self, id: ValueId) -> Option<Arc<Buffer>> {
        self.values.get(&id)?.block.clone()
    }

    /// Like [`Self::block`], for a value that is about to be read.
    pub(super) fn use_block(&mut self, id: ValueId) -> Option<Arc<Buffer>> {
        let now = self.clock;
        let value = self.value_mut(id);
        value.last_use = now;
        value.block.clone()
    }

    /// Makes a value live, and returns whether it is still listed.
    pub(super) fn add_claim(&mut self, id: ValueId) -> bool {
        let Some(value) = self.values.get_mut(&id) else { return false };
        value.claims += 1;
        self.review(id);
        true
    }

    pub(super) fn drop_claim(&mut self, id: ValueId) {
        self.value_mut(id).claims -= 1;
        self.review(id);
    }

    /// Keeps a value listed even once it is dead. Returns false for a constant, and holds none.
    pub(super) fn hold(&mut self, id: ValueId) -> bool {
        let value = self.values.get_mut(&id).filter(|value| value.source.is_some());
        value.map(|value| value.holds += 1).is_some()
    }

    pub(super) fn drop_hold(&mut self, id: ValueId) {
        self.value_mut(id).holds -= 1;
        self.review(id);
    }

    /// Ends the claim of a storage that is about to write into the value's block. A constant that
    /// is still read has to come with a copy.
    pub(super) fn overwrite(&mut self, id: ValueId, copy: Option<Arc<Buffer>>) {
        if self.values[&id].source.is_some() {
            self.take_block(id);
        } else if copy.is_some() {
            self.value_mut(id).block = copy;
        }
        self.drop_claim(id);
    }

    /// Whether a step has a missing result.
    pub(super) fn is_wanted(&self, id: StepId) -> bool {
        self.steps.get(&id).is_some_and(|step| step.missing_results > 0)
    }

    pub(super) fn recipe(&self, id: StepId) -> &Arc<Recipe> {
        &self.steps[&id].recipe
    }

    /// The steps that lead to some missing values, the latest first. Running them in the order in
    /// which they first ran takes no more memory than it did then, and runs none twice.
    pub(super) fn plan(&mut self, missing: &[ValueId]) -> Vec<StepId> {
        let mut planned = FxHashSet::default();
        let mut unvisited = missing.to_vec();
        let now = self.clock;
        while let Some(id) = unvisited.pop() {
            let value = self.value_mut(id);
            value.last_use = now;
            let Some(source) = value.source.filter(|_| value.block.is_none()) else { continue };
            // A replay on another thread can have consumed the value, and not yet said so.
            if !value.is_missing {
                self.review(id);
            }
            if planned.insert(source) {
                unvisited.extend(&self.steps[&source].recipe.values);
            }
        }
        let mut plan = Vec::from_iter(planned);
        plan.sort_unstable_by(|earlier, later| later.cmp(earlier));
        plan
    }

    /// Lets a replay overwrite a value that only it needs, and returns whether it may. The replay
    /// has to hold the block, and to [`Self::review`] the value afterwards.
    pub(super) fn consume(&mut self, id: ValueId) -> bool {
        let Some(value) = self.values.get(&id) else { return false };
        let is_only_here = value.block.as_ref().is_some_and(|block| Arc::strong_count(block) == 2);
        let may = is_only_here && value.source.is_some() && value.claims == 0 && value.demand == 1;
        if may {
            self.take_block(id);
        }
        may
    }

    /// Gives the missing results of a step their blocks. Returns false if one is not among them.
    pub(super) fn put_back(&mut self, id: StepId, blocks: &[(usize, Arc<Buffer>)]) -> bool {
        let Some(step) = self.steps.get(&id) else { return true };
        let mut restored = Vec::new();
        let mut is_complete = true;
        for (position, result) in step.results.clone() {
            let now = self.clock;
            let value = self.value_mut(result);
            if !value.is_missing {
                continue;
            }
            let is_it = |(at, block): &&(usize, Arc<Buffer>)| {
                *at == position && block.bytes() == value.bytes
            };
            let Some((_, block)) = blocks.iter().find(is_it) else {
                is_complete = false;
                continue;
            };
            if let Some(Booking { role, awaits_backward }) = value.booking.take() {
                block.set_role(role);
                block.set_awaits_backward(awaits_backward);
            }
            value.block = Some(block.clone());
            value.last_use = now;
            self.add_evictable(result);
            self.clusters.remove(result);
            restored.push(result);
        }
        self.review_all(restored);
        is_complete
    }

    /// Takes the block from a value that has a recipe. A review has to follow.
    fn take_block(&mut self, id: ValueId) {
        let Some(block) = self.value_mut(id).block.take() else { return };
        // How long the block has lived was not the user's choice.
        block.forget_use();
        self.evictable.remove(&id);
        let work = self.work_to_make(id);
        let neighbours = self.neighbours(id);
        self.clusters.add(id, work, &neighbours);
    }

    /// Takes away a value's recipe. The values that then need a review are added to `pending`.
    fn cut(&mut self, id: ValueId, pending: &mut Vec<ValueId>) {
        let value = self.value_mut(id);
        debug_assert!(!value.is_missing, "a missing value keeps its recipe");
        (value.depth, value.chain) = (0, 0);
        let Some(source) = value.source.take() else { return };
        self.evictable.remove(&id);
        self.clusters.remove(id);
        let step = self.step_mut(source);
        step.results.retain(|(_, result)| *result != id);
        if step.results.is_empty() {
            let step = self.steps.remove(&source).expect("it was just found");
            for &input in &step.recipe.values {
                self.value_mut(input).readers.remove(&source);
                pending.push(input);
            }
            self.discarded.push(step.recipe);
        }
    }

    /// Draws the consequences of a change to a value.
    pub(super) fn review(&mut self, id: ValueId) {
        self.review_all(vec![id]);
    }

    /// Each change can lead to one in the step's inputs, along a chain too long for recursion.
    fn review_all(&mut self, mut pending: Vec<ValueId>) {
        self.sharing = None;
        while let Some(id) = pending.pop() {
            let Some(value) = self.values.get(&id) else { continue };
            let is_dead = value.claims == 0 && value.holds == 0;
            let is_unread = value.readers.is_empty();
            if value.source.is_some() && !value.is_needed() && !(is_dead && is_unread) {
                self.take_block(id);
            }
            self.update_missing(id, &mut pending);

            if is_dead && is_unread {
                self.cut(id, &mut pending);
                self.kept.remove(&id);
                self.overdue.remove(&id);
                let block = self.values.remove(&id).and_then(|value| value.block);
                block.inspect(|block| block.forget_use());
            } else if is_dead {
                self.review_dead(id, &mut pending);
            }
        }
    }

    /// A step with a missing result needs its inputs, which are then missing too if they have no block.
    fn update_missing(&mut self, id: ValueId, pending: &mut Vec<ValueId>) {
        let value = self.value_mut(id);
        let is_missing = value.block.is_none() && value.is_needed();
        let was_missing = std::mem::replace(&mut value.is_missing, is_missing);
        let Some(source) = value.source.filter(|_| is_missing != was_missing) else { return };

        let change = if is_missing { 1 } else { -1 };
        let step = self.step_mut(source);
        let was_wanted = step.missing_results > 0;
        step.missing_results = step.missing_results.strict_add_signed(change);
        if was_wanted != (step.missing_results > 0) {
            for &input in &step.recipe.clone().values {
                let value = self.value_mut(input);
                value.demand = value.demand.strict_add_signed(change);
                pending.push(input);
            }
        }
    }

    /// The bytes of the live values that have no block.
    pub(super) fn evicted_bytes(&self) -> u64 {
        let evicted = self.values.values().filter(|value| value.claims > 0 && value.is_missing);
        evicted.map(|value| value.size() as u64).sum()
    }

    /// The bytes that could be freed if no operation were using them.
    pub(super) fn evictable_bytes(&self) -> u64 {
        self.evictable.iter().map(|id| self.values[id].size() as u64).sum()
    }
}
