//! The `:` commands.
//!
//! To add one, write its handler beside the others of its kind, and give it a line in `table`.
//! Dispatch, `:help`, completion and suggestions all read that table.

mod arguments;
mod blocks;
mod completion;
mod doc;
mod evcxr;
mod files;
mod help;
mod invocation;
mod memory;
mod page;
mod table;
mod variables;

use arguments::{Arguments, name_of};
pub use completion::{Offer, complete};
use invocation::Invocation;
use table::ArgumentKind;
pub use table::find;

use super::failure::Failure;
use super::output::Audience;
use super::runner::Runner;
use crate::codegen::Code;

/// Whether the command with which some text starts takes a block of Rust.
pub fn takes_block(text: &str) -> bool {
    find(name_of(text)).is_some_and(|command| command.argument_kind == ArgumentKind::Block)
}

/// Reads a command and runs it.
pub fn run(runner: &mut Runner, code: &Code, mut audience: Audience<'_>) -> Result<(), Failure> {
    let name = name_of(&code.text);
    let command = if name.starts_with('!') { &table::SHELL } else { table::find_or_suggest(name)? };

    let mut arguments = if command.argument_kind == ArgumentKind::Block {
        Arguments::with_block(code)
    } else {
        Arguments::plain(code)
    };
    audience.wants_json = arguments.flag("--json");
    let usage = command.entry().map(|entry| entry.usage());
    (command.handler)(&mut Invocation {
        name: command.name,
        usage,
        code,
        arguments,
        runner,
        audience,
    })
}
