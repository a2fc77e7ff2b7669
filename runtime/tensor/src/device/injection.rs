//! Tests that let each allocation of a training step fail in turn.

use std::cell::Cell;

use crate::prelude::*;

thread_local! {
    /// How many allocations go well before one is refused.
    static COUNTDOWN: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The size to ask the allocator for. It refuses the chosen request as it would any other.
pub(super) fn request(bytes: usize) -> usize {
    let left = COUNTDOWN.get();
    COUNTDOWN.set(left.and_then(|left| left.checked_sub(1)));
    if left == Some(0) { 1 << 50 } else { bytes }
}

/// The allocator's blocks, its counters, the ledger's entries and the driver have to agree.
fn assert_consistent(driver_free_at_first: u64) {
    let (state, history) = Device::current().memory().inspect(|it| (it.state(), it.history()));
    let blocks = state.segments.iter().flat_map(|segment| segment.occupied());
    let entries =
        history.lifetimes.iter().filter(|life| life.freed_at.is_none()).map(|it| &it.block);
    let [mut blocks, mut entries] = [Vec::from_iter(blocks), Vec::from_iter(entries)]
        .map(|all| Vec::from_iter(all.iter().map(|block| (block.address, block.size))));
    blocks.sort_unstable();
    entries.sort_unstable();
    assert_eq!(blocks, entries);
    assert_eq!(blocks.iter().map(|block| block.1).sum::<u64>(), memory_allocated());
    assert_eq!(state.segments.iter().map(|segment| segment.size).sum::<u64>(), memory_reserved());
    assert_eq!(state.driver.free + memory_reserved(), driver_free_at_first);
}

fn tensor_bytes() -> u64 {
    let summary = memory_summary();
    summary.stats.requested_bytes.all.current - summary.workspace_bytes
}

/// Fails each allocation of the first two steps of a new job. After each failure the job has to go
/// on, end up with what it holds when nothing fails, and leave nothing when it is dropped.
fn fail_each_allocation<Step: FnMut()>(device: &str, new_job: impl Fn() -> Step) {
    let run = |countdown: Option<u64>| {
        Device::new(device).unwrap().scope(|| {
            let driver_free = Device::current().driver_memory().free;
            let mut step = new_job();
            COUNTDOWN.set(countdown);
            let failure = catch(|| [(); 2].map(|()| step())).err();
            assert!(failure.iter().all(|error| error.kind() == ErrorKind::OutOfMemory));
            assert_eq!(COUNTDOWN.take().is_none(), failure.is_some() || countdown.is_none());
            let square = Tensor::ones([2, 2]);
            assert!(crate::is_grad_enabled() && square.matmul(&square).dtype() == DType::F32);
            drop(square);
            assert_consistent(driver_free);
            step();
            let held = tensor_bytes();
            drop(step);
            assert_eq!(tensor_bytes(), 0, "after a failure at allocation {countdown:?}");
            assert_consistent(driver_free);
            (failure.is_some(), held)
        })
    };
    let undisturbed = run(None).1;
    let failures = (0..).map(|at| (at, run(Some(at)))).take_while(|(_, (failed, _))| *failed);
    let count = failures.map(|(at, (_, held))| assert_eq!(held, undisturbed, "at {at}")).count();
    assert!(count > 50, "only {count} allocations were made");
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
