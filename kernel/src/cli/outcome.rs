//! What a subcommand comes to.

use std::fmt;
use std::process::ExitCode;

use oomph::report::Rendered;

/// What a command that reads a user's file has found.
pub struct Answer {
    pub report: Rendered,
    pub wants_json: bool,
    /// Whether the program's exit code is 0.
    pub is_success: bool,
}

/// The program's exit codes.
#[derive(Clone, Copy)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Misuse = 2,
    /// The code that shells report for a program that Ctrl-C has ended.
    Interrupted = 130,
}

impl Exit {
    pub fn success_if(is_success: bool) -> Self {
        if is_success { Self::Success } else { Self::Failure }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// The error for options that cannot go together, or a value that means nothing.
#[derive(Debug)]
pub struct Misuse(pub String);

impl fmt::Display for Misuse {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}
