//! The cache of compiled cells. evcxr takes this program for Cargo, which then hands it a library
//! and the compiler's messages from the cache, or else runs the real Cargo and keeps its outcome.
//!
//! `canonical` makes equal cells read the same, and `key` names all that a build depends on. `purity`
//! tells whether a build depended on more than that, and `store` has the entries.

mod canonical;
mod key;
mod purity;
mod setup;
mod store;

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};

pub use canonical::ENTRY_POINT;
use key::Key;
use purity::Build;
use setup::Setup;
pub use setup::{Introduction, prepare, restore_path};
use store::Entry;
pub use store::Store;

/// The environment variable that turns the cache off, with one of the values [`OFF`].
const SWITCH: &str = "OOMPH_CELL_CACHE";
const OFF: [&str; 4] = ["0", "off", "no", "false"];
/// The environment variable that names the file from which evcxr reads where a library is.
const LIBRARY_NOTE: &str = "EVCXR_EXECUTION_SO_PATH";
/// Paths in the cells' crate, which is the current folder.
const SOURCE: &str = "src/lib.rs";
const CACHED_LIBRARY: &str = "cached.so";

/// Acts as Cargo, if evcxr started this process as that.
pub fn serve_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let setup = Setup::beside(arguments.next()?.as_ref())?;
    let arguments: Vec<_> = arguments.collect();
    Some(stand_in(&setup, &arguments).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    }))
}

fn stand_in(setup: &Setup, arguments: &[OsString]) -> Result<ExitCode> {
    let mut cargo = Command::new(&setup.cargo);
    cargo.args(arguments);
    let is_off = std::env::var_os(SWITCH).is_some_and(|value| OFF.iter().any(|off| value == *off));
    if !is_off
        && arguments.iter().any(|argument| argument == "build")
        && let Some(store) = Store::open(&setup.store)
        && let Ok(written) = fs::read_to_string(SOURCE)
        && let Some(source) = canonical::rewrite(&written)
    {
        fs::write(SOURCE, &source)?;
        return build(cargo, setup, &store, &source);
    }
    Err(cargo.exec()).context("cannot run Cargo")
}

fn build(mut cargo: Command, setup: &Setup, store: &Store, source: &str) -> Result<ExitCode> {
    let key = Key::new(setup, &cargo, source);
    if let Some(entry) = store.load(&key.digest())
        && replay(&entry, &setup.diagnostics).is_ok()
    {
        return Ok(exit_code(entry.library.is_some()));
    }

    _ = fs::remove_file(&setup.diagnostics);
    purity::forget_last_build();
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot run Cargo")?;
    io::stdout().write_all(&output.stdout)?;
    let build = Build {
        source,
        messages: &String::from_utf8_lossy(&output.stdout),
        diagnostics: fs::read_to_string(&setup.diagnostics).unwrap_or_default(),
        succeeded: output.status.success(),
    };
    // Cargo may have changed the lock file, and nothing else may have changed meanwhile.
    let final_key = Key::new(setup, &cargo, source);
    if final_key.has_inputs_of(&key)
        && let Some(entry) = build.into_entry(&setup.outline)
    {
        store.save(&final_key.digest(), &entry);
    }
    Ok(exit_code(output.status.success()))
}

/// Leaves what the build left. The library is a new file, so that it gets its own statics.
fn replay(entry: &Entry, diagnostics: &Path) -> io::Result<()> {
    fs::write(diagnostics, &entry.diagnostics)?;
    if let Some(library) = &entry.library {
        let note = std::env::var_os(LIBRARY_NOTE).ok_or(io::ErrorKind::NotFound)?;
        let path = std::path::absolute(CACHED_LIBRARY)?;
        fs::write(&path, library)?;
        // evcxr would trust an empty note over the real Cargo.
        fs::write(&note, path.as_os_str().as_encoded_bytes())
            .inspect_err(|_| _ = fs::remove_file(&note))?;
    }
    Ok(())
}

fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
