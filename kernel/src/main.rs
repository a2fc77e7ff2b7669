//! The `oomph` program: a Jupyter kernel, a REPL and a notebook runner around one engine.

mod cell_process;
mod cli;
mod doctor;
mod engine;
mod files;
mod jupyter;
mod notebook;
mod repl;
mod rust;
mod terminal;
mod toolchain;

use std::process::ExitCode;

fn main() -> ExitCode {
    // The engine, evcxr and Cargo start this same program for other jobs.
    if let Some(exit) = cell_process::serve_if_asked().or_else(engine::serve_if_asked) {
        return exit;
    }
    evcxr::runtime_hook();
    toolchain::wrap_rustc_if_asked().unwrap_or_else(cli::run)
}
