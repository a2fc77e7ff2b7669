//! Tests that let each allocation of a training step fail in turn.

use std::cell::Cell;
use std::rc::Rc;

use oomph_kernels::DType;
use oomph_memory::Block;

use crate::autocast::autocast;
use crate::checkpoint::checkpoint;
use crate::commands::{memory_allocated, memory_reserved, memory_summary};
use crate::context::is_grad_enabled;
use crate::device::Device;
use crate::error::{Error, ErrorKind, catch};
use crate::interceptor::{self, Event, Interceptor, Reach};
use crate::models;
use crate::nn::{self, Forward, Module};
use crate::optim::{self, Optimizer};
use crate::tensor::Tensor;

/// No card has a petabyte, so the allocator refuses this as it would any other request.
const TOO_LARGE: usize = 1 << 50;

/// Makes one allocation fail.
struct Countdown {
    /// How many allocations go well before that. `None` once it has failed.
    remaining: Cell<Option<u64>>,
}

impl Interceptor for Countdown {
    fn reach(&self) -> Reach {
        Reach::Everything
    }

    fn notice(&self, event: &Event<'_>) {
        let Event::Allocating { device, origin, .. } = *event else { return };
        let Some(remaining) = self.remaining.get() else { return };
        self.remaining.set(remaining.checked_sub(1));
        if remaining == 0 {
            device.allocate(TOO_LARGE, origin.clone());
        }
    }
}

fn addresses_and_sizes<'a>(blocks: impl Iterator<Item = &'a Block>) -> Vec<(u64, u64)> {
    let mut places: Vec<_> = blocks.map(|block| (block.address, block.size)).collect();
    places.sort_unstable();
    places
}

/// The allocator's blocks, its counters, the ledger's entries and the driver have to agree.
fn assert_consistent(driver_free_at_first: u64) {
    let device = Device::current();
    let (state, history) = device.memory().inspect(|ledger| (ledger.state(), ledger.history()));
    let blocks = addresses_and_sizes(state.segments.iter().flat_map(|segment| segment.occupied()));
    let alive = history.lifetimes.iter().filter(|lifetime| lifetime.freed_at.is_none());
    assert_eq!(blocks, addresses_and_sizes(alive.map(|lifetime| &lifetime.block)));
    assert_eq!(blocks.iter().map(|(_, size)| size).sum::<u64>(), memory_allocated());
    assert_eq!(state.segments.iter().map(|segment| segment.size).sum::<u64>(), memory_reserved());
    assert_eq!(state.driver.free + memory_reserved(), driver_free_at_first);
}

fn tensor_bytes() -> u64 {
    let summary = memory_summary();
    summary.stats.requested_bytes.all.current - summary.workspace_bytes
}

struct Run {
    has_failed: bool,
    /// What the job holds after one more step.
    held_bytes: u64,
}

/// Takes two steps of a new job, in which the allocation of this number fails, and then a third.
fn run_failing_at<Step: FnMut()>(allocation: Option<u64>, new_job: impl Fn() -> Step) -> Run {
    let driver_free = Device::current().driver_memory().free;
    let mut step = new_job();
    let countdown = Rc::new(Countdown { remaining: Cell::new(allocation) });
    let outcome = catch(|| {
        let _installed = interceptor::install(countdown.clone());
        step();
        step();
    });
    if let Err(error) = &outcome {
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    }
    let was_refused = allocation.is_some() && countdown.remaining.get().is_none();
    assert_eq!(outcome.is_err(), was_refused);

    // No mode is left switched on.
    let square = Tensor::ones([2, 2]);
    assert!(is_grad_enabled() && square.matmul(&square).dtype() == DType::F32);
    drop(square);
    assert_consistent(driver_free);

    step();
    let held_bytes = tensor_bytes();
    drop(step);
    assert_eq!(tensor_bytes(), 0, "after a failure at allocation {allocation:?}");
    assert_consistent(driver_free);
    Run { has_failed: outcome.is_err(), held_bytes }
}

/// Fails each allocation of the first two steps of a new job. After each failure the job has to go
/// on, end up with what it holds when nothing fails, and leave nothing when it is dropped.
fn fail_each_allocation<Step: FnMut()>(device: &str, new_job: impl Fn() -> Step) {
    let run =
        |allocation| Device::new(device).unwrap().scope(|| run_failing_at(allocation, &new_job));
    let undisturbed = run(None);
    for allocation in 0.. {
        let disturbed = run(Some(allocation));
        if !disturbed.has_failed {
            assert!(allocation > 50, "only {allocation} allocations were made");
            return;
        }
        assert_eq!(disturbed.held_bytes, undisturbed.held_bytes, "at {allocation}");
    }
}

#[test]
fn a_convolutional_step_survives_a_failure_anywhere() {
    for device in ["cpu 64MiB", "sim t4"] {
        fail_each_allocation(device, || {
            let model = nn::sequential![
                nn::Conv2d::new(2, 4, 3),
                nn::BatchNorm2d::new(4),
                nn::ReLU,
                nn::MaxPool2d::new(2),
                nn::Flatten,
                nn::Dropout::new(0.5),
                nn::Linear::new(16, 3),
            ];
            let mut optimizer = optim::SGD::new(model.parameters(), 0.1).momentum(0.9);
            move || {
                optimizer.zero_grad();
                let scores = model.forward(&Tensor::randn([2, 2, 6, 6]));
                scores.cross_entropy(&Tensor::randint(0, 3, [2])).backward();
                nn::clip_grad_norm_(optimizer.params(), 1.0);
                optimizer.step();
            }
        });
    }
}

#[test]
fn a_checkpointed_transformer_in_mixed_precision_survives_a_failure_anywhere() {
    fail_each_allocation("sim t4", || {
        let config = models::Gpt2Config::default().vocabulary(16).positions(4);
        let model = models::Gpt2::new(config.width(8).heads(1).layers(1));
        let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
        move || {
            optimizer.zero_grad();
            let ids = Tensor::randint(0, 16, [2, 4]);
            let scores = autocast(DType::BF16, || checkpoint(|| model.forward(&ids)));
            scores.view([8, 16]).cross_entropy(&ids.view([8])).backward();
            optimizer.step();
        }
    });
}

/// Runs `body` while the allocation of this number fails.
fn failing_at(allocation: u64, body: impl FnOnce()) -> Result<(), Error> {
    let countdown = Rc::new(Countdown { remaining: Cell::new(Some(allocation)) });
    catch(|| {
        let _installed = interceptor::install(countdown);
        body();
    })
}

fn new_parameters() -> Vec<Tensor> {
    [1.5, 2.5, 3.5].map(|value| Tensor::full([2], value).requires_grad_(true)).into()
}

fn loss_of(parameters: &[Tensor]) -> Tensor {
    Tensor::stack(parameters, 0).square().sum()
}

fn values_of(parameters: &[Tensor]) -> Vec<f32> {
    parameters.iter().flat_map(Tensor::to_vec::<f32>).collect()
}

/// Fails each allocation of the first and of the second step. Either `step()` then gives what it
/// would have given at once, or the error has warned. Returns how often it has.
fn count_half_applied_steps(new_optimizer: impl Fn(Vec<Tensor>) -> Box<dyn Optimizer>) -> usize {
    let mut warnings = 0;
    for earlier_steps in [0, 1] {
        let ready = || {
            let mut optimizer = new_optimizer(new_parameters());
            for _ in 0..earlier_steps {
                loss_of(optimizer.params()).backward();
                optimizer.step();
                optimizer.zero_grad();
            }
            loss_of(optimizer.params()).backward();
            optimizer
        };
        // Wrong state shows in the parameters only at the next step.
        let finish = |mut optimizer: Box<dyn Optimizer>| {
            optimizer.step();
            optimizer.zero_grad();
            (loss_of(optimizer.params()) * 3.0).backward();
            optimizer.step();
            values_of(optimizer.params())
        };
        let undisturbed = finish(ready());

        for allocation in 0.. {
            let mut optimizer = ready();
            let Err(error) = failing_at(allocation, || optimizer.step()) else { break };
            let has_warned = error.out_of_memory().unwrap().half_applied_step;
            assert_eq!(error.to_string().contains("half applied"), has_warned, "{error}");
            let is_exact = finish(optimizer) == undisturbed;
            assert_eq!(
                is_exact, !has_warned,
                "allocation {allocation} after {earlier_steps} steps"
            );
            warnings += usize::from(has_warned);
        }
    }
    warnings
}

#[test]
fn a_step_that_runs_out_of_memory_can_be_repeated_or_says_that_it_is_half_applied() {
    macro_rules! in_each_form {
        ($($name:ident $(.$setting:ident($value:expr))*;)*) => {$(
            let [single_tensor, _foreach, fused] = [(false, false), (true, false), (false, true)]
                .map(|(foreach, fused)| count_half_applied_steps(|parameters| {
                    let optimizer = optim::$name::new(parameters, 0.1)$(.$setting($value))*;
                    Box::new(optimizer.foreach(foreach).fused(fused))
                }));
            assert!(single_tensor > 0 && fused == 0, stringify!($name));
        )*};
    }
    Device::new("cpu 64MiB").unwrap().scope(|| {
        in_each_form! {
            SGD.weight_decay(0.1);
            SGD.momentum(0.9);
            SGD.momentum(0.9).nesterov(true).weight_decay(0.1);
            Adam.weight_decay(0.1);
            AdamW;
            Adagrad;
            RMSprop.momentum(0.9);
        }
        let unfused = |parameters| Box::new(optim::UnfusedNesterov::new(parameters, 0.1)) as _;
        assert!(count_half_applied_steps(unfused) > 0);
    });
}

#[test]
fn gradients_are_scaled_back_once_however_a_failed_step_is_repeated() {
    let run = |allocation: u64, repeats_backward: bool, set_to_none: bool| {
        let mut optimizer = optim::SGD::new(new_parameters(), 0.1).weight_decay(0.1);
        let mut scaler = optim::GradScaler::new();
        scaler.scale(&loss_of(optimizer.params())).backward();
        let outcome = failing_at(allocation, || _ = scaler.step(&mut optimizer));
        if outcome.is_err() {
            if repeats_backward {
                optimizer.zero_grad_with(set_to_none);
                scaler.scale(&loss_of(optimizer.params())).backward();
            }
            scaler.step(&mut optimizer);
        }
        (outcome.is_err(), values_of(optimizer.params()))
    };
    Device::new("cpu 64MiB").unwrap().scope(|| {
        let (_, undisturbed) = run(u64::MAX, false, false);
        // Three sums are followed by three decayed gradients.
        for allocation in 0..6 {
            for (repeats_backward, set_to_none) in [(false, false), (true, false), (true, true)] {
                let outcome = run(allocation, repeats_backward, set_to_none);
                assert_eq!(outcome, (true, undisturbed.clone()), "allocation {allocation}");
            }
        }
    });
}
