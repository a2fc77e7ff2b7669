//! One recorded operation, and how it is run again.

use std::collections::HashMap;

use oomph_kernels::Layout;

use crate::dispatch::{Effect, Outcome};
use crate::graph::Saved;
use crate::interceptor::Operation;
use crate::replay::Replay;
use crate::tensor::Tensor;

/// The serial number that a storage had when its operation first ran.
pub(super) type StorageId = u64;

/// An operation as data. It holds no tensor that the checkpoint has made.
pub(super) struct Step {
    replay: Replay,
    pub(super) inputs: Vec<Source>,
    /// The storages that it made or changed, each with its place among [`Outcome::tensors`].
    writes: Vec<(usize, StorageId)>,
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
        let written_storage = |(place, tensor): (usize, &Tensor)| {
            let storage = tensor.storage_serial();
            let is_new = operation.inputs.iter().all(|input| input.storage_serial() != storage);
            (is_new || changed == Some(storage)).then_some((place, storage))
        };
        let writes = outcome.tensors().filter_map(written_storage).collect();
        Self { replay: Replay::new(operation, outcome), inputs, writes }
    }

    /// The storages that it made or changed.
    pub(super) fn writes(&self) -> impl Iterator<Item = StorageId> {
        self.writes.iter().map(|&(_, storage)| storage)
    }

    /// Runs the operation again. It reads from `storages`, and adds what it writes to them.
    pub(super) fn replay(&self, storages: &mut HashMap<StorageId, Tensor>) {
        let inputs: Vec<Tensor> =
            self.inputs.iter().map(|source| self.fetch(source, storages)).collect();
        let outcome = self.replay.run(&inputs);
        for (place, tensor) in outcome.tensors() {
            if let Some(&(_, storage)) = self.writes.iter().find(|&&(at, _)| at == place) {
                storages.insert(storage, tensor.clone());
            }
        }
    }

    fn fetch(&self, source: &Source, storages: &HashMap<StorageId, Tensor>) -> Tensor {
        match source {
            Source::Made { storage, layout } => storages[storage].alias(layout.clone()),
            Source::Outside(saved) => {
                saved.clone().values(|| format!("the checkpoint around {}", self.replay.describe()))
            }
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
