//! The command line.

mod examples;
pub mod explain;
pub mod fit;
pub mod replay;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueHint};
use clap_complete::Shell;

use crate::files::{FileCommand, Misuse};
use crate::jupyter::InstallPlace;
use crate::notebook::Ending;
use crate::{doctor, jupyter, notebook, repl, terminal};

const EXAMPLES: &str = "\
Examples:
  oomph explain error.txt    Explain PyTorch's out-of-memory error; this needs no Rust
  oomph examples notebooks   Get the tour and the worked cases
  oomph run notebooks/1_textcnn.ipynb

The exit code is 0 for success, 1 for a failure and 2 for wrong usage.";

/// What shells report for a program that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

/// Reproduce, explain and fix GPU memory trouble.
///
/// With no command, oomph starts a Rust REPL with tensors built in. Piped input runs as a script.
#[derive(Parser)]
#[command(version, after_long_help = EXAMPLES)]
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
    Run(notebook::Arguments),
    /// Write the example notebooks into a folder; no file is ever replaced
    Examples {
        /// The folder, which is made if need be
        #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
        folder: PathBuf,
    },
    #[command(flatten)]
    File(FileCommand),
    /// Check the toolchain, Jupyter and the GPU, and say how to mend each
    Doctor {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print the script with which a shell completes oomph's commands and options
    Completions {
        /// The shell that is to read it
        shell: Shell,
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

/// The options of [`DeviceChoice`] may stand anywhere, but only the commands that use them list them.
fn command() -> clap::Command {
    let mut cli = Cli::command();
    cli.build();
    cli.mut_subcommands(|command| {
        let unused: &[_] = match command.get_name() {
            "explain" | "replay" | "fit" => &["device"],
            "examples" | "doctor" | "completions" => &["device", "card"],
            _ => &[],
        };
        command.mut_args(|option| match unused.contains(&option.get_id().as_str()) {
            true => option.hide(true),
            false => option,
        })
    })
}

fn misuse(problem: impl std::fmt::Display) -> ! {
    Cli::command().error(clap::error::ErrorKind::InvalidValue, problem).exit()
}

/// Exits with 0 on success, 1 on a failure and 2 on wrong usage.
pub fn run() -> ExitCode {
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    let outcome = dispatch(cli).and_then(|exit| terminal::check_output().map(|()| exit));
    outcome.unwrap_or_else(|error| {
        terminal::print_error(&format!("error: {error:#}\n"));
        ExitCode::from(if error.is::<Misuse>() { 2 } else { 1 })
    })
}

fn dispatch(cli: Cli) -> Result<ExitCode> {
    let device = || cli.device.name();
    let is_success = match cli.command {
        None => repl::run(device())?,
        Some(Command::Doctor { json }) => doctor::run(json),
        Some(Command::Run(arguments)) => match notebook::run(&arguments, device())? {
            Ending::Interrupted => return Ok(INTERRUPTED.into()),
            ending => ending == Ending::Passed,
        },
        Some(Command::Kernel { connection_file, .. }) => {
            jupyter::serve(&connection_file, device()).map(|()| true)?
        }
        Some(Command::Install(place)) => jupyter::install(&place, device()).map(|()| true)?,
        Some(_) if cli.device.device.is_some() => {
            misuse("this command uses no device, so it takes no `--device`")
        }
        Some(Command::File(command)) => {
            let answer = command.run(cli.device.card.as_deref())?;
            let report = &answer.report;
            terminal::print_line(if answer.wants_json { &report.json } else { &report.text });
            answer.is_success
        }
        Some(_) if cli.device.card.is_some() => {
            misuse("this command uses no card, so it takes no `--card`")
        }
        Some(Command::Examples { folder }) => examples::write(&folder).map(|()| true)?,
        Some(Command::Completions { shell }) => {
            // The generator would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "oomph", &mut script);
            terminal::print_line(String::from_utf8(script)?.trim_end());
            true
        }
    };
    Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
