//! The hidden role in which the program answers the Python package, on its standard streams.

use std::process::ExitCode;

use anyhow::Result;

use crate::terminal;

/// The program's first argument in this role.
const ROLE: &str = "--as-python-oracle";

/// Answers one question, if this process was started for that.
pub fn answer_if_asked() -> Option<ExitCode> {
    if std::env::args_os().nth(1)? != ROLE {
        return None;
    }
    Some(match answer() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::print_error(&format!("{error:#}\n"));
            ExitCode::FAILURE
        }
    })
}

fn answer() -> Result<()> {
    let request = std::io::read_to_string(std::io::stdin())?;
    terminal::print(&oomph_python::questions::answer(&request)?);
    terminal::check_output()
}
