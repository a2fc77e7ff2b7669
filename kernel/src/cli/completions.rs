//! `oomph completions`.

use anyhow::Result;
use clap_complete::Shell;

use super::outcome::Exit;
use crate::terminal::print_line;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell that is to read it
    shell: Shell,
}

/// Prints the script that completes the commands and options of `program`.
pub fn run(arguments: &Arguments, mut program: clap::Command) -> Result<Exit> {
    // The generator would panic on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut program, "oomph", &mut script);
    print_line(String::from_utf8(script)?.trim_end());
    Ok(Exit::Success)
}
