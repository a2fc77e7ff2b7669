//! Host memory. It belongs to the whole process, so one test runs all the checks in turn.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use oomph::prelude::*;

/// Ones, because pages of zeros would not become resident.
fn mebibytes(count: usize) -> Vec<u8> {
    std::hint::black_box(vec![1; count << 20])
}

fn the_summary_shows_a_new_block() {
    let before = host_memory();
    let _block = mebibytes(64);
    let summary = memory_summary();

    let heap_growth = summary.host.heap_bytes.unwrap() - before.heap_bytes.unwrap();
    let resident_growth = summary.host.resident_bytes.unwrap() - before.resident_bytes.unwrap();
    assert!(heap_growth.abs_diff(64 * MIB) < 2 * MIB, "{summary}");
    assert!(resident_growth.abs_diff(64 * MIB) < 2 * MIB, "{summary}");
}

fn a_list_of_vectors_leaks() {
    let mut kept = Vec::new();
    let report = leak_check(9, || kept.push(mebibytes(3)));
    assert!(report.leaking && report.device_bytes_per_step == 0, "{report}");
    assert!(report.host_bytes_per_step.abs_diff(3 * MIB) < 8 * KIB, "{report}");
    assert!(report.to_string().contains("ordinary heap"), "{report}");
}

/// Its heap grows only in rare leaps.
fn one_growing_vector_leaks() {
    let mut vector = Vec::new();
    let report = leak_check(15, || vector.extend(mebibytes(8)));
    assert!(report.leaking, "{report}");
}

fn batches_of_changing_size_do_not_leak() {
    let mut sizes = [9, 8, 1, 9, 2, 4, 9, 1, 8].into_iter();
    let mut batch = Vec::new();
    assert_no_leak(9, || batch = mebibytes(sizes.next().unwrap()));
}

fn tensors_that_move_to_the_host_leak_there() {
    let mut outputs = Vec::new();
    let report = leak_check(6, || outputs.push(Tensor::zeros([1 << 20]).cpu()));
    assert_eq!(report.host_bytes_per_step / MIB, 4, "{report}");
    assert!(report.to_string().contains("tensors on the host, such"), "{report}");
}

fn training_with_a_bounded_buffer_does_not_leak() {
    let model = models::ResNet::resnet18(10);
    let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
    let mut losses = Vec::new();
    let mut last_two = vec![mebibytes(1), mebibytes(1)];
    let report = assert_no_leak(9, || {
        model.forward(&Tensor::randn([2, 3, 32, 32])).sum().backward();
        optimizer.step();
        losses.push(0.5);
        last_two.push(mebibytes(1));
        last_two.remove(0);
    });
    assert!(report.host_was_judged);
}

fn the_heap_is_not_judged_while_another_thread_computes() {
    let is_done = AtomicBool::new(false);
    let report = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                std::hint::spin_loop()
            }
        });
        let report = leak_check(3, || std::thread::sleep(Duration::from_millis(50)));
        is_done.store(true, Ordering::Relaxed);
        report
    });
    assert!(!report.host_was_judged, "{report}");
    assert!(report.to_string().contains("other threads"), "{report}");
}

/// These checks take less than a tick of the scheduler.
fn a_short_check_is_not_blamed_for_another_threads_heap() {
    const CHECKS: usize = 300;
    const MOST_PIECES: usize = 50_000;
    let is_done = AtomicBool::new(false);
    let false_alarms = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut pieces = Vec::with_capacity(MOST_PIECES);
            while !is_done.load(Ordering::Relaxed) {
                pieces.push(std::hint::black_box(vec![1u8; 4 * KIB as usize]));
                if pieces.len() == MOST_PIECES {
                    pieces.clear();
                }
            }
        });
        let reports = (0..CHECKS).map(|_| leak_check(6, || Tensor::ones([4]).exp().sum()));
        let false_alarms = reports.filter(|report| report.leaking).count();
        is_done.store(true, Ordering::Relaxed);
        false_alarms
    });
    assert_eq!(false_alarms, 0);
}

#[test]
fn growth_on_the_host_is_measured_and_told_from_a_full_cache() {
    Device::new("sim t4").unwrap().scope(|| {
        the_summary_shows_a_new_block();
        a_list_of_vectors_leaks();
        one_growing_vector_leaks();
        batches_of_changing_size_do_not_leak();
        tensors_that_move_to_the_host_leak_there();
        training_with_a_bounded_buffer_does_not_leak();
        the_heap_is_not_judged_while_another_thread_computes();
        a_short_check_is_not_blamed_for_another_threads_heap();
    });
}
