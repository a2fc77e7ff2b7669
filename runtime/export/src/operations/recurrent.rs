//! Recurrent layers in plain operations, as PyTorch runs them without cuDNN.

use oomph::Tensor;

use super::Call;

/// Each position is a dozen operations in each of some dozen runs.
const MOST_CELLS: usize = 1 << 14;

/// The outputs, and then each part of the last state.
pub fn layers(call: &Call<'_>) -> Vec<Tensor> {
    let (parameters, starts) = (call.list("params"), call.list("hx"));
    let (time, directions) =
        (isize::from(call.flag("batch_first")), 1 + usize::from(call.flag("bidirectional")));
    let (each, cells) =
        (if call.flag("has_biases") { 4 } else { 2 }, directions * call.count("num_layers", 1));
    if parameters.len() != each * cells || starts.len() != 1 + usize::from(call.step.name == "lstm")
    {
        call.refuse("oomph lacks projections");
    }
    if !(1..=MOST_CELLS).contains(&call.x().size(time).saturating_mul(cells)) {
        call.refuse(format!("its positions times its layers must be from 1 to {MOST_CELLS}"));
    }
    let (mut sequence, mut ends) = (call.x().clone(), vec![Vec::new(); starts.len()]);
    for (layer, parameters) in parameters.chunks(each * directions).enumerate() {
        if layer > 0 {
            sequence = sequence.dropout(call.float("dropout", 0.0), call.flag("train"));
        }
        let (positions, mut outputs) =
            (sequence.unbind(if layer == 0 { time } else { 0 }), Vec::new());
        for (direction, weights) in parameters.chunks(each).enumerate() {
            let first = |start: &&Tensor| start.select(0, layer * directions + direction);
            let (mut state, mut hidden) = (Vec::from_iter(starts.iter().map(first)), Vec::new());
            for input in &positions {
                state = cell(call, input, &state, weights);
                hidden.push(state[0].clone());
            }
            outputs.push(Tensor::stack(&hidden, 0));
            ends.iter_mut().zip(state).for_each(|(ends, part)| ends.push(part));
        }
        sequence = if directions == 1 { outputs.remove(0) } else { Tensor::cat(&outputs, 2) };
    }
    let ends = ends.iter().map(|parts| Tensor::stack(parts, 0));
    [sequence.transpose(0, time)].into_iter().chain(ends).collect()
}

fn cell(call: &Call<'_>, input: &Tensor, state: &[Tensor], weights: &[&Tensor]) -> Vec<Tensor> {
    let of_input = input.linear(weights[0], weights.get(2).copied());
    let of_state = state[0].linear(weights[1], weights.get(3).copied());
    match call.step.name {
        "lstm" => {
            let [enter, forget, fresh, leave] = gates(call, &of_state.add_(of_input));
            let memory = (forget.sigmoid() * &state[1]).add_(enter.sigmoid() * fresh.tanh());
            vec![leave.sigmoid() * memory.tanh(), memory]
        }
        "gru" => {
            // Two gates are computed where they lie, so they keep the third's memory too.
            let width = state[0].size(-1);
            let [both, fresh] = [(0, 2 * width), (2 * width, width)].map(|(start, length)| {
                [&of_state, &of_input].map(|it| it.narrow(-1, start, length))
            });
            let [reset, update] = gates(call, &both[0].add_(&both[1]).sigmoid_());
            let fresh = (&fresh[1] + fresh[0].copy() * reset).tanh_();
            vec![(&state[0] - &fresh).mul_(update).add_(fresh)]
        }
        "rnn_tanh" => vec![of_state.add_(of_input).tanh()],
        _ => vec![of_state.add_(of_input).relu()],
    }
}

fn gates<const N: usize>(call: &Call<'_>, all: &Tensor) -> [Tensor; N] {
    call.required("params", all.chunk(N, -1).try_into().ok())
}
