//! The user's Rust toolchain, and what oomph builds with it.

mod cache;
mod disk;
mod runtime;
mod sources;
mod wrapper;

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
pub use disk::explain_if_full;
pub use runtime::Runtime;
pub use wrapper::{wrap_rustc_if_asked, wrapper_settings};

const ADVICE: &str = "Install Rust from https://rustup.rs, or start oomph from a shell in which `rustc` and `cargo` work.";

/// What a program prints, or why the toolchain cannot be used.
fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let problem = match Command::new(program).args(arguments).output() {
        Ok(output) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        Ok(output) => {
            format!("`{program}` failed: {}", String::from_utf8_lossy(&output.stderr).trim())
        }
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            format!("`{program}` is not on the PATH.")
        }
        Err(error) => format!("`{program}` cannot be started: {error}."),
    };
    bail!("Cells need a Rust toolchain, and {problem}\n{ADVICE}")
}

/// The compiler's options that make a library look for others in `folder`. `-Wl` would split a
/// path at its commas.
fn search_at_run_time(folder: &Path) -> [OsString; 2] {
    let option = OsString::from_iter(["-Clink-arg=-rpath=".as_ref(), folder.as_os_str()]);
    ["-Clink-arg=-Xlinker".into(), option]
}

/// The compiler's long explanation of an error code.
pub fn explain(code: &str) -> Result<String> {
    ask("rustc", &["--explain", code])
}

/// The folder in which the compiler is installed.
pub fn sysroot() -> Result<String> {
    ask("rustc", &["--print", "sysroot"])
}

/// The compiler's full version, if it is recent enough and Cargo is there too.
pub fn version() -> Result<String> {
    let (version, needed) = (ask("rustc", &["-vV"])?, env!("CARGO_PKG_RUST_VERSION"));
    ask("cargo", &["-V"])?;
    let minor = |version: &str| version.split('.').nth(1)?.parse::<u32>().ok();
    if minor(&version) < minor(needed) {
        let found = version.lines().next().unwrap_or_default();
        bail!("Cells need Rust {needed} or later, and this is {found}. Run `rustup update`.");
    }
    Ok(version)
}
