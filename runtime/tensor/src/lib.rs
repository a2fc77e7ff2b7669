//! Tensors and autograd whose memory behaves as PyTorch's does, and that know who holds it.
//!
//! ```
//! use oomph::prelude::*;
//!
//! Device::new("sim gtx1080").unwrap().scope(|| {
//!     let model =
//!         nn::sequential![nn::Linear::new(784, 4096), nn::ReLU, nn::Linear::new(4096, 10)];
//!     let step = |batch| model.forward(&Tensor::randn([batch, 784])).sum().backward();
//!     assert!(catch(|| step(64)).is_ok());
//!     assert_eq!(catch(|| step(1_000_000)).unwrap_err().kind(), ErrorKind::OutOfMemory);
//! });
//! ```
//!
//! Operations return tensors, not `Result`s. A failure unwinds with an [`Error`] that names the
//! operation, the shapes and the caller's line, and [`catch`] turns it into a `Result`.

#![deny(unsafe_code)]

// The derives name this crate as its users do.
extern crate self as oomph;

// The core. Its modules need each other, and know all other layers only as interceptors.
mod context;
mod device;
mod dispatch;
mod error;
mod front_end;
mod graph;
mod interceptor;
mod ops;
mod random;
mod tensor;
mod tracer;

// What is built on the core alone.
mod autocast;
pub mod backends;
mod budget;
mod checkpoint;
mod holds;
mod host;
mod never;
mod offload;
mod progress;
mod replay;
#[doc(hidden)]
pub mod user_file;

// Building and training models.
pub mod autograd;
pub mod data;
pub mod models;
pub mod nn;
pub mod optim;
mod resume;

// Questions about memory.
mod commands;
mod leak;
mod trial;

// The far end of a notebook or a REPL.
#[cfg(feature = "cells")]
#[doc(hidden)]
pub mod cell;

#[cfg(test)]
mod injection;

pub use autocast::autocast;
pub use backends::{MatmulPrecision, get_float32_matmul_precision, set_float32_matmul_precision};
pub use budget::{budget, budget_report};
pub use checkpoint::checkpoint;
pub use commands::{
    display, empty_cache, mark, max_memory_allocated, max_memory_reserved, memory_allocated,
    memory_reserved, memory_stats, memory_summary, peak, reset_peak, segments, set_allocator,
    set_device, since_mark, snapshot, timeline, timeline_since_mark, why,
};
pub use context::{enable_grad, is_grad_enabled, no_grad};
pub use device::Device;
pub use error::{Error, ErrorKind, catch};
pub use graph::{HookHandle, HookResult};
pub use holds::Holds;
pub use host::host_memory;
pub use leak::{assert_no_leak, leak_check, leak_check_with};
#[doc(hidden)]
pub use never::Never;
pub use offload::save_on_cpu;
pub use oomph_kernels::{DType, Scalar};
pub use oomph_macros::Holds;
pub use oomph_memory::{
    AllocatorConfig, Card, DriverMemory, HostMemory, MemoryStats, Origin, Phase, Policy, PoolStats,
    Refusal, Role, Site, Stat, units,
};
pub use ops::{
    AttentionOptions, Axes, Conv3dOptions, ConvOptions, CrossEntropyOptions, Interpolation,
    Operand, PaddingMode, PoolOptions, Reduction, Size, Size2, Size3,
};
pub use progress::{Progress, progress};
pub use random::{get_rng_state, manual_seed, set_rng_state};
pub use resume::{Stateful, load_training, save_training};
pub use tensor::{Element, Tensor};
pub use tracer::Tracer;
pub use trial::{advise, fit};
#[doc(hidden)]
pub use {commands::who_among, nn::inside, trial::imported};
pub use {half, ndarray};

/// Typed answers about a device's memory, each of which becomes text, HTML and JSON.
pub mod report {
    pub use oomph_diagnosis::{
        Advice, Breakdown, CacheRelease, Chart, DeviceReplay, Document, Dropped,
        ExplainedFinding as Finding, FindingKind, Fit, Fix, Growth, Holder, HolderPart, LeakCause,
        LeakKind, LeakReport, LineUse, MemorySummary, ModuleUse, OutOfMemory, Peak, PinnedSegment,
        Rendered, Replay, Report, Results, SavedSnapshot, Segments, SinceMark, Table, Timeline,
        TimelinePoint, Trial, Verdict, WarmUp, WarmUpKind, Who, Why,
    };
    pub use oomph_diagnosis::{BudgetPoint, BudgetReport, OverBudget};
    pub use oomph_diagnosis::{LinePlot, PlotValue, plot};
}

/// What every cell has imported.
pub mod prelude {
    #[cfg(feature = "cells")]
    pub use crate::cell::{input, last_report};
    pub use crate::data::{self, Dataset};
    pub use crate::half::{self, bf16, f16};
    pub use crate::nn::{self, Convert as _, Forward, Module};
    pub use crate::optim::lr_scheduler;
    pub use crate::optim::{self, Optimizer};
    pub use crate::report::{Chart, FindingKind, LeakKind, Verdict};
    pub use crate::report::{LinePlot, plot};
    pub use crate::units::{GIB, KIB, MIB, format_size};
    pub use crate::{
        AttentionOptions, Conv3dOptions, ConvOptions, CrossEntropyOptions, DType, Device,
        ErrorKind, Interpolation, PaddingMode, PoolOptions, Reduction, Role, Tensor, advise,
        assert_no_leak, autocast, autograd, catch, checkpoint, display, empty_cache, enable_grad,
        fit, host_memory, leak_check, leak_check_with, manual_seed, mark, max_memory_allocated,
        max_memory_reserved, memory_allocated, memory_reserved, memory_stats, memory_summary,
        models, ndarray, no_grad, peak, progress, reset_peak, save_on_cpu, segments, set_allocator,
        set_device, since_mark, snapshot, timeline, timeline_since_mark, who, why,
    };
    pub use crate::{
        MatmulPrecision, backends, get_float32_matmul_precision, set_float32_matmul_precision,
    };
    pub use crate::{Stateful, get_rng_state, load_training, save_training, set_rng_state};
    pub use crate::{budget, budget_report};
}

/// The sources of the library crates, each a manifest and a `src` folder.
#[cfg(feature = "sources")]
#[doc(hidden)]
pub mod sources {
    pub use include_dir::{Dir, DirEntry};
    pub use oomph_diagnosis::SOURCES as DIAGNOSIS;
    pub use oomph_kernels::SOURCES as KERNELS;
    pub use oomph_memory::SOURCES as MEMORY;

    pub static MACROS: (&str, &str) = oomph_macros::sources!();
    pub static RUNTIME: (&str, Dir<'_>) =
        (include_str!("../Cargo.toml"), include_dir::include_dir!("$CARGO_MANIFEST_DIR/src"));
}
