//! Activation checkpointing. A region's operations are recorded as data and run again in backward,
//! so the user's closure runs only once and may borrow what it likes.
//!
//! The tape follows storages, not tensors: a view is just another layout, and needs no step.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use oomph_kernels::Layout;
use oomph_memory::Site;

use super::describe;
use super::saved::{Kept, check_unchanged};
use crate::dispatch::{Effect, Op, Outcome, check_interrupt, execute};
use crate::tensor::lock;
use crate::{Device, Tensor, context, random};

/// Runs `body` and keeps only its inputs for backward, which computes the rest again when it gets
/// there. That draws the same random numbers, and leaves running statistics alone.
///
/// A checkpoint within another is part of the outer one.
///
/// ```
/// use oomph::prelude::*;
///
/// let block = nn::sequential![nn::Linear::new(8, 64), nn::GELU, nn::Linear::new(64, 8)];
/// let x = Tensor::randn([4, 8]);
/// checkpoint(|| block.forward(&x)).sum().backward();
/// ```
pub fn checkpoint<T>(body: impl FnOnce() -> T) -> T {
    if context::read(|context| context.modes.no_grad || context.modes.tape.is_some()) {
        return body();
    }
    let _mode = context::set(|context| &mut context.modes.tape, Some(Arc::default()));
    body()
}

/// The operations of one checkpoint. It lives until the last node that needs it has run.
#[derive(Default)]
pub(crate) struct Tape(Mutex<Recording>);

#[derive(Default)]
struct Recording {
    steps: Vec<Arc<Step>>,
    /// The storages that the steps made.
    made: HashSet<u64>,
    deferred: Vec<Weak<Deferred>>,
}

struct Step {
    op: Arc<dyn Op>,
    inputs: Vec<Source>,
    needs: Vec<bool>,
    /// The storage of each of [`Outcome::tensors`] that this step made or changed.
    writes: Vec<Option<u64>>,
    random_state: u64,
    device: Device,
    module: Option<Arc<str>>,
    site: Option<Site>,
}

enum Source {
    Made(u64, Layout),
    /// A tensor from before the checkpoint, and its version.
    Outside(Tensor, u64),
}

/// A saved tensor that was let go.
pub(super) struct Deferred {
    tape: Arc<Tape>,
    storage: u64,
    layout: Layout,
    recomputed: Mutex<Option<Tensor>>,
}

impl Deferred {
    pub(super) fn values(&self) -> Tensor {
        loop {
            if let Some(values) = lock(&self.recomputed).clone() {
                return values;
            }
            self.tape.replay();
        }
    }

    pub(super) fn forget(&self) {
        lock(&self.recomputed).take();
    }
}

impl Tape {
    /// Takes note of an operation that has just run, and lets go of what it saved from this tape.
    pub(crate) fn record(
        self: &Arc<Self>,
        op: &Arc<dyn Op>,
        inputs: &[&Tensor],
        needs: &[bool],
        random_state: u64,
        outcome: &mut Outcome,
    ) {
        let Recording { steps, made, deferred } = &mut *lock(&self.0);
        let changed = (op.effect() == Effect::InPlace).then(|| inputs[0].storage_serial());
        // A change of something outside, such as a counter, has happened once and for all.
        if changed.is_none_or(|storage| made.contains(&storage)) {
            let source = |input: &&Tensor| match made.contains(&input.storage_serial()) {
                true => Source::Made(input.storage_serial(), input.layout().clone()),
                false => Source::Outside(input.detach(), input.version()),
            };
            let is_written = |storage: &u64| {
                changed == Some(*storage)
                    || inputs.iter().all(|input| input.storage_serial() != *storage)
            };
            let (module, site) =
                context::read(|context| (context.module.clone(), context.site.clone()));
            let step = Step {
                op: op.clone(),
                inputs: inputs.iter().map(source).collect(),
                needs: needs.into(),
                writes: outcome
                    .tensors()
                    .map(|tensor| Some(tensor.storage_serial()).filter(is_written))
                    .collect(),
                random_state,
                device: outcome.out.device().clone(),
                module,
                site,
            };
            made.extend(step.writes.iter().flatten());
            steps.push(Arc::new(step));
        }
        for saved in &mut outcome.saved {
            if let Some(values) =
                saved.in_place().filter(|values| made.contains(&values.storage_serial()))
            {
                let (storage, layout) = (values.storage_serial(), values.layout().clone());
                let stand_in = Arc::new(Deferred {
                    tape: self.clone(),
                    storage,
                    layout,
                    recomputed: Mutex::default(),
                });
                deferred.push(Arc::downgrade(&stand_in));
                saved.kept = Kept::Recomputed(stand_in);
            }
        }
    }

    /// Computes every deferred tensor that is still needed, by only the steps that lead to one.
    fn replay(&self) {
        let (steps, mut wanted) = {
            let recording = lock(&self.0);
            (
                recording.steps.clone(),
                Vec::from_iter(recording.deferred.iter().filter_map(Weak::upgrade)),
            )
        };
        wanted.retain(|deferred| lock(&deferred.recomputed).is_none());
        // Going backwards, the first step that reads a storage is the one after which it can go.
        let mut needed: HashSet<_> = wanted.iter().map(|deferred| deferred.storage).collect();
        let mut plan = Vec::new();
        for step in steps.iter().rev() {
            let (kept, mut unused): (Vec<u64>, Vec<u64>) =
                step.writes.iter().flatten().partition(|storage| needed.contains(*storage));
            if !kept.is_empty() {
                unused.extend(step.inputs.iter().filter_map(|source| match source {
                    Source::Made(storage, _) => needed.insert(*storage).then_some(*storage),
                    Source::Outside(..) => None,
                }));
                plan.push((step, unused));
            }
        }
        let mut storages = HashMap::new();
        for (step, unused) in plan.into_iter().rev() {
            step.run(&mut storages);
            unused.iter().for_each(|storage| _ = storages.remove(storage));
        }
        for deferred in wanted {
            *lock(&deferred.recomputed) =
                Some(storages[&deferred.storage].alias(deferred.layout.clone()));
        }
    }
}

impl Step {
    fn run(&self, storages: &mut HashMap<u64, Tensor>) {
        check_interrupt();
        let input = |source: &Source| match source {
            Source::Made(storage, layout) => storages[storage].alias(layout.clone()),
            Source::Outside(tensor, version) => {
                let owner = || {
                    format!(
                        "the checkpoint around {}",
                        describe(self.op.name(), self.site.as_ref())
                    )
                };
                check_unchanged(tensor, *version, owner);
                tensor.clone()
            }
        };
        let inputs: Vec<_> = self.inputs.iter().map(input).collect();
        let _module = context::set(|context| &mut context.module, self.module.clone());
        let _site = context::set(|context| &mut context.site, self.site.clone());
        let run = || execute(&*self.op, &Vec::from_iter(&inputs), &self.needs, true);
        let outcome = self.device.scope(|| random::replaying(self.random_state, run));
        for (storage, tensor) in self.writes.iter().zip(outcome.tensors()) {
            storages.extend(storage.map(|storage| (storage, tensor.clone())));
        }
    }
}
