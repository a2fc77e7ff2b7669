//! The cache of compiled cells. evcxr takes this program for Cargo, which then hands it a library
//! and the compiler's messages from the cache, or else runs the real Cargo and keeps its outcome.
//!
//! `canonical` makes equal cells read the same, `reach` sets aside the items that a cell cannot use,
//! and `key` names all that a build depends on. `purity` tells whether a build depended on more than
//! that, and `store` has the entries.

mod canonical;
mod key;
mod purity;
mod reach;
mod setup;
mod store;

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::mem::replace;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};

use canonical::Crate;
pub use canonical::ENTRY_POINT;
use key::Surroundings;
use purity::{Build, SOURCE};
use setup::Setup;
pub use setup::{Introduction, prepare, restore_path};
use store::Entry;
pub use store::Store;

use crate::codegen::Diagnostics;

/// The environment variable that names the file from which evcxr reads where a library is.
const LIBRARY_NOTE: &str = "EVCXR_EXECUTION_SO_PATH";
/// Where a library from the cache is written for evcxr, which gives it a name of its own.
const CACHED_LIBRARY: &str = "cached.so";
/// The file beside it that has the key of the items which were last found to compile.
const SOUND_ITEMS: &str = "sound-items";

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
    if arguments.iter().any(|argument| argument == "build")
        && let Ok(written) = fs::read_to_string(SOURCE)
        && let Some(code) = canonical::rewrite(&written)
    {
        // The compiler gets the same text without the cache, and so words its errors alike.
        fs::write(SOURCE, &code.whole)?;
        if !setup::is_switched_off()
            && let Some(store) = Store::open(&setup.store)
        {
            let succeeded = CachedBuild { cargo, setup, store, code }.run()?;
            return Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
    }
    Err(cargo.exec()).context("cannot run Cargo")
}

/// A build that the cache may spare.
struct CachedBuild<'a> {
    cargo: Command,
    setup: &'a Setup,
    store: Store,
    code: Crate,
}

impl CachedBuild<'_> {
    /// Returns whether the crate compiles. An item that the cell cannot reach still has to compile,
    /// so it is left out of the key only once it has.
    fn run(mut self) -> Result<bool> {
        let mut surroundings = Surroundings::new(self.setup, &self.cargo);
        let items_compile =
            fs::read(SOUND_ITEMS).is_ok_and(|it| it == surroundings.key(&self.code.items));
        let texts = [items_compile.then_some(&self.code.reached), Some(&self.code.whole)];
        let found =
            texts.iter().flatten().find_map(|text| self.store.load(&surroundings.key(text)));

        let succeeded = match found {
            Some(entry) if replay(&entry, &self.setup.diagnostics).is_ok() => {
                entry.library.is_some()
            }
            _ => {
                let (succeeded, entry) = self.compile()?;
                // Cargo may have changed the lock file, and nothing else may have changed meanwhile.
                let earlier =
                    replace(&mut surroundings, Surroundings::new(self.setup, &self.cargo));
                if let Some(entry) = entry.filter(|_| surroundings.has_inputs_of(&earlier)) {
                    self.save(&entry, &surroundings, items_compile);
                }
                succeeded
            }
        };
        if succeeded {
            _ = fs::write(SOUND_ITEMS, surroundings.key(&self.code.items));
        }
        Ok(succeeded)
    }

    /// Runs the real Cargo. Returns whether that succeeded, and what may be kept.
    fn compile(&mut self) -> Result<(bool, Option<Entry>)> {
        _ = fs::remove_file(&self.setup.diagnostics);
        purity::forget_last_build();
        let output = self.cargo.stderr(Stdio::inherit()).output().context("cannot run Cargo")?;
        io::stdout().write_all(&output.stdout)?;
        let build = Build {
            source: &self.code.whole,
            messages: &String::from_utf8_lossy(&output.stdout),
            diagnostics: fs::read_to_string(&self.setup.diagnostics).unwrap_or_default(),
            succeeded: output.status.success(),
        };
        Ok((build.succeeded, build.into_entry(&self.setup.outline)))
    }

    fn save(&self, entry: &Entry, surroundings: &Surroundings, items_compiled_before: bool) {
        // Other errors may lie in any item, or suggest any name.
        let suits_other_items = entry.library.is_some()
            || (items_compiled_before
                && Diagnostics::parse(entry.diagnostics.clone()).only_teach_the_plan());
        if suits_other_items {
            self.store.save(&surroundings.key(&self.code.reached), entry);
        }
        if !suits_other_items || !items_compiled_before {
            self.store.save(&surroundings.key(&self.code.whole), entry);
        }
    }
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
