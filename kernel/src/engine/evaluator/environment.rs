//! The environment in which evcxr and its tools work. Cells get the user's own back.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::toolchain;

/// Where rust-analyzer looks for the standard library.
pub const LIBRARY_SOURCES: &str = "RUST_SRC_PATH";
const TEMPORARY: &str = "TMPDIR";
const TOOLCHAIN: &str = "RUSTUP_TOOLCHAIN";
const CHANGED: [&str; 3] = [LIBRARY_SOURCES, TEMPORARY, TOOLCHAIN];

fn saved(name: &str) -> String {
    format!("OOMPH_USERS_{name}")
}

/// Fills the work folder, and makes it the temporary folder of the evaluator.
pub fn prepare(evaluator: &mut Command, folder: &Path) -> Result<()> {
    // evcxr reads this in place of the user's, which could send two kernels to one folder.
    let settings = "[evcxr]\ntmpdir = \"cells\"\npreserve_vars_on_panic = false\n";
    // evcxr has rust-analyzer index the standard library before any cell, for types that our cells
    // get from the compiler. So it sees an empty one until completion is wanted.
    let no_sources = folder.join("no-sources");
    fs::write(folder.join("evcxr.toml"), settings)
        .and_then(|()| fs::create_dir_all(no_sources.join("core/src")))
        .with_context(|| {
            format!("cannot write to {}; TMPDIR chooses another folder", folder.display())
        })?;
    for name in CHANGED {
        evaluator.envs(std::env::var_os(name).map(|value| (saved(name), value)));
    }
    evaluator.env(LIBRARY_SOURCES, no_sources).env(TEMPORARY, folder);
    // rustup chooses by the current folder, and the runtime and the cells need the same compiler.
    evaluator.env(TOOLCHAIN, toolchain::sysroot()?);
    Ok(())
}

/// In the evaluator, what the user had set.
pub fn users_value(name: &str) -> Option<OsString> {
    std::env::var_os(saved(name))
}

/// In the evaluator, gives a program the user's environment.
pub fn restore(command: &mut Command) {
    for name in CHANGED {
        command.env_remove(saved(name)).env_remove(name);
        command.envs(users_value(name).map(|value| (name, value)));
    }
}
