//! `oomph fit` and `:fit` of a file.
//!
//! The doc comments on the options and their values are the texts of `--help`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use oomph_diagnosis::Report;
use oomph_export::{
    Cards, Error, InputSize, LanguageOptions, Loss, ModelFit, Optimizer, Options, Precision,
    Quantize, Settings, Weights,
};
use oomph_page::{Page, Side};
use oomph_pytorch::{Snapshot, recorded_runs};

use super::outcome::{Answer, Misuse};
use super::page;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file from torch.export.save, with or without weights; or a Hugging Face config.json, or its
    /// folder
    model: PathBuf,
    /// The batch size [default: that of the export's example, or 1]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// The axis of the inputs that is the batch
    #[arg(long, value_name = "AXIS", default_value = "0")]
    batch_axis: usize,
    /// Another dynamic size, such as input_ids:1=512
    #[arg(long, value_name = "INPUT:AXIS=N")]
    size: Vec<InputSize>,
    /// Run the forward pass alone, under torch.no_grad()
    #[arg(long, conflicts_with_all = ["optimizer", "loss"])]
    inference: bool,
    /// The type of torch.autocast; fp16 comes with a GradScaler
    #[arg(long, value_enum, ignore_case = true, default_value = "fp32")]
    precision: PrecisionName,
    /// The optimizer, in its foreach form
    #[arg(long, value_enum, ignore_case = true, default_value = "adam")]
    optimizer: OptimizerName,
    /// The loss on the first output [default: the model's own if it returns one,
    /// else cross-entropy]
    #[arg(long, value_enum, ignore_case = true)]
    loss: Option<LossName>,
    /// Compute the model's layers again in backward, and keep only their inputs
    #[arg(long, conflicts_with = "inference")]
    checkpoint: bool,
    /// Also write the report as one page to explore
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    language: LanguageArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a config.json")]
struct LanguageArguments {
    /// The tokens in each text [default: 2048, or the model's longest if that is less]
    #[arg(long, value_name = "N")]
    seq: Option<NonZeroUsize>,
    /// Train only LoRA adapters of this rank
    #[arg(long, value_name = "RANK")]
    lora: Option<NonZeroUsize>,
    /// The layers that get adapters, such as q_proj,v_proj [default: all linear layers]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "lora")]
    lora_targets: Vec<String>,
    /// Store the linear layers as bitsandbytes does
    #[arg(long, value_enum, ignore_case = true)]
    quantize: Option<QuantizeName>,
    /// The type of the weights [default: the one in the file]
    #[arg(long, value_enum, ignore_case = true)]
    weights: Option<WeightsName>,
    /// Continue texts in place of training, and find the longest context
    #[arg(long, conflicts_with_all = ["optimizer", "loss", "checkpoint"])]
    generate: bool,
}

/// Says whether a model fits. That it does not is an answer too, and so a success.
pub fn run(arguments: &Arguments, card: Option<&str>) -> Result<Answer> {
    if let Some(path) = &arguments.html {
        page::check(path, [&arguments.model, &arguments.model.join("config.json")])?;
    }
    let answer = match oomph_export::fit(&arguments.model, &arguments.options(card)) {
        Ok(answer) => answer,
        Err(Error::Misuse(problem)) => return Err(Misuse(problem).into()),
        Err(Error::Model(problem)) => return Err(problem),
    };
    if let Some(path) = &arguments.html {
        write_page(path, &arguments.model, &answer)?;
    }
    Ok(Answer { report: answer.render(), wants_json: arguments.json, is_success: true })
}

fn write_page(path: &Path, model: &Path, answer: &ModelFit) -> Result<()> {
    let snapshot = Snapshot::from_pickle(answer.snapshot.as_deref().unwrap_or_default())?;
    let mut runs = recorded_runs(&snapshot, None);
    for run in &mut runs {
        // A batch that does not fit has run on a card with no limit.
        run.room = answer.on_named_card().map(|card| card.available);
    }
    let title = format!("GPU memory of {}", page::name_of(model));
    page::write(path, &Page::new(title, &answer.document()).with(Side::of(&runs)))
}

impl Arguments {
    fn options(&self, card: Option<&str>) -> Options {
        let cards = match card {
            None => Cards::Overview,
            Some(name) if name.eq_ignore_ascii_case("all") => Cards::SearchAll,
            Some(name) => Cards::One(name.to_owned()),
        };
        Options {
            cards,
            batch: self.batch,
            batch_axis: self.batch_axis,
            sizes: self.size.clone(),
            settings: Settings {
                inference: self.inference,
                precision: self.precision.into(),
                optimizer: self.optimizer.into(),
                loss: self.loss.map(Loss::from),
                checkpoint: self.checkpoint,
            },
            language: LanguageOptions {
                seq: self.language.seq,
                lora: self.language.lora,
                lora_targets: self
                    .language
                    .lora_targets
                    .iter()
                    .map(|name| name.trim().into())
                    .collect(),
                quantize: self.language.quantize.map(Quantize::from),
                weights: self.language.weights.map(Weights::from),
                generate: self.language.generate,
            },
            wants_snapshot: self.html.is_some(),
        }
    }
}

#[derive(ValueEnum, Clone, Copy)]
enum PrecisionName {
    /// No autocast: the types that the model was exported with
    #[value(alias = "float32")]
    Fp32,
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(alias = "float16")]
    Fp16,
}

impl From<PrecisionName> for Precision {
    fn from(name: PrecisionName) -> Self {
        match name {
            PrecisionName::Fp32 => Self::Fp32,
            PrecisionName::Bf16 => Self::Bf16,
            PrecisionName::Fp16 => Self::Fp16,
        }
    }
}

#[derive(ValueEnum, Clone, Copy)]
enum OptimizerName {
    Sgd,
    Momentum,
    Nesterov,
    Adagrad,
    Rmsprop,
    Adam,
    Adamw,
    Adamw8bit,
}

impl From<OptimizerName> for Optimizer {
    fn from(name: OptimizerName) -> Self {
        match name {
            OptimizerName::Sgd => Self::Sgd,
            OptimizerName::Momentum => Self::Momentum,
            OptimizerName::Nesterov => Self::Nesterov,
            OptimizerName::Adagrad => Self::Adagrad,
            OptimizerName::Rmsprop => Self::Rmsprop,
            OptimizerName::Adam => Self::Adam,
            OptimizerName::Adamw8bit => Self::Adamw8bit,
            OptimizerName::Adamw => Self::Adamw,
        }
    }
}

#[derive(ValueEnum, Clone, Copy)]
enum LossName {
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

impl From<LossName> for Loss {
    fn from(name: LossName) -> Self {
        match name {
            LossName::Model => Self::Model,
            LossName::CrossEntropy => Self::CrossEntropy,
            LossName::Mse => Self::Mse,
            LossName::L1 => Self::L1,
            LossName::Bce => Self::Bce,
            LossName::Sum => Self::Sum,
        }
    }
}

#[derive(ValueEnum, Clone, Copy)]
enum QuantizeName {
    /// load_in_8bit=True
    Int8,
    /// load_in_4bit=True
    Nf4,
    /// The same with bnb_4bit_use_double_quant=True
    Nf4Double,
}

impl From<QuantizeName> for Quantize {
    fn from(name: QuantizeName) -> Self {
        match name {
            QuantizeName::Int8 => Self::Int8,
            QuantizeName::Nf4 => Self::Nf4,
            QuantizeName::Nf4Double => Self::Nf4Double,
        }
    }
}

#[derive(ValueEnum, Clone, Copy)]
enum WeightsName {
    #[value(aliases = ["float32", "f32"])]
    Fp32,
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(aliases = ["float16", "f16"])]
    Fp16,
}

impl From<WeightsName> for Weights {
    fn from(name: WeightsName) -> Self {
        match name {
            WeightsName::Fp32 => Self::Fp32,
            WeightsName::Bf16 => Self::Bf16,
            WeightsName::Fp16 => Self::Fp16,
        }
    }
}
