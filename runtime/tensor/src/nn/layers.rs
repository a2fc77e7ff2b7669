//! Linear and embedding layers. Their parameters start as PyTorch's do.

use oomph_kernels::Distribution;
use oomph_macros::Holds;

use super::lora::{Adapter, Lora};
use super::quantization::{QuantState, Quantization};
use super::{Forward, Module};
use crate::context;
use crate::error::fail;
use crate::tensor::Tensor;

/// PyTorch's default for a layer in which each output sums `fan_in` inputs: uniform within
/// `1 / sqrt(fan_in)` of 0.
pub(super) fn default_distribution(fan_in: f64) -> Distribution {
    let bound = if fan_in == 0.0 { 0.0 } else { fan_in.sqrt().recip() };
    Distribution::Uniform(-bound, bound)
}

/// The parameters of a new linear or convolution layer.
pub(super) struct Parameters {
    pub(super) weight: Tensor,
    pub(super) bias: Tensor,
}

impl Parameters {
    /// Random ones, booked to the constructor `layer`.
    #[track_caller]
    pub(super) fn new(layer: &'static str, weight_shape: &[usize], outputs: usize) -> Self {
        let fan_in = weight_shape[1..].iter().map(|&size| size as f64).product();
        let distribution = default_distribution(fan_in);
        Self {
            weight: Tensor::parameter(layer, weight_shape, distribution),
            bias: Tensor::parameter(layer, &[outputs], distribution),
        }
    }
}

/// `x × weightᵀ + bias`.
#[derive(Debug, Clone, Module, Holds)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`, or the packed bytes of a layer that is [quantised](Linear::quantized).
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
    #[module(keep_dtype)]
    quant_state: Option<Box<QuantState>>,
    #[module(name = "")]
    adapter: Option<Box<Adapter>>,
}

impl Linear {
    /// A layer with a bias.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize) -> Self {
        let Parameters { weight, bias } =
            Parameters::new("Linear::new", &[outputs, inputs], outputs);
        Self::of(weight, Some(bias))
    }

    /// A layer with these parameters.
    pub(crate) fn of(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { weight, bias, quant_state: None, adapter: None }
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Stores the weight in fewer bits, as bitsandbytes does. It is then no parameter any more.
    #[track_caller]
    pub fn quantized(self, quantization: Quantization) -> Self {
        context::note_caller();
        if self.quant_state.is_some() {
            fail!(InvalidInput, "Linear::quantized", "got a layer that is quantised already");
        }
        let (weight, state) = QuantState::quantize(&self.weight, quantization);
        Self { weight, quant_state: Some(Box::new(state)), ..self }
    }

    /// Freezes the layer and adds a trainable [`Lora`] adapter, in place of any earlier one.
    #[track_caller]
    pub fn with_lora(mut self, lora: &Lora) -> Self {
        context::note_caller();
        self.add_lora(lora);
        self
    }

    pub(crate) fn add_lora(&mut self, lora: &Lora) {
        self.requires_grad_(false);
        let shape @ [_, inputs] = match &self.quant_state {
            Some(state) => state.shape(),
            None => [self.weight.size(0), self.weight.size(1)],
        };
        let distribution = default_distribution(inputs as f64);
        let adapter = self.weight.device().scope(|| Adapter::new(lora, shape, distribution));
        self.adapter = Some(Box::new(adapter));
    }
}

impl Forward for Linear {
    fn compute(&self, input: &Tensor) -> Tensor {
        let bias = self.bias.as_ref();
        let result = match &self.quant_state {
            Some(state) => state.linear(input, &self.weight, bias),
            None => input.linear(&self.weight, bias),
        };
        match &self.adapter {
            None => result,
            Some(adapter) if self.quant_state.is_some() => adapter.add_to_quantized(result, input),
            Some(adapter) => adapter.add_to(result, input),
        }
    }
}

/// A table with a row for each id.
#[derive(Debug, Clone, Module, Holds)]
pub struct Embedding {
    /// `[words, width]`.
    pub weight: Tensor,
    padding_idx: Option<usize>,
}

impl Embedding {
    /// A table of standard normal values.
    #[track_caller]
    pub fn new(words: usize, width: usize) -> Self {
        let standard_normal = Distribution::Normal(0.0, 1.0);
        let weight = Tensor::parameter("Embedding::new", &[words, width], standard_normal);
        Self::of(weight, None)
    }

    /// A table with this weight, whose values stay as they are.
    pub(crate) fn of(weight: Tensor, padding_idx: Option<usize>) -> Self {
        Self { weight, padding_idx }
    }

    /// Sets the row of this id to zeros, and gives it no gradient.
    #[track_caller]
    pub fn padding_idx(self, id: usize) -> Self {
        self.weight.detach().select(0, id).zero_();
        Self { padding_idx: Some(id), ..self }
    }
}

impl Forward for Embedding {
    fn compute(&self, ids: &Tensor) -> Tensor {
        ids.embedding_with(&self.weight, self.padding_idx)
    }
}
