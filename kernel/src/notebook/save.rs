//! Writing a file so that it is never seen half written.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// The usual mode of a new file, from which the user's umask takes its part.
pub(super) const NEW_FILE_MODE: u32 = 0o666;
/// The mode of a file's replacement until it has the old file's own.
const PRIVATE_MODE: u32 = 0o600;

/// Whether two paths lead to one file, which need not exist yet.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    match (resolve(first), resolve(second)) {
        (Ok(first), Ok(second)) => first == second,
        _ => false,
    }
}

/// Finds the usual reasons why a file cannot be written, before a long run and not after it.
pub fn check(path: &Path) -> Result<()> {
    check_writable(path).with_context(|| cannot_write(path))
}

/// Replaces a file in one step. It keeps its permissions, and a link to it stays a link.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    write_and_rename(path, bytes).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn check_writable(path: &Path) -> Result<()> {
    if let Ok(existing) = path.metadata() {
        ensure!(!existing.is_dir(), "it is a folder");
        ensure!(!existing.permissions().readonly(), "it is read-only");
        if !existing.is_file() {
            return Ok(());
        }
    }
    let path = resolve(path)?;
    let folder = path.parent().unwrap_or(&path);
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    tempfile::tempfile_in(folder)?;
    Ok(())
}

fn write_and_rename(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let existing = path.metadata().ok();
    // A device or a pipe, such as `/dev/stdout`, must not be replaced.
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return std::fs::write(path, bytes);
    }

    let path = resolve(path)?;
    let mode = if existing.is_some() { PRIVATE_MODE } else { NEW_FILE_MODE };
    let mut file = temporary_file_beside(&path, mode)?;
    file.write_all(bytes)?;
    if let Some(existing) = &existing {
        copy_ownership(existing, file.as_file());
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// A file in the folder of `path`, from where it can be renamed to that in one step.
pub(super) fn temporary_file_beside(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)
}

/// Each step may fail: only root may give a file away,
/// and some file systems have no owners or modes.
fn copy_ownership(original: &Metadata, file: &File) {
    _ = fchown(file, None, Some(original.gid()));
    _ = fchown(file, Some(original.uid()), None);
    _ = file.set_permissions(original.permissions());
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|_| std::path::absolute(path))
}
