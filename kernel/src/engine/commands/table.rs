//! Every command, with its handler and its line in `:help`.

use std::borrow::Cow;

use oomph::cell::protocol::Command as RuntimeCommand;
use oomph::report::Report;

use super::help::{CommandHelp, Entry, Help};
use super::invocation::{Invocation, Outcome, suggestion};
use super::{blocks, doc, evcxr, files, memory, page, variables};
use crate::engine::failure::Failure;
use crate::engine::flag::{Flag, FlagValue};
use crate::engine::runner::Settings;

/// A flag's name, its value and its purpose.
type FlagLine = (&'static str, Option<FlagValue>, &'static str);

const CARD: FlagLine =
    ("--card", Some(FlagValue::Card), "The card to simulate, such as t4 or 24GiB");
const JSON: FlagLine = ("--json", None, "Print one JSON object");

/// oomph's own commands.
const OWN: &[Command] = &[
    Command::new(":device", memory::device)
        .takes("[DEVICE]")
        .reads(ArgumentKind::Device)
        .about("Show or set the device: cuda, cuda gtx1080, cpu, sim v100-32"),
    Command::new(":allocator", memory::allocator)
        .takes("[OPTIONS]")
        .reads(ArgumentKind::AllocatorOptions)
        .about("Show or set the allocator, as in PYTORCH_CUDA_ALLOC_CONF"),
    Command::new(":budget", memory::budget)
        .takes("[SIZE | card | off]")
        .reads(ArgumentKind::Budget)
        .about("Stay within so much memory by computing tensors again, or show the cost"),
    Command::new(":memory_summary", memory::summary)
        .takes("[--full]")
        .with_flags(&[("--full", None, "Add PyTorch's table of statistics")])
        .about("Show how full the device is, and with what"),
    Command::new(":empty_cache", |call| call.ask_runtime(RuntimeCommand::EmptyCache))
        .about("Give cached memory back, and show what pins the rest"),
    Command::new(":reset_peak", |call| call.ask_runtime(RuntimeCommand::ResetPeak))
        .about("Start the peaks again from here"),
    Command::new(":del", variables::delete)
        .takes("NAME…")
        .reads(ArgumentKind::Variables)
        .about("Drop variables, and show what that freed"),
    Command::new(":mark", |call| call.ask_runtime(RuntimeCommand::Mark))
        .about("Mark this moment for :leak_check"),
    Command::new(":leak_check", blocks::leak_check)
        .takes("[--steps N] [--deny] [{ code }]")
        .with_flags(&[
            (
                "--steps",
                Some(FlagValue::Other(Cow::Borrowed("N"))),
                "How many times to run the code",
            ),
            ("--deny", None, "Fail the cell if the code leaks"),
        ])
        .reads(ArgumentKind::Block)
        .about("Repeat the code and show what grows; or what is new since :mark"),
    Command::new(":who", memory::who)
        .takes("[NAME…]")
        .reads(ArgumentKind::Variables)
        .about("Show which variable holds what, and what dropping it would free"),
    Command::new(":why", |call| call.ask_runtime(RuntimeCommand::Why))
        .about("Explain the last out-of-memory error"),
    Command::new(":peak", |call| call.ask_runtime(RuntimeCommand::Peak))
        .about("Break the peak down, and show what was kept for nothing"),
    Command::new(":timeline", memory::timeline)
        .takes("[--since-mark]")
        .with_flags(&[("--since-mark", None, "Start at the last :mark")])
        .about("Draw memory over time"),
    Command::new(":segments", |call| call.ask_runtime(RuntimeCommand::Segments))
        .about("Draw the blocks in their segments"),
    Command::new(":fit", files::fit)
        .takes("[--card C] job | { code with n } | MODEL.pt2 | config.json")
        .on_command_line()
        .reads(ArgumentKind::Block)
        .about("Find the largest argument, or batch, that fits"),
    Command::new(":advise", blocks::advise)
        .takes("[--card C] job(32) | [n = 32] { code }")
        .with_flags(&[CARD])
        .reads(ArgumentKind::Block)
        .about("Run a job under each remedy, and rank them"),
    Command::new(":snapshot", memory::snapshot)
        .takes("FILE")
        .reads(ArgumentKind::Files)
        .about("Save a snapshot that PyTorch's viewer opens"),
    Command::new(":report", page::report)
        .takes("FILE")
        .reads(ArgumentKind::Files)
        .about("Write the device's history as one page to explore"),
    Command::new(":explain", files::explain)
        .takes("[FILE [FILE]] [--html FILE]")
        .reads(ArgumentKind::Files)
        .on_command_line()
        .about("Explain a PyTorch error or snapshot, or the last compile error"),
    Command::new(":replay", files::run)
        .takes("FILE [--conf C] [--card C] [--search]")
        .reads(ArgumentKind::Files)
        .on_command_line()
        .about("Replay a snapshot, as it was or with other settings"),
    Command::new(":python", files::run)
        .takes("--card C SCRIPT | NOTEBOOK | -m MODULE")
        .reads(ArgumentKind::Program)
        .on_command_line()
        .about("Run a PyTorch program on a simulated card"),
    Command::new(":help", help)
        .takes("[COMMAND]")
        .reads(ArgumentKind::CommandName)
        .about("List the commands, or describe one"),
];

/// evcxr's commands. `:help` merely names those that have no description,
/// since few users need them.
const FROM_EVCXR: &[Command] = &[
    Command::new(":vars", variables::list).about("List the variables and their types"),
    Command::new(":type", variables::show_type)
        .takes("NAME")
        .reads(ArgumentKind::Variables)
        .about("Show a variable's type; also :t"),
    Command::new(":doc", doc::show)
        .takes("NAME")
        .about("Show the documentation of a type or a function"),
    Command::new(":dep", evcxr::forward).takes("CRATE = \"1\"").about("Add a crate"),
    Command::new(":show_deps", evcxr::forward).about("List the crates"),
    Command::new(":restart", evcxr::restart).about("Drop all variables and free all devices"),
    Command::new(":clear", evcxr::clear).about("Also forget functions, types and crates"),
    Command::new(":quit", evcxr::quit).about("Leave"),
    Command::new(":timing", evcxr::forward).about("Switch the timing of cells on or off"),
    Command::new(":opt", evcxr::set_optimization)
        .takes("[LEVEL]")
        .about("Set how much cells are optimised"),
    Command::new(":fmt", evcxr::set_format)
        .takes("[FORMAT]")
        .about("Set the format of a final expression, such as {:#?}"),
    Command::new(":types", evcxr::toggle_types)
        .about("Switch the type of a final expression on or off"),
    Command::new(":offline", evcxr::forward).takes("0|1").about("Keep Cargo off the network"),
    Command::new(":env", evcxr::forward)
        .takes("NAME=VALUE")
        .about("Set a variable for programs that the kernel starts"),
    Command::new(":build_env", evcxr::forward)
        .takes("NAME=VALUE")
        .about("Set a variable for the compiler"),
    Command::new(":clear_cache", evcxr::forward).about("Empty the cache of compiled cells"),
    Command::new(":version", evcxr::forward).about("Show evcxr's version"),
    Command::new(":allow_static_linking", evcxr::forward),
    Command::new(":cache", evcxr::forward),
    Command::new(":codegen_backend", evcxr::forward),
    Command::new(":efmt", evcxr::forward),
    Command::new(":internal_debug", evcxr::forward),
    Command::new(":last_compile_dir", evcxr::forward),
    Command::new(":last_error_json", evcxr::last_error_json),
    Command::new(":linker", evcxr::forward),
    Command::new(":load_config", evcxr::forward),
    Command::new(":preserve_vars_on_panic", evcxr::forward),
    Command::new(":sccache", evcxr::forward),
    Command::new(":t", variables::show_type).reads(ArgumentKind::Variables),
    Command::new(":time_passes", evcxr::forward),
    Command::new(":toolchain", evcxr::forward),
];

/// A line for the shell, which evcxr runs.
pub(super) const SHELL: Command = Command::new("!", evcxr::forward);

type Handler = fn(&mut Invocation<'_, '_>) -> Outcome;

/// A line of the table.
pub struct Command {
    pub(super) name: &'static str,
    pub(super) handler: Handler,
    pub(super) argument_kind: ArgumentKind,
    /// The arguments as `:help` writes them.
    arguments: &'static str,
    purpose: Option<&'static str>,
    flags: &'static [FlagLine],
    /// Whether the command line has it too, and so knows its flags.
    pub(super) is_on_command_line: bool,
}

/// What a command's arguments are, as far as that matters for reading and completing them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArgumentKind {
    Words,
    Variables,
    /// A kind of device, and then a card.
    Device,
    /// As in `PYTORCH_CUDA_ALLOC_CONF`.
    AllocatorOptions,
    /// A size, or a word that stands for one.
    Budget,
    Files,
    /// A file, and then arguments that are that program's own.
    Program,
    CommandName,
    /// Words, and a block of Rust that can go on over several lines.
    Block,
}

impl Command {
    const fn new(name: &'static str, handler: Handler) -> Self {
        Self {
            name,
            handler,
            argument_kind: ArgumentKind::Words,
            arguments: "",
            purpose: None,
            flags: &[],
            is_on_command_line: false,
        }
    }

    const fn takes(self, arguments: &'static str) -> Self {
        Self { arguments, ..self }
    }

    const fn reads(self, argument_kind: ArgumentKind) -> Self {
        Self { argument_kind, ..self }
    }

    const fn with_flags(self, flags: &'static [FlagLine]) -> Self {
        Self { flags, ..self }
    }

    const fn on_command_line(self) -> Self {
        Self { is_on_command_line: true, ..self }
    }

    const fn about(self, purpose: &'static str) -> Self {
        Self { purpose: Some(purpose), ..self }
    }

    /// Every flag that the command takes.
    pub(super) fn flags(&self, settings: &Settings) -> Vec<Flag> {
        if self.is_on_command_line {
            return (settings.file_command_flags)(self.name.trim_start_matches(':'));
        }
        let is_own = OWN.iter().any(|own| own.name == self.name);
        let lines = self.flags.iter().cloned().chain(is_own.then_some(JSON));
        lines
            .map(|(name, value, purpose)| Flag {
                name: name.into(),
                value,
                purpose: purpose.into(),
            })
            .collect()
    }

    /// The command's description, if it has one.
    pub fn entry(&self) -> Option<Entry> {
        Some(Entry { name: self.name, arguments: self.arguments, purpose: self.purpose? })
    }
}

fn all() -> impl Iterator<Item = &'static Command> {
    OWN.iter().chain(FROM_EVCXR)
}

/// The command of this name.
pub fn find(name: &str) -> Option<&'static Command> {
    all().find(|command| command.name == name)
}

/// The name of every command.
pub fn names() -> impl Iterator<Item = &'static str> {
    all().map(|command| command.name)
}

/// The command of this name, or a failure that names the nearest.
pub(super) fn find_or_suggest(name: &str) -> Result<&'static Command, Failure> {
    find(name).ok_or_else(|| {
        let hint = suggestion(name, names());
        Failure::invalid_input(format!(
            "There is no command `{name}`.{hint} `:help` lists them all."
        ))
    })
}

fn help(call: &mut Invocation<'_, '_>) -> Outcome {
    if let Some(name) = call.arguments.text() {
        let command = find_or_suggest(&format!(":{}", name.trim_start_matches(':')))?;
        let rare = Entry {
            name: command.name,
            arguments: "",
            purpose: "One of evcxr's commands, which its manual describes",
        };
        let flags = command.flags(&call.runner.settings);
        call.audience
            .show_report(CommandHelp::new(command.entry().unwrap_or(rare), flags).render());
        return Ok(());
    }
    let entries = |commands: &[Command]| commands.iter().filter_map(Command::entry).collect();
    let rare = all().filter(|command| command.purpose.is_none()).map(|command| command.name);
    let help = Help::new(entries(OWN), entries(FROM_EVCXR), rare.collect());
    call.audience.show_report(help.render());
    Ok(())
}
