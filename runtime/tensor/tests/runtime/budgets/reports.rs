//! Reports stay true under a budget, and advice offers one.

use oomph::prelude::*;
use oomph::report::Report;

use super::{chain, constant, evict_everything};
use crate::{mebibytes, simulated};

fn freed_by_dropping<T>(variable: T) -> u64 {
    let before = memory_allocated();
    drop(variable);
    before - memory_allocated()
}

#[test]
fn who_computes_nothing_again_and_knows_what_a_drop_frees() {
    simulated("t4", || {
        budget(60 * MIB, || {
            let data = constant();
            let doubled = data.repeat([2]);
            evict_everything();
            let loss = chain(&mebibytes(4).requires_grad_(true), 20).sum();

            let report = who!(data, doubled, loss);
            assert_eq!(budget_report().extra_compute, 0.0);
            assert_eq!(report.allocated_bytes + report.evicted_bytes, 96 * MIB + 512);
            assert!(report.to_string().contains("The budget has freed"));
            assert_eq!(report.unreached_bytes, 0);
            let frees = |name| report.holder(name).unwrap().freed_if_dropped;
            assert_eq!(frees("loss"), freed_by_dropping(loss));
            // `doubled` is still to be computed from it.
            assert_eq!((frees("data"), freed_by_dropping(data)), (0, 0));

            let report = who!(doubled);
            assert_eq!(report.holder("doubled").unwrap().freed_if_dropped, 4 * MIB);
            assert_eq!(freed_by_dropping(doubled), 4 * MIB);
        });
    });
}

#[test]
fn the_peak_and_the_timeline_show_the_memory_that_was_really_used() {
    simulated("t4", || {
        budget(100 * MIB, || chain(&mebibytes(4).requires_grad_(true), 60).sum().backward());
        let peak = peak();
        assert_eq!(peak.alive.roles.values().sum::<u64>(), max_memory_allocated());
        assert!(peak.alive.bytes_of(Role::Activation) > 80 * MIB && peak.findings.is_empty());
        let timeline = timeline();
        let highest = timeline.points.iter().map(|point| point.reserved).max();
        assert_eq!(highest, Some(100 * MIB));
        assert!(!timeline.to_string().contains("fail"), "{timeline}");
    });
}

fn deep(batch: usize) {
    let layers = (0..24).map(|_| nn::sequential![nn::Linear::new(256, 256), nn::GELU]);
    let model = nn::Sequential::from_iter(layers);
    let mut optimizer = optim::SGD::new(model.parameters(), 0.1);
    model.forward(&Tensor::randn([batch, 256])).sum().backward();
    optimizer.step();
}

#[test]
fn a_healthy_loop_under_a_budget_does_not_leak() {
    simulated("t4", || {
        let model = nn::sequential![nn::Linear::new(256, 256), nn::BatchNorm1d::new(256), nn::GELU];
        let mut optimizer = optim::Adam::new(model.parameters(), 0.1);
        let mut total = Tensor::zeros([]);
        budget(120 * MIB, || {
            assert_no_leak(8, || {
                optimizer.zero_grad();
                let scores = (0..8).fold(Tensor::randn([8192, 256]), |x, _| model.forward(&x));
                let loss = scores.square().mean();
                loss.backward();
                optimizer.step();
                total = &total + loss.detach();
            });
        });
        assert!(budget_report().evictions > 0);
    });
}

#[test]
fn advice_has_the_curve_and_each_point_is_what_that_budget_costs() {
    let card = "1GiB context=0";
    let advice = simulated(card, || advise(deep, 32_768));
    let curve = &advice.budget_curve;
    assert!(curve.len() >= 4 && curve.is_sorted_by_key(|point| point.budget_bytes));
    for point in curve {
        simulated("t4", || {
            budget(point.budget_bytes, || deep(32_768));
            assert!((budget_report().extra_compute - point.extra_compute).abs() < 1e-9);
        });
    }

    let fix = advice.fix("budget").unwrap();
    let checkpoints = advice.fix("checkpointing").unwrap();
    assert!(!advice.baseline.fits && fix.trial.fits && fix.lines == [":budget card"]);
    assert!(fix.extra_compute < checkpoints.extra_compute && fix.max > advice.max);
    simulated(card, || budget(GIB, || deep(fix.max.unwrap())));
    let shown = advice.render();
    assert!(
        shown.text.contains("With no edit at all, `:budget card` makes it fit for under 1% more")
    );
    assert!(shown.text.contains("Checkpointing gets to") && shown.html.contains("image/svg+xml"));
}

#[test]
fn a_budget_is_recommended_where_nothing_else_keeps_the_results() {
    let job = |_| {
        let start = Tensor::randn([1 << 24]);
        let kept = Vec::from_iter((0..18).map(|at| (&start * at as f64).sin()));
        kept.iter().for_each(|tensor| _ = tensor.sum());
    };
    let advice = simulated("1GiB context=0", || advise(job, 0));
    assert_eq!(advice.recommended().unwrap().name, "budget");

    let advice = simulated("t4", || advise(|_| deep(32_768), 0));
    let fix = advice.fix("budget").unwrap();
    assert!(
        fix.trial.peak_reserved < advice.baseline.peak_allocated / 2 && fix.extra_compute <= 0.2
    );
    assert_ne!(advice.recommended().unwrap().name, "budget", "the job needs none");
}
