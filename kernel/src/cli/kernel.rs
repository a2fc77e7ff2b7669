//! `oomph kernel`, which Jupyter starts.

use std::path::PathBuf;

use anyhow::Result;

use super::outcome::Exit;
use crate::engine::Settings;
use crate::jupyter;

#[derive(clap::Args)]
pub struct Arguments {
    connection_file: PathBuf,
    /// Some clients add arguments that are meant for Python's kernel.
    #[arg(allow_hyphen_values = true)]
    ignored: Vec<String>,
}

pub fn run(arguments: &Arguments, settings: Settings) -> Result<Exit> {
    jupyter::serve(&arguments.connection_file, settings)?;
    Ok(Exit::Success)
}
