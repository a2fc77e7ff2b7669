//! The process in which cells run. evcxr starts it, and tells it which library to load.
//!
//! This loop stands in for evcxr's own, which shares standard output with the cells and so hangs
//! on text with no final newline.

use std::ffi::c_void;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use libloading::Library;

const DESCRIPTORS: &str = "OOMPH_CELL_DESCRIPTORS";
const RUNTIME: &str = "OOMPH_CELL_RUNTIME";

/// The command that starts a cell process with a socket, a standard output and a standard error,
/// which have to stay open for as long as the command is used.
pub fn command(program: &Path, runtime: &Path, ends: &[OwnedFd; 3]) -> Command {
    let mut command = Command::new(program);
    let descriptors = hand_down(&mut command, ends);
    command.env(DESCRIPTORS, descriptors).env(RUNTIME, runtime);
    // In a group of its own it is spared when compilers are stopped, and ends with its programs.
    end_with_parent(command.process_group(0));
    command
}

/// Lets a program inherit the ends of the private channel, and returns the text for [`take_over`].
pub fn hand_down(command: &mut Command, ends: &[OwnedFd; 3]) -> String {
    let descriptors = ends.each_ref().map(AsRawFd::as_raw_fd);
    let inherit = move || {
        // SAFETY: this only clears a flag of descriptors that are open.
        descriptors.iter().for_each(|&fd| _ = unsafe { libc::fcntl(fd, libc::F_SETFD, 0) });
        Ok(())
    };
    // SAFETY: `fcntl` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(inherit) };
    descriptors.map(|fd| fd.to_string()).join(" ")
}

/// Takes the inherited ends, and keeps them from the programs that this process starts.
///
/// # Safety
///
/// Nothing else in this process may own them.
pub unsafe fn take_over(descriptors: &str) -> Result<[OwnedFd; 3]> {
    let descriptors: Vec<RawFd> =
        descriptors.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    for &fd in &descriptors {
        // SAFETY: this only sets a flag, and fails if the descriptor is not open.
        let is_open = unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) } == 0;
        ensure!(is_open, "{fd} is not open");
    }
    // SAFETY: they are open, and the caller vouches for the rest.
    Ok(<[RawFd; 3]>::try_from(&descriptors[..])?.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }))
}

/// Has the system kill a program when the thread that starts it ends.
pub fn end_with_parent(command: &mut Command) {
    let ask = || {
        // SAFETY: this option takes a plain number.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
        Ok(())
    };
    // SAFETY: `prctl` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(ask) };
}

/// Serves evcxr until it hangs up, if this process was started by [`command`].
pub fn serve_if_asked() -> Option<ExitCode> {
    let (descriptors, runtime) = (std::env::var(DESCRIPTORS).ok()?, std::env::var_os(RUNTIME)?);
    for name in [DESCRIPTORS, RUNTIME, "EVCXR_IS_RUNTIME"] {
        // SAFETY: no other thread exists yet. A program that a cell starts must not see these.
        unsafe { std::env::remove_var(name) };
    }
    let error = serve(&descriptors, runtime.as_ref()).err();
    error.iter().for_each(|error| eprintln!("The cell process failed: {error:#}"));
    Some(ExitCode::from(u8::from(error.is_some())))
}

fn serve(descriptors: &str, runtime: &Path) -> Result<()> {
    // SAFETY: the evaluator left these open for this process, which has not used them.
    let [socket, stdout, stderr] = unsafe { take_over(descriptors) }?.map(IntoRawFd::into_raw_fd);
    let instructions = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut replies = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let nothing = File::open("/dev/null")?;
    for (from, to) in [(nothing.as_raw_fd(), 0), (stdout, 1), (stderr, 2)] {
        // SAFETY: both are open, and the standard streams may be pointed elsewhere.
        ensure!(unsafe { libc::dup2(from, to) } == to, "cannot redirect stream {to}");
    }
    // SAFETY: the library is the runtime that the kernel built, whose function has this signature.
    unsafe { load(runtime)?.get::<unsafe extern "C" fn(RawFd)>("oomph_start_cells")?(socket) };
    let mut evcxr_state = std::ptr::null_mut();
    for line in BufReader::new(instructions).lines() {
        let line = line?;
        let instruction = line.strip_prefix("LOAD_AND_RUN ").and_then(|rest| rest.rsplit_once(' '));
        let (path, function) = instruction.with_context(|| format!("evcxr sent `{line}`"))?;
        // SAFETY: evcxr has just compiled this library, with a function of this signature.
        unsafe {
            let run =
                load(path.as_ref())?.get::<extern "C" fn(*mut c_void) -> *mut c_void>(function)?;
            evcxr_state = run(evcxr_state);
        }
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
    Ok(Box::leak(Box::new(library.with_context(|| format!("cannot load {}", path.display()))?)))
}
