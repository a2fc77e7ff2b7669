//! What an operation's forward works with, and what it gives.

use std::sync::Arc;

use oomph_kernels::{DType, Kernel, Layout};
use oomph_memory::{Origin, Phase, Role};
use smallvec::SmallVec;

use super::custom::Enclosing;
use super::op::{Effect, Op};
use crate::context;
use crate::device::Device;
use crate::error::fail;
use crate::graph::{Saved, Slot};
use crate::interceptor::{self, Event};
use crate::tensor::Tensor;

/// One run of [`Op::forward`]: its inputs, and the place to save tensors for backward.
///
/// Saving costs nothing where no graph is recorded, as under [`no_grad`](crate::no_grad).
pub struct Call<'a> {
    name: &'static str,
    inputs: &'a [&'a Tensor],
    device: Device,
    /// Which inputs will need a gradient. It is empty when nothing is recorded.
    needs_grad: &'a [bool],
    pass: Pass,
    enclosing: Option<Enclosing>,
    saved: Vec<Saved>,
    saves_output: bool,
    extras: SmallVec<[Tensor; 2]>,
}

/// Whether an operation runs for the first time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    First,
    /// It runs again to bring back tensors that were let go.
    Replay,
}

/// All that running an operation gave.
pub(crate) struct Outcome {
    pub(crate) output: Tensor,
    pub(super) extras: SmallVec<[Tensor; 2]>,
    pub(crate) saved: Vec<Saved>,
}

impl Outcome {
    /// Its tensors, each with a place that running the operation again gives it too.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        let results = std::iter::once(&self.output).chain(&self.extras).map(Some);
        let all = results.chain(self.saved.iter().map(Saved::in_place));
        all.enumerate().filter_map(|(place, tensor)| Some((place, tensor?)))
    }
}

/// Runs an operation's forward, and records nothing.
pub(crate) fn execute(op: &dyn Op, inputs: &[&Tensor], needs_grad: &[bool], pass: Pass) -> Outcome {
    let _plain = context::plain();
    // A replay is no part of the operation whose backward has asked for it.
    let _on_its_own =
        (pass == Pass::Replay).then(|| context::set(|context| &mut context.enclosing, None));
    let name = op.name();
    let mut call = Call {
        name,
        inputs,
        device: common_device(name, inputs),
        needs_grad,
        pass,
        enclosing: context::read(|context| context.enclosing),
        saved: Vec::new(),
        saves_output: false,
        extras: SmallVec::new(),
    };

    if op.effect() == Effect::InPlace {
        inputs[0].prepare_change();
    }
    let output = op.forward(&mut call);
    if op.effect() == Effect::InPlace {
        output.count_change(name);
    }
    if call.saves_output {
        call.save_as(Slot::Output, &output);
    }
    Outcome { output, extras: call.extras, saved: call.saved }
}

/// Allocates a tensor, and tells the ledger whether the running module has made a block there before.
fn allocate(device: &Device, layout: Layout, dtype: DType, mut origin: Origin) -> Tensor {
    if origin.module.is_some() && origin.phase == Phase::Forward && !layout.shape.contains(&0) {
        let memory = Arc::as_ptr(device.memory()).addr();
        let previous = context::update(|context| context.last_memory_in_call.replace(memory));
        origin.continues_call = previous == Some(memory);
    }
    Tensor::allocate(device, layout, dtype, origin)
}

/// Whether an operation adds to a graph that goes through a model in eval mode.
pub(super) fn continues_evaluation(inputs: &[&Tensor], needs_grad: &[bool]) -> bool {
    let mut inputs = inputs.iter().zip(needs_grad);
    inputs.any(|(input, &needs_grad)| needs_grad && input.history().is_of_evaluation)
}

fn common_device(operation: &str, inputs: &[&Tensor]) -> Device {
    let mut devices = inputs.iter().map(|input| input.device());
    let Some(first) = devices.next() else { return Device::current() };
    if let Some(other) = devices.find(|&other| other != first) {
        fail!(
            Device,
            operation,
            "got tensors on two devices, {first} and {other}. Move one with `to`, or make it again"
        );
    }
    first.clone()
}

impl<'a> Call<'a> {
    /// The inputs, after any conversion by autocast.
    pub fn inputs(&self) -> &'a [&'a Tensor] {
        self.inputs
    }

    /// The input at this position.
    pub fn input(&self, index: usize) -> &'a Tensor {
        match self.inputs.get(index) {
            Some(input) => input,
            None => fail!(InvalidIndex, self.name, "was given no input {index}"),
        }
    }

    /// Whether the input at this position will need a gradient.
    pub fn needs(&self, index: usize) -> bool {
        self.needs_grad.get(index) == Some(&true)
    }

    /// Whether the operation is being run again for backward, in which case it must not repeat a
    /// side effect, such as counting.
    pub fn is_replay(&self) -> bool {
        self.pass == Pass::Replay || self.enclosing.is_some_and(|enclosing| enclosing.is_replay)
    }

    /// Keeps an input for [`Backward::input`](crate::autograd::Backward::input).
    pub fn save(&mut self, index: usize) {
        self.save_as(Slot::Input(index), self.input(index));
    }

    /// Keeps the result for [`Backward::output`](crate::autograd::Backward::output).
    pub fn save_output(&mut self) {
        self.saves_output = true;
    }

    /// Keeps a further tensor, such as a mask, for
    /// [`Backward::extra`](crate::autograd::Backward::extra). Extras count from 0 in the order of
    /// these calls.
    pub fn save_extra(&mut self, extra: Tensor) {
        self.save_as(Slot::Extra(self.extras.len()), &extra);
        self.extras.push(extra);
    }

    /// Keeps all inputs for backward.
    pub(crate) fn save_inputs(&mut self) {
        for index in 0..self.inputs.len() {
            self.save(index);
        }
    }

    pub(crate) fn save_as(&mut self, slot: Slot, tensor: &Tensor) {
        if self.is_recorded() {
            self.saved.push(Saved::new(slot, tensor));
        }
    }

    fn is_recorded(&self) -> bool {
        !self.needs_grad.is_empty()
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    /// Allocates a contiguous tensor with arbitrary values.
    pub(crate) fn empty(&self, shape: &[usize], dtype: DType) -> Tensor {
        self.empty_as(Layout::contiguous(shape), dtype)
    }

    pub(crate) fn empty_as(&self, layout: Layout, dtype: DType) -> Tensor {
        self.empty_on(&self.device, layout, dtype)
    }

    pub(crate) fn empty_on(&self, device: &Device, layout: Layout, dtype: DType) -> Tensor {
        let mut origin = self.origin();
        if *device != self.device {
            // Each device numbers its own blocks.
            origin.inputs = Default::default();
        }
        allocate(device, layout, dtype, origin)
    }

    /// Allocates the result that the inputs broadcast to. If it is larger than each of them, the
    /// ledger gets their shapes, since that is often a mistake.
    pub(crate) fn empty_broadcast(&self, layout: Layout, dtype: DType) -> Tensor {
        let mut origin = self.origin();
        let elements = layout.shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        if self.inputs.iter().all(|input| input.numel() < elements) {
            origin.broadcast_from =
                self.inputs.iter().map(|input| input.shape().to_vec()).collect();
        }
        allocate(&self.device, layout, dtype, origin)
    }

    /// The ledger's entry for a block that the operation asks for.
    pub(super) fn origin(&self) -> Origin {
        let mut origin = context::origin(self.name);
        for (serial, input) in origin.inputs.iter_mut().zip(self.inputs) {
            *serial = input.buffer_if_present().and_then(|buffer| buffer.serial());
        }
        if let Some(enclosing) = self.enclosing {
            origin.operation = enclosing.name;
            origin.role = enclosing.role;
            return origin;
        }
        let is_of_a_model = origin.module.is_some() || self.is_recorded();
        origin.role = match origin.phase {
            _ if self.pass == Pass::Replay => Role::Activation,
            Phase::Backward => Role::Gradient,
            Phase::Forward if is_of_a_model => Role::Activation,
            _ => Role::Other,
        };
        if origin.phase == Phase::Forward && origin.role == Role::Activation {
            origin.no_grad = !self.is_recorded();
            origin.is_of_evaluation = continues_evaluation(self.inputs, self.needs_grad);
        }
        origin
    }

    pub(crate) fn launch(&self, kernel: Kernel<'_>) {
        if !interceptor::in_force().is_empty() {
            interceptor::notify(Event::Work(kernel.work()));
        }
        self.device.launch(self.name, &kernel);
    }

    /// Fails unless the inputs at these positions have one floating-point type, and returns it.
    pub(crate) fn float_type(&self, positions: impl IntoIterator<Item = usize>) -> DType {
        let dtypes: SmallVec<[DType; 4]> =
            positions.into_iter().map(|index| self.input(index).dtype()).collect();
        if let Some(other) = dtypes.iter().find(|dtype| !dtype.is_floating_point()) {
            fail!(
                InvalidDType,
                self.name,
                "needs floating-point values, not {other}. Convert them with `float()`"
            );
        }
        let first = dtypes[0];
        if let Some(other) = dtypes.iter().find(|&&dtype| dtype != first) {
            fail!(
                InvalidDType,
                self.name,
                "cannot mix {first} and {other}. Convert one with `to_dtype`"
            );
        }
        first
    }
}
