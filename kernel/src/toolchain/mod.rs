//! The user's Rust toolchain, and what oomph builds with it.

mod cache;
mod cargo;
mod disk;
mod runtime;
mod rustc;
mod sources;
mod wrapper;

pub use cache::{HASH_DIGITS, prune_compiled_cells};
pub use cargo::BuildStage;
pub use disk::{check_runs_code, explain_if_full};
pub use runtime::{Runtime, usable_cache_folder};
pub use rustc::{
    LIBRARY_SOURCES, cargo_program, explain_error_code, has_library_sources, sysroot, version,
};
pub use wrapper::{CELL_CRATE, wrap_rustc_if_asked, wrapper_settings};
