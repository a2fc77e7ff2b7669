//! One run of a program for real: the command that starts it, and what its processes report.
//!
//! Python runs the program itself. Our `sitecustomize` starts the probe, and reads these variables:
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `OOMPH_EVIDENCE` | The folder for the evidence. Each rank has its own in it. |
//! | `OOMPH_NOTICES` | A folder in which each watched process says where it has saved. |
//! | `OOMPH_MODULE` | The program, if it is a module. Its lines are the user's though it is installed. |
//! | `OOMPH_REAL_MAIN` | The id of the first Python process, which sets this itself. |

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::environment;
use crate::interpreter::Interpreter;
use crate::scratch::Scratch;
use crate::simulation::{Program, ProgramKind};

/// What to run for real.
pub struct WatchedRun {
    /// The user's program.
    pub program: Program,
    /// The interpreter as the user names it, or `None` for the active environment's.
    pub python: Option<OsString>,
    /// How many processes `torchrun` starts. `None` is no `torchrun`.
    pub ranks: Option<u32>,
}

/// Says that a process has saved its evidence.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Saved {
    /// The process's id.
    #[serde(skip)]
    pub process: u32,
    /// Its probe's folder.
    pub folder: PathBuf,
}

impl WatchedRun {
    /// Fills an empty scratch folder, and returns the command that runs the program. The evidence
    /// goes into a folder with an absolute path.
    pub fn prepare(&self, scratch: &Scratch, evidence: &Path) -> Result<Command> {
        let python = Interpreter::find_any_build(self.python.as_deref())?;
        scratch.fill()?;
        fs::create_dir(notices_in(scratch)).context("cannot write to the temporary folder")?;

        let mut command = Command::new(&python.executable);
        let is_module = self.program.kind == ProgramKind::Module;
        if let Some(ranks) = self.ranks {
            command.args(["-m", "torch.distributed.run", "--standalone"]);
            command.arg(format!("--nproc-per-node={ranks}"));
            // Without the dashes, torchrun would take the program's options for short forms of its own.
            command.args(is_module.then_some("--module")).arg("--");
        } else if is_module {
            command.arg("-m");
        }
        if self.program.kind == ProgramKind::Notebook {
            command.arg(scratch.python_folder().join("oomph/real/notebook.py"));
        }
        command.arg(&self.program.name).args(&self.program.arguments);

        environment::prepend(&mut command, "PYTHONPATH", scratch.python_folder());
        command.env("OOMPH_EVIDENCE", evidence).env("OOMPH_NOTICES", notices_in(scratch));
        command.env_remove("OOMPH_REAL_MAIN").env_remove("OOMPH_MODULE");
        command.envs(is_module.then_some(("OOMPH_MODULE", &self.program.name)));
        Ok(command)
    }
}

impl Saved {
    /// The notice of each process that has saved so far.
    pub fn all_in(scratch: &Scratch) -> Vec<Self> {
        let read = |entry: fs::DirEntry| {
            let process = entry.file_name().to_str()?.parse().ok()?;
            let notice: Self = serde_json::from_slice(&fs::read(entry.path()).ok()?).ok()?;
            Some(Self { process, ..notice })
        };
        let entries = fs::read_dir(notices_in(scratch)).into_iter().flatten().flatten();
        entries.filter_map(read).collect()
    }
}

fn notices_in(scratch: &Scratch) -> PathBuf {
    scratch.root().join("notices")
}
