//! Where a new decoder gets its weights: from a folder, or at random. Each is made in its final
//! type, and quantised before the next, so that the whole model never exists in a larger one.

use std::path::Path;

use super::config::DecoderConfig;
use crate::context;
use crate::error::fail;
use crate::nn::{Linear, Shards};
use crate::tensor::Tensor;

pub(super) struct Source<'a> {
    pub(super) config: &'a DecoderConfig,
    files: Option<(&'a Path, Shards)>,
}

/// The values of a weight that is not loaded.
#[derive(Clone, Copy)]
enum Initial {
    Random,
    Zeros,
    Ones,
}

fn cannot_load(folder: &Path, problem: &str) -> ! {
    fail!(File, "Decoder::load", "cannot use {}: {problem}", folder.display())
}

/// Books what `body` allocates to the module at this path.
pub(super) fn for_module<T>(path: &str, body: impl FnOnce() -> T) -> T {
    let name = format!("Decoder.{path}").into();
    let _module = context::set(|context| &mut context.module, Some(name));
    body()
}

impl<'a> Source<'a> {
    pub(super) fn random(config: &'a DecoderConfig) -> Self {
        Self { config, files: None }
    }

    pub(super) fn folder(config: &'a DecoderConfig, folder: &'a Path) -> Self {
        let shards = Shards::open(folder).unwrap_or_else(|problem| cannot_load(folder, &problem));
        Self { config, files: Some((folder, shards)) }
    }

    fn parameter(&self, path: &str, name: &str, shape: &[usize], initial: Initial) -> Tensor {
        let dtype = self.config.dtype;
        let tensor = for_module(path, || {
            if let Some((folder, shards)) = &self.files {
                let stored = shards.read(&format!("{path}.{name}"), shape);
                return stored
                    .unwrap_or_else(|problem| cannot_load(folder, &problem))
                    .to_dtype(dtype);
            }
            let zeros = Tensor::zeros_of(shape, dtype);
            match initial {
                Initial::Random => zeros.normal_(0.0, self.config.initial_std),
                Initial::Zeros => zeros,
                Initial::Ones => zeros.fill_(1),
            }
        });
        tensor.requires_grad_(true)
    }

    /// A weight with a row for each token.
    pub(super) fn table(&self, path: &str) -> Tensor {
        let shape = [self.config.vocabulary, self.config.width];
        self.parameter(path, "weight", &shape, Initial::Random)
    }

    pub(super) fn norm_weight(&self, path: &str, width: usize) -> Tensor {
        self.parameter(path, "weight", &[width], Initial::Ones)
    }

    pub(super) fn linear(
        &self,
        path: &str,
        inputs: usize,
        outputs: usize,
        has_bias: bool,
    ) -> Linear {
        let weight = self.parameter(path, "weight", &[outputs, inputs], Initial::Random);
        let bias = has_bias.then(|| self.parameter(path, "bias", &[outputs], Initial::Zeros));
        let layer = Linear::of(weight, bias);
        match self.config.quantization {
            Some(quantization) => for_module(path, || layer.quantized(quantization)),
            None => layer,
        }
    }
}
