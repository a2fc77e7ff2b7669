//! The loop that is simulated: two steps, since the second starts with the optimizer's state.

use clap::ValueEnum;
use oomph::imported::{self, MemoryOnlyOp, at_line, refuse};
use oomph::optim::{self, GradScaler};
use oomph::{DType, Tensor, autocast, no_grad, reset_peak};
use serde::Serialize;

use super::batch::Sizes;
use super::expression::Bindings;
use super::forward::forward;
use super::program::{Program, Recorded};

const LEARNING_RATE: f64 = 1e-3;

#[derive(clap::Args, Clone, Copy, Serialize)]
pub struct Settings {
    /// Run the forward pass alone, under torch.no_grad()
    #[arg(long, conflicts_with_all = ["optimizer", "loss"])]
    pub inference: bool,
    /// The type of torch.autocast; fp16 comes with a GradScaler
    #[arg(long, value_enum, ignore_case = true, default_value = "fp32")]
    pub precision: Precision,
    /// The optimizer, in its foreach form
    #[arg(long, value_enum, ignore_case = true, default_value = "adam")]
    pub optimizer: Optimizer,
    /// The loss on the first output [default: the model's own if it returns one, else cross-entropy]
    #[arg(long, value_enum, ignore_case = true)]
    pub loss: Option<Loss>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// No autocast: the types that the model was exported with
    #[value(alias = "float32")]
    Fp32,
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(alias = "float16")]
    Fp16,
}

#[derive(ValueEnum, Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    Sgd,
    Momentum,
    Nesterov,
    Adagrad,
    Rmsprop,
    Adam,
    Adamw,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    /// The first scalar that the model returns
    Model,
    /// Over the last axis, against one label for each row
    #[value(alias = "cross_entropy")]
    CrossEntropy,
    Mse,
    L1,
    /// Binary cross-entropy with logits
    Bce,
    /// The output's sum, which needs no target
    Sum,
}

impl Optimizer {
    fn of(self, parameters: Vec<Tensor>) -> Box<dyn optim::Optimizer> {
        let sgd = |parameters| optim::SGD::new(parameters, LEARNING_RATE);
        match self {
            Self::Sgd => Box::new(sgd(parameters)),
            Self::Momentum => Box::new(sgd(parameters).momentum(0.9)),
            Self::Nesterov => Box::new(sgd(parameters).momentum(0.9).nesterov(true)),
            Self::Adagrad => Box::new(optim::Adagrad::new(parameters, LEARNING_RATE)),
            Self::Rmsprop => Box::new(optim::RMSprop::new(parameters, LEARNING_RATE)),
            Self::Adam => Box::new(optim::Adam::new(parameters, LEARNING_RATE)),
            Self::Adamw => Box::new(optim::AdamW::new(parameters, LEARNING_RATE)),
        }
    }
}

/// A program with all that a run of it needs, but the batch.
pub struct Training<'a> {
    pub program: &'a Program,
    pub sizes: Sizes,
    pub settings: Settings,
    /// The loss, and the position of the output that it takes. Inference has none.
    pub loss: Option<(Loss, usize)>,
}

/// The loss that is meant, and the output that it takes.
pub fn choose_loss(program: &Program, wanted: Option<Loss>) -> anyhow::Result<(Loss, usize)> {
    let first = |is_scalar: bool| {
        let mut outputs = program.outputs.iter().map(|&slot| &program.tensors[slot]);
        outputs.position(|it| it.dtype.is_floating_point() && it.sizes.is_empty() == is_scalar)
    };
    let loss =
        wanted.unwrap_or(if first(true).is_some() { Loss::Model } else { Loss::CrossEntropy });
    match first(loss == Loss::Model) {
        _ if !program.weights.iter().any(|weight| weight.is_trained) => {
            anyhow::bail!(
                "no parameter needs a gradient, so there is nothing to train. Give `--inference`"
            )
        }
        Some(output) => Ok((loss, output)),
        None if loss == Loss::Model => {
            anyhow::bail!("the model returns no scalar that could be its loss")
        }
        None => anyhow::bail!("the model returns no floating-point tensor to take a loss of"),
    }
}

fn shape_of(recorded: &Recorded, bindings: &Bindings) -> Vec<usize> {
    recorded
        .shape(bindings)
        .unwrap_or_else(|problem| refuse(format!("The model cannot run: {problem}.")))
}

impl Training<'_> {
    /// Runs on the current device. The device's peaks are then those of the second step.
    pub fn run(&self, batch: usize) {
        let bindings = self.sizes.bind(batch).unwrap_or_else(|problem| refuse(problem.to_string()));
        at_line(None, || {
            let given = self.weights_and_inputs(&bindings);
            match self.loss {
                Some(loss) => self.train(loss, &bindings, &given),
                None => (0..2).for_each(|_| {
                    reset_peak();
                    no_grad(|| self.in_precision(|| forward(self.program, &bindings, &given)));
                }),
            }
        });
    }

    fn weights_and_inputs(&self, bindings: &Bindings) -> Vec<Option<Tensor>> {
        let program = self.program;
        let mut given = vec![None; program.tensors.len()];
        for weight in program.weights.iter().filter(|weight| weight.tied_to.is_none()) {
            let recorded = &program.tensors[weight.slot];
            let tensor = imported::weight(
                &program.owner(weight),
                &shape_of(recorded, bindings),
                recorded.dtype,
            );
            given[weight.slot] =
                Some(recorded.arrange(tensor, bindings).requires_grad_(weight.is_trained));
        }
        for input in &program.inputs {
            let recorded = &program.tensors[input.slot];
            let tensor =
                MemoryOnlyOp::new("input", &shape_of(recorded, bindings), recorded.dtype).run(&[]);
            given[input.slot] = Some(recorded.arrange(tensor, bindings));
        }
        given
    }

    fn in_precision<T>(&self, body: impl FnOnce() -> T) -> T {
        match self.settings.precision {
            Precision::Fp32 => body(),
            Precision::Bf16 => autocast(DType::BF16, body),
            Precision::Fp16 => autocast(DType::F16, body),
        }
    }

    fn train(&self, (loss, output): (Loss, usize), bindings: &Bindings, given: &[Option<Tensor>]) {
        let parameters = given.iter().flatten().filter(|tensor| tensor.requires_grad());
        let mut optimizer = self.settings.optimizer.of(parameters.cloned().collect());
        let mut scaler = (self.settings.precision == Precision::Fp16).then(GradScaler::new);
        let criterion =
            criterion(loss, &self.program.tensors[self.program.outputs[output]], bindings);
        // As in Python, the last loss lives until the next one replaces it.
        let mut last_loss = None;
        for _ in 0..2 {
            reset_peak();
            optimizer.zero_grad();
            let loss = last_loss.insert(self.in_precision(|| {
                let outputs = forward(self.program, bindings, given);
                match outputs[output].as_ref().filter(|output| output.requires_grad()) {
                    Some(output) => criterion(output),
                    None => refuse("The output does not depend on a parameter that is trained. Give `--inference`.".into()),
                }
            }));
            if let Some(scaler) = &mut scaler {
                scaler.scale(loss).backward();
                scaler.step(&mut *optimizer);
                scaler.update();
            } else {
                loss.backward();
                optimizer.step();
            }
        }
    }
}

/// The loss of an output, against a target that lives throughout.
fn criterion(loss: Loss, output: &Recorded, bindings: &Bindings) -> Box<dyn Fn(&Tensor) -> Tensor> {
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
            let leading = &shape[..(shape.len() - 1).max(1)];
            let labels = MemoryOnlyOp::new("labels", leading, DType::I64).run(&[]).flatten(0);
            Box::new(move |output| {
                output.reshape([labels.size(0) as isize, -1]).cross_entropy(&labels)
            })
        }
    }
}
