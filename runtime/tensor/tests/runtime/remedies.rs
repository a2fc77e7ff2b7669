//! Each remedy saves memory, and keeps the gradients.

use oomph::prelude::*;

use crate::{added_peak, assert_close, failure, simulated, tensor_bytes, with_values};

fn block(width: usize) -> nn::Sequential {
    nn::sequential![
        nn::Linear::new(width, width),
        nn::BatchNorm1d::new(width),
        nn::ReLUInPlace,
        nn::Dropout::new(0.3),
        nn::GELU
    ]
}

/// Every gradient and every running statistic after two passes, and the next random number.
fn after_two_passes(run: impl Fn(&nn::Sequential, &Tensor) -> Tensor) -> Vec<f64> {
    with_values(|| {
        let blocks = [block(6), block(6)];
        let x = Tensor::randn([5, 6]);
        for _ in 0..2 {
            let loss = blocks.iter().fold(x.clone(), |x, block| run(block, &x)).square().sum();
            loss.backward_with(None, true);
            loss.backward();
        }
        let grads = blocks.parameters().into_iter().map(|parameter| parameter.grad().unwrap());
        grads
            .chain(blocks.state_dict().into_values())
            .chain([Tensor::rand([1])])
            .flat_map(|tensor| tensor.to_vec())
            .collect()
    })
}

#[test]
fn checkpoints_and_the_host_change_no_result() {
    let plain = after_two_passes(|block, x| block.forward(x));
    assert_eq!(after_two_passes(|block, x| checkpoint(|| block.forward(x))), plain);
    assert_eq!(after_two_passes(|block, x| checkpoint(|| checkpoint(|| block.forward(x)))), plain);
    assert_eq!(after_two_passes(|block, x| save_on_cpu(|| block.forward(x))), plain);
    let in_parts = |block: &nn::Sequential, x: &Tensor| {
        let inner = checkpoint(|| x * 1.0);
        checkpoint(|| block.forward(&inner)) * 1.0
    };
    assert_eq!(after_two_passes(|block, x| checkpoint(|| in_parts(block, x))), plain);
    assert_eq!(after_two_passes(|block, x| save_on_cpu(|| in_parts(block, x))), plain);
    let mixed = |block: &nn::Sequential, x: &Tensor| autocast(DType::BF16, || block.forward(x));
    assert_eq!(
        after_two_passes(|block, x| checkpoint(|| mixed(block, x))),
        after_two_passes(mixed)
    );
}

#[test]
fn a_checkpoint_keeps_only_its_input_and_recomputes_one_region_at_a_time() {
    simulated("t4 workspace=0", || {
        let blocks = [(); 8].map(|()| block(16));
        let x = Tensor::randn([10_000, 16]);
        let before = tensor_bytes();
        let activation = x.nbytes() as u64;
        let run = || blocks.iter().fold(x.clone(), |x, block| checkpoint(|| block.forward(&x)));
        let output = run();
        assert_eq!(tensor_bytes() - before, 8 * activation);
        drop(output);
        assert_eq!(tensor_bytes(), before);
        let plain = added_peak(|| {
            blocks.iter().fold(x.clone(), |x, block| block.forward(&x)).sum().backward()
        });
        let checkpointed = added_peak(|| run().sum().backward());
        assert!(
            plain > 34 * activation && checkpointed < 13 * activation,
            "{plain} and {checkpointed}"
        );
        assert_no_leak(3, || run().sum().backward());

        for parameter in blocks.parameters() {
            parameter.set_grad(None);
        }
        for outer in [&(|| checkpoint(run)) as &dyn Fn() -> Tensor, &|| save_on_cpu(run)] {
            let loss = outer().sum();
            assert_eq!(tensor_bytes() - before, 4);
            drop(loss);
        }
        assert!(added_peak(|| checkpoint(run).sum().backward()) < 13 * activation);
    });
}

#[test]
fn a_checkpoint_notices_that_its_input_was_changed() {
    with_values(|| {
        let x = Tensor::randn([3]).requires_grad_(true).copy();
        let loss = checkpoint(|| (&x * 2).tanh().sum());
        x.zero_();
        let message = failure(ErrorKind::Autograd, || loss.backward());
        assert!(
            message.contains("the checkpoint around `mul`") && message.contains("by `fill_` at"),
            "{message}"
        );
    });
}

#[test]
fn a_penalty_on_a_gradient_passes_through_a_checkpoint() {
    let grad_of_penalty = |is_checkpointed: bool| {
        with_values(|| {
            let model = block(4);
            let x = Tensor::randn([3, 4]).requires_grad_(true);
            let output =
                if is_checkpointed { checkpoint(|| model.forward(&x)) } else { model.forward(&x) };
            let grads = autograd::grad(&output.sum(), &[&x], true);
            assert!(x.grad().is_none() && model.parameters()[0].grad().is_none());
            grads[0].square().sum().backward();
            model.parameters()[0].grad().unwrap().to_vec::<f32>()
        })
    };
    assert_eq!(grad_of_penalty(true), grad_of_penalty(false));
}

#[test]
fn saved_tensors_can_wait_on_the_host_of_a_simulated_card() {
    simulated("t4", || {
        let x = Tensor::randn([1 << 20]).requires_grad_(true);
        let loss = save_on_cpu(|| x.tanh().exp().sum());
        assert_eq!((tensor_bytes(), host_memory().tensor_bytes), (4 * MIB + 4, 8 * MIB));
        loss.backward();
        assert_eq!(host_memory().tensor_bytes, 0);
        assert_eq!(x.cpu().cpu().device().to_string(), "sim host");
    });
}

#[test]
fn autocast_casts_a_weight_once_and_gives_gradients_in_full_precision() {
    with_values(|| {
        let layer = nn::Linear::new(64, 64).without_bias();
        let x = Tensor::randn([1, 64]);
        let twice = || layer.forward(&layer.forward(&x));
        twice().sum().backward();
        let expected = layer.weight.grad().unwrap().to_vec();
        for (dtype, tolerance) in [(DType::F16, 4e-3), (DType::BF16, 3e-2)] {
            layer.weight.set_grad(None);
            let before = tensor_bytes();
            let output = autocast(dtype, twice);
            assert_eq!((output.dtype(), tensor_bytes() - before), (dtype, 2 * (64 * 64 + 3 * 64)));
            output.sum().backward();
            assert_close(&layer.weight.grad().unwrap(), &expected, tolerance);
            assert_eq!(autocast(dtype, || autocast(DType::F32, twice)).dtype(), DType::F32);
        }

        // A cast does not outlast a change of its weight.
        autocast(DType::F16, || {
            no_grad(|| {
                assert_eq!(twice().any().item(), 1.0);
                layer.weight.zero_();
                assert_eq!(twice().any().item(), 0.0);
            })
        });
    });
}

#[test]
fn accumulating_halves_gives_the_gradient_of_the_whole() {
    with_values(|| {
        let model = nn::Linear::new(4, 3);
        let x = Tensor::randn([8, 4]);
        let labels = Tensor::randint(0, 3, [8]);
        let whole =
            autograd::grad(&model.forward(&x).cross_entropy(&labels), &[&model.weight], false);
        for (x, labels) in x.chunk(2, 0).iter().zip(labels.chunk(2, 0)) {
            (model.forward(x).cross_entropy(&labels) / 2).backward();
        }
        assert_close(&model.weight.grad().unwrap(), &whole[0].to_vec(), 1e-6);
    });
}

#[test]
fn a_frozen_body_keeps_no_activations_and_gets_no_state() {
    simulated("t4", || {
        let model = models::ResNet::resnet18(10);
        model.requires_grad_(false);
        model.fc.requires_grad_(true);
        let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
        let loss = model.forward(&Tensor::randn([8, 3, 224, 224])).sum();
        assert_eq!(memory_summary().bytes_of(Role::Activation), 8 * 512 * 4 + 512);
        loss.backward();
        optimizer.step();
        assert_eq!(memory_summary().bytes_of(Role::OptimizerState), 2 * (10 * 512 * 4 + 512));
    });
}

/// The gradients and the result of attention over several tiles, in one row.
fn attention_results(options: AttentionOptions) -> Tensor {
    with_values(|| {
        let input = |rows, width| Tensor::randn([1, 1, rows, width]).double().requires_grad_(true);
        let query = input(130, 3);
        let key = input(260, 3);
        let value = input(260, 2);
        let output = query.scaled_dot_product_attention(&key, &value, options);
        output.sin().sum().backward();

        let parts = [query.grad().unwrap(), key.grad().unwrap(), value.grad().unwrap(), output];
        Tensor::cat(&parts.map(|part| part.flatten(0)), 0)
    })
}

#[test]
fn attention_agrees_with_its_written_out_form_over_several_tiles() {
    for causal in [false, true] {
        let options = || AttentionOptions::default().causal(causal).dropout(0.2);
        let efficient = attention_results(options());
        let written_out = attention_results(options().written_out(true));
        assert_close(&efficient, &written_out.to_vec(), 1e-10);
    }
}

#[test]
fn attention_that_is_masked_out_entirely_gives_zeros() {
    with_values(|| {
        let x = Tensor::randn([1, 1, 2, 3]).requires_grad_(true);
        let output = x.scaled_dot_product_attention(
            &x,
            &x,
            AttentionOptions::default().mask(&Tensor::full([], false)),
        );
        output.sum().backward();
        assert_close(&Tensor::cat(&[output, x.grad().unwrap()], 0), &[0.0; 12], 0.0);
    });
}

/// The MiB of temporaries in the second step of an optimizer of 16 parameters of 1 MiB each.
fn temporaries<O: Optimizer>(new_optimizer: impl FnOnce(Vec<Tensor>) -> O) -> u64 {
    simulated("t4", || {
        let parameters = [(); 16].map(|()| Tensor::zeros([MIB as usize / 4]).requires_grad_(true));
        for parameter in &parameters {
            parameter.set_grad(Some(parameter.zeros_like()));
        }
        let mut optimizer = new_optimizer(parameters.into());
        optimizer.step();
        added_peak(|| optimizer.step()) / MIB
    })
}

#[test]
fn each_form_of_an_optimizer_has_its_own_temporaries() {
    macro_rules! assert_temporaries {
        ($kind:ident: single_tensor $single:literal, foreach $foreach:literal) => {
            let new = |parameters| optim::$kind::new(parameters, 0.1);
            assert_eq!(temporaries(|parameters| new(parameters).foreach(false)), $single);
            assert_eq!(temporaries(new), $foreach);
            assert_eq!(temporaries(|parameters| new(parameters).fused(true)), 0);
        };
    }
    assert_temporaries!(AdamW: single_tensor 3, foreach 16);
    assert_temporaries!(Adagrad: single_tensor 2, foreach 32);
    assert_temporaries!(RMSprop: single_tensor 2, foreach 16);
}

#[test]
fn weight_decay_has_the_temporaries_that_it_has_in_pytorch() {
    macro_rules! with_decay {
        ($kind:ident) => {
            temporaries(|parameters| optim::$kind::new(parameters, 0.1).weight_decay(0.1))
        };
    }
    assert_eq!(with_decay!(SGD), 16);
    assert_eq!(with_decay!(Adam), 16);
    assert_eq!(with_decay!(Adagrad), 32);
    assert_eq!(with_decay!(RMSprop), 32);
}

#[test]
fn each_unfused_update_in_flight_has_two_temporaries() {
    for in_flight in [1, 5, 16] {
        let unfused = |parameters| {
            let mut optimizer = optim::UnfusedNesterov::new(parameters, 0.1);
            optimizer.set_in_flight(in_flight);
            optimizer
        };
        assert_eq!(temporaries(unfused), 2 * in_flight as u64);
    }
}

#[test]
fn a_scaler_refuses_a_second_step_before_its_update() {
    with_values(|| {
        let weight = Tensor::ones([1]).requires_grad_(true);
        let mut optimizer = optim::SGD::new([weight.clone()], 0.25);
        let mut scaler = optim::GradScaler::new();
        scaler.scale(&weight.sum()).backward();
        scaler.step(&mut optimizer);
        scaler.scale(&weight.sum()).backward();
        assert!(
            failure(ErrorKind::InvalidInput, || scaler.step(&mut optimizer)).contains("`update()`")
        );
        assert_eq!(weight.item(), 0.75);
    });
}
