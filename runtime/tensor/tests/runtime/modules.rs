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
        let names: Vec<_> = model.named_parameters().into_iter().map(|named| named.0).collect();
        assert_eq!(names, ["shared.weight", "shared.bias", "blocks.0.1"]);
        assert_eq!(models::TextCnn::new(302, 16).num_parameters(), 365_716);
    });
}

#[test]
fn eval_switches_dropout_off() {
    with_values(|| {
        let (model, x) = (nn::sequential![nn::Dropout::new(0.5)], Tensor::ones([100]));
        model.eval();
        assert_eq!(model.forward(&x).min().item(), 1.0);
        model.train();
        assert_eq!(model.forward(&x).min().item(), 0.0);
    });
}

/// Where three steps on `w²` lead from 1.
fn after_three_steps<O: Optimizer>(make: impl Fn(Vec<Tensor>) -> O) -> Tensor {
    let w = floats(&[1.0], &[1]).double().requires_grad_(true);
    let mut optimizer = make(vec![w.clone()]);
    for _ in 0..3 {
        optimizer.zero_grad();
        w.square().sum().backward();
        optimizer.step();
    }
    w
}

#[test]
fn optimizers_follow_their_update_rules_in_every_form() {
    let sgd = |nesterov: bool| {
        let (mut w, mut velocity) = (1.0, 0.0);
        for _ in 0..3 {
            let grad = 2.0 * w + 0.5 * w;
            velocity = 0.9 * velocity + grad;
            w -= 0.1 * if nesterov { grad + 0.9 * velocity } else { velocity };
        }
        w
    };
    let (mut adam, mut mean, mut square) = (1.0, 0.0, 0.0);
    for step in 1..=3 {
        let grad: f64 = 2.0 * adam + 0.5 * adam;
        (mean, square) = (0.8 * mean + 0.2 * grad, 0.9 * square + 0.1 * grad * grad);
        adam -= 0.1 * mean
            / (1.0 - 0.8f64.powi(step))
            / ((square / (1.0 - 0.9f64.powi(step))).sqrt() + 0.01);
    }
    with_values(|| {
        for (foreach, fused) in [(false, false), (true, false), (true, true)] {
            assert_close(
                &after_three_steps(|w| optim::SGD::new(w, 0.1).fused(fused)),
                &[0.512],
                1e-12,
            );
            for nesterov in [false, true] {
                let make = |w| {
                    optim::SGD::new(w, 0.1)
                        .momentum(0.9)
                        .nesterov(nesterov)
                        .weight_decay(0.5)
                        .foreach(foreach)
                        .fused(fused)
                };
                assert_close(&after_three_steps(make), &[sgd(nesterov)], 1e-12);
            }
            let make = |w| {
                optim::Adam::new(w, 0.1)
                    .betas(0.8, 0.9)
                    .eps(0.01)
                    .weight_decay(0.5)
                    .foreach(foreach)
                    .fused(fused)
            };
            assert_close(&after_three_steps(make), &[adam], 1e-12);
        }
    });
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
        let (x, y) = (Tensor::randn([8, 1, 6, 6]), Tensor::randint(0, 3, [8]));
        for _ in 0..20 {
            optimizer.zero_grad();
            model.forward(&x).cross_entropy(&y).backward();
            optimizer.step();
        }
        assert_eq!(model.forward(&x).argmax(1).to_vec::<i64>(), y.to_vec::<i64>());
        assert!(model.forward(&x).cross_entropy(&y).item() < 0.05);
    });
}

#[test]
fn a_fused_step_needs_no_temporary() {
    with_values(|| {
        let w = Tensor::ones([1000]).requires_grad_(true);
        w.sum().backward();
        let mut adam = optim::Adam::new([w.clone()], 0.1).weight_decay(0.1).fused(true);
        let mut sgd = optim::SGD::new([w], 0.1).momentum(0.9).weight_decay(0.1).fused(true);
        reset_peak();
        adam.step();
        sgd.step();
        assert_eq!(memory_stats().requested_bytes.all.peak, 5 * 4000);
    });
}
