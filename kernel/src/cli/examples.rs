//! `oomph examples`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueHint;

use super::outcome::Exit;
use crate::notebook::examples::{self, Delivery};
use crate::terminal::print_line;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder, which is made if need be
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let folder = &arguments.folder;
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    for example in examples::ALL {
        let path = folder.join(example.file_name);
        let shown = path.display();
        let delivery = example.write(&path).with_context(|| format!("cannot write {shown}"))?;
        print_line(&match delivery {
            Delivery::Written => format!("wrote  {shown}"),
            Delivery::AlreadyThere => format!("kept   {shown}"),
            Delivery::Differs => format!(
                "kept   {shown}, which differs from the example. Move it away to get a new one."
            ),
        });
    }
    Ok(Exit::Success)
}
