//! Leak checks: the kind, the holder and the line of a leak, and what is only warm-up.

use std::collections::VecDeque;

use oomph::Holds;
use oomph::prelude::*;
use oomph::report::{LeakReport, WarmUpKind};

use crate::{line_of, mebibytes, simulated};

/// The places in which a step can keep tensors.
#[derive(Default, Holds)]
struct Kept {
    list: Vec<Tensor>,
    records: Vec<(usize, Tensor)>,
    latest: Option<Tensor>,
}

/// Checks nine steps, each of which gets a new output of 256 KiB with its graph.
fn check(mut step: impl FnMut(&mut Kept, Tensor)) -> LeakReport {
    simulated("t4", || {
        let model = nn::Linear::new(256, 256);
        leak_check_with(9, &mut Kept::default(), |kept| {
            step(kept, model.forward(&Tensor::randn([256, 256])))
        })
    })
}

#[track_caller]
fn assert_cause(report: &LeakReport, kind: LeakKind, holder: Option<&str>) {
    assert!(report.leaking, "{report}");
    let causes: Vec<_> =
        report.causes.iter().map(|cause| (cause.kind, cause.holder.as_deref())).collect();
    assert_eq!(causes, [(kind, holder)], "{report}");
}

#[test]
fn each_kind_is_named_with_its_holder() {
    let line_of_leak = line!() + 1;
    let graphs = check(|kept, output| kept.records.push((0, output.sum())));
    assert_cause(&graphs, LeakKind::Graph, Some("state.records[..].1"));
    assert_eq!(line_of(graphs.causes[0].site.as_ref()), line_of_leak);
    assert_eq!(graphs.device_bytes_per_step, 256 * KIB + 512);

    let whole = check(|kept, output| kept.list.push(output.detach()));
    assert_cause(&whole, LeakKind::Collection, Some("state.list"));

    let row = check(|kept, output| kept.list.push(output.detach().select(0, 0)));
    assert_cause(&row, LeakKind::View, Some("state.list"));

    let all_rows = check(|kept, output| kept.list.extend(output.detach().chunk(4, 0)));
    assert_cause(&all_rows, LeakKind::Collection, Some("state.list"));

    let moved = check(|kept, output| kept.list.push(output.detach().sum().cpu()));
    assert_cause(&moved, LeakKind::Collection, Some("state.list"));

    let joined = check(|kept, output| {
        let mut parts: Vec<Tensor> = kept.latest.take().into_iter().collect();
        parts.push(output.detach());
        kept.latest = Some(Tensor::cat(&parts, 0));
    });
    assert_cause(&joined, LeakKind::Collection, Some("state.latest"));
    assert!(joined.device_bytes_per_step >= 256 * KIB, "{joined}");
}

#[test]
fn a_graph_that_backward_has_emptied_still_leaks_on_the_host() {
    let report = check(|kept, output| {
        let loss = output.sum();
        loss.backward();
        kept.latest = Some(kept.latest.take().unwrap_or(Tensor::zeros([])) + loss);
    });
    assert_cause(&report, LeakKind::Graph, Some("state.latest"));
    assert_eq!(report.device_bytes_per_step, 0, "{report}");
    assert!(report.host_bytes_per_step > 0, "{report}");
}

#[test]
fn the_kind_is_known_where_the_holder_is_not() {
    let graph = check(|_, output| std::mem::forget(output.sum()));
    assert_cause(&graph, LeakKind::Graph, None);

    let view = check(|_, output| std::mem::forget(output.detach().select(0, 0)));
    assert_cause(&view, LeakKind::View, None);

    let elsewhere = check(|_, output| {
        std::thread::spawn(move || std::mem::forget(output.detach().exp())).join().unwrap();
    });
    assert_cause(&elsewhere, LeakKind::Unreachable, None);
}

#[test]
fn the_steps_left_are_those_that_then_run() {
    simulated("1GiB", || {
        let mut kept = Vec::new();
        let mut step = || {
            let _passing = mebibytes(100);
            kept.push(mebibytes(20));
        };
        let predicted = leak_check(6, &mut step).steps_until_full.unwrap();

        let mut completed = 0;
        while catch(&mut step).is_ok() {
            completed += 1;
        }
        assert_eq!(completed, predicted);
    });
}

#[test]
fn warm_up_is_named_and_is_no_leak() {
    simulated("t4", || {
        let model = nn::Linear::new(512, 512).without_bias();
        let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
        let report = assert_no_leak(6, || {
            optimizer.zero_grad();
            model.forward(&Tensor::randn([8, 512])).sum().backward();
            optimizer.step();
        });

        let found: Vec<_> =
            report.warm_up.iter().map(|warm_up| (warm_up.kind, warm_up.bytes / MIB)).collect();
        let expected = [
            (WarmUpKind::OptimizerState, 2),
            (WarmUpKind::Workspace, 16),
            (WarmUpKind::Gradients, 1),
        ];
        assert_eq!(found[..3], expected);
        assert_eq!(report.warm_up[3].kind, WarmUpKind::Cache);
    });
}

#[test]
fn a_buffer_that_fills_as_late_as_the_last_step_but_one_is_no_leak() {
    const STEPS: usize = 12;
    for bound in 2..=STEPS {
        simulated("t4", || {
            let weight = Tensor::ones([99]).requires_grad_(true);
            let mut recent = VecDeque::new();
            let report = leak_check(STEPS, || {
                recent.push_front(weight.exp());
                recent.truncate(bound);
            });
            let first = report.warm_up.first().map(|warm_up| warm_up.kind);
            let expected = if bound < STEPS { Some(WarmUpKind::BoundedBuffer) } else { None };
            assert_eq!(first, expected, "{report}");
        });
    }
}

#[test]
fn a_leak_in_every_third_step_is_no_full_buffer() {
    let mut step = 0;
    let report = check(|kept, output| {
        if step % 3 == 0 {
            kept.list.push(output.detach());
        }
        step += 1;
    });
    assert_cause(&report, LeakKind::Collection, Some("state.list"));
}

#[test]
#[should_panic(expected = "keeps each step's graph alive")]
fn a_leak_fails_an_ordinary_test() {
    simulated("t4", || {
        let model = nn::Linear::new(8, 8);
        let mut losses = Vec::new();
        assert_no_leak(6, || losses.push(model.forward(&Tensor::ones([8])).sum()));
    });
}

#[test]
fn a_steady_leak_shows_beside_a_result_whose_size_varies() {
    let mut sizes = [900, 300, 1500, 700, 1200, 400, 1100, 800, 200].into_iter();
    let report = check(|kept, output| {
        kept.latest = Some(Tensor::zeros([sizes.next().unwrap(), 4096]));
        kept.list.push(output.detach());
    });
    assert_cause(&report, LeakKind::Collection, Some("state.list"));
    assert_eq!(report.device_bytes_per_step, 256 * KIB);
}

#[derive(Holds)]
struct Link {
    pixels: Vec<u8>,
    next: Option<Box<Link>>,
}

#[test]
fn a_holders_own_heap_counts_below_the_noise_of_the_process_and_along_a_list() {
    let report = simulated("t4", || {
        leak_check_with(9, &mut None, |head: &mut Option<Box<Link>>| {
            *head = Some(Box::new(Link { pixels: vec![1; 40_000], next: head.take() }));
        })
    });
    assert_cause(&report, LeakKind::HostHeap, Some("state.next.pixels"));
}

#[test]
fn what_only_the_first_step_keeps_hides_no_leak() {
    let report = check(|kept, output| {
        kept.records.clear();
        if kept.list.is_empty() {
            kept.records.extend((0..50).map(|index| (index, Tensor::zeros([9]))));
        }
        kept.list.push(output.detach());
    });
    assert_cause(&report, LeakKind::Collection, Some("state.list"));
}
