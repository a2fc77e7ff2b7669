//! The runtime as one shared library, so that all cells see one allocator. It is built once for
//! each version of the sources and of the compiler, and kept in the user's cache.

use std::env::consts::DLL_EXTENSION;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sha2::{Digest, Sha256};

use super::cargo::{self, BuildStage};
use super::disk::{check_runs_code, explain_if_full};
use super::sources::{self, SourceFile};
use super::{cache, rustc};

/// The file that holds the length of the library, once that is whole.
const FINISHED: &str = "finished";
/// The file that a kernel locks while it builds.
const LOCK: &str = "lock";
/// The file in which that kernel notes its stage, for others that wait.
const STAGE: &str = "stage";
/// How often those others look.
const TICK: Duration = Duration::from_millis(200);

/// The cache's folder, unless there is none or a library cannot be loaded from it.
pub fn usable_cache_folder() -> Result<PathBuf> {
    let cache = oomph_kernels::cache_folder()
        .context("there is no home folder for a cache; set OOMPH_CACHE_DIR")?;
    check_runs_code(&cache, "OOMPH_CACHE_DIR")?;
    Ok(cache)
}

/// A finished build, which stays in the cache for as long as this value lives.
pub struct Runtime {
    folder: PathBuf,
    _claim: File,
}

impl Runtime {
    /// Finds the build, or makes it and reports its stages.
    pub fn obtain(report: &dyn Fn(BuildStage)) -> Result<Self> {
        let files = sources::files();
        let name = build_name(&files)?;
        let cache = usable_cache_folder()?;
        Self::obtain_in(&cache, &name, &files, report).map_err(|error| {
            match explain_if_full(&cache, "OOMPH_CACHE_DIR") {
                Some(explanation) => anyhow!(explanation),
                None => error,
            }
        })
    }

    fn obtain_in(
        cache: &Path,
        name: &str,
        files: &[SourceFile],
        report: &dyn Fn(BuildStage),
    ) -> Result<Self> {
        let folder = cache.join(name);
        let claim = cache::claim(&folder).with_context(|| cannot_write(&folder))?;
        let runtime = Self { folder, _claim: claim };
        cache::prune(cache);
        if runtime.is_finished() {
            return Ok(runtime);
        }

        report(BuildStage::Preparing);
        let _lock = runtime.wait_for_turn(report)?;
        if !runtime.is_finished() {
            runtime.build(files, report)?;
        }
        report(BuildStage::Finished);
        Ok(runtime)
    }

    /// The shared library.
    pub fn library(&self) -> PathBuf {
        self.folder.join("target/release/deps/liboomph").with_extension(DLL_EXTENSION)
    }

    /// A crate that is empty to the compiler, and the whole runtime to completion.
    pub fn outline(&self) -> PathBuf {
        self.folder.join(sources::OUTLINE)
    }

    /// The folder for the cells that are compiled against this build, and that go when it goes.
    pub fn compiled_cells(&self) -> PathBuf {
        self.folder.join(cache::COMPILED_CELLS)
    }

    fn library_length(&self) -> Option<String> {
        Some(fs::metadata(self.library()).ok()?.len().to_string())
    }

    fn is_finished(&self) -> bool {
        let Ok(noted_length) = fs::read_to_string(self.folder.join(FINISHED)) else { return false };
        self.library_length() == Some(noted_length)
    }

    /// Kernels that start together wait for the first one's build, and report its stages as theirs.
    fn wait_for_turn(&self, report: &dyn Fn(BuildStage)) -> Result<File> {
        let lock =
            File::create(self.folder.join(LOCK)).with_context(|| cannot_write(&self.folder))?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) => std::thread::sleep(TICK),
            }
            if let Ok(text) = fs::read(self.folder.join(STAGE))
                && let Ok(stage) = serde_json::from_slice(&text)
            {
                report(stage);
            }
        }
    }

    /// Goes on from wherever an earlier attempt was stopped.
    fn build(&self, files: &[SourceFile], report: &dyn Fn(BuildStage)) -> Result<()> {
        let share = |stage: &BuildStage| {
            // Without this note, others merely see less progress.
            _ = fs::write(self.folder.join(STAGE), serde_json::json!(stage).to_string());
        };
        share(&BuildStage::Preparing);
        for file in files {
            self.write_if_changed(file).with_context(|| cannot_write(&self.folder))?;
        }
        // Cargo would not notice that an existing library was cut short.
        _ = fs::remove_file(self.library());
        cargo::build(&self.folder, &|stage| {
            share(&stage);
            report(stage);
        })?;

        let length = self.library_length().context("Cargo built no library for cells")?;
        fs::write(self.folder.join(FINISHED), length).with_context(|| cannot_write(&self.folder))
    }

    /// Cargo compiles a file again if it has a new date, so one that is right is left alone.
    fn write_if_changed(&self, file: &SourceFile) -> io::Result<()> {
        let path = self.folder.join(&file.path);
        if fs::read(&path).is_ok_and(|written| written == file.contents) {
            return Ok(());
        }
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        fs::write(path, &file.contents)
    }
}

/// The name of the folder for these sources and the user's compiler.
fn build_name(files: &[SourceFile]) -> Result<String> {
    let mut hash = Sha256::new();
    hash.update(rustc::version()?);
    hash.update(rustc::sysroot()?);
    for file in files {
        hash.update(file.path.as_os_str().as_encoded_bytes());
        hash.update(&file.contents);
    }
    let digits = hex::encode(hash.finalize());
    Ok(format!("{}{}", cache::BUILD_PREFIX, &digits[..cache::HASH_DIGITS]))
}

fn cannot_write(folder: &Path) -> String {
    format!("cannot write to {}; OOMPH_CACHE_DIR chooses another folder", folder.display())
}
