//! Long short-term memory, from plain operations.

use super::layers::within_root_of;
use super::{Dropout, Forward, Module, Visitor};
use crate::dispatch::Precision;
use crate::error::fail;
use crate::{Tensor, context};
use oomph_kernels::Layout;

/// The hidden state and the cell state of an [`LSTM`] or an [`LSTMCell`].
pub type LSTMState = (Tensor, Tensor);

/// One step of an LSTM. The rows of its parameters are the input, forget, cell and output gates.
#[derive(Debug, Clone, Module, crate::Holds)]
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
        let (gates, spread) = (hidden.saturating_mul(4), within_root_of(hidden as f64));
        let [weight_ih, weight_hh, bias_ih, bias_hh] =
            [&[gates, inputs][..], &[gates, hidden], &[gates], &[gates]]
                .map(|shape| Tensor::parameter("LSTM::new", shape, spread));
        Self { weight_ih, weight_hh, bias_ih, bias_hh }
    }

    fn step(&self, input: &Tensor, (hidden, cell): &LSTMState) -> LSTMState {
        let gates = hidden.linear(&self.weight_hh, Some(&self.bias_hh));
        gates.add_(input.linear(&self.weight_ih, Some(&self.bias_ih)));
        let [enter, forget, fresh, leave] = &gates.chunk(4, -1)[..] else {
            fail!(InvalidShape, "LSTM", "needs a hidden size of at least 1")
        };
        let cell = (forget.sigmoid() * cell.cast_for(Precision::Half))
            .add_(enter.sigmoid() * fresh.tanh());
        (leave.sigmoid() * cell.tanh(), cell)
    }

    fn zeros(&self, leading: &[usize]) -> LSTMState {
        let zeros = self
            .weight_hh
            .new_zeros_as(Layout::contiguous(&[leading, &[self.weight_hh.size(1)]].concat()));
        (zeros.clone(), zeros)
    }
}

/// From `[batch, inputs]` and the state, or none at first, to the next state.
impl Forward<(Tensor, Option<LSTMState>), LSTMState> for LSTMCell {
    fn compute(&self, (input, state): &(Tensor, Option<LSTMState>)) -> LSTMState {
        self.step(
            input,
            &state
                .clone()
                .unwrap_or_else(|| self.zeros(&input.shape()[..input.dim().saturating_sub(1)])),
        )
    }
}

/// Layers of [`LSTMCell`]s over a sequence of `[length, batch, inputs]`. It returns the last layer's
/// outputs, and the final state as `[layers * directions, batch, hidden]`.
///
/// It saves seven tensors of the hidden size for each step and layer. cuDNN's LSTM, which PyTorch
/// uses on a GPU, keeps a buffer of its own design instead.
///
/// ```
/// use oomph::prelude::*;
///
/// let lstm = nn::LSTM::new(8, 16, 2);
/// let (_, state) = lstm.forward(&Tensor::randn([5, 3, 8]));
/// let (outputs, _) = lstm.forward(&(Tensor::randn([5, 3, 8]), state));
/// assert_eq!(outputs.shape(), [5, 3, 16]);
/// ```
#[derive(Debug, Clone, crate::Holds)]
pub struct LSTM {
    /// Each layer's cell for each direction.
    layers: Vec<Vec<LSTMCell>>,
    batch_first: bool,
    dropout: Dropout,
}

impl LSTM {
    /// Layers that read from start to end.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize, layers: usize) -> Self {
        Self::with_directions(inputs, hidden, layers, 1)
    }

    /// Layers that read in both directions, and so have twice the outputs.
    #[track_caller]
    pub fn bidirectional(inputs: usize, hidden: usize, layers: usize) -> Self {
        Self::with_directions(inputs, hidden, layers, 2)
    }

    #[track_caller]
    fn with_directions(inputs: usize, hidden: usize, layers: usize, directions: usize) -> Self {
        context::note_caller();
        if hidden == 0 || layers == 0 {
            fail!(InvalidInput, "LSTM", "needs at least one layer and a hidden size of at least 1");
        }
        let cell =
            |layer| LSTMCell::new(if layer == 0 { inputs } else { hidden * directions }, hidden);
        let layers =
            (0..layers).map(|layer| (0..directions).map(|_| cell(layer)).collect()).collect();
        Self { layers, batch_first: false, dropout: Dropout::new(0.0) }
    }

    /// Makes its input and its outputs `[batch, length, ..]`.
    pub fn batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// Adds dropout between layers.
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: Dropout::new(p), ..self }
    }

    fn run(&self, input: &Tensor, start: Option<&LSTMState>) -> (Tensor, LSTMState) {
        let (time, first) = (isize::from(self.batch_first), &self.layers[0][0]);
        if input.dim() != 3 || input.size(time) == 0 || input.size(2) != first.weight_ih.size(1) {
            let leading = if self.batch_first { "batch, length" } else { "length, batch" };
            fail!(
                InvalidShape,
                "LSTM",
                "needs a sequence of [{leading}, {}], not {:?}",
                first.weight_ih.size(1),
                input.shape()
            );
        }
        let shape = [
            self.layers.len() * self.layers[0].len(),
            input.size(1 - time),
            first.weight_hh.size(1),
        ];
        if let Some(other) = start
            .into_iter()
            .flat_map(|start| [&start.0, &start.1])
            .find(|part| part.shape() != shape)
        {
            fail!(InvalidShape, "LSTM", "needs a state of {shape:?}, not {:?}", other.shape());
        }
        let start = start.cloned().unwrap_or_else(|| first.zeros(&shape[..2]));
        let mut starts = start.0.unbind(0).into_iter().zip(start.1.unbind(0));
        let (mut sequence, mut ends) = (input.clone(), (Vec::new(), Vec::new()));
        for (layer, cells) in self.layers.iter().enumerate() {
            let steps =
                if layer == 0 { sequence } else { self.dropout.forward(&sequence) }.unbind(time);
            let mut directions = Vec::new();
            for ((direction, cell), mut state) in cells.iter().enumerate().zip(&mut starts) {
                let mut outputs = steps.clone();
                for turn in 0..steps.len() {
                    let at = if direction == 0 { turn } else { steps.len() - 1 - turn };
                    state = cell.step(&steps[at], &state);
                    outputs[at] = state.0.clone();
                }
                ends.extend([state]);
                directions.push(Tensor::stack(&outputs, time));
            }
            sequence =
                if cells.len() == 1 { directions.remove(0) } else { Tensor::cat(&directions, 2) };
        }
        (sequence, (Tensor::stack(&ends.0, 0), Tensor::stack(&ends.1, 0)))
    }
}

impl Module for LSTM {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (layer, cells) in self.layers.iter().enumerate() {
            for (cell, suffix) in cells.iter().zip(["", "_reverse"]) {
                let LSTMCell { weight_ih, weight_hh, bias_ih, bias_hh } = cell;
                for (name, tensor) in [
                    ("weight_ih", weight_ih),
                    ("weight_hh", weight_hh),
                    ("bias_ih", bias_ih),
                    ("bias_hh", bias_hh),
                ] {
                    visitor.part(format!("{name}_l{layer}{suffix}"), tensor);
                }
            }
        }
        visitor.part("dropout", &self.dropout);
    }
}

/// From a state of zeros.
impl Forward<Tensor, (Tensor, LSTMState)> for LSTM {
    fn compute(&self, input: &Tensor) -> (Tensor, LSTMState) {
        self.run(input, None)
    }
}

/// From an earlier state.
impl Forward<(Tensor, LSTMState), (Tensor, LSTMState)> for LSTM {
    fn compute(&self, (input, state): &(Tensor, LSTMState)) -> (Tensor, LSTMState) {
        self.run(input, Some(state))
    }
}
