//! evcxr itself, set up for cells that use the runtime.

use std::env::{current_dir, current_exe, set_current_dir, temp_dir};
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Child;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, anyhow};
use evcxr::{CommandContext, EvalContext, EvalOutputs};

use super::environment::{self, LIBRARY_SOURCES};
use super::protocol::{Answer, Evaluation, Question, Shown, Trouble};
use crate::cell_process;
use crate::toolchain::{self, Runtime};

const IMPORT: &str = "\nuse oomph::prelude::*;\n";

pub struct Context {
    evcxr: CommandContext,
    runtime: Runtime,
    diagnostics: PathBuf,
    /// The prelude goes along with the first cell that works, which spares a compilation.
    has_prelude: bool,
    /// Whether rust-analyzer sees the standard library and the runtime.
    has_sources: bool,
}

fn full_disk() -> Option<String> {
    toolchain::explain_if_full(&temp_dir(), "TMPDIR")
}

impl Context {
    pub fn new(ends: &[OwnedFd; 3], progress: &dyn Fn(&str)) -> Result<Self> {
        let (runtime, program) = (Runtime::obtain(progress)?, current_exe()?);
        let users_folder = current_dir().context("the current folder is gone")?;
        let mut command = cell_process::command(&program, &runtime.library(), ends);
        environment::restore(command.current_dir(&users_folder));
        // evcxr takes its settings from the current folder.
        set_current_dir(temp_dir())?;
        // Cells print to pipes of the kernel's own, so nothing arrives through evcxr's.
        let (evcxr, _) = EvalContext::with_subprocess_command(command).map_err(|error| {
            anyhow!(full_disk().unwrap_or_else(|| format!("evcxr could not start: {error}")))
        })?;
        set_current_dir(users_folder)?;
        let mut evcxr = CommandContext::with_eval_context(evcxr);
        let diagnostics = temp_dir().join("diagnostics.json");
        for (name, path) in toolchain::wrapper_settings(&program, &runtime, &diagnostics) {
            evcxr.execute(&format!(":build_env {name}={}", path.display()))?;
        }
        Ok(Self { evcxr, runtime, diagnostics, has_prelude: false, has_sources: false })
    }

    pub fn cell_process(&self) -> Arc<Mutex<Child>> {
        self.evcxr.process_handle()
    }

    pub fn evaluate(&mut self, code: &str) -> Evaluation {
        let result = catch_unwind(AssertUnwindSafe(|| self.execute(code)))
            .unwrap_or_else(|_| Err("evcxr panicked on this cell.".into()));
        Evaluation {
            result: match result {
                Ok(EvalOutputs { content_by_mime_type, timing, .. }) => {
                    Ok(Shown { forms: content_by_mime_type.into_iter().collect(), took: timing })
                }
                Err(evcxr::Error::SubprocessTerminated(how)) => Err(Trouble::CellProcessEnded(how)),
                Err(error) => Err(full_disk()
                    .map_or_else(|| Trouble::Other(error.to_string()), Trouble::Toolchain)),
            },
            diagnostics: std::fs::read_to_string(&self.diagnostics).unwrap_or_default(),
            source: self.evcxr.last_source().unwrap_or_default(),
        }
    }

    fn execute(&mut self, code: &str) -> Result<EvalOutputs, evcxr::Error> {
        // evcxr would fetch a crate that `extern crate` names and that is no dependency yet.
        if code.starts_with(":doc") || code.contains("extern crate") {
            self.show_sources()?;
        }
        _ = std::fs::remove_file(&self.diagnostics);
        if code == ":clear" {
            (self.has_prelude, self.has_sources) = (false, false);
        }
        if self.has_prelude || code.starts_with([':', '!']) {
            return self.evcxr.execute(code);
        }
        self.evcxr.execute(&format!("{code}{IMPORT}")).inspect(|_| self.has_prelude = true)
    }

    /// A new dependency makes rust-analyzer load everything again, this time with the library.
    fn show_sources(&mut self) -> Result<(), evcxr::Error> {
        if !self.has_sources {
            let sources = environment::users_value(LIBRARY_SOURCES).unwrap_or_default();
            let outline = serde_json::Value::from(self.runtime.outline().to_string_lossy());
            self.evcxr.execute(&format!(
                ":env {LIBRARY_SOURCES}={}\n:dep oomph-runtime = {{ path = {outline} }}{}",
                sources.display(),
                if self.has_prelude { "" } else { IMPORT }
            ))?;
            (self.has_prelude, self.has_sources) = (true, true);
        }
        Ok(())
    }

    /// A failure of rust-analyzer is no answer, and nothing worse.
    pub fn analyse(&mut self, question: Question) -> Option<Answer> {
        let attempt = AssertUnwindSafe(|| {
            self.show_sources().ok()?;
            Some(match question {
                Question::Complete(code, cursor) => {
                    let found = self.evcxr.completions(&code, cursor).ok()?.completions;
                    Answer::Completions(found.into_iter().map(|one| one.code).collect())
                }
                Question::Describe(code) => {
                    let (text, html) = self.evcxr.hover_at(&code, code.len()).ok()?;
                    Answer::Description(text, html)
                }
            })
        });
        catch_unwind(attempt).ok().flatten()
    }
}
