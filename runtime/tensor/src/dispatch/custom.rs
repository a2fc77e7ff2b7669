//! Runs a user's operation. Unlike the library's, it is made of other operations and comes with no
//! guarantees, so its memory has to be gathered under its name and its results checked.

use oomph_memory::Role;

use super::call::Call;
use super::op::{Op, Precision};
use crate::context;
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::{Tensor, next_storage_serial};

/// An operation, as the operations that run within it know it.
#[derive(Clone, Copy)]
pub(crate) struct Enclosing {
    /// The name and the role under which their blocks are booked.
    pub(super) name: &'static str,
    pub(super) role: Role,
    pub(super) is_replay: bool,
}

impl Enclosing {
    /// Runs `body` as part of this operation, and of the line that called it.
    fn run<T>(self, body: impl FnOnce() -> T) -> T {
        let _enclosing = context::set(|context| &mut context.enclosing, Some(self));
        let _site = context::set(|context| &mut context.is_site_fixed, true);
        body()
    }
}

/// What [`Op::apply`] dispatches.
pub(super) struct Custom<O> {
    op: O,
}

impl<O: Op> Custom<O> {
    pub(super) fn new(op: O) -> Self {
        Self { op }
    }
}

impl<O: Op> Op for Custom<O> {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn precision(&self) -> Precision {
        self.op.precision()
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        checked_forward(&self.op, call)
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        checked_backward(&self.op, grad, back)
    }
}

fn checked_forward(op: &dyn Op, call: &mut Call<'_>) -> Tensor {
    let origin = call.origin();
    let enclosing =
        Enclosing { name: origin.operation, role: origin.role, is_replay: call.is_replay() };
    let device = call.device().clone();
    let versions: Vec<u64> = call.inputs().iter().map(|input| input.version()).collect();
    let first_own_storage = next_storage_serial();

    let result = enclosing.run(|| {
        let result = device.scope(|| op.forward(call));
        // The result gets a history and may be changed in place, which no other tensor must notice.
        if result.storage_serial() < first_own_storage {
            result.copy()
        } else if result.owners() > 1 || result.requires_grad() {
            result.detach()
        } else {
            result
        }
    });

    for (index, (input, version)) in call.inputs().iter().zip(versions).enumerate() {
        if input.version() != version {
            fail!(Autograd, op.name(), "changed its input {index} in place. Work on a `copy()`");
        }
    }
    result
}

fn checked_backward(op: &dyn Op, grad: &Tensor, back: &Backward<'_>) -> Grads {
    let enclosing = Enclosing { name: op.name(), role: Role::Gradient, is_replay: false };
    let grads = enclosing.run(|| grad.device().scope(|| op.backward(grad, back)));

    let expected = back.input_count();
    if grads.len() != expected {
        fail!(
            Autograd,
            op.name(),
            "has to return a gradient or `None` for each of its {expected} inputs, and returned {}",
            grads.len()
        );
    }
    for (index, grad) in grads.iter().enumerate() {
        if let Some(grad) = grad
            && !broadcasts_to(back.shape(index), grad.shape())
        {
            fail!(
                Autograd,
                op.name(),
                "returned a gradient of {:?} for its input {index} of {:?}",
                grad.shape(),
                back.shape(index)
            );
        }
    }
    grads
}

fn broadcasts_to(shape: &[usize], target: &[usize]) -> bool {
    let mut aligned = shape.iter().rev().zip(target.iter().rev());
    shape.len() <= target.len() && aligned.all(|(&size, &wanted)| size == wanted || size == 1)
}
