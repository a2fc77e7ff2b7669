//! Activation checkpointing. A region's operations are recorded as data and run again in backward,
//! so the user's closure runs only once and may borrow what it likes.
//!
//! The tape follows storages, not tensors: a view is just another layout, and needs no step.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use oomph_diagnosis::Link;
use oomph_kernels::Layout;
use oomph_memory::Site;

use super::describe;
use super::saved::{Kept, Saved, Slot};
use crate::dispatch::{Effect, Op, Outcome, check_interrupt, execute};
use crate::tensor::lock;
use crate::{Device, Tensor, Tracer, context, holds, random};

/// Runs `body` and keeps only its inputs for backward, which computes the rest again when it gets
/// there. That draws the same random numbers, and leaves running statistics alone.
///
/// Checkpoints can be nested, and under [`save_on_cpu`](crate::save_on_cpu) their inputs wait on the host.
///
/// ```
/// use oomph::prelude::*;
///
/// let block = nn::sequential![nn::Linear::new(8, 64), nn::GELU, nn::Linear::new(64, 8)];
/// let x = Tensor::randn([4, 8]);
/// checkpoint(|| block.forward(&x)).sum().backward();
/// ```
pub fn checkpoint<T>(body: impl FnOnce() -> T) -> T {
    let outer = context::read(|context| context.modes.tape.clone());
    let tape = context::is_grad_enabled().then(|| Tape::new(outer.clone()));
    let _mode = context::set(|context| &mut context.modes.tape, tape.or(outer));
    body()
}

/// The operations of one checkpoint. It lives until the last node that needs it has run.
pub(crate) struct Tape {
    recording: Mutex<Recording>,
    /// The checkpoint around it, which computes its inputs again.
    outer: Option<Arc<Tape>>,
}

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
    /// A tensor from before the checkpoint.
    Outside(Saved),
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

    pub(super) fn show_parts(&self, tracer: &mut Tracer) {
        lock(&self.recomputed).iter().for_each(|values| tracer.tensor(Link::Within, values));
        self.tape.show(tracer);
    }
}

impl Tape {
    pub(crate) fn new(outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { recording: Mutex::default(), outer })
    }

    fn show(self: &Arc<Self>, tracer: &mut Tracer) {
        tracer.shared(Link::Within, holds::identity(self), &mut |tracer| {
            let recording = lock(&self.recording);
            tracer.heap(recording.steps.len() * size_of::<Step>());
            for source in recording.steps.iter().flat_map(|step| &step.inputs) {
                if let Source::Outside(saved) = source {
                    saved.show(tracer);
                }
            }
            self.outer.iter().for_each(|outer| outer.show(tracer));
        });
    }

    /// Takes note of an operation that has just run.
    pub(crate) fn record(
        &self,
        op: &Arc<dyn Op>,
        inputs: &[&Tensor],
        needs: &[bool],
        random_state: u64,
        outcome: &Outcome,
    ) {
        self.outer.iter().for_each(|outer| outer.record(op, inputs, needs, random_state, outcome));
        let is_made =
            |tensor: &Tensor| lock(&self.recording).made.contains(&tensor.storage_serial());
        let changed = (op.effect() == Effect::InPlace).then(|| inputs[0].storage_serial());
        // A change of something outside, such as a counter, has happened once and for all.
        if changed.is_some() && !is_made(inputs[0]) {
            return;
        }
        let source = |(index, input): (usize, &&Tensor)| {
            if is_made(input) {
                return Source::Made(input.storage_serial(), input.layout().clone());
            }
            let mut saved = Saved::new(Slot::Input(index), input);
            self.outer.iter().for_each(|outer| outer.defer(&mut saved));
            // Weights and constants stay on the device anyway.
            if context::read(|context| context.modes.save_on_cpu)
                && needs.get(index) == Some(&true)
                && !input.is_of_parameter()
            {
                saved.move_to_host();
            }
            Source::Outside(saved)
        };
        let is_written = |storage: &u64| {
            changed == Some(*storage)
                || inputs.iter().all(|input| input.storage_serial() != *storage)
        };
        let (module, site) =
            context::read(|context| (context.module.clone(), context.site.clone()));
        let step = Step {
            op: op.clone(),
            inputs: inputs.iter().enumerate().map(source).collect(),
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
        let recording = &mut *lock(&self.recording);
        recording.made.extend(step.writes.iter().flatten());
        recording.steps.push(Arc::new(step));
    }

    /// Lets go of a saved tensor, if this tape or one around it can compute it again.
    pub(crate) fn defer(self: &Arc<Self>, saved: &mut Saved) {
        let Some((storage, layout)) =
            saved.in_place().map(|values| (values.storage_serial(), values.layout().clone()))
        else {
            return;
        };
        let recording = &mut *lock(&self.recording);
        if !recording.made.contains(&storage) {
            return self.outer.iter().for_each(|outer| outer.defer(saved));
        }
        let stand_in = Arc::new(Deferred {
            tape: self.clone(),
            storage,
            layout,
            recomputed: Mutex::default(),
        });
        recording.deferred.push(Arc::downgrade(&stand_in));
        saved.kept = Kept::Recomputed(stand_in);
    }

    /// Computes every deferred tensor that is still needed, by only the steps that lead to one.
    fn replay(&self) {
        let (steps, mut wanted) = {
            let recording = lock(&self.recording);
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
            Source::Outside(saved) => saved.clone().values(|| {
                format!("the checkpoint around {}", describe(self.op.name(), self.site.as_ref()))
            }),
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
