//! Output for a terminal, or for a pipe.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;

use anyhow::{Result, bail};

use crate::build_progress::{BuildProgress, Style};

/// The first failure to write to standard output.
static LOST_OUTPUT: OnceLock<std::io::Error> = OnceLock::new();

/// Prints to standard output. A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) {
    let mut stdout = std::io::stdout().lock();
    if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        LOST_OUTPUT.get_or_init(|| error);
    }
}

/// Prints a line to standard output.
pub fn print_line(text: &str) {
    print(&format!("{text}\n"));
}

/// Prints to standard error. Unlike `eprint!`, it does not panic if that is closed.
pub fn print_error(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}

/// Fails if something that was printed is lost, as on a full disk.
pub fn check_output() -> Result<()> {
    if let Some(error) = LOST_OUTPUT.get() {
        bail!("cannot write the output: {error}");
    }
    Ok(())
}

/// Whether a line on standard error can be written over.
pub fn can_redraw() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// A build's progress in the style that suits standard error.
pub fn build_progress() -> BuildProgress {
    BuildProgress::new(if can_redraw() { Style::Redraw } else { Style::Log })
}
