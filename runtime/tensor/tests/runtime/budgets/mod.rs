//! Running within a memory budget.

mod costs;
mod layers;
mod long_runs;
mod random_programs;
mod reports;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU32, Ordering};

use oomph::autograd::{Call, Op, from_host};
use oomph::prelude::*;

use crate::{failure, mebibytes, simulated, tensor_bytes, with_device, with_values};

/// Filling a budget takes many large operations, for which the stand-in for a GPU is too slow.
fn on_the_cpu<T>(test: impl FnOnce() -> T) -> T {
    with_device("cpu", test)
}

/// A digest of a tensor's exact values.
fn bits_of(tensor: &Tensor) -> u64 {
    let mut hasher = DefaultHasher::new();
    tensor.to_vec::<f32>().iter().for_each(|value| value.to_bits().hash(&mut hasher));
    hasher.finish()
}

/// Random values of 4 MiB that cannot be computed again.
fn constant() -> Tensor {
    let values = Tensor::randn([1 << 20]);
    if values.device().is_simulated() {
        return from_host::<f32>([1 << 20], Vec::new);
    }
    Tensor::from_vec(values.to_vec::<f32>(), [1 << 20])
}

/// A chain of operations, each of which saves its result for backward.
fn chain(start: &Tensor, length: usize) -> Tensor {
    (0..length).fold(start.clone(), |x, _| x.tanh())
}

/// Has the budget in force free all that it can.
fn evict_everything() {
    let too_large = budget_report().budget_bytes.unwrap() as usize;
    failure(ErrorKind::OutOfMemory, || Tensor::zeros([too_large]));
}

#[test]
fn a_freed_tensor_comes_back_after_the_budget_and_on_another_thread() {
    on_the_cpu(|| {
        let start = constant();
        let expected = Vec::from_iter((0..8).map(|at| bits_of(&(&start * at as f64).sin())));
        let results =
            budget(24 * MIB, || Vec::from_iter((0..8).map(|at| (&start * at as f64).sin())));
        assert!(budget_report().evicted_bytes >= 12 * MIB);
        let digests = || Vec::from_iter(results.iter().map(bits_of));
        std::thread::scope(|scope| {
            let threads = [scope.spawn(digests), scope.spawn(digests)];
            threads.into_iter().for_each(|thread| assert_eq!(thread.join().unwrap(), expected));
        });
        assert_eq!((budget_report().evicted_bytes, tensor_bytes()), (0, 36 * MIB));
    });
}

#[test]
fn a_thread_that_starts_under_a_budget_keeps_to_it() {
    simulated("t4", || {
        let device = Device::current();
        let step =
            || device.scope(|| chain(&mebibytes(4).requires_grad_(true), 50).sum().backward());
        budget(80 * MIB, || std::thread::scope(|scope| scope.spawn(step).join().unwrap()));
        assert!(max_memory_reserved() <= 80 * MIB && budget_report().evictions > 0);
    });
}

#[test]
fn what_follows_from_a_tensor_survives_its_change_and_its_drop() {
    type Loss = fn(Tensor);
    let losses: [Loss; 5] = [
        |source| _ = source.zero_(),
        |source| _ = source.narrow(0, 9, 9).normal_(0.0, 1.0),
        |source| budget(GIB, || _ = source.mul_(2.0)),
        |source| std::thread::spawn(move || _ = source.fill_(3)).join().unwrap(),
        drop,
    ];
    // The result is smaller than its source, or larger. The source has a recipe, or none.
    let results: [fn(&Tensor) -> Tensor; 2] = [|x| x.sin().sum(), |x| x.sin().repeat([2])];
    for (lose, result_of) in losses.iter().flat_map(|lose| results.map(|result| (lose, result))) {
        for new_source in [constant, || constant().cos()] {
            let expected = on_the_cpu(|| bits_of(&result_of(&new_source())));
            on_the_cpu(|| {
                budget(40 * MIB, || {
                    let source = new_source();
                    let result = result_of(&source);
                    evict_everything();
                    assert!(budget_report().evicted_bytes > 0);
                    lose(source);
                    assert_eq!(bits_of(&result), expected);
                });
                assert_eq!(tensor_bytes(), 0);
            });
        }
    }
}

#[test]
fn a_large_constant_is_not_kept_for_a_small_result() {
    simulated("t4", || {
        budget(40 * MIB, || {
            let source = constant();
            let total = source.sum();
            evict_everything();
            drop(source);
            let _next_operation = &total + 1;
            assert!(tensor_bytes() < KIB);
        });
    });
}

#[test]
fn small_constants_are_kept_for_the_large_results_that_follow_from_them() {
    simulated("t4", || {
        let step = |state: Tensor, _| (state + from_host::<f32>([1], Vec::new)).tanh();
        let start = mebibytes(4).requires_grad_(true);
        budget(200 * MIB, || (0..300).fold(start, step).sum().backward());
    });
}

#[test]
fn constants_that_are_added_up_do_not_pile_up() {
    simulated("t4", || {
        budget(GIB, || {
            let mut sum = mebibytes(12).view([3, -1]);
            for _ in 0..100 {
                sum = &sum + constant().sin();
            }
            assert!(max_memory_allocated() <= 44 * MIB, "{}", max_memory_allocated());
        });
    });
}

/// Gives another result each time, from plain Rust.
struct Counting(AtomicU32);

impl Op for Counting {
    fn name(&self) -> &'static str {
        "counting"
    }

    fn forward(&self, call: &mut Call) -> Tensor {
        let count = self.0.fetch_add(1, Ordering::Relaxed) as f32;
        call.input(0) + from_host([1], || vec![count])
    }
}

#[test]
fn what_an_operation_computes_in_plain_rust_is_kept() {
    on_the_cpu(|| {
        budget(20 * MIB, || {
            let result = Counting(7.into()).apply(&[&mebibytes(4)]);
            evict_everything();
            assert_eq!((budget_report().evicted_bytes, result.max().item()), (0, 7.0));
        });
    });
}

#[test]
fn a_budget_that_is_too_small_says_what_cannot_be_freed() {
    simulated("t4", || {
        let weight = mebibytes(16).requires_grad_(true);
        let data = [constant(), constant()];
        let error = catch(|| budget(62 * MIB, || chain(&weight, 5))).unwrap_err();
        let message = error.to_string();
        let expected = "The budget of 62.00 MiB has no room for 16.00 MiB more, since 40.00 MiB cannot be freed: \
            16.00 MiB of parameters, 16.00 MiB that the running operation reads, 8.00 MiB that cannot be computed again. \
            Another 12.00 MiB is lost in the gaps between those.";
        assert!(message.replace('\n', " ").contains(expected), "{message}");
        assert!(why().to_string().replace('\n', " ").contains(expected));
        assert_eq!(error.out_of_memory().unwrap().budget.unwrap().budget_bytes, 62 * MIB);
        assert_eq!(tensor_bytes(), 24 * MIB);

        let at_once = failure(ErrorKind::OutOfMemory, || budget(10 * MIB, || unreachable!()));
        assert!(at_once.contains("for 24.00 MiB of tensors that cannot be freed"), "{at_once}");
        // Neither failure has left a limit behind.
        assert_eq!((mebibytes(500).nbytes(), data.len()), (500 << 20, 2));
    });
}

#[test]
fn a_budget_that_would_thrash_fails_after_a_bounded_amount_of_work() {
    simulated("t4", || {
        let start = mebibytes(4).requires_grad_(true);
        let step = || budget(24 * MIB, || chain(&start, 2000).sum().backward());
        let message = failure(ErrorKind::OutOfMemory, step);
        assert!(message.contains("is too tight"), "{message}");
        assert!(budget_report().extra_compute < 30.0);
    });
}

#[test]
fn the_smallest_of_nested_budgets_holds() {
    simulated("t4", || {
        let step = || chain(&mebibytes(4).requires_grad_(true), 60).sum().backward();
        budget(160 * MIB, || {
            budget(80 * MIB, step);
            assert_eq!(max_memory_reserved(), 80 * MIB);
            budget(GIB, step);
            assert_eq!(budget_report().budget_bytes, Some(160 * MIB));
        });
        assert_eq!((max_memory_reserved(), budget_report().budget_bytes), (160 * MIB, None));
    });
}

#[test]
fn a_device_with_values_gives_the_same_gradient_within_one_page() {
    let gradient = || {
        let start = Tensor::randn([1 << 16]).requires_grad_(true);
        chain(&start, 10).sum().backward();
        bits_of(&start.grad().unwrap())
    };
    let expected = with_values(gradient);
    with_values(|| {
        assert_eq!(budget(2 * MIB, gradient), expected);
        assert!(max_memory_reserved() <= 2 * MIB && budget_report().evictions > 0);
    });
}
