//! The one path that every operation takes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use oomph_kernels::{DType, Kernel, Layout};
use oomph_memory::{Origin, Phase, Role};
use smallvec::SmallVec;

use crate::autograd::{Backward, Edge, Grads, Node, Saved, Slot};
use crate::error::fail;
use crate::{Device, Error, ErrorKind, Tensor, context, random, trial};

/// While this is set, every operation fails.
pub(crate) use oomph_kernels::INTERRUPTED;

/// An operation with its arguments other than tensors. It is data, so it can be run again.
pub(crate) trait Op: Send + Sync + 'static {
    /// What errors and the ledger call it.
    fn name(&self) -> &'static str;

    fn effect(&self) -> Effect {
        Effect::New
    }

    /// What autocast converts its inputs to.
    fn precision(&self) -> Precision {
        Precision::Any
    }

    /// Checks the inputs, allocates and computes the result, and saves what backward needs.
    fn forward(&self, call: &mut Call<'_>) -> Tensor;

    /// The gradient of each input that needs one, written in operations. It may still be broadcast,
    /// or of another type.
    fn backward(&self, _grad: &Tensor, _back: &Backward<'_>) -> Grads {
        fail!(Autograd, self.name(), "has no gradient")
    }

    /// A node that its backward runs, and whose saved tensors go with its own.
    fn inner(&self) -> Option<&Arc<Node>> {
        None
    }

    /// Like [`Op::backward`], for an operation with several results, of which some got no gradient.
    fn backward_of_all(&self, grads: &[Option<Tensor>], back: &Backward<'_>) -> Grads {
        self.backward(grads[0].as_ref().expect("a node runs only with a gradient"), back)
    }
}

/// The type in which an operation runs under autocast.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precision {
    /// That of its inputs.
    Any,
    /// Half precision, as products do.
    Half,
    /// `f32`, as whatever needs range does.
    Single,
}

/// How a result relates to the first input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    New,
    View,
    InPlace,
}

/// What an operation works with while it runs.
pub(crate) struct Call<'a> {
    name: &'static str,
    inputs: &'a [&'a Tensor],
    device: Device,
    /// Which inputs will need a gradient. It is empty when nothing is recorded.
    needs: &'a [bool],
    is_replay: bool,
    saved: Vec<Saved>,
    saves_output: bool,
    extras: SmallVec<[Tensor; 2]>,
}

/// All that running an operation gave.
pub(crate) struct Outcome {
    pub(crate) out: Tensor,
    extras: SmallVec<[Tensor; 2]>,
    pub(crate) saved: Vec<Saved>,
}

impl Outcome {
    /// Its tensors, in an order that running the operation again repeats.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        [&self.out]
            .into_iter()
            .chain(&self.extras)
            .chain(self.saved.iter().filter_map(Saved::in_place))
    }
}

impl<'a> Call<'a> {
    pub(crate) fn inputs(&self) -> &'a [&'a Tensor] {
        self.inputs
    }

    pub(crate) fn input(&self, index: usize) -> &'a Tensor {
        self.inputs[index]
    }

    /// Whether an input will need a gradient.
    pub(crate) fn needs(&self, index: usize) -> bool {
        self.needs.get(index) == Some(&true)
    }

    /// Whether a checkpoint is running it again, in which case it must have no side effect.
    pub(crate) fn is_replay(&self) -> bool {
        self.is_replay
    }

    /// Allocates a contiguous tensor with arbitrary values.
    pub(crate) fn empty(&self, shape: &[usize], dtype: DType) -> Tensor {
        self.empty_as(Layout::contiguous(shape), dtype)
    }

    pub(crate) fn empty_as(&self, layout: Layout, dtype: DType) -> Tensor {
        self.empty_on(&self.device, layout, dtype)
    }

    pub(crate) fn empty_on(&self, device: &Device, layout: Layout, dtype: DType) -> Tensor {
        Tensor::allocate(device, layout, dtype, self.origin())
    }

    /// Allocates the result that the inputs broadcast to.
    pub(crate) fn empty_broadcast(&self, layout: Layout, dtype: DType) -> Tensor {
        let mut origin = self.origin();
        let elements = layout.shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size));
        if self.inputs.iter().all(|input| elements.is_none_or(|all| input.numel() < all)) {
            origin.broadcast_from =
                self.inputs.iter().map(|input| input.shape().to_vec()).collect();
        }
        Tensor::allocate(&self.device, layout, dtype, origin)
    }

    fn origin(&self) -> Origin {
        let mut origin = context::origin(self.name);
        origin.role = match origin.phase {
            _ if self.is_replay => Role::Activation,
            Phase::Backward => Role::Gradient,
            Phase::Forward if origin.module.is_some() || !self.needs.is_empty() => Role::Activation,
            _ => Role::Other,
        };
        origin
    }

    pub(crate) fn launch(&self, kernel: Kernel<'_>) {
        trial::observe(|seen| seen.work += kernel.work());
        self.device.launch(self.name, &kernel);
    }

    /// Keeps an input for backward.
    pub(crate) fn save(&mut self, index: usize) {
        self.save_as(Slot::Input(index), self.input(index));
    }

    /// Keeps all of its inputs for backward.
    pub(crate) fn save_inputs(&mut self) {
        (0..self.inputs.len()).for_each(|index| self.save(index));
    }

    pub(crate) fn save_as(&mut self, slot: Slot, tensor: &Tensor) {
        if !self.needs.is_empty() {
            self.saved.push(Saved::new(slot, tensor));
        }
    }

    /// Keeps the result for backward.
    pub(crate) fn save_output(&mut self) {
        self.saves_output = true;
    }

    /// Keeps a further result, such as indices, for backward and for [`dispatch_with_extra`].
    pub(crate) fn save_extra(&mut self, extra: Tensor) {
        self.save_as(Slot::Extra(self.extras.len()), &extra);
        self.extras.push(extra);
    }

    /// Fails unless the inputs at these positions have one floating-point type, and returns it.
    pub(crate) fn float_type(&self, positions: impl IntoIterator<Item = usize>) -> DType {
        let dtypes: Vec<_> = positions.into_iter().map(|index| self.input(index).dtype()).collect();
        if let Some(other) = dtypes.iter().find(|dtype| !dtype.is_floating_point()) {
            fail!(
                InvalidDType,
                self.name,
                "needs floating-point values, not {other}. Convert them with `float()`"
            );
        }
        if let Some(other) = dtypes.iter().find(|&&dtype| dtype != dtypes[0]) {
            fail!(
                InvalidDType,
                self.name,
                "cannot mix {} and {other}. Convert one with `to_dtype`",
                dtypes[0]
            );
        }
        dtypes[0]
    }
}

/// Unwinds if the user has interrupted the cell. An optimizer's step is never left half done.
#[track_caller]
pub(crate) fn check_interrupt() {
    if INTERRUPTED.load(Ordering::Relaxed)
        && !std::thread::panicking()
        && context::read(|context| context.phase != Phase::Optimizer)
    {
        interrupted();
    }
}

#[track_caller]
pub(crate) fn interrupted() -> ! {
    Error::new(ErrorKind::Interrupted, "The cell was interrupted.").raise()
}

/// Runs an operation under what is in force, and records it for backward.
#[track_caller]
pub(crate) fn dispatch(op: impl Op, inputs: &[&Tensor]) -> Tensor {
    run(Arc::new(op), inputs).out
}

/// Like [`dispatch`], for an operation that has a second result.
#[track_caller]
pub(crate) fn dispatch_with_extra(op: impl Op, inputs: &[&Tensor]) -> (Tensor, Tensor) {
    let Outcome { out, mut extras, .. } = run(Arc::new(op), inputs);
    (out, extras.remove(0))
}

#[track_caller]
fn run(op: Arc<dyn Op>, inputs: &[&Tensor]) -> Outcome {
    context::note_caller();
    check_interrupt();
    let _remedy = trial::enter_operation(op.name(), inputs);
    let (modes, effect) = (context::read(|context| context.modes.clone()), op.effect());
    let (cast, cast_inputs): (Vec<_>, Vec<_>);
    let mut inputs = inputs;
    if modes.autocast.is_some() && effect == Effect::New {
        cast = inputs.iter().map(|input| input.cast_for(op.precision())).collect();
        cast_inputs = cast.iter().collect();
        inputs = &cast_inputs;
    }
    let mut edges: SmallVec<[Option<Edge>; 3]> =
        inputs.iter().filter(|_| !modes.no_grad).map(|input| input.edge()).collect();
    if edges.iter().all(Option::is_none) {
        edges.clear();
    }
    if effect == Effect::InPlace && !edges.is_empty() {
        inputs[0].check_rewritable(op.name());
    }
    let needs: SmallVec<[bool; 8]> = edges.iter().map(Option::is_some).collect();
    let random_state = random::state();
    let mut outcome = execute(&*op, inputs, &needs, false);
    if let Some(tape) = modes.tape.filter(|_| effect != Effect::View) {
        tape.record(&op, inputs, &needs, random_state, &outcome);
        outcome.saved.iter_mut().for_each(|saved| tape.defer(saved));
    }
    if modes.save_on_cpu {
        outcome.saved.iter_mut().for_each(Saved::move_to_host);
    }
    let out = &outcome.out;
    if effect == Effect::View && !modes.no_grad {
        out.become_view_of(inputs[0]);
    }
    if !edges.is_empty() && out.dtype().is_floating_point() {
        let node =
            Node::new(op, inputs.iter().copied().zip(edges), std::mem::take(&mut outcome.saved));
        if effect == Effect::InPlace {
            out.rewrite_history(node)
        } else {
            out.set_history(Edge::Node(node, 0))
        }
    }
    outcome
}

/// Runs an operation and records nothing.
pub(crate) fn execute(op: &dyn Op, inputs: &[&Tensor], needs: &[bool], is_replay: bool) -> Outcome {
    let _plain = context::plain();
    let (name, device) = (op.name(), common_device(op.name(), inputs));
    let (saved, extras) = Default::default();
    let mut call =
        Call { name, inputs, device, needs, is_replay, saved, saves_output: false, extras };
    let out = op.forward(&mut call);
    if op.effect() == Effect::InPlace {
        out.count_change(name);
    }
    if call.saves_output {
        call.save_as(Slot::Output, &out);
    }
    Outcome { out, extras: call.extras, saved: call.saved }
}

fn common_device(operation: &str, inputs: &[&Tensor]) -> Device {
    let Some(first) = inputs.first().map(|input| input.device()) else { return Device::current() };
    if let Some(other) = inputs.iter().map(|input| input.device()).find(|&other| other != first) {
        fail!(
            Device,
            operation,
            "got tensors on two devices, {first} and {other}. Move one with `to`, or make it again"
        );
    }
    first.clone()
}
