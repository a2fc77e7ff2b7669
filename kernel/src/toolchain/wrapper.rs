//! Stands between Cargo and the compiler, to link a cell's crate with the one shared runtime.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use serde_json::json;

use super::runtime::Runtime;
use super::rustc::{option_with_path, search_at_run_time};

/// The environment variable that holds the path of the runtime's library.
const LIBRARY: &str = "OOMPH_WRAPPER_LIBRARY";
/// The environment variable that holds the path of the file for the compiler's diagnostics.
const DIAGNOSTICS: &str = "OOMPH_WRAPPER_DIAGNOSTICS";
/// evcxr's name for the crate of the cells.
pub const CELL_CRATE: &str = "ctx";
/// How the value of `--extern` starts that names the runtime.
const RUNTIME_EXTERN: &str = "oomph=";

/// The environment variables with which Cargo compiles cells against `runtime`, with the compiler's
/// diagnostics going to a file.
pub fn wrapper_settings(
    program: &Path,
    runtime: &Runtime,
    diagnostics: &Path,
) -> [(&'static str, PathBuf); 3] {
    [
        ("RUSTC_WORKSPACE_WRAPPER", program.into()),
        (LIBRARY, runtime.library()),
        (DIAGNOSTICS, diagnostics.into()),
    ]
}

/// Runs the compiler, if Cargo started this process under [`wrapper_settings`].
pub fn wrap_rustc_if_asked() -> Option<ExitCode> {
    let library = PathBuf::from(std::env::var_os(LIBRARY)?);
    let diagnostics = PathBuf::from(std::env::var_os(DIAGNOSTICS)?);
    let mut arguments = std::env::args_os().skip(1);
    let mut rustc = Command::new(arguments.next()?);
    let arguments: Vec<_> = arguments.collect();

    let is_cell = arguments.windows(2).any(|pair| pair == ["--crate-name", CELL_CRATE]);
    let status = if is_cell {
        set_up_for_cell(&mut rustc, arguments, &library);
        compile_cell(&mut rustc, &diagnostics)
    } else {
        rustc.args(arguments).status()
    };
    Some(match status {
        Ok(status) if status.success() => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: cannot run the compiler: {error}");
            ExitCode::FAILURE
        }
    })
}

/// evcxr never sees the diagnostics, or it would compile twice more in attempts to mend the cell.
fn compile_cell(rustc: &mut Command, diagnostics: &Path) -> io::Result<ExitStatus> {
    let mut file = File::create(diagnostics)?;
    let status = rustc.stderr(file.try_clone()?).status()?;
    // A compiler that crashes reports no error, so one is written in its place.
    if let Some(signal) = status.signal() {
        let cause = match signal {
            libc::SIGKILL => "the host ran out of memory",
            _ => "the code nests too deeply",
        };
        let text = format!("The compiler ended with {status}. The usual cause is that {cause}.");
        let error = json!({"level": "error", "message": text, "rendered": text, "spans": []});
        writeln!(file, "\n{error}")?;
    }
    Ok(status)
}

fn set_up_for_cell(rustc: &mut Command, mut arguments: Vec<OsString>, library: &Path) {
    // Nearly all of a cell's code is new, so an incremental build only adds work.
    if let Some(value) = position_of("incremental=", &arguments) {
        // The `-C` in front of it goes too.
        arguments.drain(value.saturating_sub(1)..=value);
    }
    // Cargo knows of the runtime's outline only once completion has been used.
    if position_of(RUNTIME_EXTERN, &arguments).is_none() {
        rustc.arg("--extern").arg(option_with_path(RUNTIME_EXTERN, library));
    }
    rustc.args(arguments.into_iter().map(|argument| adjusted(argument, library)));

    let folder = library.parent().unwrap_or(library);
    rustc.arg(option_with_path("-Ldependency=", folder));
    rustc.args(search_at_run_time(folder));

    // This variable lets a stable compiler take the `-Z` options below.
    rustc.env("RUSTC_BOOTSTRAP", "1");
    // Generic code that the runtime already has for the same types is not compiled again.
    rustc.arg("-Zshare-generics=yes");
    // This warning names the type of each new variable, and the options make it do so in full.
    rustc.args([
        "--force-warn=dropping_references",
        "-Ztrim-diagnostic-paths=no",
        "-Zwrite-long-types-to-disk=no",
    ]);
}

fn position_of(start: &str, arguments: &[OsString]) -> Option<usize> {
    arguments.iter().position(|argument| argument.to_string_lossy().starts_with(start))
}

/// One of Cargo's arguments, as a cell needs it.
fn adjusted(argument: OsString, library: &Path) -> OsString {
    match argument.to_string_lossy() {
        text if text.starts_with(RUNTIME_EXTERN) => option_with_path(RUNTIME_EXTERN, library),
        // Otherwise `:dep` would change the identity of the cells' own types.
        text if text.starts_with("metadata=") => "metadata=cells".into(),
        // Cargo would ask for diagnostics in colour.
        text if text.starts_with("--json=") => "--json=artifacts".into(),
        // A cell is small, and each further unit has a fixed cost.
        text if text.starts_with("codegen-units=") => "codegen-units=4".into(),
        _ => argument,
    }
}
