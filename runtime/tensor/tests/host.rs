//! Host memory. It belongs to the whole process, so this is the only test of its program.

use std::sync::atomic::{AtomicBool, Ordering};

use oomph::prelude::*;

#[test]
fn growth_on_the_host_is_measured_and_told_from_a_full_cache() {
    Device::new("sim t4").unwrap().scope(|| {
        let before = host_memory();
        let block = std::hint::black_box(vec![1u8; 64 << 20]);
        let summary = memory_summary();
        for (now, before) in [
            (summary.host.heap_bytes, before.heap_bytes),
            (summary.host.resident_bytes, before.resident_bytes),
        ] {
            assert!((now.unwrap() - before.unwrap()).abs_diff(64 * MIB) < 2 * MIB, "{summary}");
        }
        drop(block);

        let mut kept = Vec::new();
        let report = leak_check(9, || kept.push(vec![1u8; 3 << 20]));
        assert!(report.leaking && report.device_bytes_per_step == 0, "{report}");
        assert!(
            report.host_bytes_per_step.abs_diff(3 * MIB) < 8 * KIB
                && report.to_string().contains("ordinary heap"),
            "{report}"
        );
        let mut one_vector = Vec::new();
        assert!(leak_check(15, || one_vector.extend(vec![1u8; 8 << 20])).leaking);
        let (mut sizes, mut batch) = ([9, 8, 1, 9, 2, 4, 9, 1, 8].into_iter(), Vec::new());
        assert_no_leak(9, || batch = vec![1u8; sizes.next().unwrap() << 20]);
        let mut outputs = Vec::new();
        let report = leak_check(6, || outputs.push(Tensor::zeros([1 << 20]).cpu()));
        assert!(
            report.host_bytes_per_step / MIB == 4
                && report.to_string().contains("tensors on the host, such"),
            "{report}"
        );

        let (mut losses, model) = (Vec::new(), models::ResNet::resnet18(10));
        let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
        let report = assert_no_leak(9, || {
            model.forward(&Tensor::randn([2, 3, 32, 32])).sum().backward();
            optimizer.step();
            losses.push(0.5);
            kept.push(vec![1u8; 1 << 20]);
            kept.drain(..kept.len() - 2);
        });
        assert!(report.host_was_judged);

        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
            let report = leak_check(3, || std::thread::sleep(std::time::Duration::from_millis(50)));
            is_done.store(true, Ordering::Relaxed);
            assert!(
                !report.host_was_judged && report.to_string().contains("other threads"),
                "{report}"
            );
        });
    });
}
