//! One recorded operation, and how it is run again.

use std::collections::HashMap;
use std::sync::Arc;

use oomph_kernels::Layout;
use oomph_memory::Site;

use crate::device::Device;
use crate::dispatch::{Effect, Op, Outcome, Pass, check_interrupt, execute};
use crate::graph::{Saved, describe};
use crate::interceptor::Operation;
use crate::tensor::Tensor;
use crate::{context, random};

/// The serial number that a storage had when its operation first ran.
pub(super) type StorageId = u64;

/// An operation as data. It holds no tensor that the checkpoint has made.
pub(super) struct Step {
    op: Arc<dyn Op>,
    pub(super) inputs: Vec<Source>,
    needs_grad: Vec<bool>,
    /// For each of [`Outcome::tensors`], its storage if this step made or changed that.
    writes: Vec<Option<StorageId>>,
    random_state: u64,
    device: Device,
    module: Option<Arc<str>>,
    site: Option<Site>,
}

/// Where a replay gets an input from.
pub(super) enum Source {
    /// An earlier step makes it.
    Made { storage: StorageId, layout: Layout },
    /// It is from before the checkpoint, and is kept.
    Outside(Saved),
}

impl Step {
    /// Describes an operation that has just run.
    pub(super) fn new(operation: &Operation<'_>, inputs: Vec<Source>, outcome: &Outcome) -> Self {
        let changed = changed_storage(operation);
        let written_storage = |tensor: &Tensor| {
            let storage = tensor.storage_serial();
            let is_new = operation.inputs.iter().all(|input| input.storage_serial() != storage);
            if is_new || changed == Some(storage) { Some(storage) } else { None }
        };
        Self {
            op: operation.op.clone(),
            inputs,
            needs_grad: operation.needs_grad.into(),
            writes: outcome.tensors().map(written_storage).collect(),
            random_state: operation.random_state,
            device: outcome.output.device().clone(),
            module: context::read(|context| context.module.clone()),
            site: context::site(),
        }
    }

    /// The storages that it made or changed.
    pub(super) fn writes(&self) -> impl Iterator<Item = StorageId> {
        self.writes.iter().flatten().copied()
    }

    /// Runs the operation again. It reads from `storages`, and adds what it writes to them.
    pub(super) fn replay(&self, storages: &mut HashMap<StorageId, Tensor>) {
        check_interrupt();
        let inputs: Vec<Tensor> =
            self.inputs.iter().map(|source| self.fetch(source, storages)).collect();
        let borrowed_inputs: Vec<&Tensor> = inputs.iter().collect();

        let _module = context::set(|context| &mut context.module, self.module.clone());
        let _site = context::set(|context| &mut context.site, self.site.clone());
        let run = || execute(&*self.op, &borrowed_inputs, &self.needs_grad, Pass::Replay);
        let outcome = self.device.scope(|| random::replaying(self.random_state, run));

        for (storage, tensor) in self.writes.iter().zip(outcome.tensors()) {
            if let Some(storage) = storage {
                storages.insert(*storage, tensor.clone());
            }
        }
    }

    fn fetch(&self, source: &Source, storages: &HashMap<StorageId, Tensor>) -> Tensor {
        match source {
            Source::Made { storage, layout } => storages[storage].alias(layout.clone()),
            Source::Outside(saved) => saved.clone().values(|| {
                format!("the checkpoint around {}", describe(self.op.name(), self.site.as_ref()))
            }),
        }
    }
}

/// The storage that an operation has changed in place, if any.
pub(super) fn changed_storage(operation: &Operation<'_>) -> Option<StorageId> {
    match operation.op.effect() {
        Effect::InPlace => Some(operation.inputs[0].storage_serial()),
        Effect::New | Effect::View => None,
    }
}
