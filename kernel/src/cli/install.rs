//! `oomph install`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueHint;

use super::outcome::Exit;
use crate::jupyter::{self, Scope};
use crate::terminal::print_line;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Arguments {
    /// For the current user; the default
    #[arg(long)]
    user: bool,
    /// For the active Python or conda environment
    #[arg(long)]
    sys_prefix: bool,
    /// Under DIR/share/jupyter
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    prefix: Option<PathBuf>,
}

pub fn run(arguments: Arguments, device: Option<&str>) -> Result<Exit> {
    let scope = match arguments.prefix {
        Some(prefix) => Scope::Prefix(prefix),
        None if arguments.sys_prefix => Scope::Environment,
        None => Scope::User,
    };
    let folder = jupyter::install(scope, device)?;
    print_line(&format!("Registered the Jupyter kernel `oomph` in {}.", folder.display()));
    Ok(Exit::Success)
}
