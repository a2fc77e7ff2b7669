//! The loop that is simulated around a program.

use anyhow::{Result, bail, ensure};
use oomph::imported::{self, MemoryOnlyOp, at_line, refuse};
use oomph::optim::{self, GradScaler};
use oomph::{DType, Tensor, autocast, no_grad, reset_peak};

use crate::adagrad::Adagrad;
use crate::batch::Sizes;
use crate::expression::Bindings;
use crate::forward::forward;
use crate::options::{Loss, Optimizer, Precision, Settings};
use crate::program::{Program, RecordedTensor};

/// The second step is the first to start with the optimizer's state, and later ones repeat it.
pub const STEPS: usize = 2;
/// Any learning rate takes the same memory.
const LEARNING_RATE: f64 = 1e-3;
/// Any momentum above 0 takes the same memory.
const MOMENTUM: f64 = 0.9;

/// What training minimises.
#[derive(Clone, Copy)]
pub struct Objective {
    pub loss: Loss,
    /// The index, among the model's outputs, of the one that the loss is taken of.
    pub output: usize,
}

impl Objective {
    /// The `wanted` loss, or else the model's own if it returns one, or else cross-entropy.
    pub fn choose(program: &Program, wanted: Option<Loss>) -> Result<Self> {
        ensure!(
            program.weights.iter().any(|weight| weight.is_trained),
            "no parameter needs a gradient, so there is nothing to train. Give `--inference`"
        );
        let first_float_output = |is_wanted: fn(&RecordedTensor) -> bool| {
            let mut outputs = program.outputs.iter().map(|&slot| &program.tensors[slot]);
            outputs.position(|output| output.dtype.is_floating_point() && is_wanted(output))
        };
        let own_loss = first_float_output(RecordedTensor::is_scalar);
        let prediction = first_float_output(|output| !output.is_scalar());

        let default = if own_loss.is_some() { Loss::Model } else { Loss::CrossEntropy };
        let loss = wanted.unwrap_or(default);
        match (loss, own_loss, prediction) {
            (Loss::Model, Some(output), _) => Ok(Self { loss, output }),
            (Loss::Model, None, _) => bail!("the model returns no scalar that could be its loss"),
            (_, _, Some(output)) => Ok(Self { loss, output }),
            (_, _, None) => bail!("the model returns no floating-point tensor to take a loss of"),
        }
    }
}

/// A program with all that a run of it needs, but the batch.
pub struct Training<'a> {
    pub program: &'a Program,
    pub sizes: Sizes,
    pub settings: Settings,
    /// Inference has none.
    pub objective: Option<Objective>,
}

impl Training<'_> {
    /// Runs on the current device. The device's peaks are then those of the second step.
    pub fn run(&self, batch: usize) {
        let bindings = self.sizes.bind(batch).unwrap_or_else(|problem| refuse(problem.to_string()));
        at_line(None, || {
            let given = self.weights_and_inputs(&bindings);
            match self.objective {
                Some(objective) => self.train(objective, &bindings, &given),
                None => self.infer(&bindings, &given),
            }
        });
    }

    /// Allocates the tensors that the program starts with, each in its slot.
    fn weights_and_inputs(&self, bindings: &Bindings) -> Vec<Option<Tensor>> {
        let program = self.program;
        let mut given = vec![None; program.tensors.len()];
        for weight in program.weights.iter().filter(|weight| weight.tied_to.is_none()) {
            let recorded = &program.tensors[weight.slot];
            let shape = shape_of(recorded, bindings);
            let tensor = imported::weight(&program.owner(weight), &shape, recorded.dtype);
            let tensor = recorded.arrange(tensor, bindings);
            given[weight.slot] = Some(tensor.requires_grad_(weight.is_trained));
        }
        for input in &program.inputs {
            let recorded = &program.tensors[input.slot];
            let shape = shape_of(recorded, bindings);
            let tensor = MemoryOnlyOp::new("input", &shape, recorded.dtype).run(&[]);
            given[input.slot] = Some(recorded.arrange(tensor, bindings));
        }
        given
    }

    fn infer(&self, bindings: &Bindings, given: &[Option<Tensor>]) {
        for _ in 0..STEPS {
            reset_peak();
            let pass = || forward(self.program, bindings, given);
            no_grad(|| in_precision(self.settings.precision, pass));
        }
    }

    fn train(&self, objective: Objective, bindings: &Bindings, given: &[Option<Tensor>]) {
        let parameters = given.iter().flatten().filter(|tensor| tensor.requires_grad());
        let mut updater = Updater::new(&self.settings, parameters.cloned().collect());
        let recorded_output = &self.program.tensors[self.program.outputs[objective.output]];
        let criterion = make_criterion(objective.loss, recorded_output, bindings);
        let compute_loss = || {
            let outputs = forward(self.program, bindings, given);
            match &outputs[objective.output] {
                Some(output) if output.requires_grad() => criterion(output),
                _ => refuse(
                    "The output does not depend on a parameter that is trained. Give `--inference`."
                        .into(),
                ),
            }
        };

        // As in Python, the last loss lives until the next one replaces it.
        let mut last_loss = None;
        for _ in 0..STEPS {
            reset_peak();
            updater.zero_grad();
            updater.backward(last_loss.insert(in_precision(self.settings.precision, compute_loss)));
            updater.step();
        }
    }
}

pub fn in_precision<T>(precision: Precision, body: impl FnOnce() -> T) -> T {
    match precision {
        Precision::Fp32 => body(),
        Precision::Bf16 => autocast(DType::BF16, body),
        Precision::Fp16 => autocast(DType::F16, body),
    }
}

/// An optimizer, with the scaler that `fp16` needs.
pub struct Updater {
    optimizer: Box<dyn optim::Optimizer>,
    scaler: Option<GradScaler>,
}

impl Updater {
    pub fn new(settings: &Settings, parameters: Vec<Tensor>) -> Self {
        Self {
            optimizer: make_optimizer(settings.optimizer, parameters),
            scaler: (settings.precision == Precision::Fp16).then(GradScaler::new),
        }
    }

    pub fn zero_grad(&mut self) {
        self.optimizer.zero_grad();
    }

    pub fn backward(&mut self, loss: &Tensor) {
        match &mut self.scaler {
            Some(scaler) => scaler.scale(loss).backward(),
            None => loss.backward(),
        }
    }

    pub fn step(&mut self) {
        if let Some(scaler) = &mut self.scaler {
            scaler.step(&mut *self.optimizer);
            scaler.update();
        } else {
            self.optimizer.step();
        }
    }
}

fn shape_of(recorded: &RecordedTensor, bindings: &Bindings) -> Vec<usize> {
    let shape = recorded.shape(bindings);
    shape.unwrap_or_else(|problem| refuse(format!("The model cannot run: {problem}.")))
}

fn make_optimizer(kind: Optimizer, parameters: Vec<Tensor>) -> Box<dyn optim::Optimizer> {
    let sgd = |parameters| optim::SGD::new(parameters, LEARNING_RATE);
    match kind {
        Optimizer::Sgd => Box::new(sgd(parameters)),
        Optimizer::Momentum => Box::new(sgd(parameters).momentum(MOMENTUM)),
        Optimizer::Nesterov => Box::new(sgd(parameters).momentum(MOMENTUM).nesterov(true)),
        Optimizer::Adagrad => Box::new(Adagrad::new(parameters, LEARNING_RATE)),
        Optimizer::Rmsprop => Box::new(optim::RMSprop::new(parameters, LEARNING_RATE)),
        Optimizer::Adam => Box::new(optim::Adam::new(parameters, LEARNING_RATE)),
        Optimizer::Adamw8bit => Box::new(optim::AdamW8bit::new(parameters, LEARNING_RATE)),
        Optimizer::Adamw => Box::new(optim::AdamW::new(parameters, LEARNING_RATE)),
    }
}

/// A function from the model's output to the loss.
type Criterion = Box<dyn Fn(&Tensor) -> Tensor>;

/// The criterion for a loss. It allocates its target now, and keeps it.
fn make_criterion(loss: Loss, output: &RecordedTensor, bindings: &Bindings) -> Criterion {
    let shape = shape_of(output, bindings);
    let against_target = |loss: fn(&Tensor, &Tensor) -> Tensor| {
        let target = MemoryOnlyOp::new("target", &shape, output.dtype).run(&[]);
        Box::new(move |output: &Tensor| loss(output, &target))
    };
    match loss {
        Loss::Model => Box::new(Tensor::clone),
        Loss::Sum => Box::new(Tensor::sum),
        Loss::Mse => against_target(Tensor::mse_loss),
        Loss::L1 => against_target(Tensor::l1_loss),
        Loss::Bce => against_target(Tensor::binary_cross_entropy_with_logits),
        Loss::CrossEntropy => {
            // The last axis has the classes, unless it is the only one.
            let rows = &shape[..(shape.len() - 1).max(1)];
            let labels = MemoryOnlyOp::new("labels", rows, DType::I64).run(&[]).flatten(0);
            Box::new(move |output| {
                output.reshape([labels.size(0) as isize, -1]).cross_entropy(&labels)
            })
        }
    }
}
