//! The process in which cells run. evcxr starts it, and tells it which library to load.
//!
//! This loop stands in for evcxr's own, which shares standard output with the cells and so hangs
//! on text with no final newline.

use std::ffi::{CString, c_char, c_void};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use libloading::Library;

use super::cache;
use crate::engine::channel::ChannelEnds;
use crate::processes;

/// The environment variable that names the ends of the private channel.
const DESCRIPTORS: &str = "OOMPH_CELL_DESCRIPTORS";
/// The environment variable that holds the path of the runtime's library.
const RUNTIME: &str = "OOMPH_CELL_RUNTIME";
/// The environment variable that holds the path of the file into which evcxr writes each cell.
const SOURCE: &str = "OOMPH_CELL_SOURCE";

/// The runtime's entry point, which takes the socket to the kernel and the path of that file.
type StartCells = unsafe extern "C" fn(RawFd, *const c_char);
/// A cell's entry point, which takes and returns evcxr's own store of variables.
type RunCell = extern "C" fn(*mut c_void) -> *mut c_void;

/// The command that starts a cell process. The `ends` have to stay open for as long as it is used.
pub fn command(program: &Path, runtime: &Path, source: &Path, ends: &ChannelEnds) -> Command {
    let mut command = Command::new(program);
    let descriptors = ends.hand_down(&mut command);
    command.env(DESCRIPTORS, descriptors).env(RUNTIME, runtime).env(SOURCE, source);
    // In a group of its own it is spared when compilers are stopped, and ends with its programs.
    command.process_group(0);
    processes::end_with_parent(&mut command);
    command
}

/// Serves evcxr until it hangs up, if this process was started by [`command`].
pub fn serve_if_asked() -> Option<ExitCode> {
    let descriptors = std::env::var(DESCRIPTORS).ok()?;
    let runtime = std::env::var_os(RUNTIME)?;
    let source = std::env::var_os(SOURCE)?;
    // A program that a cell starts must not see these.
    for name in [DESCRIPTORS, RUNTIME, SOURCE, "EVCXR_IS_RUNTIME"] {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::remove_var(name) };
    }
    // SAFETY: no other thread exists yet.
    unsafe { cache::restore_path() };
    if let Err(error) = serve(&descriptors, runtime.as_ref(), source.as_ref()) {
        eprintln!("The cell process failed: {error:#}");
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}

fn serve(descriptors: &str, runtime: &Path, source: &Path) -> Result<()> {
    // SAFETY: the evaluator left these open for this process, which has not used them.
    let ends = unsafe { ChannelEnds::take_over(descriptors) }?;

    // evcxr talks over the standard streams, so it gets copies, and cells get the streams.
    let instructions = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut replies = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    processes::close_standard_input()?;
    processes::redirect(libc::STDOUT_FILENO, &ends.stdout)?;
    processes::redirect(libc::STDERR_FILENO, &ends.stderr)?;

    let source = CString::new(source.as_os_str().as_bytes())?;
    // SAFETY: the library is the runtime that the kernel built, whose function has this signature.
    unsafe {
        let start_cells = load(runtime)?.get::<StartCells>("oomph_start_cells")?;
        start_cells(ends.socket.into_raw_fd(), source.as_ptr());
    }

    let mut evcxr_store = std::ptr::null_mut();
    for line in BufReader::new(instructions).lines() {
        let line = line?;
        let instruction = line.strip_prefix("LOAD_AND_RUN ").and_then(|rest| rest.rsplit_once(' '));
        let (path, function) = instruction.with_context(|| format!("evcxr sent `{line}`"))?;
        // SAFETY: evcxr has just compiled this library, with a function of this signature.
        let run_cell = unsafe {
            let library = load(path.as_ref())?;
            library.get::<RunCell>(function).or_else(|_| library.get(cache::ENTRY_POINT))?
        };
        evcxr_store = run_cell(evcxr_store);
        writeln!(replies, "EVCXR_EXECUTION_COMPLETE")?;
    }
    Ok(())
}

/// Loads a library for good, since variables point into its code.
///
/// # Safety
///
/// Loading runs the library's initialisers.
unsafe fn load(path: &Path) -> Result<&'static Library> {
    // SAFETY: the caller vouches for the library.
    let library = unsafe { Library::new(path) };
    let library = library.with_context(|| format!("cannot load {}", path.display()))?;
    Ok(Box::leak(Box::new(library)))
}
