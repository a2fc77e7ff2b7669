//! What the ledger knows, and the reports made from it.

use oomph::Phase;
use oomph::prelude::*;

use crate::{line_of, simulated, with_values};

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
        let roles =
            [Role::Parameter, Role::Gradient, Role::OptimizerState, Role::Activation, Role::Other];
        assert_eq!(roles.map(|role| summary.bytes_of(role) / KIB), [256, 256, 512, 2, 2]);
        assert_eq!(summary.workspace_bytes, 2 * 8_519_680);
        let parts = summary.roles.values().sum::<u64>() + summary.cached_bytes();
        assert_eq!(
            parts + summary.outside_allocator_bytes + summary.free_bytes,
            summary.capacity_bytes
        );
    });
}

#[test]
fn running_out_names_the_request_and_frees_the_temporaries() {
    simulated("v100-32", || {
        let (model, ids) = (models::TextCnn::new(302, 16), Tensor::randint(0, 302, [2_000_000, 4]));
        let before = memory_allocated();
        let (error, line) = (catch(|| model.forward(&ids).sum().backward()).unwrap_err(), line!());
        let report = error.out_of_memory().unwrap();
        assert_eq!(
            (report.origin.operation, report.origin.phase),
            ("relu_backward", Phase::Backward)
        );
        assert_eq!(report.origin.shape, [4, 100, 1_999_997, 1]);
        assert_eq!(report.origin.module.as_deref(), Some("TextCnn"));
        assert_eq!(line_of(error.site()), line);
        assert!(error.to_string().starts_with("CUDA out of memory. Tried to allocate 2.98 GiB."));
        let too_long =
            catch(|| model.forward(&Tensor::randint(0, 302, [6_000_000, 4]))).unwrap_err();
        assert!(too_long.to_string().contains("`conv2d` in `TextCnn.filters.0`"), "{too_long}");
        model.parameters().iter().for_each(|parameter| parameter.set_grad(None));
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
        assert!(
            catch(|| Tensor::zeros([9 << 20]))
                .unwrap_err()
                .to_string()
                .starts_with("CPU out of memory")
        );
    });
}

#[test]
fn every_policy_keeps_values_intact() {
    for options in ["backend:native", "backend:exact", "backend:none", "expandable_segments:True"] {
        with_values(|| {
            set_allocator(options);
            let mut tensors: Vec<_> =
                (0..6usize).map(|i| Tensor::full([1 << (4 * i)], i)).collect();
            tensors.remove(4);
            empty_cache();
            tensors.push(Tensor::full([3 << 20], 6));
            let ends: Vec<_> =
                tensors.iter().map(|t| t.select(0, 0).item() + t.select(0, -1).item()).collect();
            assert_eq!(ends, [0.0, 2.0, 4.0, 6.0, 10.0, 12.0], "{options}");
            drop(tensors);
            empty_cache();
            assert_eq!(memory_reserved(), 0, "{options}");
        });
    }
}

#[test]
fn emptying_the_cache_names_what_pins_the_rest() {
    simulated("t4", || {
        let (_small, line) = (Tensor::zeros([128]), line!());
        drop(Tensor::zeros([16 << 20]));
        let release = empty_cache();
        assert_eq!((release.released_bytes, release.pinned_bytes), (64 * MIB, 2 * MIB - 512));
        assert_eq!(line_of(release.pinned_by[0].site.as_ref()), line);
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
        let (report, line) = (leak_check(6, || kept.push(Tensor::ones([256]))), line!());
        assert_eq!((report.leaking, report.device_bytes_per_step), (true, 1024));
        assert_eq!(line_of(report.causes[0].site.as_ref()), line);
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
        assert_eq!((since.new_bytes, since.lines[0].operation), (1024, "exp"));
    });
}
