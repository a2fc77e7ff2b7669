//! `oomph doctor`.

use oomph::report::Report;

use super::outcome::Exit;
use crate::checkup::Checkup;
use crate::terminal::print_line;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Exit {
    let checkup = Checkup::take();
    let report = checkup.render();
    print_line(if arguments.json { &report.json } else { &report.text });
    Exit::success_if(checkup.is_healthy())
}
