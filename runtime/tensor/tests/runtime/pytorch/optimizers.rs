//! Parameters after six steps of each optimizer. `trained` in `make_values.py` is PyTorch's side.

use oomph::prelude::*;

use super::recorded::{assert_agree, computed_by_pytorch, under};
use crate::with_values;

const LEARNING_RATE: f64 = 0.05;
const STEPS: i64 = 6;
/// Under the scaler, the loss of this step is infinite.
const OVERFLOWING_STEP: i64 = 2;
const TOLERANCE: f64 = 1e-10;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Form {
    SingleTensor,
    Foreach,
    Fused,
}

fn optimizer(case: &str, parameters: Vec<Tensor>, form: Form) -> Box<dyn Optimizer> {
    // No trait has `foreach` and `fused`.
    macro_rules! in_form {
        ($optimizer:expr) => {
            Box::new($optimizer.foreach(form == Form::Foreach).fused(form == Form::Fused))
        };
    }
    let sgd = |parameters| optim::SGD::new(parameters, LEARNING_RATE);
    let adagrad = |parameters| optim::Adagrad::new(parameters, LEARNING_RATE);
    let rmsprop = |parameters| optim::RMSprop::new(parameters, LEARNING_RATE);
    let adam = |parameters| optim::Adam::new(parameters, LEARNING_RATE);
    match case {
        "sgd" => in_form!(sgd(parameters).weight_decay(0.1)),
        "momentum" => in_form!(sgd(parameters).momentum(0.8)),
        "nesterov" => in_form!(sgd(parameters).momentum(0.8).nesterov(true).weight_decay(0.1)),
        "adagrad" => in_form!(adagrad(parameters)),
        "adagrad_decay" => in_form!(adagrad(parameters).weight_decay(0.1).eps(0.01)),
        "rmsprop" => in_form!(rmsprop(parameters)),
        "rmsprop_momentum" => {
            in_form!(rmsprop(parameters).alpha(0.9).momentum(0.5).weight_decay(0.1))
        }
        "adam" => in_form!(adam(parameters).betas(0.8, 0.9).weight_decay(0.1)),
        "adamw" => in_form!(optim::AdamW::new(parameters, LEARNING_RATE)),
        "clip_norm" | "clip_value" | "scaler" => in_form!(sgd(parameters)),
        other => panic!("there is no case {other}"),
    }
}

/// Two parameters after their training, followed by the scale of the loss.
fn trained(case: &str, make: impl FnOnce(Vec<Tensor>) -> Box<dyn Optimizer>) -> Tensor {
    let parameters = [5, 3].map(|size| Tensor::arange(0, size).double().cos().requires_grad_(true));
    let mut optimizer = make(parameters.to_vec());
    let mut scaler = None;
    if case == "scaler" {
        scaler = Some(optim::GradScaler::new().init_scale(8.0).growth_interval(2));
    }

    for step in 0..STEPS {
        // Both ways to clear gradients have to give the same.
        optimizer.zero_grad_with(step % 2 == 0);
        let loss = (Tensor::cat(&parameters, 0) * (step + 1)).sin().sum();
        if let Some(scaler) = &mut scaler {
            let overflows = step == OVERFLOWING_STEP;
            let loss = if overflows { loss * f64::INFINITY } else { loss };
            scaler.scale(&loss).backward();
            let has_stepped = scaler.step(&mut *optimizer);
            assert_eq!(has_stepped, !overflows);
            scaler.update();
            continue;
        }

        loss.backward();
        if case == "clip_norm" {
            nn::clip_grad_norm_(&parameters, 4.0);
        }
        if case == "clip_value" {
            nn::clip_grad_value_(&parameters, 0.9);
        }
        optimizer.step();
    }

    let scale = Tensor::from_slice(&[scaler.map_or(1.0, |scaler| scaler.get_scale())]);
    Tensor::cat(&[&parameters[0], &parameters[1], &scale], 0)
}

#[test]
fn optimizers_in_every_form_with_clipping_and_loss_scaling() {
    with_values(|| {
        let recorded = under(&computed_by_pytorch(), "optimizer/");
        assert_eq!(recorded.len(), 12);
        for (case, theirs) in &recorded {
            for form in [Form::SingleTensor, Form::Foreach, Form::Fused] {
                let ours = trained(case, |parameters| optimizer(case, parameters, form));
                assert_agree(&format!("{case}, {form:?}"), &ours, theirs, TOLERANCE);
            }
        }
    });
}

#[test]
fn unfused_nesterov_gives_the_same_as_nesterov() {
    with_values(|| {
        let ours = trained("nesterov", |parameters| {
            let unfused = optim::UnfusedNesterov::new(parameters, LEARNING_RATE);
            let mut unfused = unfused.momentum(0.8).weight_decay(0.1);
            unfused.set_in_flight(2);
            Box::new(unfused)
        });
        assert_agree("unfused", &ours, &computed_by_pytorch()["optimizer/nesterov"], TOLERANCE);
    });
}
