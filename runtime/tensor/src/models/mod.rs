//! Well-known models with random weights. Their tensors have the usual names, so published
//! weights load into them.

mod decoder;
mod gpt2;
mod resnet;
mod text_cnn;

pub use decoder::{Decoder, DecoderConfig, GenerateOptions, KvCache};
pub use gpt2::{Gpt2, Gpt2Config};
pub use resnet::ResNet;
pub use text_cnn::TextCnn;
