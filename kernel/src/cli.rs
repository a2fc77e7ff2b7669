//! The command line.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::files::{FileCommand, Misuse};
use crate::jupyter::InstallPlace;
use crate::{doctor, jupyter, notebook, repl, terminal};

/// Reproduce, explain and fix GPU memory trouble.
///
/// With no command, oomph starts a Rust REPL with tensors built in. Piped input runs as a script.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    device: DeviceChoice,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Args)]
struct DeviceChoice {
    /// The device on which cells start: cuda, cuda:N, cpu or sim
    #[arg(long, global = true)]
    device: Option<String>,
    /// The card to simulate or to cap the device to, such as v100-32 or 8GiB; `fit` also takes `all`
    #[arg(long, global = true)]
    card: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Register the Jupyter kernel `oomph`
    Install(InstallPlace),
    /// Run notebooks as tests
    ///
    /// A notebook fails on an error, or on none in a cell tagged `raises-exception`. A second tag,
    /// such as `expect:OutOfMemory`, names the error.
    Run {
        /// The notebooks, each of which gets a kernel of its own
        #[arg(required = true)]
        notebooks: Vec<PathBuf>,
        /// Save the notebook with its new outputs here
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    #[command(flatten)]
    File(FileCommand),
    /// Check the toolchain, Jupyter and the GPU, and say how to mend each
    Doctor {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Serve a Jupyter client; Jupyter starts this itself
    #[command(hide = true)]
    Kernel {
        connection_file: PathBuf,
        /// Some clients add arguments that are meant for Python's kernel.
        #[arg(allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
}

impl DeviceChoice {
    /// The name for `:device`, checked before anything slow begins.
    fn name(&self) -> Option<String> {
        let name = match (self.device.as_deref(), &self.card) {
            (device, Some(card)) => format!("{} {card}", device.unwrap_or("sim")),
            (device, None) => device?.to_owned(),
        };
        oomph::cell::check_device_name(&name).unwrap_or_else(|error| misuse(error));
        Some(name)
    }
}

fn misuse(problem: impl std::fmt::Display) -> ! {
    Cli::command().error(clap::error::ErrorKind::InvalidValue, problem).exit()
}

/// Exits with 0 on success, 1 on a failure and 2 on wrong usage.
pub fn run() -> ExitCode {
    match dispatch(Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<Misuse>() { 2 } else { 1 })
        }
    }
}

fn dispatch(cli: Cli) -> Result<bool> {
    let device = || cli.device.name();
    match cli.command {
        None => repl::run(device()),
        Some(Command::Run { notebooks, output: Some(_) }) if notebooks.len() > 1 => {
            misuse("`--output` takes one notebook")
        }
        Some(Command::Doctor { json }) => Ok(doctor::run(json)),
        Some(Command::Run { notebooks, output }) => {
            notebook::run(&notebooks, output.as_deref(), device())
        }
        Some(Command::Kernel { connection_file, .. }) => {
            jupyter::serve(&connection_file, device()).map(|()| true)
        }
        Some(Command::Install(place)) => jupyter::install(&place, device()).map(|()| true),
        Some(Command::File(_)) if cli.device.device.is_some() => {
            misuse("this command uses no device, so it takes no `--device`")
        }
        Some(Command::File(command)) => {
            let answer = command.run(cli.device.card.as_deref())?;
            let report = &answer.report;
            terminal::print_line(if answer.wants_json { &report.json } else { &report.text });
            Ok(answer.is_success)
        }
    }
}
