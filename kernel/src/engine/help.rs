//! The list of commands, for `:help`, completion and suggestions.

use oomph::report::{Document, Report, Table};

/// A command's name, its arguments and what it does.
#[derive(serde::Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub arguments: &'static str,
    pub purpose: &'static str,
}

macro_rules! entries {
    ($($name:literal $arguments:literal $purpose:literal)*) => {
        &[$(Entry { name: $name, arguments: $arguments, purpose: $purpose }),*]
    };
}

const OURS: &[Entry] = entries! {
    ":device" "[DEVICE]" "Show or set the device: cuda, cuda gtx1080, cpu, sim v100-32"
    ":allocator" "[OPTIONS]" "Show or set the allocator, as in PYTORCH_CUDA_ALLOC_CONF"
    ":memory_summary" "[--full]" "Show how full the device is, and with what"
    ":empty_cache" "" "Give cached memory back, and show what pins the rest"
    ":reset_peak" "" "Start the peaks again from here"
    ":del" "NAME…" "Drop variables, and show what that freed"
    ":mark" "" "Mark this moment for :leak_check"
    ":leak_check" "[--steps N] [--deny] [{ code }]" "Repeat the code and show what grows; or what is new since :mark"
    ":who" "[NAME…]" "Show which variable holds what, and what dropping it would free"
    ":why" "" "Explain the last out-of-memory error"
    ":peak" "" "Break the peak down, and show what was kept for nothing"
    ":timeline" "[--since-mark]" "Draw memory over time"
    ":segments" "" "Draw the blocks in their segments"
    ":fit" "[--card C] job | { code with n } | MODEL.pt2" "Find the largest argument, or batch, that fits"
    ":advise" "[--card C] job(32) | [n = 32] { code }" "Run a job under each remedy, and rank them"
    ":snapshot" "FILE" "Save a snapshot that PyTorch's viewer opens"
    ":explain" "[FILE [FILE]] [--html FILE]" "Explain a PyTorch error or snapshot, or the last compile error"
    ":replay" "FILE [--conf C] [--card C] [--search]" "Replay a snapshot, as it was or with other settings"
    ":help" "" "List the commands"
};

const EVCXRS: &[Entry] = entries! {
    ":vars" "" "List the variables and their types"
    ":type" "NAME" "Show a variable's type; also :t"
    ":doc" "NAME" "Show the documentation of a type or a function"
    ":dep" "CRATE = \"1\"" "Add a crate"
    ":show_deps" "" "List the crates"
    ":restart" "" "Drop all variables and free all devices"
    ":clear" "" "Also forget functions, types and crates"
    ":quit" "" "Leave"
    ":timing" "" "Switch the timing of cells on or off"
    ":opt" "[LEVEL]" "Set how much cells are optimised"
    ":fmt" "[FORMAT]" "Set the format of a final expression, such as {:#?}"
    ":types" "" "Switch the type of a final expression on or off"
    ":offline" "0|1" "Keep Cargo off the network"
    ":env" "NAME=VALUE" "Set a variable for programs that the kernel starts"
    ":build_env" "NAME=VALUE" "Set a variable for the compiler"
    ":version" "" "Show evcxr's version"
};

/// evcxr's commands that few users need.
const RARE: [&str; 15] = [
    ":allow_static_linking",
    ":cache",
    ":clear_cache",
    ":codegen_backend",
    ":efmt",
    ":internal_debug",
    ":last_compile_dir",
    ":last_error_json",
    ":linker",
    ":load_config",
    ":preserve_vars_on_panic",
    ":sccache",
    ":t",
    ":time_passes",
    ":toolchain",
];

/// The name of every command.
pub fn names() -> impl Iterator<Item = &'static str> {
    OURS.iter().chain(EVCXRS).map(|entry| entry.name).chain(RARE)
}

/// What is known about a command.
pub fn entry(name: &str) -> Option<&'static Entry> {
    OURS.iter().chain(EVCXRS).find(|entry| entry.name == name)
}

impl Entry {
    /// The name with its arguments.
    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().to_owned()
    }
}

/// The answer of `:help`.
#[derive(serde::Serialize)]
pub struct Help {
    commands: Vec<&'static Entry>,
}

impl Help {
    pub fn new() -> Self {
        Self { commands: OURS.iter().chain(EVCXRS).collect() }
    }
}

impl Report for Help {
    fn document(&self) -> Document {
        let table = |entries: &[Entry]| {
            let mut table = Table::new(&["command", "what it does"]);
            entries.iter().for_each(|entry| table.row([entry.usage(), entry.purpose.to_owned()]));
            table
        };
        Document::new("Type Rust, such as `Tensor::randn([2, 3])`, or one of these commands. Each takes `--json`.")
            .table(table(OURS))
            .paragraph("evcxr's commands work too:")
            .table(table(EVCXRS))
            .paragraph(format!("The rest of them are {}.", RARE.join(", ")))
    }
}
