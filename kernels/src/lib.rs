//! The back ends that compute for oomph's tensors.
//!
//! A [`DeviceMemory`] joins a [`Backend`] to a ledger and hands out [`Buffer`]s. A [`Kernel`] is
//! one computation over [`View`]s of them, as plain data. A back end never allocates a tensor, so
//! all of them see the same sequence of allocations.
//!
//! This crate serves `oomph-runtime`, which is the interface for programs.

mod backend;
mod buffer;
mod cache;
mod coded;
mod cpu;
pub mod cuda;
mod dtype;
mod error;
mod heap;
mod kernel;
mod layout;
mod memory;
mod sim;
mod unfold;
mod walk;

pub use backend::Backend;
pub use buffer::{Buffer, Transfer, View};
pub use cache::cache_folder;
pub use cpu::{INTERRUPTED, MUST_FINISH};
pub use dtype::{DType, Scalar};
pub use error::BackendError;
pub use heap::{heap_bytes, other_threads_time, resident_bytes};
pub use kernel::{
    Activation, Attention, AttentionPass, Convolution, ConvolutionPass, Distribution, Formula,
    Function, GELU_CUBIC, GELU_SCALE, Kernel, Loss, Normalization, Operand, Reduction, Resampling,
    Sampling, Update, UpdateRule, Window,
};
pub use kernel::{Coding, STATE_BLOCK, STATE_LEVELS};
pub use layout::{Dims, Layout, MAX_RANK};
pub use memory::DeviceMemory;

/// The crate's manifest and sources.
#[cfg(feature = "sources")]
#[doc(hidden)]
pub static SOURCES: (&str, include_dir::Dir<'_>) =
    (include_str!("../Cargo.toml"), include_dir::include_dir!("$CARGO_MANIFEST_DIR/src"));
