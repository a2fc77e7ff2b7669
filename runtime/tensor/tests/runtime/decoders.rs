//! Language models against transformers, peft and bitsandbytes. `tests/pytorch/make_decoders.py`
//! writes the folders.

use std::path::{Path, PathBuf};

use oomph::models::{Decoder, DecoderConfig, GenerateOptions, KvCache};
use oomph::nn::{Lora, Quantization, StateDict};
use oomph::prelude::*;

use crate::{assert_close, failure, simulated, tensor_bytes, with_values};

const FAMILIES: [&str; 4] = ["llama", "mistral", "qwen2", "qwen3"];
const NEW_TOKENS: usize = 8;
const TOLERANCE: f64 = 1e-4;
const BF16_TOLERANCE: f64 = 0.05;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtime/decoders").join(name)
}

fn load(family: &str) -> (Decoder, StateDict) {
    let folder = fixture(family);
    (Decoder::from_pretrained(&folder), nn::load(folder.join("expected.safetensors")))
}

#[track_caller]
fn assert_same(ours: &Tensor, theirs: &Tensor) {
    assert_eq!(ours.shape(), theirs.shape());
    assert_close(ours, &theirs.to_vec::<f64>(), TOLERANCE);
}

/// The parameters that are trained have to be those with a gradient under this prefix.
fn assert_gradients(model: &Decoder, expected: &StateDict, prefix: &str) {
    let mut trained = model.named_parameters();
    trained.retain(|(_, weight)| weight.requires_grad());
    assert_eq!(trained.len(), expected.keys().filter(|key| key.starts_with(prefix)).count());
    for (name, weight) in trained {
        assert_same(&weight.grad().unwrap(), &expected[&format!("{prefix}{name}")]);
    }
}

#[test]
fn each_family_has_transformers_logits_and_loss() {
    with_values(|| {
        for family in FAMILIES {
            let (model, expected) = load(family);
            let ids = &expected["ids"];
            assert_same(&model.forward(ids), &expected["logits"]);
            assert_same(&model.lm_head.forward(&model.hidden_states(ids)), &expected["logits"]);
            assert_same(&model.loss(ids, ids), &expected["loss"]);
            assert_eq!(model.num_parameters(), model.config().num_parameters(), "{family}");
        }
    });
}

#[test]
fn gradients_are_transformers_with_and_without_checkpoints() {
    with_values(|| {
        for checkpoints in [false, true] {
            let (model, expected) = load("llama");
            let model = model.checkpointing(checkpoints);
            model.loss(&expected["ids"], &expected["ids"]).backward();
            assert_gradients(&model, &expected, "grad/");
        }
    });
}

/// Only half precision takes the fused kernel for grouped queries.
#[test]
fn half_precision_is_close_to_transformers() {
    with_values(|| {
        let folder = fixture("llama");
        let expected = nn::load(folder.join("expected.safetensors"));
        let model = Decoder::load(&DecoderConfig::read(&folder).with_dtype(DType::F16), &folder);
        let logits = model.forward(&expected["ids"]);
        assert_eq!(logits.dtype(), DType::F16);
        model.loss(&expected["ids"], &expected["ids"]).backward();
        let mut pairs = vec![(logits, &expected["logits"])];
        for (name, weight) in model.named_parameters() {
            pairs.push((weight.grad().unwrap(), &expected[&format!("grad/{name}")]));
        }
        for (ours, theirs) in pairs {
            assert!((ours - theirs).norm().item() < 0.01 * theirs.norm().item());
        }
    });
}

#[test]
fn greedy_tokens_are_transformers_with_both_caches() {
    with_values(|| {
        for family in FAMILIES {
            let (model, expected) = load(family);
            for is_static in [false, true] {
                let options = GenerateOptions::new(NEW_TOKENS).static_cache(is_static);
                let tokens = model.generate(&expected["ids"], options).to_vec::<i64>();
                assert_eq!(tokens, expected["tokens"].to_vec::<i64>(), "{family} {is_static}");
            }
        }
    });
}

#[test]
fn a_prompt_can_be_read_in_pieces() {
    with_values(|| {
        for family in FAMILIES {
            let (model, expected) = load(family);
            for mut cache in [KvCache::growing(), KvCache::with_capacity(7)] {
                for (start, length) in [(0, 2), (2, 3), (5, 2)] {
                    let piece = expected["ids"].narrow(1, start, length);
                    let logits = no_grad(|| model.next_logits(&piece, &mut cache));
                    assert_same(&logits, &expected["logits"].select(1, start + length - 1));
                }
                assert_eq!(cache.tokens(), 7);
            }
            let mut short = KvCache::with_capacity(6);
            let read_all = || model.next_logits(&expected["ids"], &mut short);
            assert!(failure(ErrorKind::InvalidShape, read_all).contains("room for 6 tokens"));
        }
    });
}

#[test]
fn generation_stops_and_samples() {
    with_values(|| {
        let (model, expected) = load("qwen3");
        let prompt = expected["ids"].narrow(0, 0, 1);
        let first_token = expected["tokens"].to_vec::<i64>()[7];
        let options = GenerateOptions::new(NEW_TOKENS);
        assert_eq!(model.generate(&prompt, options.stop_at(first_token)).shape(), [1, 8]);

        let draws = 200;
        let prompts = prompt.narrow(1, 0, 1).expand([draws, 1]);
        let drawn = model.generate(&prompts, GenerateOptions::new(1).temperature(0.5));
        let chances = (expected["logits"].select(0, 0).select(0, 0) / 0.5).softmax(-1);
        let share = drawn.select(1, -1).eq(chances.argmax(0)).float().mean().item();
        assert!((share - chances.max().item()).abs() < 0.1, "{share}");
    });
}

#[test]
fn lora_has_pefts_names_and_gradients() {
    with_values(|| {
        let (model, expected) = load("llama");
        let model = model.with_lora(&Lora::new(2));
        let ids = &expected["ids"];
        assert_same(&model.forward(ids), &expected["logits"]);
        for (name, tensor) in model.state_dict().iter().filter(|(name, _)| name.contains("lora_")) {
            tensor.copy_(&expected[&format!("lora/{name}")]);
        }
        model.loss(ids, ids).backward();
        assert_gradients(&model, &expected, "lora_grad/");
    });
}

#[test]
fn lora_goes_to_the_named_layers() {
    with_values(|| {
        let adapt =
            |targets: [&str; 2]| load("mistral").0.with_lora(&Lora::new(2).targets(targets));
        let state = adapt(["v_proj", "layers.1.mlp.up_proj"]).state_dict();
        let adapted: Vec<_> =
            state.keys().filter_map(|key| key.strip_suffix(".lora_A.weight")).collect();
        let layers = ["0.self_attn.v_proj", "1.mlp.up_proj", "1.self_attn.v_proj"];
        assert_eq!(adapted, layers.map(|layer| format!("model.layers.{layer}")));
        assert!(
            failure(ErrorKind::InvalidInput, || adapt(["v_proj", "proj"])).contains("\"proj\"")
        );
    });
}

#[test]
fn quantised_layers_have_bitsandbytes_values() {
    with_values(|| {
        let expected = nn::load(fixture("quantized.safetensors"));
        for (quantization, name, tolerance) in [
            (Quantization::Int8, "int8", TOLERANCE),
            (Quantization::Nf4, "nf4", TOLERANCE),
            (Quantization::Nf4Double, "nf4", 0.01),
        ] {
            let layer = nn::Linear::new(24, 10);
            layer.weight.detach().copy_(&expected["weight"]);
            let layer = layer.quantized(quantization).with_lora(&Lora::new(2));
            let input = Tensor::eye(24).requires_grad_(true);
            let output = layer.forward(&input);
            let weight = (&output - layer.bias.as_ref().unwrap()).t();
            assert_close(&weight, &expected[name].to_vec::<f64>(), tolerance);

            output.backward_with(Some(&Tensor::eye(24).narrow(1, 0, 10)), false);
            let grad = input.grad().unwrap().narrow(0, 0, 10);
            assert_close(&grad, &expected[name].to_vec::<f64>(), tolerance);
        }
    });
}

#[test]
fn qlora_learns() {
    with_values(|| {
        let folder = fixture("qwen2");
        let ids = nn::load(folder.join("expected.safetensors"))["ids"].clone();
        let config = DecoderConfig::read(&folder).with_dtype(DType::BF16);
        let model = Decoder::load(&config.quantized(Quantization::Nf4), &folder);
        let before = model.loss(&ids, &ids).item();
        let model = model.prepare_for_kbit_training().with_lora(&Lora::new(4)).checkpointing(true);
        assert_close(&model.loss(&ids, &ids), &[before], BF16_TOLERANCE);

        let mut optimizer = optim::AdamW::new(model.parameters(), 0.02);
        for _ in 0..10 {
            optimizer.zero_grad();
            model.loss(&ids, &ids).backward();
            optimizer.step();
        }
        assert!(model.loss(&ids, &ids).item() < 0.7 * before);
    });
}

#[test]
fn quantised_layers_have_bitsandbytes_sizes() {
    const WEIGHTS: u64 = 4096 * 4096;
    const LEVELS: u64 = 256 * 2 * 4;
    for (quantization, bytes) in [
        (Quantization::Int8, WEIGHTS + 4 * 4096),
        (Quantization::Nf4, WEIGHTS / 2 + WEIGHTS / 64 * 4 + LEVELS),
        (Quantization::Nf4Double, WEIGHTS / 2 + WEIGHTS / 64 + WEIGHTS / 64 / 256 * 4 + LEVELS),
    ] {
        simulated("t4", || {
            let _layer = nn::Linear::new(4096, 4096).without_bias().quantized(quantization);
            assert_eq!(tensor_bytes(), bytes, "{quantization:?}");
        });
    }
}

#[test]
fn a_folder_that_does_not_match_is_named() {
    with_values(|| {
        let load = |config: &str, weights: &str| {
            let config = DecoderConfig::read(fixture(config));
            failure(ErrorKind::File, || Decoder::load(&config, fixture(weights)))
        };
        assert!(load("mistral", "llama").contains("q_proj.weight` is [32, 16] there"));
        assert!(load("qwen2", "mistral").contains("lacks `model.layers.0.self_attn.q_proj.bias`"));
        assert!(load("llama", "").contains("neither model.safetensors nor"));
    });
}
