//! evcxr itself, set up for cells that use the runtime.

use std::env::{current_dir, current_exe, set_current_dir, temp_dir};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Child;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, anyhow};
use evcxr::{CommandContext, EvalContext, EvalOutputs};

use super::cache::{Introduction, Store};
use super::cell_process;
use super::environment;
use super::protocol::{Answer, Evaluation, EvaluationError, EvcxrOutput, Question};
use crate::engine::channel::ChannelEnds;
use crate::toolchain::{self, BuildStage, LIBRARY_SOURCES, Runtime};

const PRELUDE: &str = "\nuse oomph::prelude::*;\n";

pub struct Context {
    evcxr: CommandContext,
    runtime: Runtime,
    /// The file to which the compiler's diagnostics about a cell go.
    diagnostics_file: PathBuf,
    /// The prelude goes along with the first cell that works, which spares a compilation.
    has_prelude: bool,
    /// Whether rust-analyzer sees the standard library and the runtime.
    has_sources: bool,
}

impl Context {
    /// Builds the runtime if need be, and starts evcxr with its cell process.
    pub fn new(ends: &ChannelEnds, report_build: &dyn Fn(BuildStage)) -> Result<Self> {
        let runtime = Runtime::obtain(report_build)?;
        let program = current_exe()?;
        let users_folder = current_dir().context("the current folder is gone")?;
        let source = temp_dir().join(environment::CELL_SOURCE);
        let mut command = cell_process::command(&program, &runtime.library(), &source, ends);
        command.current_dir(&users_folder);
        environment::restore(&mut command);

        let diagnostics_file = temp_dir().join("diagnostics.json");
        // If this fails, evcxr finds the real Cargo and every cell is compiled.
        let introduction = Introduction::begin(&program, &runtime, &diagnostics_file);
        // evcxr takes its settings from the current folder.
        set_current_dir(temp_dir())?;
        // Cells print to pipes of the kernel's own, so nothing arrives through evcxr's.
        let (evcxr, _pipes) = EvalContext::with_subprocess_command(command).map_err(|error| {
            anyhow!(
                explain_full_disk().unwrap_or_else(|| format!("evcxr could not start: {error}"))
            )
        })?;
        set_current_dir(users_folder)?;
        drop(introduction);

        let mut evcxr = CommandContext::with_eval_context(evcxr);
        for (name, path) in toolchain::wrapper_settings(&program, &runtime, &diagnostics_file) {
            evcxr.execute(&format!(":build_env {name}={}", path.display()))?;
        }
        Ok(Self { evcxr, runtime, diagnostics_file, has_prelude: false, has_sources: false })
    }

    /// A handle that stays valid when evcxr replaces the process.
    pub fn cell_process(&self) -> Arc<Mutex<Child>> {
        self.evcxr.process_handle()
    }

    /// Evaluates code, or one of evcxr's commands.
    pub fn evaluate(&mut self, code: &str) -> Evaluation {
        let result = catch_unwind(AssertUnwindSafe(|| self.execute(code)))
            .unwrap_or_else(|_| Err("evcxr panicked on this cell.".into()));
        Evaluation {
            result: result.map(convert_output).map_err(convert_error),
            diagnostics: std::fs::read_to_string(&self.diagnostics_file).unwrap_or_default(),
            compiled: self.evcxr.last_source().unwrap_or_default(),
        }
    }

    fn execute(&mut self, code: &str) -> Result<EvalOutputs, evcxr::Error> {
        // evcxr would fetch a crate that `extern crate` names and that is no dependency yet.
        if code.starts_with(":doc") || code.contains("extern crate") {
            self.show_sources()?;
        }
        // Any such file is about an earlier cell.
        _ = std::fs::remove_file(&self.diagnostics_file);
        if code == ":clear" {
            self.has_prelude = false;
            self.has_sources = false;
        }
        if code == ":clear_cache"
            && let Some(store) = Store::open(&self.runtime.compiled_cells())
        {
            store.clear();
        }

        let is_command = code.starts_with([':', '!']);
        if code.starts_with(":doc") {
            let mut outputs = self.evcxr.execute(code)?;
            for form in outputs.content_by_mime_type.values_mut() {
                *form = without_unknown_types(form);
            }
            return Ok(outputs);
        }
        if self.has_prelude || is_command {
            return self.evcxr.execute(code);
        }
        // A blank line would stay with the cell, and make it differ from its later runs.
        let outputs = self.evcxr.execute(&format!("{}{PRELUDE}", code.trim_end()))?;
        self.has_prelude = true;
        Ok(outputs)
    }

    /// Shows rust-analyzer the runtime and the standard library. A new dependency makes it load
    /// everything again, and so look for the library's sources anew.
    fn show_sources(&mut self) -> Result<(), evcxr::Error> {
        if self.has_sources {
            return Ok(());
        }
        let sources = environment::users_value(LIBRARY_SOURCES).unwrap_or_default();
        // A JSON string is a TOML string too.
        let outline = serde_json::Value::from(self.runtime.outline().to_string_lossy());
        let prelude = if self.has_prelude { "" } else { PRELUDE };
        self.evcxr.execute(&format!(
            ":env {LIBRARY_SOURCES}={}\n:dep oomph-runtime = {{ path = {outline} }}{prelude}",
            sources.display(),
        ))?;
        self.has_prelude = true;
        self.has_sources = true;
        Ok(())
    }

    /// Asks rust-analyzer. If that fails or panics, the answer is merely unknown.
    pub fn analyse(&mut self, question: Question) -> Answer {
        match catch_unwind(AssertUnwindSafe(|| self.try_to_analyse(question))) {
            Ok(Some(answer)) => answer,
            Ok(None) | Err(_) => Answer::Unknown,
        }
    }

    fn try_to_analyse(&mut self, question: Question) -> Option<Answer> {
        self.show_sources().ok()?;
        match question {
            Question::Complete { code, cursor } => {
                let found = self.evcxr.completions(&code, cursor).ok()?.completions;
                Some(Answer::Completions(found.into_iter().map(|found| found.code).collect()))
            }
            Question::Describe { code } => {
                let (text, html) = self.evcxr.hover_at(&code, code.len()).ok()?;
                Some(Answer::Description {
                    text: without_unknown_types(&text),
                    html: without_unknown_types(&html),
                })
            }
        }
    }
}

/// rust-analyzer sees no crate that the runtime uses, and so cannot name the types of some fields.
fn without_unknown_types(description: &str) -> String {
    description.replace("{unknown}", "_")
}

fn convert_output(outputs: EvalOutputs) -> EvcxrOutput {
    EvcxrOutput {
        forms: outputs.content_by_mime_type.into_iter().collect(),
        duration: outputs.timing,
    }
}

fn convert_error(error: evcxr::Error) -> EvaluationError {
    if let evcxr::Error::SubprocessTerminated(status) = error {
        return EvaluationError::CellProcessEnded(status);
    }
    match explain_full_disk() {
        Some(explanation) => EvaluationError::Toolchain(explanation),
        None => EvaluationError::Other(error.to_string()),
    }
}

fn explain_full_disk() -> Option<String> {
    toolchain::explain_if_full(&temp_dir(), environment::TEMPORARY_FOLDER)
}
