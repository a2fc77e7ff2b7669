//! The rules of the graph: what is recorded, what is kept, and when it is freed.

use oomph::prelude::*;

use crate::{added_peak, assert_close, floats, simulated, tensor_bytes, with_values};

#[test]
fn no_grad_and_detach_record_nothing() {
    with_values(|| {
        let weight = Tensor::ones([2]).requires_grad_(true);
        assert!(weight.exp().requires_grad() && !weight.exp().is_leaf());
        assert!(!no_grad(|| weight.exp()).requires_grad());
        assert!(no_grad(|| enable_grad(|| weight.exp())).requires_grad());

        (weight.detach() * &weight * 3).sum().backward();
        assert_close(&weight.grad().unwrap(), &[3.0, 3.0], 0.0);

        // A failure restores the mode too.
        assert!(catch(|| no_grad(|| weight.view([5]))).is_err());
        assert!(oomph::is_grad_enabled());
    });
}

#[test]
fn a_second_backward_needs_a_retained_graph() {
    with_values(|| {
        let weight = floats(&[1.0, 2.0], &[2]).requires_grad_(true);
        let loss = weight.square().sum();
        loss.backward_with(None, true);
        loss.backward();
        assert_close(&weight.grad().unwrap(), &[4.0, 8.0], 0.0);

        let message = catch(|| loss.backward()).unwrap_err().to_string();
        assert!(message.contains("`pow` at"), "{message}");
        assert!(message.contains("earlier backward freed"), "{message}");
    });
}

#[test]
fn a_saved_tensor_that_was_changed_is_caught() {
    with_values(|| {
        let y = Tensor::ones([2]).requires_grad_(true).exp();
        let loss = y.sum();
        y.detach().narrow(0, 0, 1).zero_();
        assert!(catch(|| loss.backward()).unwrap_err().to_string().contains("changed in place"));
    });
}

#[test]
fn parameters_never_share_a_gradient() {
    with_values(|| {
        let first = Tensor::ones([2]).requires_grad_(true);
        let second = Tensor::ones([2]).requires_grad_(true);
        ((&first + &second) * 2).sum().backward();
        first.grad().unwrap().zero_();
        assert_close(&second.grad().unwrap(), &[2.0, 2.0], 0.0);
    });
}

/// The bytes of the input of [`saved_bytes`], which is `f32` of `[8, 16]`.
const INPUT: u64 = 4 * 8 * 16;

/// The bytes that an operation's graph keeps. Backward has to free them all.
#[track_caller]
fn saved_bytes(operation: impl FnOnce(&Tensor) -> Tensor) -> u64 {
    let (after_forward, after_backward) = simulated("t4", || {
        let leaf = Tensor::ones([8, 16]).requires_grad_(true);
        let loss = operation(&leaf.copy()).sum();
        let after_forward = tensor_bytes();
        loss.backward();
        leaf.set_grad(None);
        (after_forward, tensor_bytes())
    });
    let leaf_and_loss = INPUT + 4;
    assert_eq!(after_backward, leaf_and_loss);
    after_forward - leaf_and_loss
}

#[test]
fn each_operation_keeps_what_pytorch_keeps() {
    assert_eq!(saved_bytes(|x| x + x.neg()), 0);
    assert_eq!(saved_bytes(|x| x * 2), 0);
    assert_eq!(saved_bytes(|x| Tensor::cat(&[x, x], 0)), 0);

    // A product keeps the other factor of each one that needs a gradient.
    assert_eq!(saved_bytes(|x| x * x.neg()), 2 * INPUT);
    assert_eq!(saved_bytes(|x| x * Tensor::ones([16])), 4 * 16);
    assert_eq!(saved_bytes(|x| x.linear(&Tensor::ones([2, 16]), None)), 4 * 2 * 16);

    // `relu` and `exp` keep their results, and `log` keeps its input.
    assert_eq!(saved_bytes(|x| x.relu().exp()), 2 * INPUT);
    assert_eq!(saved_bytes(|x| x.relu().log()), INPUT);
    assert_eq!(saved_bytes(|x| x.relu_().log()), INPUT);

    // A mask has one byte for each element, and an index has eight.
    assert_eq!(saved_bytes(|x| x.dropout(0.5, true)), INPUT / 4);
    assert_eq!(saved_bytes(|x| x.max_pool1d(4)), INPUT + 8 * 8 * 4);
    let maxima = |x: &Tensor| {
        let (values, _indices) = x.max_dim(1, false);
        values
    };
    assert_eq!(saved_bytes(maxima), 8 * 8);

    // This keeps the log-probabilities, the labels and their total weight.
    assert_eq!(saved_bytes(|x| x.cross_entropy(&Tensor::randint(0, 2, [8]))), INPUT + 8 * 8 + 4);
}

#[test]
fn a_long_graph_is_walked_and_freed_without_recursion() {
    simulated("t4", || {
        let weight = Tensor::ones([1]).requires_grad_(true);
        let mut total = weight.copy();
        for _ in 0..100_000 {
            total = &total + 1;
        }
        total.backward();

        drop(total);
        drop(weight);
        assert_eq!(memory_allocated(), 0);
    });
}

#[test]
fn a_change_in_place_costs_what_it_does_in_pytorch_where_that_has_a_view() {
    let hidden_tensors_in_backward = |make_layer: fn() -> nn::Linear| {
        simulated("t4 workspace=0", || {
            let first = make_layer();
            let second = nn::Linear::new(64, 1);
            let loss = second.forward(&first.forward(&Tensor::randn([4, 1024, 1])).relu_()).sum();
            // The hidden tensor has 4 × 1024 × 64 elements of `f32`.
            added_peak(|| loss.backward()) / MIB
        })
    };
    // A linear layer's result is a view only if it has a bias.
    assert_eq!(hidden_tensors_in_backward(|| nn::Linear::new(1, 64)), 4);
    assert_eq!(hidden_tensors_in_backward(|| nn::Linear::new(1, 64).without_bias()), 2);
}

#[test]
fn a_long_chain_of_changes_through_views_is_freed_without_recursion() {
    simulated("t4", || {
        let weight = Tensor::ones([1]).requires_grad_(true);
        let whole = Tensor::zeros([2]);
        for _ in 0..50_000 {
            whole.narrow(0, 0, 1).add_(&weight);
        }
        assert_eq!(whole.grad_fn(), Some("copy_slices"));
    });
}
