//! The one temporary folder of a kernel, which only its user can enter.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

const PREFIX: &str = "oomph-work-";
/// The keeper holds a lock on this file.
const IN_USE: &str = "in-use";

/// It is removed when it is dropped.
pub struct WorkFolder {
    folder: TempDir,
    _in_use: File,
}

impl WorkFolder {
    pub fn create() -> Result<Self> {
        let create = || {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?;
            // It gets its name once it is locked, so that the folder never looks abandoned.
            let unnamed = folder.path().join("new");
            let in_use = File::create(&unnamed)?;
            in_use.lock()?;
            fs::rename(unnamed, folder.path().join(IN_USE))?;
            std::io::Result::Ok(Self { folder, _in_use: in_use })
        };
        create().with_context(|| {
            let parent = std::env::temp_dir();
            format!("cannot write to {}; TMPDIR chooses another folder", parent.display())
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Removes this user's folders whose keeper was killed too, as by a loss of power.
    pub fn remove_abandoned() {
        let Ok(user) = fs::metadata("/proc/self").map(|own| own.uid()) else { return };
        for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
                && File::options()
                    .write(true)
                    .open(entry.path().join(IN_USE))
                    .is_ok_and(|in_use| in_use.try_lock().is_ok())
            {
                _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}
