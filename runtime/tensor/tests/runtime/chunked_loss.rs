//! The cross-entropy that never holds all logits.

use oomph::nn::chunked_cross_entropy;
use oomph::prelude::*;

use crate::{added_peak, assert_close, failure, simulated, with_values};

#[test]
fn it_has_the_value_and_the_gradients_of_the_whole_loss_at_any_chunk_size() {
    with_values(|| {
        let hidden = Tensor::randn([2, 5, 8]).requires_grad_(true);
        let weight = Tensor::randn([11, 8]).requires_grad_(true);
        let labels = Tensor::from_vec(vec![3i64, -100, -100, 0, 10, 7, 7, -100, 1, 2], [2, 5]);
        let logits = hidden.linear(&weight, None).reshape([10, 11]);
        let whole = logits.cross_entropy(&labels.reshape([10]));
        let expected = autograd::grad(&whole, &[&hidden, &weight], false);

        for chunk_rows in [1, 3, 10, 64] {
            let loss = chunked_cross_entropy(&hidden, &weight, &labels, chunk_rows);
            assert_close(&loss, &[whole.item()], 1e-5);
            let gradients = autograd::grad(&loss, &[&hidden, &weight], false);
            for (found, wanted) in gradients.iter().zip(&expected) {
                assert_close(found, &wanted.to_vec::<f64>(), 1e-5);
            }
        }
    });
}

#[test]
fn neither_pass_holds_all_logits() {
    let [rows, classes] = [8192, 128_000];
    simulated("h100", || {
        let hidden = Tensor::zeros_of([rows, 64], DType::BF16).requires_grad_(true);
        let weight = Tensor::zeros_of([classes, 64], DType::BF16).requires_grad_(true);
        let labels = Tensor::zeros_of([rows], DType::I64);
        let peak = added_peak(|| chunked_cross_entropy(&hidden, &weight, &labels, 256).backward());
        let all_logits_in_half_precision = (2 * rows * classes) as u64;
        assert!(peak < all_logits_in_half_precision / 3, "{peak}");
    });
}

#[test]
fn wrong_shapes_are_named() {
    with_values(|| {
        let hidden = Tensor::zeros([4, 8]);
        let labels = Tensor::zeros_of([4], DType::I64);
        let transposed = || chunked_cross_entropy(&hidden, &Tensor::zeros([8, 11]), &labels, 2);
        assert!(failure(ErrorKind::InvalidShape, transposed).contains("[4, 8], [8, 11] and [4]"));
        let empty_chunks = || chunked_cross_entropy(&hidden, &Tensor::zeros([11, 8]), &labels, 0);
        assert!(failure(ErrorKind::InvalidInput, empty_chunks).contains("at least 1 row"));
    });
}
