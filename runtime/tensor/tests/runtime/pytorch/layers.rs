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
