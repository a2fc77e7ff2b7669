//! The runtime as one shared library, so that all cells see one allocator. It is built once for
//! each version of the sources and of the compiler, and kept in the user's cache.

use std::env::consts::DLL_EXTENSION;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use sha2::{Digest, Sha256};

use super::{cache, explain_if_full, sources};

/// This file holds the length of the library, once that is whole.
const FINISHED: &str = "finished";

/// A finished build, which stays in the cache for as long as this value lives.
pub struct Runtime {
    folder: PathBuf,
    _claim: File,
}

fn cannot_write(folder: &Path) -> String {
    format!("cannot write to {}; OOMPH_CACHE_DIR chooses another folder", folder.display())
}

impl Runtime {
    /// Finds the build, or makes it while telling `progress` which crate is being compiled.
    pub fn obtain(progress: &dyn Fn(&str)) -> Result<Self> {
        let files = sources::files();
        let mut hash =
            Sha256::new().chain_update(super::version()?).chain_update(super::sysroot()?);
        files.iter().for_each(|(path, contents)| {
            hash.update([path.as_os_str().as_encoded_bytes(), contents].concat())
        });
        let cache = oomph_kernels::cache_folder()
            .context("there is no home folder for a cache; set OOMPH_CACHE_DIR")?;
        let folder = cache.join(cache::BUILD.to_owned() + &hex::encode(&hash.finalize()[..8]));
        let explain =
            |error| explain_if_full(&cache, "OOMPH_CACHE_DIR").map_or(error, |full| anyhow!(full));
        let claim =
            cache::claim(&folder).with_context(|| cannot_write(&folder)).map_err(explain)?;
        let runtime = Self { folder, _claim: claim };
        cache::prune(&cache);
        if !runtime.is_finished() {
            progress("");
            runtime.finish(&files, progress).map_err(explain)?;
        }
        Ok(runtime)
    }

    fn library_length(&self) -> Option<String> {
        Some(fs::metadata(self.library()).ok()?.len().to_string())
    }

    fn is_finished(&self) -> bool {
        let noted = fs::read_to_string(self.folder.join(FINISHED)).ok();
        noted.is_some() && noted == self.library_length()
    }

    /// Goes on from wherever an earlier attempt was stopped.
    fn finish(&self, files: &[(PathBuf, Vec<u8>)], progress: &dyn Fn(&str)) -> Result<()> {
        let cannot_write = || cannot_write(&self.folder);
        // Kernels that start together wait for the first one's build.
        let lock = File::create(self.folder.join("lock")).with_context(cannot_write)?;
        lock.lock()?;
        if self.is_finished() {
            return Ok(());
        }
        for (path, contents) in files {
            let path = self.folder.join(path);
            // Cargo compiles a file again if it has a new date.
            if !fs::read(&path).is_ok_and(|written| written == *contents) {
                path.parent()
                    .map_or(Ok(()), fs::create_dir_all)
                    .and_then(|()| fs::write(path, contents))
                    .with_context(cannot_write)?;
            }
        }
        // Cargo would not notice that the library was cut short.
        _ = fs::remove_file(self.library());
        self.build(progress)?;
        let length = self.library_length().context("Cargo built no library for cells")?;
        fs::write(self.folder.join(FINISHED), length).with_context(cannot_write)
    }

    /// The shared library.
    pub fn library(&self) -> PathBuf {
        self.folder.join("target/release/deps/liboomph").with_extension(DLL_EXTENSION)
    }

    /// A crate that is empty to the compiler, and the whole runtime to completion.
    pub fn outline(&self) -> PathBuf {
        self.folder.join(sources::OUTLINE)
    }

    fn build(&self, progress: &dyn Fn(&str)) -> Result<()> {
        // Whoever has built oomph has its dependencies, and may have no network now.
        let is_fetched = self
            .cargo("metadata")
            .args(["--offline", "--format-version=1"])
            .output()?
            .status
            .success();
        let standard_library = super::ask("rustc", &["--print", "target-libdir"])?;
        let mut cargo = self.cargo("rustc");
        cargo.args(is_fetched.then_some("--offline"));
        cargo.args([
            "--release",
            "--package=oomph-runtime",
            "--features=cells",
            "--crate-type=dylib",
            "--",
        ]);
        cargo.arg("-Cprefer-dynamic").args(super::search_at_run_time(standard_library.as_ref()));
        let mut child = cargo.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut problems = Vec::new();
        for line in child
            .stderr
            .take()
            .into_iter()
            .flat_map(|log| BufReader::new(log).lines())
            .map_while(Result::ok)
        {
            match line.trim_start().strip_prefix("Compiling ") {
                Some(package) => progress(package.split(' ').next().unwrap_or(package)),
                None => problems.push(line),
            }
        }
        if !child.wait()?.success() {
            let hint = match is_fetched {
                true => "",
                false => "\nThe first start needs the network, to download the runtime's crates.",
            };
            bail!("Cargo could not build the runtime for cells:\n{}{hint}", problems.join("\n"));
        }
        Ok(())
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = Command::new("cargo");
        cargo
            .args([subcommand, "--color=never", "--manifest-path"])
            .arg(self.folder.join("Cargo.toml"));
        let target = self.folder.join("target");
        cargo
            .env("CARGO_TARGET_DIR", &target)
            .env("CARGO_BUILD_BUILD_DIR", &target)
            .stdin(Stdio::null());
        cargo.env_remove("CARGO_BUILD_TARGET").env("CARGO_ENCODED_RUSTFLAGS", "");
        cargo
    }
}
