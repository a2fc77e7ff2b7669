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
