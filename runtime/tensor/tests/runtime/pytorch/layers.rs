//! Layers that load PyTorch's parameters by name, and then train and evaluate as its layers do.

use oomph::models::{Gpt2, Gpt2Config};
use oomph::prelude::*;

use super::recorded::{assert_agree, computed_by_pytorch, under};
use crate::with_values;

/// Layers have parameters of `f32`, and PyTorch's side was computed in `f64`.
const TOLERANCE: f64 = 1e-4;

fn check_layer<M: Module>(name: &str, make: impl Fn() -> M, run: impl Fn(&M, &Tensor) -> Tensor) {
    with_values(|| {
        let recorded = under(&computed_by_pytorch(), &format!("layer/{name}/"));
        let module = make();
        module.load_state_dict(&under(&recorded, "before/"));
        let mut input = recorded["input"].clone();
        if input.dtype() != DType::I64 {
            input = input.float();
        }

        let result = run(&module, &input);
        assert_agree(name, &result, &recorded["result"], TOLERANCE);

        result.sin().sum().backward();
        let gradients = under(&recorded, "grad/");
        assert_eq!(module.parameters().len(), gradients.len());
        for (path, parameter) in module.named_parameters() {
            let label = format!("{name}, {path}");
            assert_agree(&label, &parameter.grad().unwrap(), &gradients[&path], TOLERANCE);
        }

        module.eval();
        assert_agree(name, &run(&module, &input), &recorded["evaluated"], TOLERANCE);
    });
}

#[test]
fn convolutions_and_norms() {
    let make = || {
        nn::sequential![
            nn::Conv2d::grouped(2, 4, 3, 2).padding(1),
            nn::BatchNorm2d::new(4).momentum(0.3),
            nn::LeakyReLU::new(0.1),
            nn::ConvTranspose2d::grouped(4, 6, 2, 2).stride(2),
            nn::GroupNorm::new(3, 6),
            nn::SiLU,
            nn::InstanceNorm2d::new(6).affine(true),
            nn::AdaptiveAvgPool2d::new(2),
            nn::Flatten,
            nn::LayerNorm::new(24),
            nn::Linear::new(24, 5),
            nn::BatchNorm1d::new(5),
            nn::RMSNorm::new(5).eps(1e-6),
        ]
    };
    check_layer("convolutional", make, |model, input| model.forward(input));
}

#[test]
fn lstms() {
    let run = |lstm: &nn::LSTM, input: &Tensor| {
        let (outputs, (hidden, cell)) = lstm.forward(input);
        Tensor::cat(&[outputs.flatten(0), hidden.flatten(0), cell.flatten(0)], 0)
    };
    check_layer("lstm", || nn::LSTM::new(3, 2, 2), run);
    check_layer("lstm_bidirectional", || nn::LSTM::bidirectional(3, 2, 2).batch_first(true), run);
}

#[test]
fn an_lstm_cell() {
    let run = |layer: &nn::LSTMCell, input: &Tensor| {
        let (hidden, cell) = layer.forward(&(input.clone(), None));
        Tensor::cat(&[hidden, cell], 0)
    };
    check_layer("lstm_cell", || nn::LSTMCell::new(3, 2), run);
}

#[test]
fn gpt2_with_both_kinds_of_attention() {
    let config = Gpt2Config::default().vocabulary(11).positions(6).width(4).heads(2).layers(2);
    for written_out in [false, true] {
        let make = || Gpt2::new(config.written_out(written_out));
        check_layer("gpt2", make, |model, ids| model.forward(ids));
    }
}

fn flat(parts: &[Tensor]) -> Tensor {
    Tensor::cat(&parts.iter().map(|part| part.flatten(0)).collect::<Vec<_>>(), 0)
}

/// Merges two neighbouring dimensions, as PyTorch's `Flatten(dim, dim + 1)`.
#[derive(Module)]
struct Merge {
    dim: usize,
}

impl Forward for Merge {
    fn compute(&self, x: &Tensor) -> Tensor {
        let mut shape = x.shape().to_vec();
        let inner = shape.remove(self.dim + 1);
        shape[self.dim] *= inner;
        x.reshape(shape)
    }
}

#[test]
fn convolutions_over_volumes_and_with_padding_modes() {
    let make = || {
        nn::sequential![
            nn::Conv3d::grouped(2, 4, [2, 3, 1], 2)
                .padding([1, 2, 0])
                .padding_mode(PaddingMode::Replicate),
            nn::ConvTranspose3d::new(4, 1, 2).stride([2, 1, 1]).output_padding([1, 0, 0]),
            Merge { dim: 1 },
            nn::Conv2d::new(9, 2, 3).padding([1, 2]).padding_mode(PaddingMode::Reflect),
            Merge { dim: 2 },
            nn::Conv1d::new(2, 1, 3).stride(4).padding(2).padding_mode(PaddingMode::Circular),
        ]
    };
    check_layer("padded_convolutions", make, |model, input| model.forward(input));
}

#[test]
fn a_gru_and_its_cell() {
    let run = |gru: &nn::GRU, input: &Tensor| flat(&<[Tensor; 2]>::from(gru.forward(input)));
    check_layer("gru", || nn::GRU::new(3, 2, 2).batch_first(true), run);

    let run_twice = |cell: &nn::GRUCell, input: &Tensor| {
        cell.forward(&(input.clone(), Some(cell.forward(&(input.clone(), None)))))
    };
    check_layer("gru_cell", || nn::GRUCell::new(3, 2), run_twice);
}

#[test]
fn packed_sequences_in_both_directions() {
    const LENGTHS: [usize; 4] = [2, 4, 1, 2];
    let padded = |outputs: nn::PackedSequence| {
        let (padded, lengths) = nn::pad_packed_sequence(&outputs, false);
        assert_eq!(lengths, LENGTHS);
        padded
    };
    let run_gru = |gru: &nn::GRU, input: &Tensor| {
        let packed = nn::pack_padded_sequence(input, &LENGTHS, false);
        let (_, state) = gru.forward(&packed);
        let (outputs, hidden) = gru.forward(&(packed, state));
        flat(&[padded(outputs), hidden])
    };
    check_layer("gru_packed", || nn::GRU::bidirectional(3, 2, 2), run_gru);

    let run_lstm = |lstm: &nn::LSTM, input: &Tensor| {
        let packed = nn::pack_padded_sequence(input, &LENGTHS, false);
        let (_, state) = lstm.forward(&packed);
        let (outputs, (hidden, cell)) = lstm.forward(&(packed, state));
        flat(&[padded(outputs), hidden, cell])
    };
    check_layer("lstm_packed", || nn::LSTM::bidirectional(3, 2, 2), run_lstm);
}

/// The result, and then any weights.
fn attend(
    layer: &nn::MultiheadAttention,
    [query, key, value]: [&Tensor; 3],
    options: nn::MultiheadOptions,
) -> Vec<Tensor> {
    let (out, weights) = layer.forward(&(query.clone(), key.clone(), value.clone(), options));
    std::iter::once(out).chain(weights).collect()
}

#[test]
fn self_attention_with_a_causal_mask_or_without_one() {
    for has_mask in [true, false] {
        let run = |layer: &nn::MultiheadAttention, x: &Tensor| {
            let padding = Tensor::from_vec(vec![false, false, true, false, true, false], [2, 3]);
            let plain = nn::MultiheadOptions::default;
            let later = Tensor::full([3, 3], true).triu(1);
            let causal = if has_mask { plain().attn_mask(&later) } else { plain().causal(true) };
            let masked = causal.key_padding_mask(&padding);
            let single = x.select(0, 0);
            let results = [
                <[Tensor; 2]>::from(layer.forward(&(x.clone(), x.clone(), x.clone()))).into(),
                attend(layer, [x; 3], masked.clone().average_attn_weights(false)),
                attend(layer, [x; 3], masked.need_weights(false)),
                attend(layer, [&single; 3], plain().key_padding_mask(&padding.select(0, 1))),
            ];
            flat(&results.concat())
        };
        check_layer("self_attention", || nn::MultiheadAttention::new(4, 2).batch_first(true), run);
    }
}

#[test]
fn cross_attention() {
    let run = |layer: &nn::MultiheadAttention, inputs: [&Tensor; 3]| {
        let bias = Tensor::arange(0.0, 40.0).sin().view([4, 2, 5]);
        let options = nn::MultiheadOptions::default().attn_mask(&bias);
        let results =
            [true, false].map(|need| attend(layer, inputs, options.clone().need_weights(need)));
        flat(&results.concat())
    };
    check_layer(
        "cross_attention",
        || nn::MultiheadAttention::new(4, 2).without_bias(),
        |layer, x| run(layer, [&x.narrow(0, 0, 2), x, x]),
    );
    check_layer(
        "cross_attention_widths",
        || nn::MultiheadAttention::with_widths(4, 2, 3, 2),
        |layer, x| run(layer, [&x.narrow(0, 0, 2), &x.narrow(2, 0, 3), &x.narrow(2, 0, 2)]),
    );
}

#[test]
fn attention_and_packed_sequences_train_under_autocast_and_in_a_checkpoint() {
    with_values(|| {
        let attention = nn::MultiheadAttention::new(4, 2);
        let gru = nn::GRU::bidirectional(4, 3, 1);
        let x = Tensor::randn([3, 2, 4]).requires_grad_(true);
        let padding = Tensor::from_vec(vec![false, false, true, false, false, false], [2, 3]);
        for need_weights in [true, false] {
            let run = || {
                let options = nn::MultiheadOptions::default().key_padding_mask(&padding);
                let results = attend(&attention, [&x; 3], options.need_weights(need_weights));
                let (outputs, _) =
                    gru.forward(&nn::pack_padded_sequence(&results[0], &[2, 3], false));
                nn::pad_packed_sequence(&outputs, true).0
            };
            let gradient = |out: Tensor| autograd::grad(&out.sum(), &[&x], false).remove(0);
            let plain = gradient(run());
            assert_agree("a checkpoint", &gradient(checkpoint(run)), &plain, 0.0);

            let in_half = autocast(DType::F16, run);
            assert_eq!(in_half.dtype(), DType::F16);
            assert_agree("autocast", &gradient(in_half), &plain, 5e-3);
        }
    });
}
