//! Whole training loops against the memory that PyTorch needs for them.

use oomph::prelude::*;

use super::rows;
use crate::{device_with_values, simulated, tensor_bytes, with_device};

/// A row's model, input and labels.
fn job(row: &str) -> (Box<dyn Forward>, impl FnOnce() -> (Tensor, Tensor)) {
    let sizes =
        |part: &str| part.split('x').map(|size| size.parse().ok()).collect::<Option<Vec<usize>>>();
    let shape = row.split('_').find_map(sizes).unwrap();
    let (layer, classes) = (nn::Linear::new, if row.starts_with("whale") { 4251 } else { 1000 });
    let (model, words, labels): (Box<dyn Forward>, _, _) = if row.contains("textcnn") {
        (
            Box::new(models::TextCnn::new(302, 16).merged(row.contains("merged"))),
            Some(302),
            shape[1],
        )
    } else if row.contains("gpt2") {
        let config = models::Gpt2Config::default().written_out(!row.contains("fused"));
        (Box::new(models::Gpt2::new(config)), Some(50_257), shape[0] * shape[1])
    } else if row.contains("resnet") {
        let make = if row.contains("resnet18") {
            models::ResNet::resnet18
        } else {
            models::ResNet::resnet50
        };
        (Box::new(make(classes)), None, shape[0])
    } else {
        (
            Box::new(nn::sequential![
                layer(784, 4096),
                nn::ReLU,
                layer(4096, 4096),
                nn::ReLU,
                layer(4096, 10)
            ]),
            None,
            shape[0],
        )
    };
    let input = move || {
        words.map_or_else(|| Tensor::randn(&shape), |words| Tensor::randint(0, words, &shape))
    };
    (model, move || (input(), Tensor::randint(0, 10, [labels])))
}

fn optimizer(row: &str, parameters: Vec<Tensor>) -> Box<dyn Optimizer> {
    let foreach = row.ends_with("foreach");
    if row.contains("adam") {
        return Box::new(optim::Adam::new(parameters, 1e-3).foreach(foreach));
    }
    if row.contains("adagrad") {
        return Box::new(optim::Adagrad::new(parameters, 1e-3).foreach(foreach));
    }
    let momentum = if row.contains("sgd") { 0.0 } else { 0.9 };
    let sgd = optim::SGD::new(parameters, 1e-3).momentum(momentum);
    Box::new(sgd.nesterov(row.contains("nesterov")).foreach(foreach))
}

/// The figures of a row, in the order of the columns of `training.txt`.
pub fn measure(row: &str) -> Vec<u64> {
    let (model, batch) = job(row);
    let mut figures = vec![tensor_bytes()];
    let mut optimizer = optimizer(row, model.parameters());
    let (x, y) = batch();
    figures.push(tensor_bytes());
    let mut record = || {
        figures.extend([tensor_bytes(), memory_stats().requested_bytes.all.peak]);
        reset_peak();
    };
    reset_peak();
    let (mut last_loss, mut last_output) = (None, None);
    for _ in 0..2 {
        optimizer.zero_grad_with(!row.starts_with("thread") && !row.starts_with("whale"));
        let output = last_output.insert(model.forward(&x));
        let loss = last_loss.insert(output.view([y.numel(), output.size(-1)]).cross_entropy(&y));
        last_output.take_if(|_| !row.starts_with("whale"));
        record();
        loss.backward();
        record();
        optimizer.step();
        record();
    }
    figures
}

#[test]
fn each_moment_is_within_half_a_percent_of_pytorch() {
    let (mut checked, mut exact, mut worst) = (0, 0, 0f64);
    for line in rows(include_str!("training.txt")) {
        let (row, measured) = (line[0], simulated("128GiB workspace=0", || measure(line[0])));
        for (column, expected) in line[1..].iter().enumerate() {
            let (ours, theirs) = (measured[column] as f64, expected.parse::<f64>().unwrap());
            let gap = (ours / theirs - 1.0).abs();
            assert!(gap <= 0.005, "{row}, column {column}: {ours} for {theirs}");
            (checked, exact, worst) =
                (checked + 1, exact + usize::from(gap == 0.0), worst.max(gap));
        }
    }
    println!(
        "{exact} of {checked} figures agree to the byte, and the worst gap is {:.4}%",
        100.0 * worst
    );
    assert_eq!(checked, 31 * 14);
}

#[test]
fn a_training_step_makes_the_same_requests_on_every_device() {
    let requests = || {
        Device::current().take_requests();
        measure("textcnn_12x2_adam_foreach");
        Device::current().take_requests()
    };
    let expected = simulated("t4 workspace=65536", requests);
    assert!(expected.len() > 200 && expected.contains(&65536));
    for device in ["cpu", &device_with_values()] {
        assert_eq!(
            with_device(&format!("{device} workspace=65536"), requests),
            expected,
            "{device}"
        );
    }
}
