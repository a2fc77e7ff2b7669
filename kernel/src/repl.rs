//! The REPL, and scripts that are piped into it.

use std::cell::RefCell;
use std::io::{BufRead, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Editor};

use crate::engine::{self, Completeness, Engine, Failure, Interrupter, completeness};
use crate::terminal::{Printer, print_line};

/// Runs until the input ends, and returns whether a script had no failure.
pub fn run(device: Option<String>) -> Result<bool> {
    let interrupter = Interrupter::on_signal()?;
    let serve = move || {
        let engine = Engine::start(device, interrupter);
        if std::io::stdin().is_terminal() {
            converse(engine).map(|()| true)
        } else {
            run_script(engine)
        }
    };
    engine::thread().spawn(serve)?.join().map_err(|_| anyhow!("the REPL has panicked"))?
}

fn execute(engine: &mut Engine, cell: u32, text: &str) -> Result<(), Failure> {
    let mut printer = Printer::default();
    let outcome = engine.execute(cell, text, &mut printer);
    printer.finish(&outcome);
    outcome
}

fn run_script(mut engine: Engine) -> Result<bool> {
    let (mut text, mut cell, mut succeeded, mut at_end) = (String::new(), 0, true, false);
    while !at_end && !engine.wants_to_quit() {
        let mut line = Vec::new();
        at_end = std::io::stdin().lock().read_until(b'\n', &mut line)? == 0;
        let line = String::from_utf8_lossy(&line);
        let is_blank =
            line.trim().is_empty() || line.trim_start().starts_with("//") && !line.contains("///");
        if text.is_empty() && is_blank {
            continue;
        }
        text += &line;
        if at_end || !matches!(completeness(&text, false), Completeness::Incomplete(_)) {
            cell += 1;
            match execute(&mut engine, cell, &std::mem::take(&mut text)) {
                Err(failure) if matches!(failure.kind.as_str(), "Interrupted" | "Toolchain") => {
                    return Ok(false);
                }
                outcome => succeeded &= outcome.is_ok(),
            }
        }
    }
    Ok(succeeded)
}

struct Helper(RefCell<Engine>);

impl rustyline::Helper for Helper {}

impl rustyline::highlight::Highlighter for Helper {}

impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}

impl Completer for Helper {
    type Candidate = String;

    fn complete(
        &self,
        text: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let before = text[..cursor].rsplit('\n').next().unwrap_or_default();
        if before.trim().is_empty() {
            return Ok((cursor, vec!["    ".into()]));
        }
        let completions = self.0.borrow_mut().complete(text, cursor);
        Ok((completions.start, completions.candidates))
    }
}

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        // Two empty lines submit anything, so that the compiler can say what is missing.
        let is_waiting = matches!(completeness(context.input(), true), Completeness::Incomplete(_));
        Ok(if is_waiting && !context.input().ends_with("\n\n") {
            ValidationResult::Incomplete
        } else {
            ValidationResult::Valid(None)
        })
    }
}

fn history_file() -> Option<PathBuf> {
    let folder = dirs::data_dir()?.join("oomph");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}

fn converse(engine: Engine) -> Result<()> {
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(1000)?.build();
    let mut editor = Editor::<Helper, FileHistory>::with_config(config)?;
    editor.set_helper(Some(Helper(RefCell::new(engine))));
    // The REPL works without a history that cannot be read or written.
    let history = history_file().inspect(|file| _ = editor.load_history(file));
    print_line(concat!(
        "oomph ",
        env!("CARGO_PKG_VERSION"),
        ". Type Rust, or :help. Ctrl-D leaves."
    ));
    let mut cell = 1;
    loop {
        let text = match editor.readline(&format!("[{cell}]> ")) {
            Ok(text) if !text.trim().is_empty() => text,
            Ok(_) | Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        editor.add_history_entry(&text)?;
        history.iter().for_each(|file| _ = editor.append_history(file));
        let engine = editor.helper_mut().expect("it was set").0.get_mut();
        _ = execute(engine, cell, &text);
        if engine.wants_to_quit() {
            return Ok(());
        }
        cell += 1;
    }
}
