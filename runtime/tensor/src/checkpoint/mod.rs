//! Activation checkpointing. A region's operations are recorded as data and run again in backward,
//! so the user's closure runs only once and may borrow what it likes.

mod step;
mod tape;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use tape::Tape;

use crate::context::{self, Restore};
use crate::dispatch::{Effect, Outcome};
use crate::interceptor::{self, Interceptor, Operation, Reach, Stack};

/// Runs `body` and keeps only its inputs for backward, which computes the rest again when it gets
/// there. That draws the same random numbers, and leaves running statistics alone.
///
/// Checkpoints can be nested,
/// and under [`save_on_cpu`](crate::save_on_cpu) their inputs wait on the host.
///
/// ```
/// use oomph::prelude::*;
///
/// let block = nn::sequential![nn::Linear::new(8, 64), nn::GELU, nn::Linear::new(64, 8)];
/// let x = Tensor::randn([4, 8]);
/// checkpoint(|| block.forward(&x)).sum().backward();
/// ```
pub fn checkpoint<T>(body: impl FnOnce() -> T) -> T {
    let _region = start_region();
    body()
}

/// Starts a checkpoint that lasts until the guard is dropped, unless no graph is being recorded.
pub(crate) fn start_region() -> Option<Restore<Stack>> {
    if !context::is_grad_enabled() {
        return None;
    }
    let outer = interceptor::find::<Checkpoint>().and_then(|outer| outer.tape());
    let checkpoint = Checkpoint { tape: RefCell::new(Some(Tape::new(outer))) };
    Some(interceptor::install(Rc::new(checkpoint)))
}

/// Records operations on a tape, and lets go of what they save. It hides any outer checkpoint,
/// whose tape its own tape feeds instead.
#[derive(Default)]
pub(crate) struct Checkpoint {
    /// `None` while it records nothing.
    tape: RefCell<Option<Arc<Tape>>>,
}

impl Checkpoint {
    pub(crate) fn tape(&self) -> Option<Arc<Tape>> {
        self.tape.borrow().clone()
    }

    /// Ends the current region, and goes on with this tape or with none.
    pub(crate) fn switch_to(&self, tape: Option<Arc<Tape>>) {
        self.tape.replace(tape);
    }
}

impl Interceptor for Checkpoint {
    /// A gradient that is computed within the region can be needed again too.
    fn reach(&self) -> Reach {
        Reach::ForwardAndBackward
    }

    fn after_operation(&self, operation: &Operation<'_>, outcome: &mut Outcome) {
        // A tape follows storages, and a view is just another layout of one.
        if operation.op.effect() == Effect::View {
            return;
        }
        let Some(tape) = self.tape() else { return };
        tape.record(operation, outcome);
        for saved in &mut outcome.saved {
            tape.defer(saved);
        }
    }
}
