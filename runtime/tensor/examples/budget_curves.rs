//! Times training steps under budgets and under checkpoints. `benchmarks/budgets.py` drives it.
//!
//! The arguments are a device and a model. Each line of output is one variant, as JSON. A variant
//! and the plain step have a device each and take turns, so that a busy moment hits both alike.

use std::time::Instant;

use oomph::models::{Gpt2, Gpt2Config, ResNet};
use oomph::prelude::*;
use serde_json::json;

const ROUNDS: usize = 3;
/// The budgets leave room for these shares of the activations at the plain step's peak.
const SHARES_OF_ACTIVATIONS: [f64; 3] = [0.75, 0.5, 0.35];

struct Training {
    device: Device,
    model: Box<dyn Forward>,
    optimizer: optim::SGD,
    input: Tensor,
    labels: Tensor,
}

impl Training {
    /// With a checkpoint around each run of so many blocks, or with none for 0.
    fn new(device: &str, model: &str, checkpoint_every: usize) -> Self {
        let device = Device::new(device).unwrap();
        device.clone().scope(|| {
            let (model, input, labels): (Box<dyn Forward>, _, _) = match model {
                "resnet50" => {
                    let mut model = ResNet::resnet50(1000);
                    let ResNet { layer1, layer2, layer3, layer4, .. } = &mut model;
                    for stage in [layer1, layer2, layer3, layer4] {
                        *stage = std::mem::take(stage).checkpoint_every(checkpoint_every);
                    }
                    (Box::new(model), Tensor::randn([16, 3, 224, 224]), 16)
                }
                "gpt2" => {
                    let config = Gpt2Config::default().checkpoint_every(checkpoint_every);
                    (Box::new(Gpt2::new(config)), Tensor::randint(0, 50_257, [2, 512]), 2 * 512)
                }
                other => panic!("there is no model {other}"),
            };
            let optimizer = optim::SGD::new(model.parameters(), 1e-4).foreach(false);
            Self { device, model, optimizer, input, labels: Tensor::randint(0, 1000, [labels]) }
        })
    }

    /// Takes a step, and returns its milliseconds. The gradients stay, as in accumulation, so that
    /// the peak is that of the activations.
    fn step(&mut self, budget_bytes: Option<u64>) -> f64 {
        let Self { device, model, optimizer, input, labels } = self;
        let mut step = || {
            optimizer.zero_grad_with(false);
            let loss =
                model.forward(input).reshape([labels.numel() as i64, -1]).cross_entropy(labels);
            loss.backward();
            optimizer.step();
        };
        let start = Instant::now();
        device.scope(|| match budget_bytes {
            Some(bytes) => budget(bytes, step),
            None => step(),
        });
        device.synchronize();
        start.elapsed().as_secs_f64() * 1e3
    }

    /// Prints the median step beside that of `plain`.
    fn race(mut self, plain: &mut Self, name: &str, budget_bytes: Option<u64>) -> u64 {
        self.step(budget_bytes);
        let mut rounds =
            Vec::from_iter((0..ROUNDS).map(|_| (self.step(budget_bytes), plain.step(None))));
        rounds.sort_by(|(a, a_plain), (b, b_plain)| (a / a_plain).total_cmp(&(b / b_plain)));
        let (milliseconds, plain_milliseconds) = rounds[ROUNDS / 2];
        let reserved = self.device.scope(max_memory_reserved);
        let figures = json!({
            "name": name,
            "milliseconds": milliseconds,
            "plain_milliseconds": plain_milliseconds,
            "reserved": reserved,
            "plain_reserved": plain.device.scope(max_memory_reserved),
            "extra_compute": budget_bytes.map(|_| self.device.scope(budget_report).extra_compute),
        });
        println!("{figures}");
        reserved
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [device, model] = &arguments[..] else { panic!("name a device and a model") };
    let mut plain = Training::new(device, model, 0);
    plain.step(None);
    plain.step(None);
    let peak = plain.device.scope(peak);
    let allocated: u64 = peak.alive.roles.values().sum();
    let activations = peak.alive.bytes_of(Role::Activation) as f64;

    for share in SHARES_OF_ACTIVATIONS {
        let bytes = allocated - ((1.0 - share) * activations) as u64;
        let name = format!("a budget for {:.0}% of the activations", 100.0 * share);
        Training::new(device, model, 0).race(&mut plain, &name, Some(bytes));
    }
    for every in [1, 2] {
        let name = format!("checkpoint_every({every})");
        let reserved = Training::new(device, model, every).race(&mut plain, &name, None);
        let name = format!("a budget of what {name} reserves");
        Training::new(device, model, 0).race(&mut plain, &name, Some(reserved));
    }
}
