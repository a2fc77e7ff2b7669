//! Values, gradients and gradients of gradients.

use std::collections::BTreeSet;

use oomph::nn::StateDict;
use oomph::prelude::*;

use super::operations::CASES;
use super::{computed_by_pytorch, under};
use crate::with_values;

/// Relative to the largest expected value, or to 1.
#[track_caller]
fn agree(what: &str, ours: &Tensor, theirs: &Tensor, tolerance: f64) {
    assert_eq!(ours.shape(), theirs.shape(), "{what}");
    let (ours, theirs) = (ours.to_vec::<f64>(), theirs.to_vec::<f64>());
    let allowed = tolerance * theirs.iter().fold(1.0, |largest, value| value.abs().max(largest));
    for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
        assert!(
            (ours - theirs).abs() <= allowed,
            "{what}: element {index} is {ours}, not {theirs}"
        );
    }
}

pub fn inputs(case: &StateDict, dtype: DType) -> Vec<Tensor> {
    under(case, "input")
        .values()
        .map(|input| input.copy().to_dtype(dtype).requires_grad_(true))
        .collect()
}

/// No gradient is the same as one of zeros.
fn agree_in_grads(name: &str, case: &StateDict, prefix: &str, leaves: &[Tensor], tolerance: f64) {
    for (at, leaf) in leaves.iter().enumerate() {
        let [ours, theirs] = [leaf.grad(), case.get(&format!("{prefix}{at}")).cloned()]
            .map(|grad| grad.unwrap_or(leaf.zeros_like()));
        agree(&format!("{name}, {prefix} {at}"), &ours, &theirs, tolerance);
    }
}

#[test]
fn operations_and_their_gradients() {
    with_values(|| {
        let all = under(&computed_by_pytorch(), "operation/");
        let names = BTreeSet::from_iter(all.keys().filter_map(|key| key.split('/').next()));
        assert_eq!(names, CASES.iter().map(|case| case.0).collect());
        for (name, function) in CASES {
            let case = under(&all, &format!("{name}/"));
            for (dtype, tolerance, is_checkpointed) in
                [(DType::F64, 1e-10, false), (DType::F32, 1e-5, true)]
            {
                let inputs = inputs(&case, dtype);
                let result = if is_checkpointed {
                    checkpoint(|| function(&inputs))
                } else {
                    function(&inputs)
                };
                agree(name, &result, &case["result"], tolerance);
                assert_eq!(result.requires_grad(), case.contains_key("weights"), "{name}");
                if let Some(weights) = case.get("weights") {
                    (result * weights).sum().backward();
                    agree_in_grads(name, &case, "grad", &inputs, tolerance);
                }
            }
        }
    });
}

#[test]
fn gradients_of_gradients() {
    with_values(|| {
        let (all, mut checked) = (computed_by_pytorch(), 0);
        for (name, function) in CASES {
            let case = under(&all, &format!("operation/{name}/"));
            if under(&case, "second").is_empty() {
                continue;
            }
            let mut leaves = inputs(&case, DType::F64);
            let result = function(&leaves);
            leaves.push(case["weights"].double().requires_grad_(true));
            let used =
                leaves.iter().enumerate().filter(|(at, _)| case.contains_key(&format!("grad{at}")));
            let grads = autograd::grad(
                &(result * leaves.last().unwrap()).sum(),
                &Vec::from_iter(used.map(|leaf| leaf.1)),
                true,
            );
            let penalty = grads
                .iter()
                .map(|grad| grad.square().sum())
                .reduce(|sum, term| sum + term)
                .unwrap();
            if name.starts_with("attention") && !name.ends_with("written_out") {
                assert!(
                    catch(|| penalty.backward()).unwrap_err().to_string().contains("written_out")
                );
                continue;
            }
            if penalty.requires_grad() {
                penalty.backward();
            }
            agree_in_grads(name, &case, "second", &leaves, 1e-9);
            checked += 1;
        }
        assert!(checked > 110, "{checked}");
    });
}

/// Layers have parameters of `f32`, and PyTorch's side was computed in `f64`.
fn check_layer<M: Module>(name: &str, make: impl Fn() -> M, run: impl Fn(&M, &Tensor) -> Tensor) {
    with_values(|| {
        let (case, module) = (under(&computed_by_pytorch(), &format!("layer/{name}/")), make());
        module.load_state_dict(&under(&case, "before/"));
        let input = if case["input"].dtype() == DType::I64 {
            case["input"].clone()
        } else {
            case["input"].float()
        };
        let result = run(&module, &input);
        agree(name, &result, &case["result"], 1e-4);
        result.sin().sum().backward();
        assert_eq!(module.parameters().len(), under(&case, "grad/").len());
        for (path, parameter) in module.named_parameters() {
            agree(
                &format!("{name}, {path}"),
                &parameter.grad().unwrap(),
                &case[&format!("grad/{path}")],
                1e-4,
            );
        }
        module.eval();
        agree(name, &run(&module, &input), &case["evaluated"], 1e-4);
    });
}

#[test]
fn layers_under_pytorchs_names() {
    let convolutional = || {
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
    check_layer("convolutional", convolutional, |model, x| model.forward(x));
    let joined = |lstm: &nn::LSTM, x: &Tensor| {
        let (outputs, (hidden, cell)) = lstm.forward(x);
        Tensor::cat(&[outputs, hidden, cell].map(|part| part.flatten(0)), 0)
    };
    check_layer("lstm", || nn::LSTM::new(3, 2, 2), joined);
    check_layer(
        "lstm_bidirectional",
        || nn::LSTM::bidirectional(3, 2, 2).batch_first(true),
        joined,
    );
    check_layer(
        "lstm_cell",
        || nn::LSTMCell::new(3, 2),
        |cell, x| Tensor::cat(&<[_; 2]>::from(cell.forward(&(x.clone(), None))), 0),
    );
    for written_out in [false, true] {
        let config =
            models::Gpt2Config::default().vocabulary(11).positions(6).width(4).heads(2).layers(2);
        check_layer(
            "gpt2",
            || models::Gpt2::new(config.written_out(written_out)),
            |model, ids| model.forward(ids),
        );
    }
}

fn optimizer(name: &str, parameters: Vec<Tensor>, form: &str) -> Box<dyn Optimizer> {
    macro_rules! made {
        ($kind:ident $($settings:tt)*) => {
            Box::new(optim::$kind::new(parameters, 0.05)$($settings)*.foreach(form == "foreach").fused(form == "fused"))
        };
    }
    match name {
        "nesterov" if form == "unfused" => {
            let mut unfused =
                optim::UnfusedNesterov::new(parameters, 0.05).momentum(0.8).weight_decay(0.1);
            unfused.set_in_flight(2);
            Box::new(unfused)
        }
        "sgd" => made!(SGD.weight_decay(0.1)),
        "momentum" => made!(SGD.momentum(0.8)),
        "nesterov" => made!(SGD.momentum(0.8).nesterov(true).weight_decay(0.1)),
        "adagrad" => made!(Adagrad),
        "adagrad_decay" => made!(Adagrad.weight_decay(0.1).eps(0.01)),
        "rmsprop" => made!(RMSprop),
        "rmsprop_momentum" => made!(RMSprop.alpha(0.9).momentum(0.5).weight_decay(0.1)),
        "adam" => made!(Adam.betas(0.8, 0.9).weight_decay(0.1)),
        "adamw" => made!(AdamW),
        _ => made!(SGD),
    }
}

fn trained(name: &str, form: &str) -> Tensor {
    let parameters = [5, 3].map(|size| Tensor::arange(0, size).double().cos().requires_grad_(true));
    let mut optimizer = optimizer(name, parameters.to_vec(), form);
    let mut scaler =
        (name == "scaler").then(|| optim::GradScaler::new().init_scale(8.0).growth_interval(2));
    for step in 0..6 {
        optimizer.zero_grad_with(step % 2 == 0);
        let loss = (Tensor::cat(&parameters, 0) * (step + 1)).sin().sum();
        if let Some(scaler) = &mut scaler {
            scaler.scale(&(loss * if step == 2 { f64::INFINITY } else { 1.0 })).backward();
            assert_eq!(scaler.step(&mut *optimizer), step != 2);
            scaler.update();
            continue;
        }
        loss.backward();
        match name {
            "clip_norm" => _ = nn::clip_grad_norm_(&parameters, 4.0),
            "clip_value" => nn::clip_grad_value_(&parameters, 0.9),
            _ => {}
        }
        optimizer.step();
    }
    let scale = Tensor::from_slice(&[scaler.map_or(1.0, |scaler| scaler.get_scale())]);
    Tensor::cat(&[&parameters[0], &parameters[1], &scale], 0)
}

#[test]
fn optimizers_in_every_form_with_clipping_and_loss_scaling() {
    with_values(|| {
        let expected = under(&computed_by_pytorch(), "optimizer/");
        assert_eq!(expected.len(), 12);
        for (name, expected) in &expected {
            for form in ["single", "foreach", "fused", "unfused"] {
                agree(&format!("{name}, {form}"), &trained(name, form), expected, 1e-10);
            }
        }
    });
}
