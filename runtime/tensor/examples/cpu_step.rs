//! Runs one training step for each line of input, and prints its milliseconds, the bytes that the
//! allocator has reserved and the process's resident bytes. `benchmarks/steps.py` drives it.
//!
//! The arguments are a device, a model, and the form of Adam: `single-tensor` or `foreach`.

use std::time::Instant;

use oomph::models::{Gpt2, Gpt2Config, ResNet, TextCnn};
use oomph::prelude::*;

struct Workload {
    model: Box<dyn Forward>,
    input: Tensor,
    labels: usize,
}

impl Workload {
    fn named(name: &str) -> Self {
        match name {
            "resnet18" => Self::on_images(ResNet::resnet18(1000), 16),
            "resnet50" => Self::on_images(ResNet::resnet50(1000), 32),
            "textcnn" => Self {
                model: Box::new(TextCnn::new(302, 16)),
                input: Tensor::randint(0, 302, [400, 64]),
                labels: 64,
            },
            "gpt2" => {
                let config = Gpt2Config::default().vocabulary(8192).positions(256);
                Self {
                    model: Box::new(Gpt2::new(config.width(384).heads(6).layers(4))),
                    input: Tensor::randint(0, 8192, [4, 256]),
                    labels: 4 * 256,
                }
            }
            other => panic!("there is no model {other}"),
        }
    }

    fn on_images(model: ResNet, batch: usize) -> Self {
        Self { model: Box::new(model), input: Tensor::randn([batch, 3, 224, 224]), labels: batch }
    }

    /// The scores are gone when this returns, as they are in the peers.
    fn loss(&self, labels: &Tensor) -> Tensor {
        self.model.forward(&self.input).reshape([self.labels as i64, -1]).cross_entropy(labels)
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [device, model, form] = &arguments[..] else {
        panic!("name a device, a model and a form of Adam")
    };
    let is_foreach = match form.as_str() {
        "foreach" => true,
        "single-tensor" => false,
        other => panic!("Adam has no form {other}"),
    };

    set_device(device);
    let workload = Workload::named(model);
    let mut optimizer = optim::Adam::new(workload.model.parameters(), 1e-4).foreach(is_foreach);
    let labels = Tensor::randint(0, 16, [workload.labels]);

    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        optimizer.zero_grad();
        workload.loss(&labels).backward();
        optimizer.step();

        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        let resident = host_memory().resident_bytes.unwrap_or(0);
        println!("{milliseconds} {} {resident}", memory_reserved());
    }
}
