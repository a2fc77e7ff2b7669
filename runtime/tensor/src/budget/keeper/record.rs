//! Adding the operations that run to the lineage.

use std::sync::Arc;

use oomph_kernels::Buffer;

use super::claim::{Claim, Hold};
use super::{Keeper, State};
use crate::budget::lineage::{Input, NewValue, Recipe, ValueId};
use crate::dispatch::Outcome;
use crate::interceptor::Operation;
use crate::replay::Replay;
use crate::tensor::Tensor;

fn new_value(tensor: &Tensor) -> NewValue {
    NewValue { block: tensor.buffer(), dtype: tensor.dtype(), storage: tensor.weak_storage() }
}

impl Keeper {
    /// Gets ready for an operation. Its inputs stay in memory while the result is held.
    pub(in crate::budget) fn start_operation(
        self: &Arc<Self>,
        inputs: &[&Tensor],
    ) -> Vec<Arc<Buffer>> {
        let overdue = self.with(|State { lineage, terms, .. }| {
            lineage.tick();
            lineage.tidy();
            terms.note_progress();
            lineage.take_overdue()
        });
        for constant in overdue {
            self.release_if_possible(constant);
        }
        // Bringing one input back must not free another.
        let _present: Vec<_> = inputs.iter().map(|input| input.buffer_if_present()).collect();
        inputs.iter().map(|input| input.buffer()).collect()
    }

    /// Notes how the results of an operation can be made again. Those are its storages from the
    /// serial number `first_storage` on, and the one that it has overwritten.
    pub(in crate::budget) fn record(
        self: &Arc<Self>,
        operation: &Operation<'_>,
        outcome: &Outcome,
        first_storage: u64,
        overwritten: Option<Hold>,
        work: f64,
    ) {
        let old_value_of = |tensor: &Tensor| {
            let hold = overwritten.as_ref()?;
            tensor.shares_storage(operation.inputs[0]).then_some(hold.value)
        };
        let mut results: Vec<(usize, &Tensor)> = Vec::new();
        for (position, tensor) in outcome.tensors() {
            let is_written =
                tensor.storage_serial() >= first_storage || old_value_of(tensor).is_some();
            if is_written && !results.iter().any(|(_, known)| known.shares_storage(tensor)) {
                results.push((position, tensor));
            }
        }
        if results.iter().any(|(_, tensor)| *tensor.device() != self.device) {
            return;
        }

        let inputs = operation.inputs.iter().map(|input| Input {
            value: old_value_of(input).unwrap_or_else(|| self.value_of(input)),
            dtype: input.dtype(),
            layout: input.layout().clone(),
        });
        let recipe = Arc::new(Recipe::new(Replay::new(operation, outcome), inputs.collect()));
        let new_values = results.iter().map(|&(position, tensor)| (position, new_value(tensor)));
        let new_values = new_values.collect();
        let is_in_graph = !operation.needs_grad.is_empty();
        let values =
            self.with(|state| state.lineage.add_step(&recipe, work, is_in_graph, new_values));
        for (value, (_, tensor)) in values.into_iter().zip(results) {
            Claim::entrust(self, tensor, value);
        }
    }

    /// A tensor that no recorded operation has made joins the lineage as a constant.
    fn value_of(self: &Arc<Self>, tensor: &Tensor) -> ValueId {
        Claim::value_of(tensor).unwrap_or_else(|| {
            let constant = new_value(tensor);
            let value = self.with(|state| state.lineage.add_constant(constant));
            Claim::entrust(self, tensor, value)
        })
    }
}
