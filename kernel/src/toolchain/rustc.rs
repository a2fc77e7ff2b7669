//! Questions for the user's compiler.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

/// The variable that tells rust-analyzer where the standard library is.
pub const LIBRARY_SOURCES: &str = "RUST_SRC_PATH";
const OLDEST_RUST: &str = env!("CARGO_PKG_RUST_VERSION");

/// The compiler's full version, if it is recent enough and Cargo is there too.
pub fn version() -> Result<String> {
    let version = ask("rustc", &["-vV"])?;
    ask("cargo", &["-V"])?;
    if minor_version(&version) < minor_version(OLDEST_RUST) {
        let found = version.lines().next().unwrap_or_default();
        bail!("Cells need Rust {OLDEST_RUST} or later, and this is {found}. Run `rustup update`.");
    }
    Ok(version)
}

/// The compiler's long explanation of an error code.
pub fn explain_error_code(code: &str) -> Result<String> {
    ask("rustc", &["--explain", code])
}

/// The folder in which the compiler is installed.
pub fn sysroot() -> Result<String> {
    ask("rustc", &["--print", "sysroot"])
}

/// Cargo itself, which starts sooner than rustup's proxy for it.
pub fn cargo_program() -> PathBuf {
    ask("rustup", &["which", "cargo"]).unwrap_or_else(|_| "cargo".into()).into()
}

/// Whether completion will find the standard library's sources. This looks where rust-analyzer does.
pub fn has_library_sources() -> bool {
    let chosen = std::env::var_os(LIBRARY_SOURCES).map(PathBuf::from);
    let installed =
        sysroot().ok().map(|sysroot| Path::new(&sysroot).join("lib/rustlib/src/rust/library"));
    chosen
        .into_iter()
        .chain(installed)
        .any(|folder| folder.is_absolute() && folder.join("core").exists())
}

/// The folder that holds the standard library as a shared library.
pub(super) fn standard_library_folder() -> Result<PathBuf> {
    Ok(ask("rustc", &["--print", "target-libdir"])?.into())
}

/// The compiler's options that make a library look for others in `folder`. `-Wl` would split a
/// path at its commas.
pub(super) fn search_at_run_time(folder: &Path) -> [OsString; 2] {
    ["-Clink-arg=-Xlinker".into(), option_with_path("-Clink-arg=-rpath=", folder)]
}

/// Joins the start of an option and a path, which need not be UTF-8.
pub(super) fn option_with_path(start: &str, path: &Path) -> OsString {
    let mut option = OsString::from(start);
    option.push(path);
    option
}

fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

/// What a program prints, or why the toolchain cannot be used.
fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let problem = match Command::new(program).args(arguments).output() {
        Ok(output) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        Ok(output) => {
            format!("`{program}` failed: {}", String::from_utf8_lossy(&output.stderr).trim())
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            format!("`{program}` is not on the PATH.")
        }
        Err(error) => format!("`{program}` cannot be started: {error}."),
    };
    bail!(
        "Cells need a Rust toolchain, and {problem}\n\
         Install Rust from https://rustup.rs, \
         or start oomph from a shell in which `rustc` and `cargo` work."
    )
}
