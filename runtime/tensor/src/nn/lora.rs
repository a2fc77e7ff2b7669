//! Low-rank adapters, with the operations and the names of peft's.

use oomph_kernels::Distribution;
use oomph_macros::Holds;

use super::{Dropout, Forward, Module};
use crate::context;
use crate::error::fail;
use crate::tensor::Tensor;

/// peft's default `lora_alpha`.
const DEFAULT_ALPHA: f64 = 8.0;

/// The settings of low-rank adapters, like peft's `LoraConfig`: `Lora::new(16).alpha(32.0)`.
///
/// An adapter adds `alpha / rank × B × A` to a frozen weight. `A` and `B` are of `f32`, and `B`
/// starts as zeros.
#[derive(Debug, Clone, PartialEq, Holds)]
pub struct Lora {
    rank: usize,
    alpha: f64,
    dropout: f64,
    targets: Vec<String>,
}

impl Lora {
    /// Adapters of this rank, with an alpha of 8 and no dropout.
    #[track_caller]
    pub fn new(rank: usize) -> Self {
        if rank == 0 {
            fail!(InvalidInput, "Lora::new", "needs a rank of at least 1");
        }
        Self { rank, alpha: DEFAULT_ALPHA, dropout: 0.0, targets: Vec::new() }
    }

    /// Sets the numerator of the adapters' factor.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Sets the dropout of an adapter's input.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// Names the layers of a model that get an adapter, by the ends of their paths, such as
    /// `q_proj`. Without any, all linear layers but the head do.
    pub fn targets(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { targets: names.into_iter().map(Into::into).collect(), ..self }
    }

    pub(crate) fn named_targets(&self) -> &[String] {
        &self.targets
    }
}

/// The two small matrices beside one layer.
#[derive(Debug, Clone, Module, Holds)]
pub(super) struct Adapter {
    /// `[rank, inputs]`.
    #[module(name = "lora_A.weight")]
    down: Tensor,
    /// `[outputs, rank]`.
    #[module(name = "lora_B.weight")]
    up: Tensor,
    lora_dropout: Option<Dropout>,
    scaling: f64,
}

impl Adapter {
    /// For a weight of this shape. The first matrix is drawn from `distribution`.
    pub(super) fn new(
        lora: &Lora,
        [outputs, inputs]: [usize; 2],
        distribution: Distribution,
    ) -> Self {
        Self {
            down: Tensor::parameter("Lora", &[lora.rank, inputs], distribution),
            up: Tensor::zeros([outputs, lora.rank]).requires_grad_(true),
            lora_dropout: (lora.dropout != 0.0).then(|| Dropout::new(lora.dropout)),
            scaling: lora.alpha / lora.rank as f64,
        }
    }

    fn update(&self, input: &Tensor) -> Tensor {
        let mut x = match &self.lora_dropout {
            Some(dropout) => dropout.forward(input),
            None => input.clone(),
        };
        x = x.linear(&self.down, None);
        x = x.linear(&self.up, None);
        x * self.scaling
    }

    /// Adds the update to a plain layer's result. Each adapter saves a copy of the input in its
    /// own type, which is much of what LoRA costs.
    pub(super) fn add_to(&self, mut result: Tensor, input: &Tensor) -> Tensor {
        let dtype = result.dtype();
        let input = input.to_dtype(self.down.dtype());
        result = result.add(self.update(&input));
        result.to_dtype(dtype)
    }

    /// The same for a quantised layer, where peft converts the update and not the sum.
    pub(super) fn add_to_quantized(&self, result: Tensor, input: &Tensor) -> Tensor {
        if context::is_mixed_precision() {
            return result + self.update(input);
        }
        let input = input.to_dtype(self.down.dtype());
        let update = self.update(&input).to_dtype(result.dtype());
        result + update
    }
}
