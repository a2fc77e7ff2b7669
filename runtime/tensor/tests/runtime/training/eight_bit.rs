//! Adam in 8 bits.

use oomph::prelude::*;

use super::recorded;
use crate::{added_peak, simulated, tensor_bytes, with_values};

const LEARNING_RATE: f64 = 0.01;

fn trained<O: Optimizer>(make: impl FnOnce([Tensor; 2]) -> O) -> Vec<f64> {
    let positions = [4200, 7].map(|size| Tensor::arange(0, size).double());
    let parameters = positions.each_ref().map(|at| at.cos().float().requires_grad_(true));
    let mut optimizer = make(parameters.clone());
    for step in 0..10 {
        for (parameter, at) in parameters.iter().zip(&positions) {
            parameter.set_grad(Some(((at * (0.37 + f64::from(step))).sin() + 0.25).float()));
        }
        optimizer.step();
    }
    Tensor::cat(&parameters, 0).to_vec()
}

/// The share of the values that differ by more than rounding, and the largest difference.
fn disagreement(ours: &[f64], theirs: &[f64]) -> (f64, f64) {
    let differences: Vec<f64> = ours.iter().zip(theirs).map(|(a, b)| (a - b).abs()).collect();
    let differing = differences.iter().filter(|&&gap| gap > 1e-6 || gap.is_nan()).count();
    (differing as f64 / theirs.len() as f64, differences.into_iter().fold(0.0, f64::max))
}

#[test]
fn it_follows_bitsandbytes() {
    with_values(|| {
        let adam = trained(|p| optim::Adam8bit::new(p, LEARNING_RATE).weight_decay(0.5));
        let adamw = trained(|p| optim::AdamW8bit::new(p, LEARNING_RATE).betas(0.8, 0.9));
        // A moment on the border of two levels can round either way.
        for (ours, name) in [(adam, "Adam8bit"), (adamw, "AdamW8bit")] {
            let (share, largest) = disagreement(&ours, &recorded(name));
            println!("{name}: {share} differ, by up to {largest}");
            assert!(share < 0.002 && largest < LEARNING_RATE / 10.0);
        }

        // The comparison can tell 8 bits from 32.
        let whole = trained(|p| optim::AdamW::new(p, LEARNING_RATE).betas(0.8, 0.9));
        assert!(disagreement(&whole, &recorded("AdamW8bit")).0 > 0.9);
    });
}

#[test]
fn it_takes_any_floating_type_and_any_order_in_memory() {
    with_values(|| {
        for dtype in [DType::F64, DType::F32, DType::F16, DType::BF16] {
            let weight =
                Tensor::zeros_of([70, 60], dtype).transpose(0, 1).detach().requires_grad_(true);
            let signs = Tensor::randn([60, 70]).sign().to_dtype(dtype);
            let mut optimizer = optim::Adam8bit::new([weight.clone()], 0.25);
            weight.set_grad(Some(signs.clone()));
            optimizer.step();
            optimizer.step();
            assert!((&weight + &signs * 0.5).abs().max().item() < 0.005, "{dtype}");
        }
    });
}

#[test]
fn it_has_the_memory_of_bitsandbytes_and_no_temporary() {
    simulated("t4", || {
        let sizes = [1_000_000, 4096, 4095];
        let parameters =
            sizes.map(|size| Tensor::zeros_of([size], DType::BF16).requires_grad_(true));
        for parameter in &parameters {
            parameter.set_grad(Some(parameter.ones_like()));
        }
        let mut optimizer = optim::AdamW8bit::new(parameters, 1e-3);
        let before = tensor_bytes();
        let levels = 2 * 1024;
        let state = 2 * (1_000_000 + 4 * 3907) + 2 * (4096 + 4 * 16) + 2 * 4 * 4095 + levels;
        assert_eq!(added_peak(|| optimizer.step()), state);
        assert_eq!(tensor_bytes() - before, state);
        assert_eq!(added_peak(|| optimizer.step()), 0);
        assert!(memory_summary().bytes_of(Role::OptimizerState) >= state);
    });
}
