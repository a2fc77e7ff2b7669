//! Where the evidence of a real run goes.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::processes::work_folder::cannot_write;

const NAME: &str = "oomph-evidence";
/// torchrun, Slurm, Open MPI and MPICH give a process its rank in these.
const RANKS: [&str; 4] = ["RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"];

/// The folder. A temporary one is removed with this value, unless it is to be kept.
pub struct EvidenceFolder {
    path: PathBuf,
    temporary: Option<TempDir>,
}

impl EvidenceFolder {
    /// The user's choice, or else one that all ranks of a job find, or else a temporary one.
    pub fn choose(named: Option<&Path>, starts_ranks: bool) -> Result<Self> {
        if let Some(path) = named {
            return Self::at(path)
                .with_context(|| format!("cannot write the evidence to {}", path.display()));
        }
        if starts_ranks || rank().is_some() {
            let job = env::var("SLURM_JOB_ID").ok().and_then(|job| job.parse::<u64>().ok());
            let name = job.map_or(NAME.to_owned(), |job| format!("{NAME}-{job}"));
            // A job that cannot write here has to run all the same.
            if let Ok(folder) = Self::at(Path::new(&name)) {
                return Ok(folder);
            }
        }
        let temporary = tempfile::Builder::new()
            .prefix(&format!("{NAME}-"))
            .tempdir()
            .with_context(|| cannot_write(&env::temp_dir()))?;
        Ok(Self { path: std::path::absolute(temporary.path())?, temporary: Some(temporary) })
    }

    fn at(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)?;
        tempfile::tempfile_in(path)?;
        Ok(Self { path: std::path::absolute(path)?, temporary: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Says where the evidence is, since nothing can be said after a kill.
    pub fn greeting(&self) -> Option<String> {
        let greeting =
            format!("oomph watches this real run. If it is killed, try {}.\n", self.command());
        speaks_for_all().then_some(greeting)
    }

    /// Lets the folder outlive the run, and says so.
    pub fn keep(&mut self) -> Option<String> {
        _ = self.temporary.take().map(TempDir::keep);
        speaks_for_all().then(|| format!("oomph: the evidence is kept, for {}.\n", self.command()))
    }

    fn command(&self) -> String {
        let here = env::current_dir().unwrap_or_default();
        let inner = self.path.strip_prefix(here).ok().filter(|inner| inner != &Path::new(""));
        let path = inner.unwrap_or(&self.path).to_string_lossy();
        format!("`oomph explain {}`", shlex::try_quote(&path).unwrap_or_default())
    }
}

/// The ranks of a job share one folder, which the first of them names.
fn speaks_for_all() -> bool {
    rank().is_none_or(|rank| rank == 0)
}

fn rank() -> Option<u64> {
    RANKS.iter().find_map(|name| env::var(name).ok()?.parse().ok())
}
