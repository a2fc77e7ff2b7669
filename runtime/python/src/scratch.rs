//! The folder of one run, and what lies where in it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};

use crate::events::{EventLog, LaunchEvent, Progress, RankEvent};

static PACKAGE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/oomph");

/// A folder that holds all that a run writes. Whoever has made it removes it.
pub struct Scratch {
    root: PathBuf,
}

impl Scratch {
    /// The scratch folder at an absolute path.
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// The folder itself.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The program's `TMPDIR`.
    pub fn temporary_folder(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// The snapshot in PyTorch's format, once the run has been recorded.
    pub fn snapshot(&self) -> PathBuf {
        self.probe_folder().join(crate::record::SNAPSHOT)
    }

    /// Follows the probe's progress.
    pub fn progress(&self) -> EventLog<Progress> {
        EventLog::new(&self.probe_folder().join("progress.jsonl"))
    }

    pub(crate) fn probe_folder(&self) -> PathBuf {
        self.root.join("probe")
    }

    pub(crate) fn has_record(&self) -> bool {
        self.probe_folder().join(crate::record::RECORD).exists()
    }

    /// The entry of `PYTHONPATH`.
    pub(crate) fn python_folder(&self) -> PathBuf {
        self.root.join("python")
    }

    pub(crate) fn launcher(&self) -> PathBuf {
        self.python_folder().join("oomph/launch/start.py")
    }

    pub(crate) fn launch_log(&self) -> PathBuf {
        self.root.join("launch.jsonl")
    }

    pub(crate) fn launch_events(&self) -> Vec<LaunchEvent> {
        EventLog::new(&self.launch_log()).read_new()
    }

    pub(crate) fn rank_events(&self) -> Vec<RankEvent> {
        EventLog::new(&self.launch_log()).read_new()
    }

    /// Makes the folders, and unpacks the Python package.
    pub(crate) fn fill(&self) -> Result<()> {
        let root = self.root.display();
        // These separate the entries of `PYTHONPATH` and `LD_LIBRARY_PATH`, and have no escape.
        ensure!(
            !self.root.to_string_lossy().contains([':', ';']),
            "cannot work in {root}, whose path has a `:` or a `;`. TMPDIR chooses another folder"
        );
        self.write_files().with_context(|| format!("cannot write to {root}"))
    }

    fn write_files(&self) -> std::io::Result<()> {
        for folder in [self.temporary_folder(), self.probe_folder()] {
            fs::create_dir(folder)?;
        }
        let package = self.python_folder().join("oomph");
        fs::create_dir_all(&package)?;
        PACKAGE.extract(&package)?;
        let hook = self.python_folder().join("sitecustomize.py");
        fs::rename(package.join("launch/sitecustomize.py"), hook)
    }
}
