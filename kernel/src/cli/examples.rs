//! `oomph examples`: the notebooks that come with the program.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::terminal::print_line;

/// Each notebook's file name and text.
const EXAMPLES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/examples.rs"));

/// Writes the notebooks that `folder` lacks, and leaves what is there alone.
pub fn write(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    for (name, text) in EXAMPLES {
        let path = folder.join(name);
        let shown = path.display();
        let is_new =
            create(&path, folder, text).with_context(|| format!("cannot write {shown}"))?;
        print_line(&if is_new {
            format!("wrote  {shown}")
        } else if std::fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
            format!("kept   {shown}")
        } else {
            format!(
                "kept   {shown}, which differs from the example. Move it away to get a new one."
            )
        });
    }
    Ok(())
}

/// Makes the whole file or none of it. False if the name is taken.
fn create(path: &Path, folder: &Path, text: &str) -> std::io::Result<bool> {
    if path.symlink_metadata().is_ok() {
        return Ok(false);
    }
    let usual = PermissionsExt::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(usual).tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    match file.persist_noclobber(path) {
        Ok(_) => Ok(true),
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
    }
}
