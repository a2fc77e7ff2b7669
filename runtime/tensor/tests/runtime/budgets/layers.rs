//! Layers and ways of training give the same bits when all that can be freed is, at every turn.

use std::path::Path;

use oomph::models::{Decoder, DecoderConfig, KvCache};
use oomph::nn::{Lora, Quantization};
use oomph::prelude::*;

use super::{bits_of, evict_everything, on_the_cpu};

/// A program gets a function that frees everything, if there is a budget.
#[track_caller]
fn assert_unchanged(program: impl Fn(fn()) -> Vec<Tensor>) {
    let digests = |squeeze: fn()| {
        let results = program(squeeze);
        squeeze();
        Vec::from_iter(results.iter().map(bits_of))
    };
    let expected = on_the_cpu(|| digests(|| {}));
    on_the_cpu(|| {
        assert_eq!(budget(200 * MIB, || digests(evict_everything)), expected);
        assert!(budget_report().evictions > 0);
        assert_eq!(crate::tensor_bytes(), 0);
    });
}

/// Takes some steps, and returns the outputs and the model's last state.
fn train(model: &impl Module, squeeze: fn(), forward: impl Fn() -> Tensor) -> Vec<Tensor> {
    let mut optimizer = optim::Adam::new(model.parameters(), 0.01).fused(true);
    let mut scaler = optim::GradScaler::new().init_scale(4.0);
    let mut results = Vec::new();
    for _ in 0..2 {
        optimizer.zero_grad();
        let output = forward();
        let loss = scaler.scale(&output.float().square().mean());
        squeeze();
        loss.backward();
        scaler.unscale_(&optimizer);
        results.push(nn::clip_grad_norm_(&model.parameters(), 0.1));
        squeeze();
        scaler.step(&mut optimizer);
        scaler.update();
        results.extend([output.detach(), loss.detach()]);
    }
    results.extend(model.state_dict().values().cloned());
    results
}

#[test]
fn attention_with_dropout_survives_offloading_and_checkpoints() {
    type Wrap = fn(&dyn Fn() -> Tensor) -> Tensor;
    let wraps: [Wrap; 4] = [
        |body| body(),
        |body| save_on_cpu(body),
        |body| checkpoint(|| budget(GIB, body)),
        |body| autocast(DType::BF16, body),
    ];
    for wrap in wraps {
        assert_unchanged(|squeeze| {
            let model = nn::Linear::new(8, 8);
            let attend = || {
                let x = model.forward(&Tensor::randn([2, 2, 5, 8]));
                x.scaled_dot_product_attention(&x, &x, AttentionOptions::default().dropout(0.3))
            };
            train(&model, squeeze, || wrap(&attend))
        });
    }
}

#[test]
fn recurrent_layers_and_embeddings_train_the_same() {
    #[derive(Module)]
    struct Model {
        words: nn::Embedding,
        lstm: nn::LSTM,
        gru: nn::GRU,
    }
    assert_unchanged(|squeeze| {
        let model = Model {
            words: nn::Embedding::new(9, 4),
            lstm: nn::LSTM::new(4, 4, 2).dropout(0.2),
            gru: nn::GRU::new(4, 4, 1),
        };
        train(&model, squeeze, || {
            let ids = Tensor::from_vec(vec![1i64, 4, 2, 8, 0, 4], [3, 2]);
            model.gru.forward(&model.lstm.forward(&model.words.forward(&ids)).0).0
        })
    });
}

#[test]
fn outputs_outlive_a_conversion_a_load_and_an_update_by_hand() {
    assert_unchanged(|squeeze| {
        let model = nn::Linear::new(8, 8);
        let changes: [&dyn Fn(); 3] = [
            &|| model.load_state_dict(&nn::Linear::new(8, 8).state_dict()),
            &|| no_grad(|| model.parameters().iter().for_each(|p| _ = p.sub_(p.sin() * 0.1))),
            &|| model.half(),
        ];
        let mut outputs = Vec::new();
        for change in changes {
            outputs.extend([1, 500].map(|rows| model.forward(&Tensor::randn([rows, 8])).detach()));
            squeeze();
            change();
        }
        outputs
    });
}

#[test]
fn a_cache_that_is_written_in_place_keeps_each_of_its_states() {
    assert_unchanged(|squeeze| {
        let cache = Tensor::zeros([4, 256]);
        let write = |at: i64| {
            cache.index_copy_(
                0,
                &Tensor::from_slice(&[at]),
                &(Tensor::randn([1, 256]) + cache.sum()),
            );
            squeeze();
            cache.softmax(0)
        };
        (0..4).map(write).collect()
    });
}

#[test]
fn a_quantised_decoder_learns_and_generates_the_same() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtime/decoders/qwen2");
    for (quantization, checkpoints) in [(Quantization::Nf4, true), (Quantization::Int8, false)] {
        assert_unchanged(|squeeze| {
            let config = DecoderConfig::read(&folder).quantized(quantization);
            let model = Decoder::load(&config, &folder).prepare_for_kbit_training();
            let model = model.with_lora(&Lora::new(2)).checkpointing(checkpoints);
            let ids = Tensor::from_vec(vec![1i64, 4, 2], [1, 3]);
            let mut results = train(&model, squeeze, || model.loss(&ids, &ids));
            for mut cache in [KvCache::growing(), KvCache::with_capacity(6)] {
                for _ in 0..2 {
                    results.push(no_grad(|| model.next_logits(&ids, &mut cache)));
                    squeeze();
                }
            }
            results
        });
    }
}

#[test]
fn adam_in_eight_bits_takes_the_same_steps() {
    assert_unchanged(|squeeze| {
        let model = nn::Linear::new(64, 64);
        let mut optimizer = optim::Adam8bit::new(model.parameters(), 0.01);
        let step = |_| {
            let output = model.forward(&Tensor::randn([80, 64]));
            output.square().mean().backward();
            squeeze();
            optimizer.step();
            output.detach()
        };
        (0..3).map(step).collect()
    });
}

#[test]
fn a_hook_is_not_called_again_when_its_result_comes_back() {
    assert_unchanged(|squeeze| {
        let model = nn::Linear::new(8, 8);
        let calls = Tensor::zeros([]);
        let counter = calls.clone();
        model.register_forward_pre_hook(move |input| input + counter.add_(1).copy());
        model.weight.register_hook(|grad| grad * 0.5);
        let mut results = train(&model, squeeze, || model.forward(&Tensor::randn([4, 8])).tanh());
        assert_eq!(calls.item(), 2.0);
        results.push(calls);
        results
    });
}

struct Augmented;

impl Dataset for Augmented {
    type Item = Tensor;

    fn len(&self) -> usize {
        24
    }

    fn sample(&self, index: usize) -> Tensor {
        (Tensor::randn([8]) + index as f64).tanh()
    }
}

#[test]
fn batches_from_workers_come_back_as_they_were() {
    assert_unchanged(|squeeze| {
        let loader = data::DataLoader::new(Augmented, 4).num_workers(3);
        loader.iter().inspect(|_| squeeze()).collect()
    });
}
