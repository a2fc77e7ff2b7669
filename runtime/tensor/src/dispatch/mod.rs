//! The one path that every operation takes.

mod call;
mod custom;
mod op;

use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use call::Call;
pub(crate) use call::{Outcome, Pass, execute};
pub(crate) use custom::Enclosing;
/// While this is set, every operation fails.
pub(crate) use oomph_kernels::INTERRUPTED;
use oomph_memory::Phase;
pub(crate) use op::Effect;
pub use op::{Op, Precision};
use smallvec::SmallVec;

use crate::error::{Error, ErrorKind};
use crate::graph::{Edge, Node};
use crate::interceptor::{self, List, Operation};
use crate::tensor::Tensor;
use crate::{context, random};

/// Where the gradient of each input goes. It is empty if no input needs one.
type Edges = SmallVec<[Option<Edge>; 3]>;

/// Runs an operation under what is in force, and records it for backward.
#[track_caller]
pub(crate) fn dispatch(op: impl Op, inputs: &[&Tensor]) -> Tensor {
    run(Arc::new(op), inputs).output
}

/// Like [`dispatch`], for an operation that has a second result.
#[track_caller]
pub(crate) fn dispatch_with_extra(op: impl Op, inputs: &[&Tensor]) -> (Tensor, Tensor) {
    let mut outcome = run(Arc::new(op), inputs);
    let extra = outcome.extras.remove(0);
    (outcome.output, extra)
}

#[track_caller]
fn run(op: Arc<dyn Op>, inputs: &[&Tensor]) -> Outcome {
    context::note_caller();
    check_interrupt();
    let interceptors = interceptor::in_force();
    let _guards =
        interceptors.collect_guards(|interceptor| interceptor.before_operation(&*op, inputs));

    if op.effect() == Effect::New && interceptors.mixes_precision() {
        let cast: Vec<Tensor> = inputs.iter().map(|input| input.cast_for(op.precision())).collect();
        let cast_inputs: Vec<&Tensor> = cast.iter().collect();
        return run_and_record(op, &cast_inputs, &interceptors);
    }
    run_and_record(op, inputs, &interceptors)
}

fn run_and_record(op: Arc<dyn Op>, inputs: &[&Tensor], interceptors: &List) -> Outcome {
    let effect = op.effect();
    let is_grad_enabled = context::is_grad_enabled();
    let edges = if is_grad_enabled { edges_of(inputs) } else { Edges::new() };
    if effect == Effect::InPlace && !edges.is_empty() {
        inputs[0].check_rewritable(op.name());
    }

    let needs_grad: SmallVec<[bool; 8]> = edges.iter().map(Option::is_some).collect();
    let _guards =
        interceptors.collect_guards(|interceptor| interceptor.before_forward(&*op, inputs));
    let random_state = random::state();
    let mut outcome = execute(&*op, inputs, &needs_grad, Pass::First);

    let operation = Operation { op: &op, inputs, needs_grad: &needs_grad, random_state };
    for interceptor in interceptors.iter() {
        interceptor.after_operation(&operation, &mut outcome);
    }
    for saved in &mut outcome.saved {
        interceptors.store(saved);
    }

    let output = &outcome.output;
    if effect == Effect::View && is_grad_enabled {
        output.become_view_of(inputs[0]);
    }
    if !edges.is_empty() && output.dtype().is_floating_point() {
        let is_of_evaluation = call::continues_evaluation(inputs, &needs_grad);
        output.history().is_of_evaluation = is_of_evaluation;
        let saved = std::mem::take(&mut outcome.saved);
        let node = Node::new(op, inputs.iter().copied().zip(edges), saved);
        match effect {
            Effect::InPlace => output.rewrite_history(node),
            Effect::New | Effect::View => output.set_history(Edge::Node(node, 0)),
        }
    }
    outcome
}

fn edges_of(inputs: &[&Tensor]) -> Edges {
    let edges: Edges = inputs.iter().map(|input| input.edge()).collect();
    if edges.iter().all(Option::is_none) { Edges::new() } else { edges }
}

impl Tensor {
    /// This tensor as an input of an operation of this precision.
    #[track_caller]
    pub(crate) fn cast_for(&self, precision: Precision) -> Self {
        let interceptors = interceptor::in_force();
        if precision == Precision::Any || interceptors.is_empty() {
            return self.clone();
        }
        context::note_caller();
        let cast =
            interceptors.iter().find_map(|interceptor| interceptor.cast_input(self, precision));
        cast.unwrap_or_else(|| self.clone())
    }
}

/// Unwinds if the user has interrupted the cell. An update of parameters is never left half done.
#[track_caller]
pub(crate) fn check_interrupt() {
    if INTERRUPTED.load(Ordering::Relaxed)
        && !std::thread::panicking()
        && context::phase() != Phase::Optimizer
    {
        interrupted();
    }
}

#[track_caller]
pub(crate) fn interrupted() -> ! {
    Error::new(ErrorKind::Interrupted, "The cell was interrupted.").raise()
}
