//! Gated recurrent units, from plain operations.

use oomph_macros::Holds;

use super::packed::PackedSequence;
use super::plain::Dropout;
use super::recurrent::{Cell, Stack, State, new_weights, recurrent_layer};
use super::{Forward, Module, Visitor};
use crate::context;
use crate::dispatch::Precision;
use crate::error::fail;
use crate::tensor::Tensor;

/// The reset gate, the update gate and the candidate, which one product computes together.
const GATES: usize = 3;

/// One step of a GRU. The rows of its parameters are the reset gate, the update gate and the
/// candidate for the new state.
#[derive(Debug, Clone, Module, Holds)]
#[non_exhaustive]
pub struct GRUCell {
    /// `[3 * hidden, inputs]`.
    pub weight_ih: Tensor,
    /// `[3 * hidden, hidden]`.
    pub weight_hh: Tensor,
    /// `[3 * hidden]`.
    pub bias_ih: Tensor,
    /// `[3 * hidden]`.
    pub bias_hh: Tensor,
}

impl GRUCell {
    /// A cell with biases.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize) -> Self {
        context::note_caller();
        let [weight_ih, weight_hh, bias_ih, bias_hh] =
            new_weights("GRU::new", GATES, inputs, hidden);
        Self { weight_ih, weight_hh, bias_ih, bias_hh }
    }
}

/// The next hidden state, from the products of the input and of the state with their weights. It
/// overwrites `from_state`.
pub fn next_gru_state(from_input: &Tensor, from_state: &Tensor, hidden: &Tensor) -> Tensor {
    let width = hidden.size(-1);
    let gates_from_state = from_state.narrow(-1, 0, 2 * width);
    let gates_from_input = from_input.narrow(-1, 0, 2 * width);
    let candidate_from_state = from_state.narrow(-1, 2 * width, width);
    let candidate_from_input = from_input.narrow(-1, 2 * width, width);

    // The two gates are computed where they lie, so they keep the candidate's memory too.
    let gates = gates_from_state.add_(&gates_from_input).sigmoid_().chunk(2, -1);
    let Ok([reset, update]) = <[Tensor; 2]>::try_from(gates) else {
        fail!(InvalidShape, "GRU", "needs a hidden size of at least 1")
    };
    let candidate = (&candidate_from_input + candidate_from_state.copy() * reset).tanh_();
    (hidden - &candidate).mul_(update).add_(candidate)
}

impl Cell for GRUCell {
    fn weights(&self) -> [&Tensor; 4] {
        [&self.weight_ih, &self.weight_hh, &self.bias_ih, &self.bias_hh]
    }

    fn step(&self, input: &Tensor, state: &[Tensor]) -> State {
        // Under autocast, a state of `f32` would widen every later step.
        let hidden = state[0].cast_for(Precision::Half);
        let from_input = input.linear(&self.weight_ih, Some(&self.bias_ih));
        let from_state = hidden.linear(&self.weight_hh, Some(&self.bias_hh));
        vec![next_gru_state(&from_input, &from_state, &hidden)]
    }
}

fn into_parts(hidden: &Tensor) -> State {
    vec![hidden.clone()]
}

fn from_parts(parts: &[Tensor]) -> Tensor {
    parts[0].clone()
}

/// From `[batch, inputs]` and the hidden state, or none at first, to the next hidden state.
impl Forward<(Tensor, Option<Tensor>)> for GRUCell {
    fn compute(&self, (input, hidden): &(Tensor, Option<Tensor>)) -> Tensor {
        let hidden = hidden.clone().unwrap_or_else(|| self.zeros_for(input));
        from_parts(&self.step(input, &[hidden]))
    }
}

recurrent_layer! {
    /// Layers of [`GRUCell`]s over a sequence of `[length, batch, inputs]`, or a
    /// [`PackedSequence`]. It returns the last layer's outputs, and the final hidden state as
    /// `[layers * directions, batch, hidden]`.
    ///
    /// It saves what PyTorch's plain operations do. cuDNN's GRU, which PyTorch uses on a GPU, keeps
    /// a buffer of its own design instead.
    GRU { cell: GRUCell, state: Tensor, parts: 1, into_parts: into_parts, from_parts: from_parts }
}
