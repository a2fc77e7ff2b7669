//! The environment in which evcxr and its tools work. Cells get the user's own back.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::processes::work_folder::cannot_write;
use crate::toolchain::{self, LIBRARY_SOURCES};

pub const TEMPORARY_FOLDER: &str = "TMPDIR";
const TOOLCHAIN: &str = "RUSTUP_TOOLCHAIN";
const CHANGED_VARIABLES: [&str; 3] = [LIBRARY_SOURCES, TEMPORARY_FOLDER, TOOLCHAIN];

/// evcxr reads these instead of the user's evcxr.toml, whose `tmpdir` two kernels would share.
/// Our variables live in the runtime, so evcxr has none to preserve.
const EVCXR_SETTINGS: &str = "[evcxr]\ntmpdir = \"cells\"\npreserve_vars_on_panic = false\n";
/// Where in the work folder evcxr then writes each cell.
pub const CELL_SOURCE: &str = "cells/src/lib.rs";

/// Fills the work folder, and makes it the temporary folder of the evaluator.
pub fn prepare(evaluator: &mut Command, folder: &Path) -> Result<()> {
    fs::write(folder.join("evcxr.toml"), EVCXR_SETTINGS).with_context(|| cannot_write(folder))?;
    // evcxr would index the standard library at its start, to learn types. We get types from the
    // compiler, so it sees an empty library until the first completion.
    let empty_library = folder.join("no-sources");
    fs::create_dir_all(empty_library.join("core/src")).with_context(|| cannot_write(folder))?;

    for name in CHANGED_VARIABLES {
        if let Some(value) = std::env::var_os(name) {
            evaluator.env(backup_name(name), value);
        }
    }
    evaluator.env(LIBRARY_SOURCES, empty_library).env(TEMPORARY_FOLDER, folder);
    super::cache::prepare(evaluator, folder);
    // rustup chooses by the current folder, and the runtime and the cells need the same compiler.
    evaluator.env(TOOLCHAIN, toolchain::sysroot()?);
    Ok(())
}

/// In the evaluator, the value that the user had set.
pub fn users_value(name: &str) -> Option<OsString> {
    std::env::var_os(backup_name(name))
}

/// In the evaluator, gives a program the user's environment.
pub fn restore(command: &mut Command) {
    for name in CHANGED_VARIABLES {
        command.env_remove(backup_name(name));
        match users_value(name) {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// The variable that keeps the user's value of another.
fn backup_name(name: &str) -> String {
    format!("OOMPH_USERS_{name}")
}
