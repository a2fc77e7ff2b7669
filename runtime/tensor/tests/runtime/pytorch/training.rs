//! Whole training loops against the memory that PyTorch needs for them.
//!
//! `tests/pytorch/make_training.py` wrote `training.txt`. A row's name, such as
//! `resnet18_8x3x224x224_adam_foreach`, has the model, the input's shape, the optimizer and its
//! form.

use oomph::models::{Gpt2, Gpt2Config, ResNet, TextCnn};
use oomph::prelude::*;

use super::recorded::{rows, shape_from};
use crate::{device_with_values, simulated, tensor_bytes, with_device};

const TEXT_CNN_WORDS: usize = 302;
const GPT2_WORDS: usize = 50_257;
const WHALE_CLASSES: usize = 4251;
const LEARNING_RATE: f64 = 1e-3;

/// The parts of a row's name.
struct Loop<'a> {
    model: &'a str,
    shape: Vec<usize>,
    optimizer: &'a str,
    is_foreach: bool,
}

struct Batch {
    input: Tensor,
    labels: Tensor,
}

impl<'a> Loop<'a> {
    fn named(name: &'a str) -> Self {
        let parts_from_the_end: Vec<&str> = name.rsplitn(4, '_').collect();
        let [form, optimizer, shape, model] = parts_from_the_end[..] else {
            panic!("{name} does not have four parts")
        };
        Self { model, shape: shape_from(shape).unwrap(), optimizer, is_foreach: form == "foreach" }
    }

    fn model(&self) -> Box<dyn Forward> {
        match self.model {
            "mlp" => Box::new(nn::sequential![
                nn::Linear::new(784, 4096),
                nn::ReLU,
                nn::Linear::new(4096, 4096),
                nn::ReLU,
                nn::Linear::new(4096, 10)
            ]),
            "textcnn" | "thread_textcnn" => Box::new(TextCnn::new(TEXT_CNN_WORDS, 16)),
            "textcnn_merged" => Box::new(TextCnn::new(TEXT_CNN_WORDS, 16).merged(true)),
            "resnet18" => Box::new(ResNet::resnet18(1000)),
            "resnet50" => Box::new(ResNet::resnet50(1000)),
            "whale_resnet50" => Box::new(ResNet::resnet50(WHALE_CLASSES)),
            "gpt2" => Box::new(Gpt2::new(Gpt2Config::default().written_out(true))),
            "gpt2_fused" => Box::new(Gpt2::new(Gpt2Config::default())),
            other => panic!("there is no model {other}"),
        }
    }

    fn optimizer(&self, parameters: Vec<Tensor>) -> Box<dyn Optimizer> {
        let foreach = self.is_foreach;
        let sgd = |parameters| optim::SGD::new(parameters, LEARNING_RATE).foreach(foreach);
        match self.optimizer {
            "sgd" => Box::new(sgd(parameters)),
            "momentum" => Box::new(sgd(parameters).momentum(0.9)),
            "nesterov" => Box::new(sgd(parameters).momentum(0.9).nesterov(true)),
            "adagrad" => Box::new(optim::Adagrad::new(parameters, LEARNING_RATE).foreach(foreach)),
            "adam" => Box::new(optim::Adam::new(parameters, LEARNING_RATE).foreach(foreach)),
            other => panic!("there is no optimizer {other}"),
        }
    }

    fn batch(&self) -> Batch {
        let shape = &self.shape;
        let ids = |words: usize| Tensor::randint(0, words as i64, shape);
        let labels = |count: usize| Tensor::randint(0, 10, [count]);
        if self.model.contains("textcnn") {
            Batch { input: ids(TEXT_CNN_WORDS), labels: labels(shape[1]) }
        } else if self.model.starts_with("gpt2") {
            Batch { input: ids(GPT2_WORDS), labels: labels(shape[0] * shape[1]) }
        } else {
            Batch { input: Tensor::randn(shape), labels: labels(shape[0]) }
        }
    }

    /// The forum threads are from before `zero_grad` freed gradients.
    fn keeps_gradients(&self) -> bool {
        matches!(self.model, "thread_textcnn" | "whale_resnet50")
    }

    fn keeps_output(&self) -> bool {
        self.model == "whale_resnet50"
    }
}

/// The live bytes, and their peak since the last reading.
fn reading() -> [u64; 2] {
    let figures = [tensor_bytes(), memory_stats().requested_bytes.all.peak];
    reset_peak();
    figures
}

/// Runs the loop of this name, and returns its figures in the order of the table's columns.
pub fn measure(name: &str) -> Vec<u64> {
    let training = Loop::named(name);
    let model = training.model();
    let mut figures = vec![tensor_bytes()];

    let mut optimizer = training.optimizer(model.parameters());
    let Batch { input, labels } = training.batch();
    figures.push(tensor_bytes());
    reset_peak();

    // As in Python, these variables keep their values until the next step has new ones.
    let mut last_output = None;
    let mut last_loss = None;
    for _ in 0..2 {
        optimizer.zero_grad_with(!training.keeps_gradients());
        let output = last_output.insert(model.forward(&input));
        let loss = output.view([labels.numel(), output.size(-1)]).cross_entropy(&labels);
        let loss = last_loss.insert(loss);
        if !training.keeps_output() {
            last_output = None;
        }
        figures.extend(reading());

        loss.backward();
        figures.extend(reading());

        optimizer.step();
        figures.extend(reading());
    }
    figures
}

#[test]
fn each_moment_is_pytorchs_to_the_byte() {
    let rows = rows(include_str!("training.txt"));
    assert_eq!(rows.len(), 31);
    for row in rows {
        let ours = simulated("128GiB workspace=0", || measure(row.name));
        let theirs: Vec<u64> = row.columns.iter().map(|figure| figure.parse().unwrap()).collect();
        assert_eq!(ours, theirs, "{}", row.name);
    }
}

#[test]
fn a_training_step_makes_the_same_requests_on_every_device() {
    const WORKSPACE: i64 = 65536;
    let requests = || {
        Device::current().take_requests();
        measure("textcnn_12x2_adam_foreach");
        Device::current().take_requests()
    };

    let expected = simulated(&format!("t4 workspace={WORKSPACE}"), requests);
    assert!(expected.len() > 200 && expected.contains(&WORKSPACE));
    for device in ["cpu", &device_with_values()] {
        let found = with_device(&format!("{device} workspace={WORKSPACE}"), requests);
        assert_eq!(found, expected, "{device}");
    }
}
