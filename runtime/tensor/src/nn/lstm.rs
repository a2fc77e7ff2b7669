//! Long short-term memory, from plain operations.

use oomph_kernels::Layout;
use oomph_macros::Holds;

use super::layers::default_distribution;
use super::plain::Dropout;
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
        let rows = hidden.saturating_mul(GATES);
        let distribution = default_distribution(hidden as f64);
        let parameter = |shape: &[usize]| Tensor::parameter("LSTM::new", shape, distribution);
        Self {
            weight_ih: parameter(&[rows, inputs]),
            weight_hh: parameter(&[rows, hidden]),
            bias_ih: parameter(&[rows]),
            bias_hh: parameter(&[rows]),
        }
    }

    fn input_size(&self) -> usize {
        self.weight_ih.size(1)
    }

    fn hidden_size(&self) -> usize {
        self.weight_hh.size(1)
    }

    /// A state of `[..leading, hidden]`. Nothing changes it in place, so both parts are one tensor.
    fn zero_state(&self, leading: &[usize]) -> LSTMState {
        let shape = [leading, &[self.hidden_size()]].concat();
        let zeros = self.weight_hh.new_zeros_as(Layout::contiguous(&shape));
        (zeros.clone(), zeros)
    }

    /// The state after one more input.
    fn step(&self, input: &Tensor, (hidden, cell): &LSTMState) -> LSTMState {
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
        (next_hidden, next_cell)
    }

    /// Reads all of `steps` from `state` on. Returns the hidden state at each, and the last state.
    fn read(
        &self,
        steps: &[Tensor],
        mut state: LSTMState,
        direction: Direction,
    ) -> (Vec<Tensor>, LSTMState) {
        let mut outputs = Vec::with_capacity(steps.len());
        for count in 0..steps.len() {
            let time = match direction {
                Direction::Forward => count,
                Direction::Reverse => steps.len() - 1 - count,
            };
            state = self.step(&steps[time], &state);
            let (hidden, _) = &state;
            outputs.push(hidden.clone());
        }
        if direction == Direction::Reverse {
            outputs.reverse();
        }
        (outputs, state)
    }
}

/// From `[batch, inputs]` and the state, or none at first, to the next state.
impl Forward<(Tensor, Option<LSTMState>), LSTMState> for LSTMCell {
    fn compute(&self, (input, state): &(Tensor, Option<LSTMState>)) -> LSTMState {
        if let Some(state) = state {
            return self.step(input, state);
        }
        let batch_shape = &input.shape()[..input.dim().saturating_sub(1)];
        self.step(input, &self.zero_state(batch_shape))
    }
}

/// The order in which a cell reads a sequence.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Reverse,
}

impl Direction {
    /// In the order of a layer's cells.
    const BOTH: [Self; 2] = [Self::Forward, Self::Reverse];

    /// The end of PyTorch's names for this direction's parameters.
    fn suffix(self) -> &'static str {
        match self {
            Self::Forward => "",
            Self::Reverse => "_reverse",
        }
    }
}

/// The last state of each cell that has read its sequence.
#[derive(Default)]
struct FinalStates {
    hidden: Vec<Tensor>,
    cell: Vec<Tensor>,
}

impl FinalStates {
    fn push(&mut self, (hidden, cell): LSTMState) {
        self.hidden.push(hidden);
        self.cell.push(cell);
    }

    fn stacked(&self) -> LSTMState {
        (Tensor::stack(&self.hidden, 0), Tensor::stack(&self.cell, 0))
    }
}

/// Layers of [`LSTMCell`]s over a sequence of `[length, batch, inputs]`. It returns the last
/// layer's outputs, and the final state as `[layers * directions, batch, hidden]`.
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
#[derive(Debug, Clone, Holds)]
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
        Self::with_directions(inputs, hidden, layers, &[Direction::Forward])
    }

    /// Layers that read in both directions, and so have twice the outputs.
    #[track_caller]
    pub fn bidirectional(inputs: usize, hidden: usize, layers: usize) -> Self {
        Self::with_directions(inputs, hidden, layers, &Direction::BOTH)
    }

    #[track_caller]
    fn with_directions(
        inputs: usize,
        hidden: usize,
        layer_count: usize,
        directions: &[Direction],
    ) -> Self {
        context::note_caller();
        if hidden == 0 || layer_count == 0 {
            fail!(InvalidInput, "LSTM", "needs at least one layer and a hidden size of at least 1");
        }

        let mut layers = Vec::new();
        for layer in 0..layer_count {
            // A later layer reads the outputs of all directions of the one before.
            let inputs = if layer == 0 { inputs } else { hidden * directions.len() };
            layers.push(directions.iter().map(|_| LSTMCell::new(inputs, hidden)).collect());
        }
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

    fn time_dim(&self) -> isize {
        if self.batch_first { 1 } else { 0 }
    }

    fn batch_dim(&self) -> isize {
        if self.batch_first { 0 } else { 1 }
    }

    fn first_cell(&self) -> &LSTMCell {
        &self.layers[0][0]
    }

    fn check_sequence(&self, input: &Tensor) {
        let inputs = self.first_cell().input_size();
        if input.dim() != 3 || input.size(self.time_dim()) == 0 || input.size(-1) != inputs {
            let leading = if self.batch_first { "batch, length" } else { "length, batch" };
            fail!(
                InvalidShape,
                "LSTM",
                "needs a sequence of [{leading}, {inputs}], not {:?}",
                input.shape()
            );
        }
    }

    /// The state of all cells before the first step: the one that is given, or else zeros.
    fn initial_state(&self, input: &Tensor, given: Option<&LSTMState>) -> LSTMState {
        let cell_count = self.layers.iter().map(Vec::len).sum();
        let batch = input.size(self.batch_dim());
        let Some((hidden, cell)) = given else {
            return self.first_cell().zero_state(&[cell_count, batch]);
        };

        let shape = [cell_count, batch, self.first_cell().hidden_size()];
        for part in [hidden, cell] {
            if part.shape() != shape {
                fail!(InvalidShape, "LSTM", "needs a state of {shape:?}, not {:?}", part.shape());
            }
        }
        (hidden.clone(), cell.clone())
    }

    fn run(&self, input: &Tensor, state: Option<&LSTMState>) -> (Tensor, LSTMState) {
        self.check_sequence(input);
        let time_dim = self.time_dim();
        let (hidden, cell) = self.initial_state(input, state);
        let mut initial_states = hidden.unbind(0).into_iter().zip(cell.unbind(0));

        let mut sequence = input.clone();
        let mut final_states = FinalStates::default();
        for (layer, cells) in self.layers.iter().enumerate() {
            let steps = if layer == 0 {
                sequence.unbind(time_dim)
            } else {
                self.dropout.forward(&sequence).unbind(time_dim)
            };

            let mut of_directions = Vec::new();
            for (cell, direction) in cells.iter().zip(Direction::BOTH) {
                let initial = initial_states.next().expect("there is a state for each cell");
                let (outputs, last_state) = cell.read(&steps, initial, direction);
                final_states.push(last_state);
                of_directions.push(Tensor::stack(&outputs, time_dim));
            }
            sequence = match of_directions.as_slice() {
                [only] => only.clone(),
                both => Tensor::cat(both, -1),
            };
        }
        (sequence, final_states.stacked())
    }
}

/// The parameters have PyTorch's names, such as `weight_ih_l0` and `bias_hh_l1_reverse`.
impl Module for LSTM {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (layer, cells) in self.layers.iter().enumerate() {
            for (cell, direction) in cells.iter().zip(Direction::BOTH) {
                let suffix = direction.suffix();
                visitor.part(format!("weight_ih_l{layer}{suffix}"), &cell.weight_ih);
                visitor.part(format!("weight_hh_l{layer}{suffix}"), &cell.weight_hh);
                visitor.part(format!("bias_ih_l{layer}{suffix}"), &cell.bias_ih);
                visitor.part(format!("bias_hh_l{layer}{suffix}"), &cell.bias_hh);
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
