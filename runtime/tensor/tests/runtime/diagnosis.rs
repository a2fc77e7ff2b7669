//! `why`, `peak`, `timeline` and `segments`.

use oomph::prelude::*;
use oomph::report::{OutOfMemory, Report};

use crate::{line_of, simulated};

fn mebibytes(count: usize) -> Tensor {
    Tensor::zeros([count << 18])
}

fn failure_on<T>(card: &str, body: impl FnOnce() -> T) -> OutOfMemory {
    let error = simulated(card, || catch(body)).err().expect("it should have failed");
    assert!(error.to_string().contains("The cause is"), "{error}");
    assert_eq!(why().failure.as_ref(), error.out_of_memory());
    why().failure.unwrap()
}

#[test]
fn each_cause_gets_its_verdict() {
    assert_eq!(why().verdict(), None);
    assert_eq!(failure_on("t4", || mebibytes(15_000)).verdict, Verdict::RequestExceedsCard);
    assert_eq!(
        failure_on("t4", || Tensor::zeros([1 << 30, 1 << 30])).verdict,
        Verdict::RequestExceedsCard
    );
    assert_eq!(
        failure_on("t4", || (mebibytes(9000), mebibytes(9000))).verdict,
        Verdict::LiveTensors
    );
    assert_eq!(
        failure_on("t4 context=8GiB", || (mebibytes(4000), mebibytes(4000))).verdict,
        Verdict::OtherProcesses
    );
    let limited = failure_on("t4", || {
        set_allocator("per_process_memory_fraction:0.25");
        mebibytes(4000)
    });
    assert_eq!((limited.verdict, limited.empty_cache_helps), (Verdict::Limit, false));
}

#[test]
fn fragmentation_names_the_block_that_pins_a_segment() {
    let failure = failure_on("t4", || {
        drop(mebibytes(10_000));
        let _pin = Tensor::ones([1 << 20]);
        mebibytes(11_000)
    });
    let pinned = &failure.pinned_segments[0];
    assert_eq!((failure.verdict, pinned.cached_bytes), (Verdict::Fragmentation, 9996 * MIB));
    assert_eq!(line_of(pinned.pinned_by[0].site.as_ref()), line!() - 5);
}

#[derive(Module)]
struct Deep(Vec<nn::Linear>);

impl Forward for Deep {
    fn compute(&self, x: &Tensor) -> Tensor {
        self.0.iter().fold(x.clone(), |x, layer| layer.forward(&x).relu())
    }
}

fn deep(layers: usize) -> Deep {
    Deep((0..layers).map(|_| nn::Linear::new(1024, 1024)).collect())
}

#[test]
fn growth_is_told_from_one_deep_pass_with_or_without_an_optimizer() {
    for trains in [false, true] {
        let failure = failure_on("t4", || {
            let (model, mut kept) = (deep(4), Vec::new());
            let mut optimizer = optim::SGD::new(model.parameters(), 0.1);
            loop {
                kept.push(model.forward(&Tensor::randn([16_384, 1024])).sum());
                if trains {
                    kept[kept.len() - 1].backward_with(None, true);
                    optimizer.step();
                }
            }
        });
        let growth = failure.growth.unwrap();
        assert_eq!(failure.verdict, Verdict::Growth);
        assert!((growth.bytes / growth.steps).abs_diff(320 * MIB) < 10 * MIB, "{growth:?}");
    }
    assert_eq!(
        failure_on("t4", || deep(300).forward(&Tensor::randn([16_384, 1024]))).verdict,
        Verdict::LiveTensors
    );
    assert_eq!(failure_on("t4", || deep(4000)).verdict, Verdict::LiveTensors);
}

#[test]
fn the_peak_is_split_by_role_module_and_line_after_all_is_freed() {
    simulated("t4 workspace=0", || {
        deep(3).forward(&Tensor::randn([8192, 1024])).sum().backward();
        let peak = peak();
        assert_eq!((peak.peak_allocated, memory_allocated()), (max_memory_allocated(), 0));
        assert_eq!(peak.alive.roles.values().sum::<u64>(), peak.peak_allocated);
        assert_eq!(
            peak.alive.lines.iter().map(|line| line.bytes).sum::<u64>(),
            peak.peak_allocated
        );
        assert_eq!(peak.alive.bytes_of(Role::Activation) / MIB, 96);
        assert!(peak.alive.modules[0].module.starts_with("Deep"), "{peak}");
        reset_peak();
        assert_eq!(oomph::peak().peak_allocated, 0);
    });
}

#[test]
fn the_peak_points_out_what_nothing_needed() {
    let found = |body: &dyn Fn(Tensor)| {
        simulated("t4 workspace=0", || {
            let x = mebibytes(100);
            body(x.clone());
            Vec::from_iter(peak().findings.iter().map(|it| (it.kind, it.bytes / MIB)))
        })
    };
    assert_eq!(found(&|x| _ = x.exp().tanh().sin().cos()), [(FindingKind::Chain, 200)]);
    assert_eq!(found(&|x| _ = (0..4).fold(x, |x, _| x.exp())), []);
    let with_graph = |x: Tensor| (0..4).fold(x.requires_grad_(true), |x, _| x.exp());
    assert_eq!(found(&|x| _ = with_graph(x)), [(FindingKind::UnusedGraph, 200)]);
    assert_eq!(found(&|x| with_graph(x).sum().backward()), [(FindingKind::Unused, 100)]);
    let replaced = |x: Tensor| {
        let mut last = None;
        (0..2).for_each(|_| last = Some(x.exp()));
    };
    assert_eq!(found(&replaced), [(FindingKind::PreviousValue, 100)]);
}

#[test]
fn the_timeline_has_the_peak_the_steps_and_the_failure() {
    simulated("t4", || {
        let model = deep(40);
        let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
        for _ in 0..5 {
            optimizer.zero_grad();
            model.forward(&Tensor::randn([4096, 1024])).sum().backward();
            optimizer.step();
        }
        catch(|| mebibytes(20_000)).unwrap_err();
        let timeline = timeline();
        let (highest, now) =
            (timeline.points.iter().map(|it| it.allocated).max(), timeline.points.last().unwrap());
        assert_eq!(
            (highest, now.allocated, now.reserved),
            (Some(max_memory_allocated()), memory_allocated(), memory_reserved())
        );
        assert_eq!(
            now.roles[&Role::OptimizerState],
            memory_summary().bytes_of(Role::OptimizerState)
        );
        assert_eq!(
            (timeline.steps.len(), timeline.failures.len(), timeline.allocations_cut),
            (5, 1, 0)
        );
        let text = timeline.to_string();
        assert!(text.contains("The last step added nothing.") && text.contains("─X"), "{text}");
    });
}

#[test]
fn the_history_is_bounded_and_says_so_but_keeps_the_peak() {
    simulated("t4", || {
        drop(mebibytes(100));
        (0..140_000).for_each(|_| _ = Tensor::zeros([1]));
        let (timeline, peak) = (timeline(), peak());
        assert_eq!(timeline.allocations_cut, 140_001 - (1 << 17));
        assert!(timeline.to_string().contains("The history was cut"));
        assert!(peak.history_was_cut && peak.alive.lines[0].bytes == 100 * MIB);
    });
}

#[test]
fn segments_count_what_is_pinned_and_have_a_tooltip_for_each_block() {
    simulated("t4", || {
        drop((mebibytes(100), mebibytes(200)));
        let _pin = mebibytes(30);
        let report = segments();
        assert_eq!(
            [report.cached_bytes, report.pinned_bytes, report.largest_free_block],
            [270, 70, 200].map(|it| it * MIB)
        );
        let html = report.render().html;
        assert!(html.contains("<title>30.00 MiB: f32 [7864320], other\nzeros at "), "{html}");
        assert_eq!(html.matches("<title>").count(), 3);
    });
}

#[test]
fn one_tensor_that_swells_is_growth_and_one_huge_batch_is_not() {
    let swollen = failure_on("t4", || {
        (0..1000).fold(Tensor::zeros([0]), |all, _| Tensor::cat(&[all, mebibytes(100)], 0))
    });
    assert_eq!(swollen.verdict, Verdict::Growth);
    let outlier = failure_on("t4", || {
        let model = deep(8);
        for rows in [5000, 4000, 6000, 500_000] {
            model.forward(&Tensor::randn([rows, 1024])).sum().backward();
        }
    });
    assert_eq!(
        (outlier.verdict, outlier.findings[0].kind),
        (Verdict::LiveTensors, FindingKind::LargerStep)
    );
}
