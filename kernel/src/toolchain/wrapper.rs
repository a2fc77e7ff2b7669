//! Stands between Cargo and the compiler for a cell's crate alone.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use serde_json::json;

use super::Runtime;

const LIBRARY: &str = "OOMPH_WRAPPER_LIBRARY";
const DIAGNOSTICS: &str = "OOMPH_WRAPPER_DIAGNOSTICS";

/// The environment under which Cargo compiles cells against `runtime`, with the compiler's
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
    let (library, diagnostics) = (std::env::var_os(LIBRARY)?, std::env::var_os(DIAGNOSTICS)?);
    let mut arguments = std::env::args_os().skip(1);
    let mut rustc = Command::new(arguments.next()?);
    let arguments: Vec<_> = arguments.collect();
    let status = if arguments.windows(2).any(|pair| pair == ["--crate-name", "ctx"]) {
        for_cell(&mut rustc, arguments, library.as_ref());
        // evcxr never sees these, or it would compile twice more in attempts to mend the cell.
        compile(&mut rustc, diagnostics.as_ref())
    } else {
        rustc.args(arguments).status()
    };
    let status = status.inspect_err(|error| eprintln!("error: cannot run the compiler: {error}"));
    Some(ExitCode::from(u8::from(!status.is_ok_and(|status| status.success()))))
}

/// A compiler that crashes reports no error, so one is written in its place.
fn compile(rustc: &mut Command, diagnostics: &Path) -> io::Result<ExitStatus> {
    let mut file = File::create(diagnostics)?;
    let status = rustc.stderr(file.try_clone()?).status()?;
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

fn for_cell(rustc: &mut Command, mut arguments: Vec<OsString>, library: &Path) {
    // Nearly all of a cell's code is new, so an incremental build only adds work.
    let is_incremental =
        |argument: &OsString| argument.to_string_lossy().starts_with("incremental=");
    if let Some(at) = arguments.windows(2).position(|pair| is_incremental(&pair[1])) {
        arguments.drain(at..at + 2);
    }
    let joined = |front: &str, path: &Path| OsString::from_iter([front.as_ref(), path.as_os_str()]);
    // Cargo knows of the runtime's outline only once completion has been used.
    if !arguments.iter().any(|argument| argument.to_string_lossy().starts_with("oomph=")) {
        rustc.arg("--extern").arg(joined("oomph=", library));
    }
    rustc.args(arguments.into_iter().map(|argument| match argument.to_string_lossy() {
        text if text.starts_with("oomph=") => joined("oomph=", library),
        // Otherwise `:dep` would change the identity of the cells' own types.
        text if text.starts_with("metadata=") => "metadata=cells".into(),
        text if text.starts_with("--json=") => "--json=artifacts".into(),
        text if text.starts_with("codegen-units=") => "codegen-units=4".into(),
        _ => argument.clone(),
    }));
    let folder = library.parent().unwrap_or(library);
    rustc.arg(joined("-Ldependency=", folder)).args(super::search_at_run_time(folder));
    // Generic code that the runtime already has for the same types is not compiled again.
    rustc.arg("-Zshare-generics=yes");
    // This warning names the type of each new variable, and the options make it do so in full.
    rustc.args([
        "--force-warn=dropping_references",
        "-Ztrim-diagnostic-paths=no",
        "-Zwrite-long-types-to-disk=no",
    ]);
    rustc.env("RUSTC_BOOTSTRAP", "1");
}
