//! The record of one checkpoint, from which backward gets the tensors that were let go.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use oomph_diagnosis::Link;
use oomph_kernels::Layout;

use super::step::{Source, Step, StorageId, changed_storage};
use crate::dispatch::Outcome;
use crate::graph::{Saved, Slot, StandIn};
use crate::interceptor::{self, Operation};
use crate::tensor::{Tensor, lock};
use crate::tracer::{SharedPointer, Tracer};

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
    made: HashSet<StorageId>,
    deferred: Vec<Weak<Deferred>>,
}

impl Tape {
    pub(crate) fn new(outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { recording: Mutex::default(), outer })
    }

    /// Takes note of an operation that has just run, as do all tapes around this one.
    pub(super) fn record(&self, operation: &Operation<'_>, outcome: &Outcome) {
        if let Some(outer) = &self.outer {
            outer.record(operation, outcome);
        }
        // A change of something outside, such as a counter, has happened once and for all.
        if changed_storage(operation).is_some_and(|storage| !self.has_made(storage)) {
            return;
        }

        let sources = (0..operation.inputs.len()).map(|index| self.source_of(operation, index));
        let step = Step::new(operation, sources.collect(), outcome);
        let mut recording = lock(&self.recording);
        recording.made.extend(step.writes());
        recording.steps.push(Arc::new(step));
    }

    fn has_made(&self, storage: StorageId) -> bool {
        lock(&self.recording).made.contains(&storage)
    }

    fn source_of(&self, operation: &Operation<'_>, index: usize) -> Source {
        let input = operation.inputs[index];
        let storage = input.storage_serial();
        if self.has_made(storage) {
            return Source::Made { storage, layout: input.layout().clone() };
        }

        let mut saved = Saved::new(Slot::Input(index), input);
        if let Some(outer) = &self.outer {
            outer.defer(&mut saved);
        }
        // Weights and constants stay on the device anyway, so there is no use in moving them.
        let needs_grad = operation.needs_grad.get(index) == Some(&true);
        if needs_grad && !input.is_of_parameter() {
            interceptor::in_force().store(&mut saved);
        }
        Source::Outside(saved)
    }

    /// Lets go of a saved tensor, if this tape or one around it can compute it again.
    pub(super) fn defer(self: &Arc<Self>, saved: &mut Saved) {
        let Some(values) = saved.in_place() else { return };
        let storage = values.storage_serial();
        if !self.has_made(storage) {
            if let Some(outer) = &self.outer {
                outer.defer(saved);
            }
            return;
        }

        let deferred = Arc::new(Deferred {
            tape: self.clone(),
            storage,
            layout: values.layout().clone(),
            recomputed: Mutex::default(),
        });
        lock(&self.recording).deferred.push(Arc::downgrade(&deferred));
        saved.replace(deferred);
    }

    /// Computes every deferred tensor that is still needed.
    fn replay(&self) {
        let recording = lock(&self.recording);
        let steps = recording.steps.clone();
        let mut wanted: Vec<_> = recording.deferred.iter().filter_map(Weak::upgrade).collect();
        drop(recording);
        wanted.retain(|deferred| lock(&deferred.recomputed).is_none());

        let mut storages = HashMap::new();
        for PlannedStep { step, unused_after } in plan(&steps, &wanted) {
            step.replay(&mut storages);
            for storage in unused_after {
                storages.remove(&storage);
            }
        }
        for deferred in wanted {
            let values = storages[&deferred.storage].alias(deferred.layout.clone());
            *lock(&deferred.recomputed) = Some(values);
        }
    }

    fn show(self: &Arc<Self>, tracer: &mut Tracer) {
        tracer.shared(Link::Within, SharedPointer::of(self), &mut |tracer| {
            let recording = lock(&self.recording);
            tracer.heap(recording.steps.len() * size_of::<Step>());
            for source in recording.steps.iter().flat_map(|step| &step.inputs) {
                if let Source::Outside(saved) = source {
                    saved.show(tracer);
                }
            }
            if let Some(outer) = &self.outer {
                outer.show(tracer);
            }
        });
    }
}

struct PlannedStep<'a> {
    step: &'a Step,
    /// The storages that can be freed once the step has run.
    unused_after: Vec<StorageId>,
}

/// The steps that lead to a wanted tensor, in their order.
fn plan<'a>(steps: &'a [Arc<Step>], wanted: &[Arc<Deferred>]) -> Vec<PlannedStep<'a>> {
    let mut needed: HashSet<StorageId> = wanted.iter().map(|deferred| deferred.storage).collect();
    let mut plan = Vec::new();
    for step in steps.iter().rev() {
        if !step.writes().any(|storage| needed.contains(&storage)) {
            continue;
        }
        let mut unused_after: Vec<StorageId> =
            step.writes().filter(|storage| !needed.contains(storage)).collect();
        // Going backwards, the first step that reads a storage is the one after which it can go.
        for source in &step.inputs {
            if let Source::Made { storage, .. } = source
                && needed.insert(*storage)
            {
                unused_after.push(*storage);
            }
        }
        plan.push(PlannedStep { step, unused_after });
    }
    plan.reverse();
    plan
}

/// A saved tensor that was let go.
struct Deferred {
    tape: Arc<Tape>,
    storage: StorageId,
    layout: Layout,
    recomputed: Mutex<Option<Tensor>>,
}

impl StandIn for Deferred {
    fn restore(&self) -> Tensor {
        // A pass on another thread can release the values again before they are read.
        loop {
            if let Some(values) = lock(&self.recomputed).clone() {
                return values;
            }
            self.tape.replay();
        }
    }

    fn release(&self) {
        lock(&self.recomputed).take();
    }

    fn show(&self, pointer: SharedPointer, tracer: &mut Tracer) {
        tracer.shared(Link::Saved, pointer, &mut |tracer| {
            if let Some(values) = &*lock(&self.recomputed) {
                tracer.tensor(Link::Within, values);
            }
            self.tape.show(tracer);
        });
    }
}
