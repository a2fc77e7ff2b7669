//! Runs one training step for each line of input, and prints its milliseconds, the bytes that the
//! allocator has reserved and the process's resident bytes. `benchmarks/steps.py` drives it.
//!
//! The arguments are a device, a model, and the form of Adam: `single-tensor` or `foreach`. With
//! `generate` in place of a form, a step of the model `llama` continues a text.

use std::time::Instant;

use oomph::models::{Decoder, DecoderConfig, GenerateOptions, Gpt2, Gpt2Config, ResNet, TextCnn};
use oomph::prelude::*;

/// The peer reads the same file.
const LLAMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../benchmarks/llama.json");
const LLAMA_WORDS: i64 = 8192;
const PROMPT_TOKENS: usize = 16;
const NEW_TOKENS: usize = 64;

/// What a training step needs.
struct Workload {
    parameters: Vec<Tensor>,
    loss: Box<dyn Fn() -> Tensor>,
}

impl Workload {
    fn named(name: &str) -> Self {
        match name {
            "resnet18" => Self::on_images(ResNet::resnet18(1000), 16),
            "resnet50" => Self::on_images(ResNet::resnet50(1000), 32),
            "textcnn" => {
                Self::classifying(TextCnn::new(302, 16), Tensor::randint(0, 302, [400, 64]), 64)
            }
            "gpt2" => {
                let config = Gpt2Config::default().vocabulary(8192).positions(256);
                let model = Gpt2::new(config.width(384).heads(6).layers(4));
                Self::classifying(model, Tensor::randint(0, 8192, [4, 256]), 4 * 256)
            }
            "llama" => {
                let model = llama();
                let ids = Tensor::randint(0, LLAMA_WORDS, [1, 128]);
                let parameters = model.parameters();
                Self { parameters, loss: Box::new(move || model.loss(&ids, &ids)) }
            }
            other => panic!("there is no model {other}"),
        }
    }

    fn on_images(model: ResNet, batch: usize) -> Self {
        Self::classifying(model, Tensor::randn([batch, 3, 224, 224]), batch)
    }

    fn classifying(model: impl Forward + 'static, input: Tensor, rows: usize) -> Self {
        let labels = Tensor::randint(0, 16, [rows]);
        let parameters = model.parameters();
        // The scores are gone when this returns, as they are in the peers.
        let loss = move || model.forward(&input).reshape([rows as i64, -1]).cross_entropy(&labels);
        Self { parameters, loss: Box::new(loss) }
    }
}

fn llama() -> Decoder {
    Decoder::new(&DecoderConfig::read(LLAMA))
}

fn train(workload: Workload, is_foreach: bool) {
    let mut optimizer = optim::Adam::new(workload.parameters, 1e-4).foreach(is_foreach);
    serve(|| {
        optimizer.zero_grad();
        (workload.loss)().backward();
        optimizer.step();
    });
}

fn generate(model: &Decoder) {
    let prompt = Tensor::randint(0, LLAMA_WORDS, [1, PROMPT_TOKENS]);
    serve(|| {
        let text = model.generate(&prompt, GenerateOptions::new(NEW_TOKENS));
        assert_eq!(text.numel(), PROMPT_TOKENS + NEW_TOKENS);
    });
}

fn serve(mut step: impl FnMut()) {
    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        step();
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        let resident = host_memory().resident_bytes.unwrap_or(0);
        println!("{milliseconds} {} {resident}", memory_reserved());
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [device, model, form] = &arguments[..] else {
        panic!("name a device, a model and a form of Adam")
    };
    set_device(device);
    match form.as_str() {
        "foreach" | "single-tensor" => train(Workload::named(model), form == "foreach"),
        "generate" if model == "llama" => generate(&llama()),
        other => panic!("{model} has no form {other}"),
    }
}
