//! Times training steps, and prints each model's name and milliseconds. `tests/gpu/step_time.py`
//! does the same in PyTorch. Both use foreach Adam, which is PyTorch's default on a GPU.
//!
//! The arguments are a device and, for a quick trial of the program itself, `tiny`.

use std::time::{Duration, Instant};

use oomph::prelude::*;

const ROUNDS: usize = 5;

struct Sizes {
    width: usize,
    batch: usize,
    tokens: usize,
    steps_per_round: u32,
}

const FULL: Sizes = Sizes { width: 4096, batch: 64, tokens: 400, steps_per_round: 20 };
const TINY: Sizes = Sizes { width: 8, batch: 1, tokens: 4, steps_per_round: 1 };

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

/// Prints the time of a step in the median round.
fn time(name: &str, model: &dyn Forward, input: &Tensor, steps: u32) {
    let mut optimizer = optim::Adam::new(model.parameters(), 1e-3).foreach(true);
    let labels = Tensor::randint(0, 10, [input.size(0)]);
    let mut run_round = || {
        let start = Instant::now();
        for _ in 0..steps {
            optimizer.zero_grad();
            let loss = model.forward(input).cross_entropy(&labels);
            loss.backward();
            optimizer.step();
        }
        input.device().synchronize();
        start.elapsed() / steps
    };

    let _warm_up = run_round();
    let mut rounds: Vec<Duration> = (0..ROUNDS).map(|_| run_round()).collect();
    rounds.sort();
    println!("{name} {:.3}", rounds[ROUNDS / 2].as_secs_f64() * 1e3);
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    set_device(&arguments.next().unwrap_or("cuda".into()));
    let is_tiny = arguments.next().is_some_and(|size| size == "tiny");
    let Sizes { width, batch, tokens, steps_per_round } = if is_tiny { TINY } else { FULL };

    let mlp = nn::sequential![
        nn::Linear::new(784, width),
        nn::ReLU,
        nn::Linear::new(width, width),
        nn::ReLU,
        nn::Linear::new(width, 10)
    ];
    time("mlp", &mlp, &Tensor::randn([batch, 784]), steps_per_round);

    let text_cnn = TextCnn {
        embedding: nn::Embedding::new(302, 300),
        filters: [2, 3, 4].map(|height| nn::Conv2d::new(1, 100, [height, 300])),
        head: nn::sequential![nn::Dropout::new(0.2), nn::Linear::new(300, 16)],
    };
    time("textcnn", &text_cnn, &Tensor::randint(0, 302, [batch, tokens]), steps_per_round);
}
