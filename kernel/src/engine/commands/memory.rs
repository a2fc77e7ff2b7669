//! The commands that the cell process answers with no compiler, and that take arguments.

use oomph::cell::protocol::Command;

use super::invocation::{Invocation, Outcome};

pub fn device(call: &mut Invocation<'_, '_>) -> Outcome {
    let name = call.arguments.text();
    call.ask_runtime(Command::Device(name))
}

pub fn allocator(call: &mut Invocation<'_, '_>) -> Outcome {
    let options = call.arguments.text();
    call.ask_runtime(Command::Allocator(options))
}

pub fn budget(call: &mut Invocation<'_, '_>) -> Outcome {
    let choice = call.arguments.text();
    call.ask_runtime(Command::Budget(choice))
}

pub fn summary(call: &mut Invocation<'_, '_>) -> Outcome {
    let full = call.arguments.flag("--full");
    call.ask_runtime(Command::MemorySummary { full })
}

pub fn who(call: &mut Invocation<'_, '_>) -> Outcome {
    let names = if call.arguments.has_operands() { call.variable_names()? } else { Vec::new() };
    call.ask_runtime(Command::Who(names))
}

pub fn timeline(call: &mut Invocation<'_, '_>) -> Outcome {
    let since_mark = call.arguments.flag("--since-mark");
    call.ask_runtime(Command::Timeline { since_mark })
}

pub fn snapshot(call: &mut Invocation<'_, '_>) -> Outcome {
    let path = call.arguments.text().ok_or_else(|| call.misuse("needs the name of a file"))?;
    call.ask_runtime(Command::Snapshot(path))
}
