//! `fit` and `advise`. Each remedy is held against the same job with that remedy written in.

use oomph::prelude::*;

use crate::{failure, simulated, with_values};

/// The remedies as a user would add them.
#[derive(Clone, Copy, Default)]
struct Edits {
    fused: bool,
    frees_gradients: bool,
    autocast: bool,
    checkpoint_every: usize,
}

fn train(batch: usize, edits: Edits) {
    let layers = (0..16).fold(nn::Sequential::default(), |all, _| {
        all.then(nn::Linear::new(2048, 2048)).then(nn::GELU)
    });
    let model = layers.checkpoint_every(edits.checkpoint_every);
    let mut optimizer = optim::Adam::new(model.parameters(), 1e-3).fused(edits.fused);
    for _ in 0..2 {
        let loss = || model.forward(&Tensor::randn([batch, 2048])).square().mean();
        let loss = if edits.autocast { autocast(DType::F16, loss) } else { loss() };
        optimizer.zero_grad_with(edits.frees_gradients);
        loss.backward();
        optimizer.step();
        if edits.frees_gradients {
            optimizer.zero_grad();
        }
    }
}

fn job(batch: usize) {
    train(batch, Edits::default());
}

fn runs_on(card: &str, body: impl FnOnce()) -> bool {
    simulated(card, || catch(body).is_ok())
}

#[test]
fn the_largest_argument_runs_and_the_next_does_not() {
    let report = simulated("gtx1080", || fit(job));
    assert!(runs_on("gtx1080", || job(report.max)) && !runs_on("gtx1080", || job(report.max + 1)));
    assert!(report.is_limit && report.failure.is_some() && why().failure.is_some());
}

#[test]
fn a_search_copes_with_jobs_that_refuse_ignore_or_never_fit() {
    simulated("1GiB context=0", || {
        assert_eq!(fit(|n| Tensor::zeros([n, 1 << 20]).narrow(0, 0, 5).view([5, -1])).max, 256);
        assert_eq!(
            fit(|n| (Tensor::zeros([n, 1 << 20]), Tensor::zeros([n]).view([-1, 24]))).max,
            240
        );
        assert_eq!(fit(|n| Tensor::zeros([n, 1 << 30])).max, 0);
        assert_eq!(fit(|n| (Tensor::zeros([n, 1 << 20]), assert!(n % 24 == 0))).max, 240);
        assert_eq!(fit(|n| catch(|| Tensor::zeros([n, 1 << 20])).unwrap()).max, 256);
        let epoch = |n: usize| (0..4096).step_by(n).for_each(|_| _ = Tensor::zeros([n, 1 << 17]));
        assert_eq!(fit(epoch).max, 2048);
        assert!(!fit(|n| Tensor::zeros([100]).narrow(0, 0, n).exp()).is_limit);
        assert!(!fit(|_| Tensor::zeros([1])).is_limit);
        assert!(!fit(|n| (0..n).for_each(|_| _ = Tensor::zeros([1]))).is_limit);
        assert!(failure(ErrorKind::InvalidInput, || fit(|n| n)).contains("allocated nothing"));
        assert!(
            failure(ErrorKind::InvalidShape, || fit(
                |n| Tensor::zeros([n, 3]).matmul(&Tensor::zeros([4, n]))
            ))
            .contains("matmul")
        );
    });
}

#[test]
fn each_remedy_has_the_peak_of_the_job_with_its_line_added() {
    let none = Edits::default();
    for (batch, name, edits) in [
        (8, "fused optimizer", Edits { fused: true, ..none }),
        (8192, "freeing gradients", Edits { frees_gradients: true, ..none }),
        (8192, "autocast", Edits { autocast: true, ..none }),
        (8192, "checkpointing", Edits { checkpoint_every: 6, ..none }),
    ] {
        let advice = simulated("t4", || advise(job, batch));
        let by_hand = simulated("t4", || (train(batch, edits), max_memory_allocated()).1);
        let fix = advice.fix(name).unwrap();
        assert!(
            fix.trial.peak_allocated == by_hand && by_hand < advice.baseline.peak_allocated,
            "{name}: {by_hand}\n{advice}"
        );
        assert!(
            advice.fixes.is_sorted_by_key(|fix| fix.trial.peak_allocated)
                && advice.failed.is_empty()
        );
        if name == "checkpointing" {
            assert_eq!(fix.lines, ["nn::sequential![…].checkpoint_every(6)"]);
            // Backward is twice a forward pass, so one more of those adds about a third.
            assert!((0.25..0.36).contains(&fix.extra_compute), "{advice}");
        }
    }
}

#[test]
fn a_job_that_does_not_fit_gets_its_real_peak_and_fixes_that_run() {
    let advice = simulated("gtx1080", || advise(job, 40_000));
    let needed = simulated("a100-80", || (job(40_000), max_memory_allocated()).1);
    assert_eq!((advice.baseline.fits, advice.baseline.peak_allocated), (false, needed));
    let smaller = advice.fix("smaller argument").unwrap().trial;
    assert!(smaller.fits && runs_on("gtx1080", || job(smaller.argument)));
    assert!(advice.recommended().unwrap().trial.fits);
    assert!(advice.fix("best combination").unwrap().parts.len() > 1, "{advice}");
}

#[test]
fn a_trial_leaves_the_device_its_tensors_and_the_random_numbers_alone() {
    with_values(|| {
        let model = nn::Linear::new(4, 4);
        model.forward(&Tensor::ones([4])).sum().backward();
        manual_seed(1);
        let (before, first) = (memory_stats(), Device::cpu().scope(|| Tensor::randn([1]).item()));
        manual_seed(1);
        advise(job, 8);
        let message = failure(ErrorKind::Device, || fit(|n| model.forward(&Tensor::ones([n, 4]))));
        assert!(message.contains("from outside the job") && message.contains(file!()), "{message}");
        failure(ErrorKind::Device, || {
            advise(|_| optim::SGD::new(model.parameters(), 0.1).zero_grad(), 1)
        });
        assert!(
            model.weight.grad().is_some() && memory_stats() == before && why().failure.is_none()
        );
        assert_eq!(Device::cpu().scope(|| Tensor::randn([1]).item()), first);
    });
}

#[test]
fn checkpoints_in_a_sequential_keep_its_gradients() {
    with_values(|| {
        let [plain, checkpointed] = [0, 2].map(|every| {
            manual_seed(0);
            let model = nn::sequential![
                nn::Linear::new(4, 4),
                nn::Tanh,
                nn::Dropout::new(0.5),
                nn::GELU,
                nn::Linear::new(4, 1)
            ];
            let model = model.checkpoint_every(every);
            model.forward(&Tensor::randn([9, 4])).sum().backward();
            model.parameters()[0].grad().unwrap().to_vec::<f32>()
        });
        assert!(plain == checkpointed && plain[0] != 0.0);
    });
}

#[test]
fn a_pass_that_needs_no_graph_is_found_beside_one_that_does() {
    let distil = |batch: usize, is_mended: bool| {
        let layers = (0..12).map(|_| nn::sequential![nn::Linear::new(1024, 1024), nn::GELU]);
        let (teacher, student) = (nn::Sequential::from_iter(layers), nn::Linear::new(1024, 1024));
        let x = Tensor::randn([batch, 1024]);
        let (taught, line) = (|| teacher.forward(&x).detach(), line!());
        let target = if is_mended { no_grad(taught) } else { taught() };
        student.forward(&x).l1_loss(&target).backward();
        line
    };
    let advice = simulated("t4", || advise(|n| distil(n, false), 8192));
    let (line, by_hand) = simulated("t4", || (distil(8192, true), max_memory_allocated()));
    let fix = advice.recommended().unwrap();
    assert_eq!((&*fix.name, fix.trial.peak_allocated), ("no_grad", by_hand), "{advice}");
    assert!(fix.lines[0].ends_with(&format!("trials.rs:{line}")), "{advice}");
}

#[test]
fn plain_tensor_code_gets_checkpoints_and_a_remedy_that_breaks_the_job_is_reported() {
    let job = |batch: usize| {
        let weights = [(); 24].map(|()| Tensor::randn([512, 512]).requires_grad_(true));
        let mut optimizer = optim::SGD::new(weights.clone(), 0.1);
        optimizer.zero_grad();
        weights
            .iter()
            .fold(Tensor::randn([batch, 512]), |x, w| x.matmul(w).gelu())
            .sum()
            .backward();
        optimizer.step();
        weights[0].grad().expect("a gradient to log");
    };
    let advice = simulated("t4", || advise(job, 65_536));
    let fix = advice.fix("checkpointing").unwrap();
    assert!(fix.trial.peak_allocated < advice.baseline.peak_allocated / 2, "{advice}");
    assert!(
        advice.failed[0].0 == "freeing gradients"
            && advice.failed[0].1.contains("a gradient to log")
    );
}

#[test]
fn a_leak_check_in_a_job_does_not_hide_its_peak() {
    let advice = Device::new("sim t4").unwrap().scope(|| {
        let job = |_| {
            drop(Tensor::zeros([100 << 18]));
            leak_check(4, || drop(Tensor::zeros([4])))
        };
        advise(job, 1)
    });
    assert_eq!(advice.baseline.peak_allocated, 100 * MIB);
}
