//! Recurrent layers in plain operations, as PyTorch runs them without cuDNN.

use oomph::Tensor;
use oomph::nn::next_gru_state;

use crate::call::Call;

/// The most positions times layers. Each is a dozen operations, in each of some dozen trials.
const MOST_CELL_RUNS: usize = 1 << 14;

/// The kinds of recurrent layer.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Lstm,
    Gru,
    Tanh,
    Relu,
}

/// Runs a stack of layers. It returns the outputs, and then each part of the last state.
pub fn run(call: &Call<'_>, cell: Cell) -> Vec<Tensor> {
    let parameters = call.tensor_list("params");
    let first_states = call.tensor_list("hx");
    let time_dim = if call.flag("batch_first") { 1 } else { 0 };
    let directions = if call.flag("bidirectional") { 2 } else { 1 };
    let cells = directions * call.count("num_layers", 1);
    // A cell has a weight for its input and one for its state, and then perhaps a bias for each.
    let parameters_per_cell = if call.flag("has_biases") { 4 } else { 2 };
    // An LSTM has its memory beside the hidden state.
    let state_parts = if cell == Cell::Lstm { 2 } else { 1 };
    if parameters.len() != parameters_per_cell * cells || first_states.len() != state_parts {
        call.refuse("oomph lacks projections");
    }
    if !(1..=MOST_CELL_RUNS).contains(&call.input().size(time_dim).saturating_mul(cells)) {
        call.refuse(format!("its positions times its layers must be from 1 to {MOST_CELL_RUNS}"));
    }

    let mut sequence = call.input().clone();
    // For each part of the state, its last value in every cell.
    let mut last_states = vec![Vec::new(); state_parts];
    for (layer, parameters) in parameters.chunks(parameters_per_cell * directions).enumerate() {
        if layer > 0 {
            sequence = sequence.dropout(call.float("dropout", 0.0), call.flag("train"));
        }
        // A layer's outputs have time first, whatever the input has.
        let positions = sequence.unbind(if layer == 0 { time_dim } else { 0 });
        let mut outputs = Vec::new();
        for (direction, parameters) in parameters.chunks(parameters_per_cell).enumerate() {
            let index = layer * directions + direction;
            let mut state = first_states.iter().map(|part| part.select(0, index)).collect();
            outputs.push(run_over(call, cell, &positions, &mut state, parameters));
            for (values, part) in last_states.iter_mut().zip(state) {
                values.push(part);
            }
        }
        sequence = if directions == 1 { outputs.remove(0) } else { Tensor::cat(&outputs, 2) };
    }

    let mut results = vec![sequence.transpose(0, time_dim)];
    results.extend(last_states.iter().map(|values| Tensor::stack(values, 0)));
    results
}

/// Runs one cell over all positions, and returns its hidden states. The direction changes no size.
fn run_over(
    call: &Call<'_>,
    cell: Cell,
    positions: &[Tensor],
    state: &mut Vec<Tensor>,
    parameters: &[&Tensor],
) -> Tensor {
    let (weights, biases) = parameters.split_at(2);
    let mut hidden_states = Vec::new();
    for input in positions {
        let from_input = input.linear(weights[0], biases.first().copied());
        let from_state = state[0].linear(weights[1], biases.get(1).copied());
        *state = match cell {
            Cell::Lstm => lstm(call, &from_state.add_(from_input), &state[1]),
            Cell::Gru => vec![next_gru_state(&from_input, &from_state, &state[0])],
            Cell::Tanh => vec![from_state.add_(from_input).tanh()],
            Cell::Relu => vec![from_state.add_(from_input).relu()],
        };
        hidden_states.push(state[0].clone());
    }
    Tensor::stack(&hidden_states, 0)
}

/// Returns the new hidden state and the new memory.
fn lstm(call: &Call<'_>, gates: &Tensor, memory: &Tensor) -> Vec<Tensor> {
    let [input, forget, candidate, output] =
        call.required("params", <[Tensor; 4]>::try_from(gates.chunk(4, -1)).ok());
    let memory = (forget.sigmoid() * memory).add_(input.sigmoid() * candidate.tanh());
    vec![output.sigmoid() * memory.tanh(), memory]
}
