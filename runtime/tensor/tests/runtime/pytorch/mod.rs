//! The runtime against what PyTorch computed and kept. The scripts are in `tests/pytorch`.

mod kept_on_cuda;
mod layers;
mod operations;
mod optimizers;
mod published;
mod recorded;
mod saved;
pub mod training;
mod values;
