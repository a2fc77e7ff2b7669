//! What budgets cost, in counted work.

use oomph::models::{Gpt2, Gpt2Config, ResNet};
use oomph::prelude::*;

use super::{chain, on_the_cpu};
use crate::{simulated, with_device};

fn train(model: &dyn Forward, input: &Tensor, labels: usize) {
    let mut optimizer = optim::SGD::new(model.parameters(), 0.1);
    let labels = Tensor::randint(0, 10, [labels]);
    for _ in 0..2 {
        optimizer.zero_grad_with(false);
        let loss = model.forward(input).reshape([labels.numel() as i64, -1]).cross_entropy(&labels);
        loss.backward();
        optimizer.step();
    }
}

fn resnet(checkpoint_every: usize) {
    let mut model = ResNet::resnet50(1000);
    let ResNet { layer1, layer2, layer3, layer4, .. } = &mut model;
    for stage in [layer1, layer2, layer3, layer4] {
        *stage = std::mem::take(stage).checkpoint_every(checkpoint_every);
    }
    train(&model, &Tensor::randn([32, 3, 224, 224]), 32);
}

fn gpt2(checkpoint_every: usize) {
    let model = Gpt2::new(Gpt2Config::default().checkpoint_every(checkpoint_every));
    train(&model, &Tensor::randint(0, 100, [4, 1024]), 4 * 1024);
}

fn extra_compute_within(bytes: u64, job: impl FnOnce()) -> f64 {
    simulated("h100", || {
        budget(bytes, job);
        assert!(max_memory_reserved() <= bytes);
        budget_report().extra_compute
    })
}

#[test]
fn half_of_the_activations_cost_little() {
    for job in [resnet, gpt2] {
        let (peak, activations) = simulated("h100", || {
            job(0);
            (max_memory_allocated(), peak().alive.bytes_of(Role::Activation))
        });
        let extra = extra_compute_within(peak - activations / 2, || job(0));
        assert!(extra > 0.0 && extra < 0.15, "{extra}");
    }
}

#[test]
fn at_equal_memory_a_budget_costs_less_than_any_checkpoints() {
    for job in [resnet, gpt2] {
        let advice = simulated("h100", || advise(|_| job(0), 0));
        let least_of_checkpoints = advice.fix("checkpointing").unwrap().extra_compute;
        for every in [1, 2, 3, 6] {
            let reserved = simulated("h100", || {
                job(every);
                max_memory_reserved()
            });
            let extra = extra_compute_within(reserved, || job(0));
            assert!(extra < least_of_checkpoints, "{every}: {extra} and {least_of_checkpoints}");
        }
    }
}

#[test]
fn a_simulated_card_predicts_a_real_device() {
    let step = || {
        let model = nn::sequential![nn::Linear::new(16, 16), nn::BatchNorm1d::new(16), nn::GELU];
        let input = Tensor::randn([20_000, 16]);
        budget(44 * MIB, || (0..12).fold(input, |x, _| model.forward(&x)).sum().backward());
        let report = budget_report();
        (report.evictions, report.extra_compute, report.peak_reserved)
    };
    let workspace = on_the_cpu(|| {
        Tensor::ones([2, 2]).matmul(&Tensor::ones([2, 2]));
        memory_summary().workspace_bytes
    });
    let predicted = with_device(&format!("sim t4 workspace={workspace}"), step);
    assert!(predicted.0 > 0);
    assert_eq!(on_the_cpu(step), predicted);
}

#[test]
fn a_chain_of_ten_thousand_operations_needs_no_deep_stack() {
    const SMALL_STACK: usize = 256 << 10;
    let step = || {
        simulated("t4", || {
            let start = Tensor::zeros([1 << 19]).requires_grad_(true);
            budget(600 * MIB, || {
                let end = chain(&start, 10_000);
                end.sum().backward();
                assert!(budget_report().extra_compute < 1.0, "{}", budget_report());
                // Only the start is left, so all of the chain runs again.
                super::evict_everything();
                end.sum();
            });
            assert_eq!(budget_report().evicted_bytes, 0);
        });
    };
    std::thread::Builder::new().stack_size(SMALL_STACK).spawn(step).unwrap().join().unwrap();
}
