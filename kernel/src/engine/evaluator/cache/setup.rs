//! Makes evcxr take this program for Cargo. evcxr asks `rustup` once where Cargo is, so for that
//! moment the evaluator's `PATH` starts with a `rustup` that names a link to this program.

use std::collections::BTreeMap;
use std::env::{join_paths, split_paths, temp_dir, var_os};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::toolchain::{self, Runtime};

/// The environment variable that turns the cache off, with one of the values [`OFF`].
pub const SWITCH: &str = "OOMPH_CELL_CACHE";
const OFF: [&str; 4] = ["0", "off", "no", "false"];
const PATH: &str = "PATH";
/// Folders in the work folder. The first is on the `PATH`, and is empty once evcxr has started.
const INTRODUCTION: &str = "oomph-introduction";
const STAND_IN: &str = "oomph-cargo";
const SETUP_FILE: &str = "setup.json";
const OWNER_MAY_RUN: u32 = 0o700;

/// What the stand-in for Cargo knows about its kernel.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The real Cargo.
    pub cargo: PathBuf,
    pub work_folder: PathBuf,
    /// The runtime's library.
    pub library: PathBuf,
    /// The folder of the crates that stand for the runtime in completion.
    pub outline: PathBuf,
    /// The folder of the entries.
    pub store: PathBuf,
    /// The file to which the compiler's messages about a cell go.
    pub diagnostics: PathBuf,
    /// The evaluator's environment, before any command has changed it.
    pub environment: BTreeMap<String, String>,
}

impl Setup {
    /// Reads the setup, if the program was started by the name of the stand-in.
    pub fn beside(program: &Path) -> Option<Self> {
        let folder = program.parent().filter(|folder| folder.ends_with(STAND_IN))?;
        serde_json::from_slice(&fs::read(folder.join(SETUP_FILE)).ok()?).ok()
    }
}

pub fn is_switched_off() -> bool {
    var_os(SWITCH).is_some_and(|value| OFF.iter().any(|off| value == *off))
}

/// This process's environment, as text.
pub fn environment() -> BTreeMap<String, String> {
    let text = |bytes: std::ffi::OsString| bytes.as_encoded_bytes().escape_ascii().to_string();
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}

/// Gives the evaluator its `PATH`. A work folder with a colon cannot be on it, and gets no cache.
pub fn prepare(evaluator: &mut Command, work_folder: &Path) {
    let Some(path) = var_os(PATH) else { return };
    let folders = [work_folder.join(INTRODUCTION)].into_iter().chain(split_paths(&path));
    if let Ok(path) = join_paths(folders) {
        evaluator.env(PATH, path);
    }
}

/// Undoes [`prepare`] in a process that the evaluator has started.
///
/// # Safety
///
/// No other thread may exist.
pub unsafe fn restore_path() {
    let Some(path) = var_os(PATH) else { return };
    if let Ok(path) = join_paths(split_paths(&path).filter(|it| !it.ends_with(INTRODUCTION))) {
        // SAFETY: the caller vouches that nothing reads the environment meanwhile.
        unsafe { std::env::set_var(PATH, path) };
    }
}

/// While this value lives, `rustup which cargo` names the stand-in.
pub struct Introduction {
    rustup: PathBuf,
}

impl Introduction {
    /// Sets up the stand-in in the evaluator's work folder.
    pub fn begin(program: &Path, runtime: &Runtime, diagnostics: &Path) -> Result<Self> {
        let work_folder = temp_dir();
        let setup = Setup {
            cargo: toolchain::cargo_program(),
            work_folder: work_folder.clone(),
            library: runtime.library(),
            outline: runtime.outline().parent().map(PathBuf::from).unwrap_or_default(),
            store: runtime.compiled_cells(),
            diagnostics: diagnostics.into(),
            environment: environment(),
        };
        let stand_in = work_folder.join(STAND_IN);
        fs::create_dir(&stand_in)?;
        fs::write(stand_in.join(SETUP_FILE), serde_json::to_vec(&setup)?)?;
        symlink(program, stand_in.join("cargo"))?;

        let script = format!(
            "#!/bin/sh\n\
             [ \"$*\" = 'which cargo' ] && printf '%s\\n' \"$TMPDIR/{STAND_IN}/cargo\" && exit\n\
             PATH=${{PATH#*/{INTRODUCTION}:}}\n\
             exec rustup \"$@\"\n"
        );
        fs::create_dir(work_folder.join(INTRODUCTION))?;
        let introduction = Self { rustup: work_folder.join(INTRODUCTION).join("rustup") };
        let mut options = File::options();
        options.write(true).create_new(true).mode(OWNER_MAY_RUN);
        options.open(&introduction.rustup)?.write_all(script.as_bytes())?;
        Ok(introduction)
    }
}

impl Drop for Introduction {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.rustup);
    }
}
