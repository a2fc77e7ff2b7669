//! The rules of the graph: what is recorded, what is kept, and when it is freed.

use oomph::prelude::*;

use crate::{assert_close, floats, simulated, tensor_bytes, with_values};

#[test]
fn no_grad_and_detach_record_nothing() {
    with_values(|| {
        let w = Tensor::ones([2]).requires_grad_(true);
        assert!(w.exp().requires_grad() && !w.exp().is_leaf());
        assert!(!no_grad(|| w.exp()).requires_grad());
        assert!(no_grad(|| enable_grad(|| w.exp())).requires_grad());
        (w.detach() * &w * 3).sum().backward();
        assert_close(&w.grad().unwrap(), &[3.0, 3.0], 0.0);
        assert!(catch(|| no_grad(|| w.view([5]))).is_err());
        assert!(oomph::is_grad_enabled());
    });
}

#[test]
fn a_second_backward_needs_a_retained_graph() {
    with_values(|| {
        let w = floats(&[1.0, 2.0], &[2]).requires_grad_(true);
        let loss = w.square().sum();
        loss.backward_with(None, true);
        loss.backward();
        assert_close(&w.grad().unwrap(), &[4.0, 8.0], 0.0);
        let message = catch(|| loss.backward()).unwrap_err().to_string();
        assert!(
            message.contains("`pow` at") && message.contains("earlier backward freed"),
            "{message}"
        );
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
        let [a, b] = [(); 2].map(|()| Tensor::ones([2]).requires_grad_(true));
        ((&a + &b) * 2).sum().backward();
        a.grad().unwrap().zero_();
        assert_close(&b.grad().unwrap(), &[2.0, 2.0], 0.0);
    });
}

#[test]
fn each_operation_keeps_what_pytorch_keeps() {
    const X: u64 = 4 * 8 * 16;
    type Case = (&'static str, fn(&Tensor) -> Tensor, u64);
    let cases: [Case; 13] = [
        ("add", |x| x + x.neg(), 0),
        ("mul by a number", |x| x * 2, 0),
        ("mul", |x| x * x.neg(), 2 * X),
        ("mul by a constant", |x| x * Tensor::ones([16]), 4 * 16),
        ("relu then exp", |x| x.relu().exp(), 2 * X),
        ("relu then log", |x| x.relu().log(), X),
        ("relu_ then log", |x| x.relu_().log(), X),
        ("dropout", |x| x.dropout(0.5, true), X / 4),
        ("cat", |x| Tensor::cat(&[x, x], 0), 0),
        ("max_dim", |x| x.max_dim(1, false).0, 8 * 8),
        ("max_pool1d", |x| x.max_pool1d(4), X + 8 * 8 * 4),
        ("frozen linear", |x| x.linear(&Tensor::ones([2, 16]), None), 4 * 2 * 16),
        ("cross_entropy", |x| x.cross_entropy(&Tensor::randint(0, 2, [8])), X + 8 * 8 + 4),
    ];
    simulated("t4", || {
        let leaf = Tensor::ones([8, 16]).requires_grad_(true);
        for (name, operation, saved) in cases {
            let loss = operation(&leaf.copy()).sum();
            assert_eq!(tensor_bytes(), X + saved + 4, "{name}");
            loss.backward();
            leaf.set_grad(None);
            assert_eq!(tensor_bytes(), X + 4, "{name}, after backward");
        }
    });
}

#[test]
fn a_long_graph_is_walked_and_freed_without_recursion() {
    simulated("t4", || {
        let w = Tensor::ones([1]).requires_grad_(true);
        let total = (0..100_000).fold(w.copy(), |total, _| total + 1);
        total.backward();
        drop((total, w));
        assert_eq!(memory_allocated(), 0);
    });
}

#[test]
fn a_change_in_place_costs_what_it_does_in_pytorch_where_that_has_a_view() {
    // In tensors of the hidden size. A linear layer's result is a view only if it has a bias.
    let backward_peak = |has_bias: bool| {
        crate::simulated("t4 workspace=0", || {
            let layer = if has_bias {
                nn::Linear::new(1, 64)
            } else {
                nn::Linear::new(1, 64).without_bias()
            };
            let loss = nn::Linear::new(64, 1)
                .forward(&layer.forward(&Tensor::randn([4, 1024, 1])).relu_())
                .sum();
            crate::added_peak(|| loss.backward()) / MIB
        })
    };
    assert_eq!([true, false].map(backward_peak), [4, 2]);
}

#[test]
fn a_long_chain_of_changes_through_views_is_freed_without_recursion() {
    crate::simulated("t4", || {
        let (weight, whole) = (Tensor::ones([1]).requires_grad_(true), Tensor::zeros([2]));
        (0..50_000).for_each(|_| _ = whole.narrow(0, 0, 1).add_(&weight));
        assert_eq!(whole.grad_fn(), Some("copy_slices"));
    });
}
