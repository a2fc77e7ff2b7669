//! Runs one training step for each line of input, and prints its milliseconds, the bytes that the
//! allocator has reserved and the process's resident bytes. `benchmarks/steps.py` drives it.
//!
//! The arguments are a device and a model.

use std::time::Instant;

use oomph::prelude::*;

fn main() {
    let [_, device, name] = &Vec::from_iter(std::env::args())[..] else {
        panic!("name a device and a model")
    };
    set_device(device);
    let images = |batch: usize| Tensor::randn([batch, 3, 224, 224]);
    let (model, input, labels): (Box<dyn Forward>, _, _) = match name.as_str() {
        "resnet18" => (Box::new(models::ResNet::resnet18(1000)), images(16), 16),
        "resnet50" => (Box::new(models::ResNet::resnet50(1000)), images(32), 32),
        "textcnn" => {
            (Box::new(models::TextCnn::new(302, 16)), Tensor::randint(0, 302, [400, 64]), 64)
        }
        "gpt2" => {
            let config = models::Gpt2Config::default().vocabulary(8192).positions(256);
            let model = models::Gpt2::new(config.width(384).heads(6).layers(4));
            (Box::new(model), Tensor::randint(0, 8192, [4, 256]), 1024)
        }
        other => panic!("there is no model {other}"),
    };
    let (mut optimizer, labels) =
        (optim::Adam::new(model.parameters(), 1e-4), Tensor::randint(0, 16, [labels]));
    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        optimizer.zero_grad();
        let mut loss = model.forward(&input).reshape([labels.size(0) as i64, -1]);
        loss = loss.cross_entropy(&labels);
        loss.backward();
        optimizer.step();
        let time = start.elapsed().as_secs_f64() * 1e3;
        println!("{time} {} {}", memory_reserved(), host_memory().resident_bytes.unwrap_or(0));
    }
}
