//! Saving a run, and going on with it.

use std::path::Path;

use oomph::nn::StateDict;
use oomph::optim::ParamGroup;
use oomph::optim::lr_scheduler::*;
use oomph::prelude::*;

use super::bits_of;
use super::workers::Noisy;
use crate::{failure, simulated, with_values};

const EPOCHS: usize = 3;
const BATCHES: usize = 3;

type MakeOptimizer = fn(Vec<Tensor>) -> Box<dyn Optimizer>;

/// A user's optimizer, which saves its own state.
struct Signum {
    parameters: Vec<Tensor>,
    means: Vec<Tensor>,
    lr: f64,
}

impl Optimizer for Signum {
    fn params(&self) -> &[Tensor] {
        &self.parameters
    }

    fn lr(&self) -> f64 {
        self.lr
    }

    fn set_lr(&mut self, lr: f64) {
        self.lr = lr;
    }

    fn update_params(&mut self) {
        for (parameter, mean) in self.parameters.iter().zip(&self.means) {
            mean.lerp_(&parameter.grad().unwrap(), 0.1);
            parameter.sub_(mean.sign() * self.lr);
        }
    }

    fn as_stateful(&self) -> Option<&dyn Stateful> {
        Some(self)
    }

    fn as_stateful_mut(&mut self) -> Option<&mut dyn Stateful> {
        Some(self)
    }
}

impl Stateful for Signum {
    fn state_dict(&self) -> StateDict {
        let mut state = self.means.state_dict();
        state.insert("lr".into(), Tensor::from_slice(&[self.lr]));
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) {
        let mut means = state.clone();
        self.lr = means.remove("lr").unwrap().item();
        self.means.load_state_dict(&means);
    }
}

/// Trains from the start or from a file, and stops after some step with a new file.
fn run(make: MakeOptimizer, from: Option<&Path>, stop: Option<(usize, &Path)>) -> Vec<u64> {
    // A new process has other weights and other random numbers.
    manual_seed(if from.is_some() { 99 } else { 1 });
    let model = nn::sequential![
        nn::Linear::new(2, 8),
        nn::BatchNorm1d::new(8),
        nn::Dropout::new(0.3),
        nn::Linear::new(8, 520)
    ];
    let mut optimizer = make(model.parameters());
    let warm_up = SequentialLR::new(LinearLR::new(0.1, 1.0, 2));
    let mut scheduler =
        LRScheduler::new(&mut *optimizer, warm_up.then(2, CosineAnnealingLR::new(9)));
    let mut plateau = ReduceLROnPlateau::new().patience(2).threshold(0.9).factor(0.7);
    let mut scaler = optim::GradScaler::new().init_scale(3.0).growth_interval(3);
    let mut loader = data::DataLoader::new(Noisy(4 * BATCHES), 4).shuffle(true).num_workers(2);
    if let Some(file) = from {
        load_training(
            file,
            &model,
            &mut [&mut optimizer, &mut scheduler, &mut plateau, &mut scaler, &mut loader],
        );
    }

    while scheduler.last_epoch() < EPOCHS * BATCHES {
        for (x, _) in &loader {
            optimizer.zero_grad();
            let loss = model.forward(&x).square().mean();
            scaler.scale(&loss).backward();
            scaler.step(&mut *optimizer);
            scaler.update();
            scheduler.step(&mut *optimizer);
            plateau.step(&mut *optimizer, loss.item());
            if let Some((step, file)) = stop
                && scheduler.last_epoch() == step
            {
                save_training(file, &model, &[&optimizer, &scheduler, &plateau, &scaler, &loader]);
                return bits_of(&model);
            }
        }
    }
    bits_of(&model)
}

#[test]
fn a_resumed_run_equals_an_unbroken_one_bit_for_bit() {
    let optimizers: [MakeOptimizer; 7] = [
        |mut p| {
            let groups =
                [ParamGroup::new(p.split_off(2)).lr(0.02), ParamGroup::new(p).weight_decay(0.0)];
            Box::new(optim::AdamW::with_groups(groups, 0.01))
        },
        |p| Box::new(optim::AdamW8bit::new(p, 0.01)),
        |p| Box::new(optim::SGD::new(p, 0.1).momentum(0.9)),
        |p| Box::new(optim::RMSprop::new(p, 0.01).momentum(0.5)),
        |p| Box::new(optim::Adagrad::new(p, 0.01)),
        |p| Box::new(optim::UnfusedNesterov::new(p, 0.1)),
        |p| {
            Box::new(Signum {
                means: p.iter().map(Tensor::zeros_like).collect(),
                parameters: p,
                lr: 0.01,
            })
        },
    ];
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.safetensors");
    with_values(|| {
        for (position, make) in optimizers.into_iter().enumerate() {
            let unbroken = run(make, None, None);
            // It stops at the end of an epoch, and then within one.
            assert!(run(make, None, Some((BATCHES, &file))) != unbroken);
            run(make, Some(&file), Some((BATCHES + 2, &file)));
            assert!(run(make, Some(&file), None) == unbroken, "optimizer {position}");
        }
    });
}

fn stepped(inputs: usize) -> (nn::Linear, optim::Adam) {
    let model = nn::Linear::new(inputs, 2);
    let mut optimizer = optim::Adam::new(model.parameters(), 0.1);
    model.forward(&Tensor::ones([1, inputs])).sum().backward();
    optimizer.step();
    (model, optimizer)
}

#[test]
fn a_file_that_does_not_match_is_named_and_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [state, weights, whole] =
        ["state", "weights", "whole"].map(|name| folder.path().join(name));
    let refused = |expected: &str, load: &mut dyn FnMut()| {
        let message = failure(ErrorKind::File, load);
        assert!(
            message.contains(expected) && message.contains(folder.path().to_str().unwrap()),
            "{message}"
        );
    };
    with_values(|| {
        let (model, optimizer) = stepped(3);
        optimizer.save_state(&state);
        model.save_weights(&weights);
        save_training(&whole, &model, &[&optimizer]);

        let (other, mut adam) = stepped(3);
        let before = (bits_of(&other), bits_of(&adam.state_dict()));
        let mut sgd = optim::SGD::new(other.parameters(), 0.1);
        let (wider, mut wider_adam) = stepped(4);
        refused("from `Adam`, and not from `SGD`", &mut || sgd.load_state(&state));
        refused("load with `load_weights`", &mut || adam.load_state(&weights));
        refused("from `training run`", &mut || adam.load_state(&whole));
        refused("`state.0.exp_avg` is [2, 3] there", &mut || wider_adam.load_state(&state));
        refused("groups have [2] parameters, and the optimizer's [1]", &mut || {
            optim::Adam::new([other.weight.clone()], 0.1).load_state(&state);
        });
        refused("number 1, and not 0", &mut || load_training(&whole, &other, &mut []));
        refused("in part 0, it was saved", &mut || load_training(&whole, &other, &mut [&mut sgd]));
        refused("`weight` is [2, 3] there", &mut || {
            load_training(&whole, &wider, &mut [&mut adam])
        });

        for name in optimizer.state_dict().keys() {
            let mut damaged = optimizer.state_dict();
            damaged.remove(name);
            assert!(adam.check_state_dict(&damaged).is_err(), "without {name}");
            damaged.insert(name.clone(), Tensor::zeros([0]));
            failure(ErrorKind::InvalidInput, || adam.load_state_dict(&damaged));
        }
        assert_eq!((bits_of(&other), bits_of(&adam.state_dict())), before);

        adam.load_state(&state);
        assert_eq!(bits_of(&adam.state_dict()), bits_of(&optimizer.state_dict()));
    });

    simulated("t4", || {
        let model = nn::Linear::new(3, 2);
        let mut optimizer = optim::Adam::new(model.parameters(), 0.5);
        load_training(&whole, &model, &mut [&mut optimizer]);
        assert_eq!(optimizer.lr(), 0.1);
        assert_eq!(memory_summary().bytes_of(Role::OptimizerState), 4 * 512);
    });
}

#[test]
fn the_generator_and_a_loader_go_on_where_they_were() {
    with_values(|| {
        let state = get_rng_state();
        let drawn = Tensor::rand([3]).to_vec::<f32>();
        set_rng_state(state);
        assert_eq!(Tensor::rand([3]).to_vec::<f32>(), drawn);

        let new_loader =
            |batch| data::DataLoader::new(Vec::from_iter(0..9i64), batch).shuffle(true);
        let loader = new_loader(2);
        let mut epoch = loader.samples();
        epoch.next();
        let within = loader.state_dict();
        let rest: Vec<_> = epoch.collect();

        let mut resumed = new_loader(2);
        resumed.load_state_dict(&within);
        assert_eq!(resumed.samples().collect::<Vec<_>>(), rest);
        resumed.load_state_dict(&loader.state_dict());
        assert_eq!(resumed.samples().len(), 5);
        assert!(
            new_loader(3).check_state_dict(&within).unwrap_err().contains("2 for `batch_size`")
        );
    });
}
