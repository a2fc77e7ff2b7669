//! The switches of TF32. They hold for the process, so these need `--test-threads=1`.

use oomph::prelude::*;

use crate::cuda::{say, say_skipped};

const AMPERE: u32 = 80;
/// TF32 rounds this to 1.
const NEARLY_ONE: f64 = 1.0 + 1.0 / 4096.0;
/// Wide enough for a library to choose the tensor cores.
const WIDTH: usize = 64;

fn card_may_round() -> bool {
    let is_forbidden = std::env::var("NVIDIA_TF32_OVERRIDE").is_ok_and(|value| value == "0");
    oomph_kernels::cuda::gpus().unwrap()[0].architecture >= AMPERE && !is_forbidden
}

/// Whether each of these sums of `WIDTH` terms has lost its last digits.
fn was_rounded(sums: &Tensor) -> bool {
    let largest = sums.max().item() / WIDTH as f64;
    assert!(largest == 1.0 || largest == NEARLY_ONE, "{largest}");
    largest == 1.0
}

fn product() -> Tensor {
    Tensor::full([WIDTH, WIDTH], NEARLY_ONE)
        .requires_grad_(true)
        .matmul(&Tensor::ones([WIDTH, WIDTH]))
}

fn convolution() -> Tensor {
    let images = Tensor::full([1, WIDTH, 8, 8], NEARLY_ONE).requires_grad_(true);
    images.conv2d(&Tensor::ones([WIDTH, WIDTH, 1, 1]), None, ConvOptions::default())
}

/// Runs on a device, and then switches TF32 off, as the other tests need it.
fn on(device: &str, test: impl FnOnce()) {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        Device::new(device).unwrap().scope(test);
    }));
    backends::cuda::matmul::set_allow_tf32(false);
    backends::cudnn::set_allow_tf32(false);
    outcome.unwrap();
}

/// Run alone, this shows the defaults. `tests/test_cuda.py` reads its line.
#[test]
#[ignore = "needs a GPU"]
fn the_switches_say_what_is_rounded() {
    on("cuda", || {
        let products = was_rounded(&product());
        let convolutions = was_rounded(&convolution());
        say(&format!("TF32 in products: {products}; in convolutions: {convolutions}"));
        assert_eq!(products, backends::cuda::matmul::allow_tf32() && card_may_round());
        assert_eq!(convolutions, backends::cudnn::allow_tf32() && card_may_round());
    });
}

#[test]
#[ignore = "needs a GPU"]
fn each_switch_rounds_only_its_own_operation_and_only_on_a_gpu() {
    if !card_may_round() {
        say_skipped("rounding to TF32", "the card has none");
    }
    let precisions = [MatmulPrecision::Highest, MatmulPrecision::High, MatmulPrecision::Medium];
    for (device, may_round) in [("cuda", card_may_round()), ("cpu", false)] {
        for (precision, in_convolutions) in precisions.into_iter().zip([true, false, true]) {
            on(device, || {
                set_float32_matmul_precision(precision);
                backends::cudnn::set_allow_tf32(in_convolutions);
                let in_products = precision != MatmulPrecision::Highest;
                assert_eq!(get_float32_matmul_precision(), precision);
                assert_eq!(backends::cuda::matmul::allow_tf32(), in_products);
                assert_eq!(was_rounded(&product()), in_products && may_round);
                assert_eq!(was_rounded(&convolution()), in_convolutions && may_round);

                for dtype in [DType::F64, DType::F16] {
                    let ones = Tensor::ones([3, 3]).to_dtype(dtype);
                    assert_eq!(ones.matmul(&ones).sum().item(), 27.0);
                }
            });
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_replay_keeps_the_switches_that_its_operation_had() {
    let allow = |allowed| {
        backends::cuda::matmul::set_allow_tf32(allowed);
        backends::cudnn::set_allow_tf32(allowed);
    };
    for compute in [product, convolution] {
        for at_first in [false, true] {
            on("cuda", || {
                // The gradient of the factor is the result that the checkpoint computes again.
                let factor = Tensor::ones(compute().shape()).requires_grad_(true);
                allow(at_first);
                let result = checkpoint(|| compute() * &factor);
                allow(!at_first);
                result.sum().backward();
                assert_eq!(was_rounded(&factor.grad().unwrap()), at_first && card_may_round());
                assert_eq!(was_rounded(&compute()), !at_first && card_may_round());
            });
        }
    }
}
