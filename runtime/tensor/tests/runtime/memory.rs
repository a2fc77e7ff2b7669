//! What the ledger knows, and the reports made from it.

use oomph::Phase;
use oomph::prelude::*;

use crate::{failure, line_of, simulated, with_values};

#[test]
fn the_summary_splits_memory_by_role() {
    simulated("t4", || {
        let model = nn::sequential![nn::Linear::new(256, 256).without_bias(), nn::ReLU];
        let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
        let x = Tensor::randn([2, 256]);
        model.forward(&x).sum().backward();
        optimizer.step();
        let _kept = model.forward(&x);

        let summary = memory_summary();
        assert_eq!(summary.bytes_of(Role::Parameter), 256 * KIB);
        assert_eq!(summary.bytes_of(Role::Gradient), 256 * KIB);
        assert_eq!(summary.bytes_of(Role::OptimizerState), 512 * KIB);
        assert_eq!(summary.bytes_of(Role::Activation), 2 * KIB);
        assert_eq!(summary.bytes_of(Role::Other), 2 * KIB);
        // Forward and backward each have a workspace of cuBLAS.
        assert_eq!(summary.workspace_bytes, 2 * 8_519_680);

        let reserved = summary.roles.values().sum::<u64>() + summary.cached_bytes();
        let whole = reserved + summary.outside_allocator_bytes + summary.free_bytes;
        assert_eq!(whole, summary.capacity_bytes);
    });
}

#[test]
fn running_out_names_the_request_and_frees_the_temporaries() {
    simulated("v100-32", || {
        let model = models::TextCnn::new(302, 16);
        let ids = Tensor::randint(0, 302, [2_000_000, 4]);
        let before = memory_allocated();

        let next_line = line!() + 1;
        let error = catch(|| model.forward(&ids).sum().backward()).unwrap_err();
        let origin = &error.out_of_memory().unwrap().origin;
        assert_eq!(origin.operation, "relu_backward");
        assert_eq!(origin.phase, Phase::Backward);
        assert_eq!(origin.shape, [4, 100, 1_999_997, 1]);
        assert_eq!(origin.module.as_deref(), Some("TextCnn"));
        assert_eq!(line_of(error.site()), next_line);
        assert!(error.to_string().starts_with("CUDA out of memory. Tried to allocate 2.98 GiB."));

        let too_long = || model.forward(&Tensor::randint(0, 302, [6_000_000, 4]));
        let message = failure(ErrorKind::OutOfMemory, too_long);
        assert!(message.contains("`conv2d` in `TextCnn.filters.0`"), "{message}");

        for parameter in model.parameters() {
            parameter.set_grad(None);
        }
        assert_eq!(memory_allocated() - memory_summary().bytes_of(Role::Workspace), before);
    });
}

#[test]
fn the_host_runs_out_with_an_error_and_goes_on() {
    with_values(|| {
        assert_eq!(catch(|| Tensor::zeros([1 << 40])).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(Tensor::ones([3]).sum().item(), 3.0);
    });
    Device::new("cpu 64MiB").unwrap().scope(|| {
        let _half = Tensor::zeros([8 << 20]);
        let message = failure(ErrorKind::OutOfMemory, || Tensor::zeros([9 << 20]));
        assert!(message.starts_with("CPU out of memory"), "{message}");
    });
}

#[test]
fn every_policy_keeps_values_intact() {
    for options in ["backend:native", "backend:exact", "backend:none", "expandable_segments:True"] {
        with_values(|| {
            set_allocator(options);
            // Each tensor is filled with its position, and is 16 times as large as the one before.
            let numbered = |position: usize| Tensor::full([1 << (4 * position)], position);
            let mut tensors: Vec<Tensor> = (0..6).map(numbered).collect();
            tensors.remove(4);
            empty_cache();
            tensors.push(Tensor::full([3 << 20], 6));

            for (tensor, number) in tensors.iter().zip([0.0, 1.0, 2.0, 3.0, 5.0, 6.0]) {
                assert_eq!(tensor.select(0, 0).item(), number, "{options}");
                assert_eq!(tensor.select(0, -1).item(), number, "{options}");
            }

            drop(tensors);
            empty_cache();
            assert_eq!(memory_reserved(), 0, "{options}");
        });
    }
}

#[test]
fn emptying_the_cache_names_what_pins_the_rest() {
    simulated("t4", || {
        let next_line = line!() + 1;
        let _small = Tensor::zeros([128]);
        drop(Tensor::zeros([16 << 20]));

        let release = empty_cache();
        assert_eq!(release.released_bytes, 64 * MIB);
        assert_eq!(release.pinned_bytes, 2 * MIB - 512);
        assert_eq!(line_of(release.pinned_by[0].site.as_ref()), next_line);
    });
}

#[test]
fn a_leak_is_told_from_warm_up_and_traced_to_its_line() {
    simulated("t4", || {
        let model = nn::Linear::new(64, 64);
        let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
        let mut step = || {
            optimizer.zero_grad();
            model.forward(&Tensor::randn([8, 64])).sum().backward();
            optimizer.step();
        };
        assert_no_leak(6, &mut step);

        let mut kept = Vec::new();
        let next_line = line!() + 1;
        let report = leak_check(6, || kept.push(Tensor::ones([256])));
        assert!(report.leaking);
        assert_eq!(report.device_bytes_per_step, 1024);
        assert_eq!(line_of(report.causes[0].site.as_ref()), next_line);

        let denied = catch(|| assert_no_leak(3, || kept.push(Tensor::ones([1]))));
        assert_eq!(denied.unwrap_err().kind(), ErrorKind::MemoryLeak);
    });
}

#[test]
fn a_mark_shows_only_what_came_after_it() {
    simulated("t4", || {
        assert!(catch(since_mark).unwrap_err().to_string().contains("no mark"));

        let _before = Tensor::ones([128]);
        mark();
        let _after = Tensor::ones([256]).exp();
        let since = since_mark();
        assert_eq!(since.new_bytes, 1024);
        assert_eq!(since.lines[0].operation, "exp");
    });
}
