//! Modules: layers, and models made of them.
//!
//! A model derives [`Module`] and implements [`Forward::compute`]. Callers use
//! [`Forward::forward`], which tells the ledger which module is running.
//!
//! ```
//! use oomph::prelude::*;
//!
//! #[derive(Module)]
//! struct Residual {
//!     layer: nn::Linear,
//! }
//!
//! impl Forward for Residual {
//!     fn compute(&self, x: &Tensor) -> Tensor {
//!         x + self.layer.forward(x)
//!     }
//! }
//!
//! let model = Residual { layer: nn::Linear::new(4, 4) };
//! assert_eq!(model.named_parameters()[0].0, "layer.weight");
//! assert_eq!(model.forward(&Tensor::ones([2, 4])).shape(), [2, 4]);
//! ```

mod chunked_loss;
mod clip;
mod containers;
mod conv;
mod convert;
mod forward;
mod gru;
mod hooks;
#[doc(hidden)]
pub mod inside;
mod layers;
mod lora;
mod lstm;
mod module;
mod multihead;
mod norms;
mod packed;
mod plain;
mod quantization;
mod recurrent;
mod safetensors;
mod shards;
mod weights;

pub use chunked_loss::chunked_cross_entropy;
pub use clip::{clip_grad_norm_, clip_grad_value_};
pub use conv::{Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use convert::Convert;
pub use forward::Forward;
pub(crate) use forward::{ModuleCall, ModuleKind, call_as_module, call_module};
#[doc(hidden)]
pub use gru::next_gru_state;
pub use gru::{GRU, GRUCell};
pub use hooks::{Hookable, Submodule};
pub use layers::{Embedding, Linear};
pub use lora::Lora;
pub use lstm::{LSTM, LSTMCell, LSTMState};
#[doc(hidden)]
pub use module::derive;
pub use module::{Mode, Module, Visitor};
pub use multihead::{MultiheadAttention, MultiheadOptions};
pub use norms::{BatchNorm1d, BatchNorm2d, GroupNorm, InstanceNorm2d, LayerNorm, RMSNorm};
pub use oomph_macros::Module;
pub use packed::{PackedSequence, pack_padded_sequence, pack_sequence, pad_packed_sequence};
pub use plain::*;
pub use quantization::Quantization;
pub(crate) use shards::Shards;
pub use weights::{LoadReport, StateDict, load, save};

/// A [`Sequential`] of these layers.
#[doc(inline)]
pub use crate::__sequential as sequential;

#[macro_export]
#[doc(hidden)]
macro_rules! __sequential {
    ($($layer:expr),* $(,)?) => {
        $crate::nn::Sequential::default()$(.then($layer))*
    };
}
