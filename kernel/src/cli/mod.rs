//! The command line. Each subcommand has a file that declares its options,
//! calls a library and prints.

mod completions;
mod doctor;
mod examples;
mod explain;
mod files;
mod fit;
mod install;
mod kernel;
mod oracle;
mod outcome;
mod page;
mod python;
mod replay;
mod run;

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use files::FileCommand;
pub use oracle::answer_if_asked;
use outcome::{Exit, Misuse};

use crate::engine::Settings;
use crate::program::Interrupted;
use crate::{repl, terminal};

const EXAMPLES: &str = "\
Examples:
  oomph python --card t4 train.py    Run a PyTorch program on a simulated card
  oomph explain error.txt            Explain PyTorch's out-of-memory error; this needs no Rust
  oomph examples notebooks           Get the tour and the worked cases
  oomph run notebooks/1_textcnn.ipynb

The exit code is 0 for success, 1 for a failure and 2 for wrong usage.";

/// Reproduce, explain and fix GPU memory trouble.
///
/// With no command, oomph starts a Rust REPL with tensors built in. Piped input runs as a script.
#[derive(Parser)]
#[command(version, after_long_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    choice: DeviceChoice,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Args)]
struct DeviceChoice {
    /// The device on which cells start: cuda, cuda:N, cpu or sim
    #[arg(long, global = true)]
    device: Option<String>,
    /// The card to simulate or to cap the device to, such as v100-32 or 8GiB;
    /// `fit` also takes `all`
    #[arg(long, global = true)]
    card: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Register the Jupyter kernel `oomph`
    Install(install::Arguments),
    /// Run notebooks as tests
    ///
    /// A notebook fails on an error, or on none in a cell tagged `raises-exception`. A second tag,
    /// such as `expect:OutOfMemory`, names the error.
    Run(run::Arguments),
    /// Write the example notebooks and the manual into a folder; no file is ever replaced
    Examples(examples::Arguments),
    #[command(flatten)]
    File(FileCommand),
    /// Check the toolchain, Jupyter and the GPU, and say how to mend each
    Doctor(doctor::Arguments),
    /// Print the script with which a shell completes oomph's commands and options
    Completions(completions::Arguments),
    /// Serve a Jupyter client; Jupyter starts this itself
    #[command(hide = true)]
    Kernel(kernel::Arguments),
}

/// Reads the command line, does what it says, and prints any error.
pub fn run() -> Exit {
    let matches = with_unused_options_hidden().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    dispatch(cli).unwrap_or_else(|error| {
        terminal::print_error(&format!("error: {error:#}\n"));
        if error.is::<Misuse>() {
            Exit::Misuse
        } else if error.is::<Interrupted>() {
            Exit::Interrupted
        } else {
            Exit::Failure
        }
    })
}

fn dispatch(Cli { choice, command }: Cli) -> Result<Exit> {
    let exit = match command {
        None => Exit::success_if(repl::run(choice.engine_settings())?),
        Some(Command::Install(arguments)) => install::run(arguments, choice.name().as_deref())?,
        Some(Command::Run(arguments)) => run::run(&arguments, &choice.engine_settings())?,
        Some(Command::Kernel(arguments)) => kernel::run(&arguments, choice.engine_settings())?,
        Some(Command::Doctor(arguments)) => doctor::run(&arguments),
        Some(Command::File(command)) => {
            choice.refuse_device();
            choice.explain_card();
            match command.run(choice.card.as_deref()) {
                // A program was stopped because nobody reads it, and not by the user.
                Err(error) if error.is::<Interrupted>() && terminal::is_unread() => Exit::Failure,
                outcome => outcome?,
            }
        }
        Some(Command::Examples(arguments)) => {
            choice.refuse_device_and_card();
            examples::run(&arguments)?
        }
        Some(Command::Completions(arguments)) => {
            choice.refuse_device_and_card();
            completions::run(&arguments, Cli::command())?
        }
    };
    terminal::check_output()?;
    Ok(exit)
}

impl DeviceChoice {
    /// The name for `:device`, checked before anything slow begins.
    fn name(&self) -> Option<String> {
        let name = match &self.card {
            Some(card) => format!("{} {card}", self.device.as_deref().unwrap_or("sim")),
            None => self.device.clone()?,
        };
        if let Err(error) = oomph::cell::check_device_name(&name) {
            exit_with_usage(error);
        }
        if name.split_whitespace().next() == Some("sim") {
            self.explain_card();
        }
        Some(name)
    }

    /// Says what a size such as `48GB` is taken to mean.
    fn explain_card(&self) {
        let card = self.card.as_ref().and_then(|name| name.parse::<oomph::Card>().ok());
        if let Some(explanation) = card.and_then(|card| card.explain_size()) {
            terminal::print_error(&format!("Note: {explanation}\n"));
        }
    }

    fn engine_settings(&self) -> Settings {
        Settings {
            device: self.name(),
            run_file_command: files::run_in_cell,
            file_command_flags: files::flags,
        }
    }

    fn refuse_device(&self) {
        if self.device.is_some() {
            exit_with_usage("this command uses no device, so it takes no `--device`");
        }
    }

    fn refuse_device_and_card(&self) {
        self.refuse_device();
        if self.card.is_some() {
            exit_with_usage("this command uses no card, so it takes no `--card`");
        }
    }
}

/// The options of [`DeviceChoice`] may stand anywhere,
/// but only the commands that use them list them.
fn with_unused_options_hidden() -> clap::Command {
    let mut cli = Cli::command();
    // This copies the global options into each subcommand.
    cli.build();
    cli.mut_subcommands(|command| {
        let unused: &[_] = match command.get_name() {
            name if FileCommand::has_subcommand(name) => &["device"],
            "examples" | "doctor" | "completions" => &["device", "card"],
            _ => &[],
        };
        command.mut_args(|option| {
            if unused.contains(&option.get_id().as_str()) { option.hide(true) } else { option }
        })
    })
}

/// Ends the program as clap does for its own errors, with the usage and [`Exit::Misuse`].
fn exit_with_usage(problem: impl std::fmt::Display) -> ! {
    Cli::command().error(clap::error::ErrorKind::InvalidValue, problem).exit()
}
