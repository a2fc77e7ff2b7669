//! The REPL, and scripts that are piped into it.

mod editor;
mod printer;
mod script;

use std::io::IsTerminal;

use anyhow::{Result, anyhow};

use crate::engine::{self, Engine, Interrupter, Settings};

/// Runs until the input ends. Returns false if a cell of a script has failed.
pub fn run(settings: Settings) -> Result<bool> {
    let interrupter = Interrupter::on_signal()?;
    let serve = move || {
        let engine = Engine::start(settings, interrupter);
        if !std::io::stdin().is_terminal() {
            return script::run(engine);
        }
        editor::converse(engine)?;
        Ok(true)
    };
    engine::thread().spawn(serve)?.join().map_err(|_| anyhow!("the REPL has panicked"))?
}
