//! What rustdoc cannot list: uses of the macros of release 0.1.0, and a user's implementations of
//! its traits. Each implementation has only the methods that this release required.

use oomph::data::Collate;
use oomph::nn::{Mode, Visitor};
use oomph::prelude::*;
use oomph::report::{Document, Report, Table};
use oomph::{Holds, Tracer};

fn on_the_cpu(test: impl FnOnce()) {
    Device::new("cpu").unwrap().scope(test);
}

fn names_of(model: &impl Module) -> Vec<String> {
    model.named_parameters().into_iter().map(|(name, _)| name).collect()
}

struct Scale {
    factor: Tensor,
    mode: Mode,
}

impl Scale {
    fn new() -> Self {
        Self { factor: Tensor::ones([2]).requires_grad_(true), mode: Mode::default() }
    }
}

impl Module for Scale {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.part("factor", &self.factor);
        visitor.part("", &self.mode);
    }
}

impl Forward for Scale {
    fn compute(&self, input: &Tensor) -> Tensor {
        input * &self.factor
    }
}

impl Forward<[Tensor], Vec<Tensor>> for Scale {
    fn compute(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        inputs.iter().map(|input| input * &self.factor).collect()
    }
}

#[test]
fn a_module_needs_only_visit_and_compute() {
    on_the_cpu(|| {
        let scale = Scale::new();
        assert_eq!(names_of(&scale), ["factor"]);

        let inputs = [Tensor::ones([2]), Tensor::zeros([2])];
        let single: Tensor = scale.forward(&inputs[0]);
        let several: Vec<Tensor> = scale.forward(&inputs[..]);
        assert_eq!(single.to_vec::<f32>(), [1.0, 1.0]);
        assert_eq!(several.len(), 2);

        scale.eval();
        assert!(!scale.mode.is_training());
    });
}

#[derive(Module)]
struct Derived {
    #[module(name = "fc")]
    layers: nn::Sequential,
    #[module(skip)]
    teacher: nn::Linear,
    label: String,
}

#[test]
fn a_derived_module_takes_its_attributes() {
    on_the_cpu(|| {
        let model = Derived {
            layers: nn::sequential![Scale::new(), nn::ReLU,],
            teacher: nn::Linear::new(2, 2),
            label: "student".into(),
        };
        assert_eq!(names_of(&model), ["fc.0.factor"]);
    });
}

struct Descent {
    parameters: Vec<Tensor>,
    lr: f64,
}

impl Optimizer for Descent {
    fn params(&self) -> &[Tensor] {
        &self.parameters
    }

    fn step(&mut self) {
        for parameter in &self.parameters {
            let gradient = parameter.grad().unwrap();
            no_grad(|| parameter.sub_(gradient * self.lr));
        }
    }

    fn lr(&self) -> f64 {
        self.lr
    }

    fn set_lr(&mut self, lr: f64) {
        self.lr = lr;
    }
}

#[test]
fn an_optimizer_needs_only_its_parameters_a_step_and_a_rate() {
    on_the_cpu(|| {
        let weight = Tensor::ones([2]).requires_grad_(true);
        let mut optimizer: Box<dyn Optimizer> =
            Box::new(Descent { parameters: vec![weight.clone()], lr: 1.0 });
        optimizer.set_lr(0.25);

        weight.sum().backward();
        optimizer.step();
        assert_eq!(weight.to_vec::<f32>(), [0.75, 0.75]);

        optimizer.zero_grad();
        assert!(weight.grad().is_none());
    });
}

struct Squares;

struct Square(i64);

impl Dataset for Squares {
    type Item = Square;

    fn len(&self) -> usize {
        3
    }

    fn sample(&self, index: usize) -> Square {
        Square((index * index) as i64)
    }
}

impl Collate for Square {
    type Batch = Vec<i64>;

    fn collate(samples: Vec<Self>) -> Vec<i64> {
        samples.into_iter().map(|Square(value)| value).collect()
    }
}

#[test]
fn a_loader_takes_a_users_data_set_and_samples() {
    let batches: Vec<Vec<i64>> = data::DataLoader::new(Squares, 2).iter().collect();
    assert_eq!(batches, [vec![0, 1], vec![4]]);
}

struct Cache {
    keys: Tensor,
}

impl Holds for Cache {
    fn show_holdings(&self, tracer: &mut Tracer) {
        tracer.part("keys", &self.keys);
        tracer.heap(64);
    }
}

#[derive(Holds)]
enum Slot<T> {
    Filled(T),
}

#[test]
fn who_sees_through_a_users_holds_and_a_derived_one() {
    Device::new("sim t4").unwrap().scope(|| {
        let cache = Cache { keys: Tensor::zeros([1024, 1024]) };
        let slot = Slot::Filled(Cache { keys: Tensor::zeros([512, 1024]) });
        let holders = who!(cache, slot).holders;
        let freed: Vec<u64> = holders.iter().map(|holder| holder.freed_if_dropped).collect();
        assert_eq!(freed, [4 * MIB, 2 * MIB]);
    });
}

#[derive(serde::Serialize)]
struct Score {
    correct: u32,
}

impl Report for Score {
    fn document(&self) -> Document {
        let mut table = Table::new(&["correct"]);
        table.row([self.correct.to_string()]);
        Document::new("The model learns.").table(table)
    }
}

#[test]
fn a_report_needs_only_a_document() {
    let rendered = Score { correct: 7 }.render();
    assert!(rendered.text.starts_with("The model learns."));
    assert!(rendered.html.contains("<table>"));
    assert_eq!(rendered.json, r#"{"correct":7}"#);
}

/// Only the prelude of cells has these two.
#[cfg(feature = "cells")]
const _: () = {
    let _: fn(&str) -> String = input;
    let _: fn() -> serde_json::Value = last_report;
};
