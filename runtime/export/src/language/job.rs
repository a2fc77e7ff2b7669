//! What a program does with a language model in transformers and peft.

use oomph::imported::{HalfPrecision, ModelChange, ModelTask, at_line, model_changes};
use oomph::models::{Decoder, DecoderConfig, GenerateOptions};
use oomph::nn::{Forward, Lora, Module, Quantization};
use oomph::{DType, Tensor, no_grad, reset_peak};

use crate::options::{Optimizer, Settings};
use crate::training::{STEPS, Updater, in_precision};

/// The first comes from reading the prompt, and the second from a step with the whole cache.
const NEW_TOKENS: usize = 2;

#[derive(Clone)]
pub struct ModelJob {
    pub config: DecoderConfig,
    pub task: ModelTask,
    pub settings: Settings,
    pub batch: usize,
    pub seq: usize,
    /// The rank of LoRA's adapters, if it has any.
    pub rank: Option<usize>,
    /// The layers that get them, or none for all.
    pub targets: Vec<String>,
}

impl ModelJob {
    /// Runs on the current device, with `size` as the context in generation and else as the batch.
    pub fn run(&self, size: usize) {
        let mut job = self.clone();
        for change in model_changes() {
            job.make(change);
        }
        at_line(None, || match job.task {
            ModelTask::Training => job.train(size),
            ModelTask::Inference => job.infer(size),
            ModelTask::Generation => job.generate(size),
        });
    }

    fn make(&mut self, change: ModelChange) {
        let dtype_of = |half| if half == HalfPrecision::BF16 { DType::BF16 } else { DType::F16 };
        match change {
            ModelChange::Checkpointing => self.settings.checkpoint = true,
            ModelChange::HalfWeights(half) => self.config.dtype = dtype_of(half),
            ModelChange::EightBitOptimizer => self.settings.optimizer = Optimizer::Adamw8bit,
            ModelChange::Lora { rank } => self.rank = Some(rank),
            ModelChange::FourBitWeights { half, added_lora, .. } => {
                self.config.dtype = dtype_of(half);
                self.config.quantization = Some(Quantization::Nf4);
                self.rank = self.rank.or(added_lora);
            }
        }
    }

    pub fn model(&self) -> Decoder {
        let mut model = Decoder::new(&self.config).checkpointing(self.settings.checkpoint);
        if self.task == ModelTask::Training && self.config.quantization.is_some() {
            model = model.prepare_for_kbit_training();
        }
        if let Some(rank) = self.rank {
            model = model.with_lora(&Lora::new(rank).targets(&self.targets));
        }
        if self.task != ModelTask::Training {
            model.eval();
        }
        model
    }

    /// As a `Trainer` does, it frees the graph and the gradients at the end of each step.
    fn train(&self, batch: usize) {
        let model = self.model();
        let ids = Tensor::zeros_of([batch, self.seq], DType::I64);
        let mut trained = model.parameters();
        trained.retain(Tensor::requires_grad);
        let mut updater = Updater::new(&self.settings, trained);
        for _ in 0..STEPS {
            reset_peak();
            let loss = in_precision(self.settings.precision, || model.loss(&ids, &ids));
            updater.backward(&loss);
            drop(loss);
            updater.step();
            updater.zero_grad();
        }
    }

    fn infer(&self, batch: usize) {
        let model = self.model();
        let ids = Tensor::zeros_of([batch, self.seq], DType::I64);
        for _ in 0..STEPS {
            reset_peak();
            no_grad(|| in_precision(self.settings.precision, || model.forward(&ids)));
        }
    }

    /// A context needs the most memory when all of it is the prompt.
    fn generate(&self, seq: usize) {
        let model = self.model();
        let prompts = Tensor::zeros_of([self.batch, seq], DType::I64);
        reset_peak();
        let options = GenerateOptions::new(NEW_TOKENS);
        in_precision(self.settings.precision, || model.generate(&prompts, options));
    }
}
