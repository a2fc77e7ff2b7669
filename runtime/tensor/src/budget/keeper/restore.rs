//! Bringing values back, by running their operations again.

use std::sync::Arc;

use oomph_kernels::{Buffer, DType, Layout};
use oomph_memory::Role;
use oomph_memory::units::format_size;

use super::{Keeper, State};
use crate::budget::lineage::{Fate, Lineage, Loss, Recipe, StepId, ValueId};
use crate::budget::terms::MOST_REPLAYS_PER_OPERATION;
use crate::dispatch::Effect;
use crate::error::{self, Error, ErrorKind, Handler};
use crate::tensor::Tensor;
use crate::{context, interceptor};

/// Work that only a budget causes, as [`Interceptor::enter`](interceptor::Interceptor::enter) gets it.
pub(in crate::budget) struct Recomputation(pub(in crate::budget) Arc<Keeper>);

/// Gets some values into memory together: the one that was asked for, or the inputs of a step.
struct Task {
    /// The step that then runs.
    step: Option<StepId>,
    /// Each value, with its block once it has one. That keeps it from being freed again.
    needs: Vec<(ValueId, Option<Arc<Buffer>>)>,
    /// The steps that lead to the missing values, the next one last.
    plan: Vec<StepId>,
}

enum Next {
    /// All values are there.
    Finish,
    /// Nothing needs the task's step any more.
    Abandon,
    First(Task),
}

impl Task {
    fn new(step: Option<StepId>, values: &[ValueId]) -> Self {
        Self { step, needs: values.iter().map(|&value| (value, None)).collect(), plan: Vec::new() }
    }

    fn advance(&mut self, lineage: &mut Lineage) -> Next {
        if self.step.is_some_and(|step| !lineage.is_wanted(step)) {
            return Next::Abandon;
        }
        let mut missing = Vec::new();
        for (value, block) in self.needs.iter_mut().filter(|(_, block)| block.is_none()) {
            *block = lineage.use_block(*value);
            if block.is_none() {
                missing.push(*value);
            }
        }
        if missing.is_empty() {
            return Next::Finish;
        }
        loop {
            match self.plan.pop() {
                Some(step) if lineage.is_wanted(step) => {
                    return Next::First(Self::new(Some(step), &lineage.recipe(step).values));
                }
                Some(_) => {}
                None => self.plan = lineage.plan(&missing),
            }
        }
    }

    fn into_blocks(self) -> Vec<Arc<Buffer>> {
        self.needs.into_iter().filter_map(|(_, block)| block).collect()
    }
}

/// Has the lineage look at a value again, however the work in between ends.
struct Afterwards<'a> {
    keeper: &'a Keeper,
    value: ValueId,
    then: fn(&mut Lineage, ValueId),
}

impl Drop for Afterwards<'_> {
    fn drop(&mut self) {
        self.keeper.with(|state| (self.then)(&mut state.lineage, self.value));
    }
}

impl Keeper {
    /// The block of a live value. A lineage can be far too deep for recursion, so the tasks wait on
    /// a stack of their own.
    pub(super) fn restore(self: &Arc<Self>, value: ValueId) -> Arc<Buffer> {
        if let Some(block) = self.with(|state| state.lineage.use_block(value)) {
            return block;
        }
        self.with(|state| state.terms.note_progress());
        let _recomputing = interceptor::enter(&mut Recomputation(self.clone()));
        let mut tasks = vec![Task::new(None, &[value])];
        loop {
            let mut task = tasks.pop().expect("the first task ends the loop");
            match (self.with(|state| task.advance(&mut state.lineage)), task.step) {
                (Next::First(first), _) => tasks.extend([task, first]),
                (Next::Abandon, _) => {}
                (Next::Finish, Some(step)) => self.replay(step, task.into_blocks()),
                (Next::Finish, None) => return task.into_blocks().remove(0),
            }
        }
    }

    /// Runs a step on the blocks of its recipe's values, and puts the missing results back.
    fn replay(&self, step: StepId, mut blocks: Vec<Arc<Buffer>>) {
        let Some(recipe) = self.start_replay(step) else { return };
        let mut _consumed = None;
        if recipe.replay.op().effect() == Effect::InPlace {
            let value = recipe.values[0];
            if self.with(|state| state.lineage.consume(value)) {
                _consumed = Some(Afterwards { keeper: self, value, then: Lineage::review });
            } else {
                blocks[0] = self.copy_of(&blocks[0], recipe.inputs[0].dtype);
            }
        }

        let outcome = recipe.replay.run(&recipe.tensors(&self.device, blocks));
        let results = outcome.tensors().map(|(position, tensor)| (position, tensor.buffer()));
        let results: Vec<_> = results.collect();
        if !self.with(|state| state.lineage.put_back(step, &results)) {
            let message = format!(
                "{} gave other results when it ran again. Under a budget, an operation has to depend on its inputs alone.",
                recipe.replay.describe()
            );
            Error::new(ErrorKind::InvalidInput, message).raise()
        }
    }

    /// The recipe of a step that is still wanted. Fails if the run would never get anywhere.
    fn start_replay(&self, step: StepId) -> Option<Arc<Recipe>> {
        let (recipe, exhausted_limit) = self.with(|State { lineage, terms, .. }| {
            lineage.tick();
            let is_too_many = terms.note_replay_is_too_many(lineage.step_count());
            let recipe = lineage.is_wanted(step).then(|| lineage.recipe(step).clone());
            (recipe, terms.limit().filter(|_| is_too_many))
        });
        let Some(limit) = exhausted_limit else { return recipe };
        let allocated = self.device.stats().allocated_bytes.all.current;
        let evictable = self.with(|state| state.lineage.evictable_bytes());
        let message = format!(
            "The budget of {} is too tight: operations would run more than {MOST_REPLAYS_PER_OPERATION} times each. {} cannot be freed, and the rest holds too few results at once. Raise the budget.",
            format_size(limit),
            format_size(allocated.saturating_sub(evictable)),
        );
        Error::new(ErrorKind::OutOfMemory, message).raise()
    }

    fn copy_of(&self, block: &Arc<Buffer>, dtype: DType) -> Arc<Buffer> {
        let _plain = context::plain();
        let layout = Layout::contiguous(&[block.bytes() / dtype.size()]);
        let whole = Tensor::around(block.clone(), &self.device, layout, dtype);
        let copy = whole.copy_as("budget", None, dtype);
        copy.set_role(Role::Other);
        copy.buffer()
    }

    /// Gets ready for a value to be overwritten. If it is a constant that others are computed from,
    /// either a copy of it is returned, or those become constants themselves.
    pub(super) fn copy_or_release(
        self: &Arc<Self>,
        value: ValueId,
        block: &Arc<Buffer>,
    ) -> Option<Arc<Buffer>> {
        match self.with(|state| state.lineage.decide_fate(value, Loss::Overwritten)) {
            Fate::Unneeded => None,
            Fate::Keep(dtype) => {
                let _recomputing = interceptor::enter(&mut Recomputation(self.clone()));
                Some(self.copy_of(block, dtype))
            }
            Fate::Release(_) => {
                self.release(value);
                None
            }
        }
    }

    /// Makes constants of all that is computed from a constant, so that nothing needs it any more.
    fn release(self: &Arc<Self>, constant: ValueId) {
        loop {
            let dependents = self.with(|state| state.lineage.dependents(constant));
            if dependents.is_empty() {
                return;
            }
            for value in dependents {
                if self.with(|state| state.lineage.add_claim(value)) {
                    let _claim = Afterwards { keeper: self, value, then: Lineage::drop_claim };
                    let _block = self.restore(value);
                    self.with(|state| state.lineage.make_constant(&[value]));
                }
            }
        }
    }

    /// The user's next operation must not fail only because there is no room for this now.
    pub(super) fn release_if_possible(self: &Arc<Self>, constant: ValueId) {
        let Err(payload) = error::attempt(Handler::ReadsKind, || self.release(constant)) else {
            return;
        };
        match payload.downcast::<Error>() {
            Ok(error) if error.kind() == ErrorKind::OutOfMemory => {}
            Ok(error) => error.raise(),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }
}
