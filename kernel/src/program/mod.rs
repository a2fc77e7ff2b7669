//! Runs a user's Python program on a simulated card, and shows its output and its progress.
//!
//! ```text
//! oomph → keeper → Python → loader workers
//! ```
//!
//! `client` runs in oomph, which may be a kernel, and `keeper` in the keeper. When oomph hangs up,
//! however it ends, the keeper kills the program and removes its folder.

mod cell;
mod client;
mod console;
mod keeper;
mod progress;
mod protocol;
mod shell;
mod streams;
mod trials;

pub use cell::CellConsole;
pub use client::{Interrupted, Run};
pub use console::Console;
pub use keeper::serve_if_asked;
pub use shell::ShellConsole;
pub use trials::with_trials;
