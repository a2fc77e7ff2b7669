//! What a budget keeps for its own sake neither piles up nor stands in the way.

use std::sync::Arc;

use oomph::autograd::{Call, Op, from_host};
use oomph::prelude::*;

use super::{chain, constant, evict_everything};
use crate::{mebibytes, simulated, tensor_bytes};

#[test]
fn inputs_are_not_kept_for_the_scores_that_a_loop_collects() {
    simulated("t4", || {
        budget(GIB, || {
            let score = |_| {
                let logits = constant().repeat([2]);
                logits.tanh().mean()
            };
            let scores = Vec::from_iter((0..200).map(score));
            assert!(max_memory_allocated() < 80 * MIB, "{}", max_memory_allocated());
            drop(scores);
        });
    });
}

#[test]
fn a_kept_constant_gives_way_to_an_operation_that_needs_its_room() {
    let program = || {
        let doubled = from_host::<f32>([5 << 20], Vec::new).repeat([2]);
        doubled.sin();
        Tensor::cat(&[doubled.clone(), doubled], 0);
    };
    let needed = simulated("t4", || (program(), max_memory_allocated()).1);
    simulated("t4", || budget(needed + 4 * MIB, program));
}

#[test]
fn a_dropped_constant_goes_once_its_result_is_back_after_the_budget() {
    simulated("t4", || {
        let total = budget(40 * MIB, || {
            let source = constant();
            let total = source.sum();
            evict_everything();
            total
        });
        let _used = &total + 1;
        assert!(tensor_bytes() < KIB);
    });
}

/// Its token counts the recipes that are left.
struct Counted(#[expect(dead_code)] Arc<()>);

impl Op for Counted {
    fn name(&self) -> &'static str {
        "counted"
    }

    fn forward(&self, call: &mut Call) -> Tensor {
        call.input(0).sin()
    }
}

#[test]
fn recipes_do_not_pile_up_behind_the_scores_that_a_loop_collects() {
    simulated("t4", || {
        let token = Arc::new(());
        let data = constant();
        let score = |_| chain(&Counted(token.clone()).apply(&[&data]), 100).mean();
        let scores = budget(GIB, || Vec::from_iter((0..200).map(score)));
        assert!(Arc::strong_count(&token) < scores.len() / 2);
    });
}

#[test]
fn many_small_results_are_not_freed_in_place_of_large_ones() {
    simulated("t4", || {
        budget(60 * MIB, || {
            let start = mebibytes(4).requires_grad_(true);
            let scores =
                no_grad(|| Vec::from_iter((0..2000).map(|_| start.expand([256, -1]).sum())));
            for _ in 0..3 {
                chain(&start, 30).sum().backward();
            }
            assert_eq!((budget_report().evicted_bytes, scores.len()), (0, 2000));
        });
    });
}

/// Owns its input, as an operation may for its backward.
struct Owning(#[expect(dead_code)] Tensor);

impl Op for Owning {
    fn name(&self) -> &'static str {
        "owning"
    }

    fn forward(&self, call: &mut Call) -> Tensor {
        call.input(0).sin()
    }
}

#[test]
fn a_chain_of_operations_that_own_tensors_is_dropped_without_recursion() {
    const SMALL_STACK: usize = 128 << 10;
    simulated("t4", || {
        let step = |x: Tensor, _| Owning(x.clone()).apply(&[&x]);
        let last = budget(GIB, || (0..1000).fold(Tensor::zeros([1]), step));
        let thread = std::thread::Builder::new().stack_size(SMALL_STACK);
        thread.spawn(move || drop(last)).unwrap().join().unwrap();
        assert_eq!(tensor_bytes(), 0);
    });
}
