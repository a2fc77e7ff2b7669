//! Tells the ledger which tensors are an optimizer's state.

use std::cell::RefCell;

use oomph_memory::Role;
use rustc_hash::FxHashSet;

use crate::dispatch::{Effect, Outcome};
use crate::interceptor::{Interceptor, Operation, Reach};
use crate::tensor::{Tensor, WeakStorage};

/// Has reports count a tensor as an optimizer's state from now on.
///
/// An optimizer's state is found anyway once its first step is over. With this, it is also known if
/// memory runs out before then.
pub fn as_state(tensor: Tensor) -> Tensor {
    tensor.set_role(Role::OptimizerState);
    tensor
}

/// Lists the storages that an update makes or changes, without keeping them alive.
#[derive(Default)]
pub(super) struct StateFinder {
    written: RefCell<Vec<WeakStorage>>,
}

impl StateFinder {
    /// Books what the update has written and kept as state, unless it has a role already.
    pub(super) fn book_state(&self, parameters: &[Tensor]) {
        let mut known: FxHashSet<u64> = parameters.iter().map(Tensor::storage_serial).collect();
        for storage in self.written.take() {
            if known.insert(storage.serial()) {
                storage.set_role_if_other(Role::OptimizerState);
            }
        }
    }
}

impl Interceptor for StateFinder {
    /// The inside of an operation makes only temporaries.
    fn reach(&self) -> Reach {
        Reach::Forward
    }

    fn after_operation(&self, operation: &Operation<'_>, outcome: &mut Outcome) {
        if operation.op.effect() != Effect::View {
            self.written.borrow_mut().push(outcome.output.weak_storage());
        }
    }
}
