//! Long short-term memory, from plain operations.

use oomph_macros::Holds;

use super::packed::PackedSequence;
use super::plain::Dropout;
use super::recurrent::{Cell, Stack, State, new_weights, recurrent_layer};
use super::{Forward, Module, Visitor};
use crate::context;
use crate::dispatch::Precision;
use crate::error::fail;
use crate::tensor::Tensor;

/// The input, forget, cell and output gates, which one product computes together.
const GATES: usize = 4;

/// The hidden state and the cell state of an [`LSTM`] or an [`LSTMCell`].
pub type LSTMState = (Tensor, Tensor);

/// One step of an LSTM. The rows of its parameters are the input, forget, cell and output gates.
#[derive(Debug, Clone, Module, Holds)]
#[non_exhaustive]
pub struct LSTMCell {
    /// `[4 * hidden, inputs]`.
    pub weight_ih: Tensor,
    /// `[4 * hidden, hidden]`.
    pub weight_hh: Tensor,
    /// `[4 * hidden]`.
    pub bias_ih: Tensor,
    /// `[4 * hidden]`.
    pub bias_hh: Tensor,
}

impl LSTMCell {
    /// A cell with biases.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize) -> Self {
        context::note_caller();
        let [weight_ih, weight_hh, bias_ih, bias_hh] =
            new_weights("LSTM::new", GATES, inputs, hidden);
        Self { weight_ih, weight_hh, bias_ih, bias_hh }
    }
}

impl Cell for LSTMCell {
    fn weights(&self) -> [&Tensor; 4] {
        [&self.weight_ih, &self.weight_hh, &self.bias_ih, &self.bias_hh]
    }

    fn step(&self, input: &Tensor, state: &[Tensor]) -> State {
        let [hidden, cell] = state else { unreachable!("the state has two parts") };
        let gates = hidden.linear(&self.weight_hh, Some(&self.bias_hh));
        gates.add_(input.linear(&self.weight_ih, Some(&self.bias_ih)));
        let gates = gates.chunk(GATES, -1);
        let [input_gate, forget_gate, cell_gate, output_gate] = gates.as_slice() else {
            fail!(InvalidShape, "LSTM", "needs a hidden size of at least 1")
        };

        // Under autocast, a cell state of `f32` would widen every later step.
        let next_cell = forget_gate.sigmoid() * cell.cast_for(Precision::Half);
        next_cell.add_(input_gate.sigmoid() * cell_gate.tanh());
        let next_hidden = output_gate.sigmoid() * next_cell.tanh();
        vec![next_hidden, next_cell]
    }
}

fn into_parts((hidden, cell): &LSTMState) -> State {
    vec![hidden.clone(), cell.clone()]
}

fn from_parts(parts: &[Tensor]) -> LSTMState {
    (parts[0].clone(), parts[1].clone())
}

/// From `[batch, inputs]` and the state, or none at first, to the next state.
impl Forward<(Tensor, Option<LSTMState>), LSTMState> for LSTMCell {
    fn compute(&self, (input, state): &(Tensor, Option<LSTMState>)) -> LSTMState {
        let state = state.as_ref().map_or_else(|| vec![self.zeros_for(input); 2], into_parts);
        from_parts(&self.step(input, &state))
    }
}

recurrent_layer! {
    /// Layers of [`LSTMCell`]s over a sequence of `[length, batch, inputs]`, or a
    /// [`PackedSequence`]. It returns the last layer's outputs, and the final state as
    /// `[layers * directions, batch, hidden]`.
    ///
    /// It saves seven tensors of the hidden size for each step and layer. cuDNN's LSTM, which
    /// PyTorch uses on a GPU, keeps a buffer of its own design instead.
    ///
    /// ```
    /// use oomph::prelude::*;
    ///
    /// let lstm = nn::LSTM::new(8, 16, 2);
    /// let (_, state) = lstm.forward(&Tensor::randn([5, 3, 8]));
    /// let (outputs, _) = lstm.forward(&(Tensor::randn([5, 3, 8]), state));
    /// assert_eq!(outputs.shape(), [5, 3, 16]);
    /// ```
    LSTM {
        cell: LSTMCell, state: LSTMState, parts: 2, into_parts: into_parts, from_parts: from_parts
    }
}
