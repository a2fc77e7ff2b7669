//! Times training steps. `tests/gpu/step_time.py` does the same in PyTorch, and `benchmarks/gpu.py`
//! compares the two. Both use foreach Adam, which is PyTorch's default on a GPU.
//!
//! The arguments are a device and, for a quick trial of the program itself, `tiny`. Each line of
//! output is one workload, as JSON.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use oomph::models::{Decoder, DecoderConfig, Gpt2, Gpt2Config, ResNet};
use oomph::prelude::*;
use serde_json::json;

const CLASSES: usize = 10;

/// The second is for autocast.
const TYPES: [DType; 2] = [DType::F32, DType::BF16];

#[derive(Clone, Copy, PartialEq)]
enum Size {
    Full,
    Tiny,
}

impl Size {
    fn choose<T>(self, full: T, tiny: T) -> T {
        if self == Self::Full { full } else { tiny }
    }
}

/// A model with one batch.
struct Workload {
    parameters: Vec<Tensor>,
    loss: Box<dyn Fn() -> Tensor>,
    steps_per_round: u32,
}

impl Workload {
    /// A model that gives `rows` rows of scores.
    fn of(model: impl Forward + 'static, input: Tensor, rows: usize, steps_per_round: u32) -> Self {
        let labels = Tensor::randint(0, CLASSES as i64, [rows]);
        Self {
            parameters: model.parameters(),
            loss: Box::new(move || {
                model.forward(&input).reshape([rows as i64, -1]).cross_entropy(&labels)
            }),
            steps_per_round,
        }
    }
}

#[derive(Module)]
struct TextCnn {
    embedding: nn::Embedding,
    filters: [nn::Conv2d; 3],
    head: nn::Sequential,
}

impl Forward for TextCnn {
    fn compute(&self, ids: &Tensor) -> Tensor {
        let embedded = self.embedding.forward(ids).unsqueeze(1);
        let strongest = self.filters.each_ref().map(|filter| {
            let responses = filter.forward(&embedded).relu().squeeze(3);
            responses.max_pool1d(responses.size(2)).squeeze(2)
        });
        self.head.forward(&Tensor::cat(&strongest, 1))
    }
}

fn mlp(size: Size) -> Workload {
    let (width, batch) = size.choose((4096, 64), (8, 1));
    let model = nn::sequential![
        nn::Linear::new(784, width),
        nn::ReLU,
        nn::Linear::new(width, width),
        nn::ReLU,
        nn::Linear::new(width, CLASSES)
    ];
    Workload::of(model, Tensor::randn([batch, 784]), batch, 20)
}

fn text_cnn(size: Size) -> Workload {
    let (width, batch, tokens) = size.choose((300, 64, 400), (6, 1, 4));
    let model = TextCnn {
        embedding: nn::Embedding::new(302, width),
        filters: [2, 3, 4].map(|height| nn::Conv2d::new(1, width / 3, [height, width])),
        head: nn::sequential![nn::Dropout::new(0.2), nn::Linear::new(width, 16)],
    };
    Workload::of(model, Tensor::randint(0, 302, [batch, tokens]), batch, 20)
}

fn resnet50(size: Size) -> Workload {
    if size == Size::Full {
        return Workload::of(ResNet::resnet50(1000), Tensor::randn([32, 3, 224, 224]), 32, 4);
    }
    // ResNet-50 has no tiny size, so one layer of each kind stands for it.
    let model = nn::sequential![nn::Conv2d::new(3, 4, 3), nn::BatchNorm2d::new(4), nn::ReLU];
    Workload::of(model, Tensor::randn([2, 3, 4, 4]), 2, 1)
}

fn gpt2(size: Size) -> Workload {
    let small = Gpt2Config::default();
    let config = size.choose(small, small.vocabulary(16).positions(4).width(16).heads(2).layers(1));
    let (batch, tokens) = size.choose((4, 1024), (1, 4));
    let ids = Tensor::randint(0, size.choose(50_257, 16), [batch, tokens]);
    Workload::of(Gpt2::new(config), ids, batch * tokens, 3)
}

fn llama(size: Size) -> Workload {
    let vocabulary = size.choose(32_000, 16);
    let config = json!({
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": size.choose(1024, 16),
        "intermediate_size": size.choose(2816, 16),
        "num_hidden_layers": size.choose(8, 1),
        "num_attention_heads": size.choose(16, 2),
        "num_key_value_heads": size.choose(4, 1),
    });
    let model = Decoder::new(&DecoderConfig::from_json(&config.to_string()));
    let ids = Tensor::randint(0, vocabulary, size.choose([4, 1024], [1, 4]));
    Workload {
        parameters: model.parameters(),
        loss: Box::new(move || model.loss(&ids, &ids)),
        steps_per_round: 3,
    }
}

/// The time of a step in the median round, and the peak of allocated memory.
fn measure(workload: &Workload, dtype: DType, size: Size) -> (Duration, u64) {
    let mut optimizer = optim::Adam::new(workload.parameters.clone(), 1e-4).foreach(true);
    let steps = size.choose(workload.steps_per_round, 1);
    let mut run_round = || {
        let start = Instant::now();
        for _ in 0..steps {
            optimizer.zero_grad();
            let loss = if dtype == DType::F32 {
                (workload.loss)()
            } else {
                autocast(dtype, &workload.loss)
            };
            loss.backward();
            optimizer.step();
        }
        Device::current().synchronize();
        start.elapsed() / steps
    };

    let _warm_up = run_round();
    reset_peak();
    let mut rounds: Vec<Duration> = (0..size.choose(5, 1)).map(|_| run_round()).collect();
    rounds.sort();
    (rounds[rounds.len() / 2], max_memory_allocated())
}

/// Prints one line. A workload that the card is too small for is skipped.
fn report(device: &Device, model: &str, build: fn(Size) -> Workload, dtype: DType, size: Size) {
    let mut line = json!({ "model": model, "dtype": dtype.to_string() });
    line["without_cudnn"] = (!backends::cudnn::enabled()).into();
    let run = || {
        let workload = build(size);
        let parameters: usize = workload.parameters.iter().map(Tensor::numel).sum();
        (parameters, measure(&workload, dtype, size))
    };
    match device.fresh().scope(|| catch(run)) {
        Ok((parameters, (time, peak_bytes))) => {
            line["parameters"] = parameters.into();
            line["milliseconds"] = (time.as_secs_f64() * 1e3).into();
            line["peak_bytes"] = peak_bytes.into();
        }
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            line["skipped"] = "oomph ran out of memory".into();
        }
        Err(error) => panic!("{error}"),
    }
    println!("{line}");
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let device = match Device::new(&arguments.next().unwrap_or("cuda".into())) {
        Ok(device) => device,
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    };
    let size =
        if arguments.next().is_some_and(|size| size == "tiny") { Size::Tiny } else { Size::Full };

    report(&device, "MLP", mlp, DType::F32, size);
    report(&device, "TextCNN", text_cnn, DType::F32, size);
    for dtype in TYPES {
        report(&device, "ResNet-50", resnet50, dtype, size);
        report(&device, "GPT-2", gpt2, dtype, size);
        report(&device, "Llama", llama, dtype, size);
    }

    match backends::cudnn::version() {
        Some((major, minor)) => {
            eprintln!("Convolutions went to cuDNN {major}.{minor}.");
            backends::cudnn::set_enabled(false);
            report(&device, "TextCNN", text_cnn, DType::F32, size);
            for dtype in TYPES {
                report(&device, "ResNet-50", resnet50, dtype, size);
            }
        }
        None => eprintln!("Skipped cuDNN: no usable copy was found."),
    }
    ExitCode::SUCCESS
}
