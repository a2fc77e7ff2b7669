//! A loader's workers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use oomph::prelude::*;

use crate::{failure, simulated, with_values};

/// So many samples that draw random numbers, as augmentation does.
pub(super) struct Noisy(pub(super) usize);

impl Dataset for Noisy {
    type Item = (Tensor, i64);

    fn len(&self) -> usize {
        self.0
    }

    fn sample(&self, index: usize) -> Self::Item {
        (Tensor::randn([2]), index as i64)
    }
}

/// A hundred samples, each of which is its index once a function has seen that.
struct Watched<F>(F);

impl<F: Fn(usize)> Dataset for Watched<F> {
    type Item = i64;

    fn len(&self) -> usize {
        100
    }

    fn sample(&self, index: usize) -> i64 {
        (self.0)(index);
        index as i64
    }
}

/// Two epochs of a loop that draws random numbers of its own.
fn two_epochs<I: Iterator<Item = (Tensor, Tensor)>>(epoch: impl Fn() -> I) -> Vec<Vec<f32>> {
    manual_seed(3);
    let batches = (0..2).flat_map(|_| epoch());
    batches
        .flat_map(|(x, labels)| [x.to_vec(), labels.to_vec(), Tensor::rand([1]).to_vec()])
        .collect()
}

#[test]
fn workers_change_no_batch() {
    with_values(|| {
        let loader = || data::DataLoader::new(Noisy(11), 3);
        let alone = loader().num_workers(0).shuffle(true);
        let expected = two_epochs(|| alone.iter());
        for workers in [1, 3, 50] {
            let helped = loader().num_workers(workers).shuffle(true);
            assert_eq!(two_epochs(|| helped.iter()), expected);
        }

        let in_order = loader().num_workers(2);
        let noise = || in_order.iter().map(|(x, _)| x.to_vec::<f32>()).collect::<Vec<_>>();
        let first = noise();
        assert!(first[0] != first[1] && first != noise());
    });
    simulated("t4", || {
        let loader = data::DataLoader::new(Noisy(4), 2).num_workers(2);
        assert!(loader.iter().all(|(x, _)| *x.device() == Device::current()));
    });
}

#[test]
fn a_plain_loader_draws_from_the_loops_random_numbers_and_has_the_order_of_workers() {
    with_values(|| {
        let loader = || data::DataLoader::new(Noisy(6), 2);
        manual_seed(3);
        let loaded: Vec<f32> = loader().iter().flat_map(|(x, _)| x.to_vec::<f32>()).collect();
        manual_seed(3);
        let drawn: Vec<f32> = (0..6).flat_map(|_| Tensor::randn([2]).to_vec::<f32>()).collect();
        assert_eq!(loaded, drawn);

        let labels = |(_, labels): (Tensor, Tensor)| labels.to_vec::<i64>();
        manual_seed(3);
        let order = Vec::from_iter(loader().shuffle(true).iter().map(labels));
        manual_seed(3);
        assert!(loader().shuffle(true).num_workers(2).iter().map(labels).eq(order));
    });
}

#[test]
fn workers_run_together_stay_close_and_end_with_the_loop() {
    let fetched = Arc::new(AtomicUsize::new(0));
    let counter = fetched.clone();
    let meeting = Barrier::new(3);
    let dataset = Watched(move |index| {
        counter.fetch_add(1, Ordering::Relaxed);
        if index < 3 {
            meeting.wait();
        }
    });
    let loader = data::DataLoader::new(dataset, 1).num_workers(3);
    assert_eq!(loader.samples().next(), Some(vec![0]));
    assert!(fetched.load(Ordering::Relaxed) <= 1 + 2 * 3);
    drop(loader);
    assert_eq!(Arc::strong_count(&fetched), 1);
}

#[test]
fn a_workers_failure_reaches_the_loop_at_its_batch() {
    let dataset = Watched(|index| match index {
        1 => drop(data::Image::open("/no/such/image.png")),
        2 => panic!("a bad sample"),
        _ => {}
    });
    let loader = data::DataLoader::new(dataset, 1).num_workers(2);
    let mut batches = loader.samples();
    assert_eq!(batches.next(), Some(vec![0]));
    assert!(failure(ErrorKind::File, || batches.next()).contains("image.png"));
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| batches.next()));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"a bad sample"));
    assert_eq!(batches.next(), Some(vec![3]));
}
