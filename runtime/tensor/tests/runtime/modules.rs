//! Modules and optimizers.

use oomph::prelude::*;

use crate::{assert_close, floats, with_values};

#[derive(Module)]
struct Assorted {
    shared: Box<nn::Linear>,
    again: Option<nn::Linear>,
    blocks: Vec<(nn::ReLU, Tensor)>,
    _mask: Tensor,
    _label: String,
}

#[test]
fn parameters_have_pytorchs_names_and_count_once() {
    with_values(|| {
        let shared = nn::Linear::new(2, 3);
        let frozen = Tensor::ones([1]).requires_grad_(true).requires_grad_(false);
        let model = Assorted {
            again: Some(shared.clone()),
            shared: Box::new(shared),
            blocks: vec![(nn::ReLU, frozen)],
            _mask: Tensor::ones([9]),
            _label: String::new(),
        };
        let names: Vec<_> = model.named_parameters().into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["shared.weight", "shared.bias", "blocks.0.1"]);
        assert_eq!(models::TextCnn::new(302, 16).num_parameters(), 365_716);
    });
}

#[test]
fn eval_switches_dropout_off() {
    with_values(|| {
        let model = nn::sequential![nn::Dropout::new(0.5)];
        let x = Tensor::ones([100]);
        model.eval();
        assert_eq!(model.forward(&x).min().item(), 1.0);
        model.train();
        assert_eq!(model.forward(&x).min().item(), 0.0);
    });
}

/// The weight after three steps on the loss `weight²`, starting from 1.
fn after_three_steps<O: Optimizer>(make: impl Fn(Vec<Tensor>) -> O) -> Tensor {
    let weight = floats(&[1.0], &[1]).double().requires_grad_(true);
    let mut optimizer = make(vec![weight.clone()]);
    for _ in 0..3 {
        optimizer.zero_grad();
        weight.square().sum().backward();
        optimizer.step();
    }
    weight
}

const RATE: f64 = 0.1;
const DECAY: f64 = 0.5;
const MOMENTUM: f64 = 0.9;
const BETAS: [f64; 2] = [0.8, 0.9];
const EPS: f64 = 0.01;

struct Form {
    foreach: bool,
    fused: bool,
}

const FORMS: [Form; 3] = [
    Form { foreach: false, fused: false },
    Form { foreach: true, fused: false },
    Form { foreach: true, fused: true },
];

fn decayed_gradient(weight: f64) -> f64 {
    2.0 * weight + DECAY * weight
}

#[test]
fn plain_sgd_follows_its_update_rule_in_every_form() {
    // Each step takes a fifth off the weight.
    let expected = 0.8 * 0.8 * 0.8;
    for Form { foreach, fused } in FORMS {
        let make = |weights| optim::SGD::new(weights, RATE).foreach(foreach).fused(fused);
        with_values(|| assert_close(&after_three_steps(make), &[expected], 1e-12));
    }
}

#[test]
fn sgd_with_momentum_follows_its_update_rule_in_every_form() {
    for nesterov in [false, true] {
        let mut expected = 1.0;
        let mut velocity = 0.0;
        for _ in 0..3 {
            let gradient = decayed_gradient(expected);
            velocity = MOMENTUM * velocity + gradient;
            let direction = if nesterov { gradient + MOMENTUM * velocity } else { velocity };
            expected -= RATE * direction;
        }

        for Form { foreach, fused } in FORMS {
            let make = |weights| {
                let sgd = optim::SGD::new(weights, RATE).momentum(MOMENTUM).nesterov(nesterov);
                sgd.weight_decay(DECAY).foreach(foreach).fused(fused)
            };
            with_values(|| assert_close(&after_three_steps(make), &[expected], 1e-12));
        }
    }
}

#[test]
fn adam_follows_its_update_rule_in_every_form() {
    let [beta1, beta2] = BETAS;
    let mut expected = 1.0;
    let mut mean = 0.0;
    let mut mean_square = 0.0;
    for step in 1..=3 {
        let gradient = decayed_gradient(expected);
        mean = beta1 * mean + (1.0 - beta1) * gradient;
        mean_square = beta2 * mean_square + (1.0 - beta2) * gradient * gradient;
        let unbiased_mean = mean / (1.0 - beta1.powi(step));
        let unbiased_square = mean_square / (1.0 - beta2.powi(step));
        expected -= RATE * unbiased_mean / (unbiased_square.sqrt() + EPS);
    }

    for Form { foreach, fused } in FORMS {
        let make = |weights| {
            let adam = optim::Adam::new(weights, RATE).betas(beta1, beta2).eps(EPS);
            adam.weight_decay(DECAY).foreach(foreach).fused(fused)
        };
        with_values(|| assert_close(&after_three_steps(make), &[expected], 1e-12));
    }
}

#[test]
fn a_small_convolutional_network_learns_its_batch() {
    with_values(|| {
        let convolution = nn::Conv2d::new(1, 4, 3).padding(1);
        let model = nn::sequential![
            convolution,
            nn::ReLU,
            nn::MaxPool2d::new(2),
            nn::Flatten,
            nn::Linear::new(36, 3)
        ];
        let mut optimizer = optim::Adam::new(model.parameters(), 0.05);
        let images = Tensor::randn([8, 1, 6, 6]);
        let labels = Tensor::randint(0, 3, [8]);
        for _ in 0..20 {
            optimizer.zero_grad();
            model.forward(&images).cross_entropy(&labels).backward();
            optimizer.step();
        }

        let scores = model.forward(&images);
        assert_eq!(scores.argmax(1).to_vec::<i64>(), labels.to_vec::<i64>());
        assert!(scores.cross_entropy(&labels).item() < 0.05);
    });
}

#[test]
fn a_fused_step_needs_no_temporary() {
    with_values(|| {
        let weight = Tensor::ones([1000]).requires_grad_(true);
        weight.sum().backward();
        let mut adam = optim::Adam::new([weight.clone()], 0.1).weight_decay(0.1).fused(true);
        let mut sgd = optim::SGD::new([weight], 0.1).momentum(0.9).weight_decay(0.1).fused(true);
        reset_peak();
        adam.step();
        sgd.step();

        // The weight, its gradient, Adam's two moments and SGD's velocity.
        assert_eq!(memory_stats().requested_bytes.all.peak, 5 * 4000);
    });
}
