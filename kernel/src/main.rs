//! The `oomph` program: a Jupyter kernel, a REPL and a notebook runner around one engine.
//!
//! Each module uses only those listed after it.
//!
//! - `cli` has a file for each subcommand, and `checkup` does the work of `oomph doctor`.
//! - `repl`, `notebook` and `jupyter` are the front ends.
//!   They share `terminal` and `build_progress`.
//! - `program` runs a user's Python program under a keeper, in a shell or a cell.
//! - `engine` runs cells on evcxr.
//! - `codegen` writes the Rust around a cell, and `toolchain` builds the runtime that it links.
//! - `processes` starts and ends processes so that nothing is left behind.

mod build_progress;
mod checkup;
mod cli;
mod codegen;
mod engine;
mod jupyter;
mod notebook;
mod processes;
mod program;
mod repl;
mod terminal;
mod toolchain;

use std::process::ExitCode;

fn main() -> ExitCode {
    // The engine, evcxr, Cargo and the Python package start this same program for other jobs.
    if let Some(exit) = engine::serve_if_asked() {
        return exit;
    }
    if let Some(exit) = program::serve_if_asked() {
        return exit;
    }
    if let Some(exit) = cli::answer_if_asked() {
        return exit;
    }
    evcxr::runtime_hook();
    if let Some(exit) = toolchain::wrap_rustc_if_asked() {
        return exit;
    }
    cli::run().into()
}
