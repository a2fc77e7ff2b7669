//! Groups of parameters, and schedulers.

use oomph::optim::ParamGroup;
use oomph::optim::lr_scheduler::*;
use oomph::prelude::*;

use super::recorded;
use crate::{added_peak, assert_close, failure, mebibytes, simulated, with_values};

const STEPS: usize = 20;
const METRICS: [f64; STEPS] =
    [5., 4., 4., 4., 3.9999, 4., 4., 4., 3., 3., 3., f64::NAN, 3., 3., 3., 3., 3., 3., 3., 3.];

/// Compares the rates of two groups in each step, and the trained parameters, with PyTorch's.
fn compare<S>(
    name: &str,
    make: impl FnOnce(&mut optim::AdamW) -> S,
    advance: impl Fn(&mut S, &mut optim::AdamW, usize),
) {
    let parameters = [5, 3].map(|size| Tensor::arange(0, size).double().cos().requires_grad_(true));
    let [first, second] = parameters.clone().map(|parameter| ParamGroup::new([parameter]));
    let groups = [first, second.lr(0.01).weight_decay(0.0).betas(0.5, 0.9)];
    let mut optimizer = optim::AdamW::with_groups(groups, 0.1).weight_decay(0.2);
    let mut scheduler = make(&mut optimizer);
    let mut rates = Vec::new();
    for step in 0..STEPS {
        rates.extend(optimizer.group_lrs());
        optimizer.zero_grad();
        (Tensor::cat(&parameters, 0) * (step as i64 % 2 + 1)).sin().sum().backward();
        optimizer.step();
        advance(&mut scheduler, &mut optimizer, step);
    }
    println!("{name}");
    let ours = Tensor::cat(&[&Tensor::from_slice(&rates), &parameters[0], &parameters[1]], 0);
    assert_close(&ours, &recorded(&format!("schedule/{name}")), 1e-10);
}

fn compare_schedule(name: &str, schedule: impl Schedule + 'static) {
    compare(
        name,
        |optimizer| LRScheduler::new(optimizer, schedule),
        |scheduler, optimizer, _| {
            scheduler.step(optimizer);
            assert_eq!(scheduler.get_last_lr(), optimizer.group_lrs());
        },
    );
}

#[test]
fn every_schedule_gives_pytorchs_rates_and_parameters_for_two_groups() {
    with_values(|| {
        compare_schedule("step", StepLR::new(3, 0.5));
        compare_schedule("multi_step", MultiStepLR::new([0, 4, 4, 9], 0.5));
        compare_schedule("exponential", ExponentialLR::new(0.9));
        compare_schedule("cosine", CosineAnnealingLR::new(6).eta_min(0.001));
        compare_schedule("warm_up", LinearLR::new(0.1, 1.0, 5));
        compare_schedule("decay", LinearLR::new(1.0, 0.0, 12));
        compare_schedule("constant", ConstantLR::new(0.25, 4));
        compare_schedule("lambda", LambdaLR::new(|step| 1.0 / (1 + step) as f64));
        compare_schedule("one_cycle", OneCycleLR::new(0.3, STEPS));
        compare_schedule(
            "one_cycle_linear",
            OneCycleLR::new(0.3, STEPS).pct_start(0.45).linear(true),
        );
        let stages = SequentialLR::new(LinearLR::new(0.1, 1.0, 4))
            .then(4, CosineAnnealingLR::new(10))
            .then(12, ExponentialLR::new(0.5));
        compare_schedule("sequential", stages);

        compare(
            "chained",
            |optimizer| {
                let first = LRScheduler::new(optimizer, ExponentialLR::new(0.9));
                [first, LRScheduler::new(optimizer, StepLR::new(5, 0.5))]
            },
            |chain, optimizer, _| chain.iter_mut().for_each(|scheduler| scheduler.step(optimizer)),
        );
        compare(
            "plateau",
            |_| ReduceLROnPlateau::new().factor(0.5).patience(1).cooldown(1).min_lr(0.004),
            |scheduler, optimizer, step| scheduler.step(optimizer, METRICS[step]),
        );
    });
}

#[test]
fn a_foreach_step_has_the_temporaries_of_one_group_at_a_time() {
    simulated("t4", || {
        let parameters = [8, 4].map(|size| mebibytes(size).requires_grad_(true));
        let mut optimizer = optim::Adam::new([parameters[0].clone()], 0.1);
        optimizer.add_param_group(ParamGroup::new([parameters[1].clone()]).lr(0.5));
        (parameters[0].sum() + parameters[1].sum()).backward();
        optimizer.step();
        assert_eq!(memory_summary().bytes_of(Role::OptimizerState), 24 * MIB);
        assert_eq!(added_peak(|| optimizer.step()), 8 * MIB);

        assert_eq!(optimizer.group_lrs(), [0.1, 0.5]);
        optimizer.set_lr(0.2);
        assert_eq!(optimizer.group_lrs(), [0.2, 0.2]);
    });
}

#[test]
fn wrong_groups_and_schedules_are_named() {
    simulated("t4", || {
        let refused = |body: &dyn Fn(), expected: &str| {
            let message = failure(ErrorKind::InvalidInput, body);
            assert!(message.contains(expected), "{message}");
        };
        let weight = Tensor::ones([2]).requires_grad_(true);
        let group = || ParamGroup::new([weight.clone()]);
        let sgd = |groups: Vec<ParamGroup>| drop(optim::SGD::with_groups(groups, 0.1));
        refused(&|| sgd(vec![group(), group()]), "in two groups");
        refused(&|| sgd(vec![group().betas(0.5, 0.5)]), "has no `betas`");
        refused(&|| sgd(vec![group().lr(-1.0)]), "`lr` to be at least 0, not -1");
        refused(&|| sgd(vec![]), "no parameters");
        refused(&|| _ = StepLR::new(0, 0.5), "`step_size` to be at least 1");
        refused(&|| _ = LinearLR::new(0.0, 1.0, 5), "`start_factor` to be above 0");

        let cycle = |optimizer: &mut dyn Optimizer| {
            let mut scheduler = LRScheduler::new(optimizer, OneCycleLR::new(0.1, 2));
            (0..3).for_each(|_| scheduler.step(optimizer));
        };
        refused(
            &|| cycle(&mut optim::Adagrad::new([weight.clone()], 0.1)),
            "cycle_momentum(false)",
        );
        refused(
            &|| cycle(&mut optim::SGD::new([weight.clone()], 0.1)),
            "more `total_steps` than 2",
        );
    });
}
