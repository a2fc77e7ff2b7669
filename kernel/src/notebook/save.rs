//! Writing a file so that it is never seen half written.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Whether two paths lead to one file, which need not exist yet.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    resolve(one).is_ok_and(|one| resolve(other).is_ok_and(|other| one == other))
}

/// Finds the usual reasons why a file cannot be written, before a long run and not after it.
pub fn check(path: &Path) -> Result<()> {
    let check = || {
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
        Ok(tempfile::tempfile_in(folder).map(drop)?)
    };
    check().with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces a file in one step. It keeps its permissions, and a link to it stays a link.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let replace = || {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return std::fs::write(path, bytes);
        }
        let path = resolve(path)?;
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(if existing.is_some() { 0o600 } else { 0o666 }))
            .tempfile_in(path.parent().unwrap_or(&path))?;
        file.write_all(bytes)?;
        if let Some(existing) = existing {
            // Only root may give a file away, and some file systems have no owners or modes.
            _ = fchown(&file, None, Some(existing.gid()));
            _ = fchown(&file, Some(existing.uid()), None);
            _ = file.as_file().set_permissions(existing.permissions());
        }
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    path.canonicalize().or_else(|_| std::path::absolute(path))
}
