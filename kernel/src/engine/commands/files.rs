//! The commands that read users' files. The command line has them too, and does the work.

use std::path::Path;

use super::arguments::without_comment;
use super::invocation::{Invocation, Outcome};
use super::{blocks, evcxr};
use crate::engine::runner::Cell;

/// Hands the whole command over, without its colon.
pub fn run(call: &mut Invocation<'_, '_>) -> Outcome {
    let line =
        without_comment(&call.code.text).trim().trim_start_matches(':').trim_end_matches(';');
    let cell = Cell { frontend: call.audience.frontend, interrupter: &call.runner.interrupter };
    let answer = (call.runner.settings.run_file_command)(line, cell)?;
    // A `--json` after a Python program's name is not ours.
    call.audience.wants_json = answer.wants_json;
    call.audience.show_report(answer.report);
    answer.failure.map_or(Ok(()), Err)
}

/// `:explain` with no file is evcxr's command for compile errors.
pub fn explain(call: &mut Invocation<'_, '_>) -> Outcome {
    if call.arguments.words.is_empty() { evcxr::explain_compile_error(call) } else { run(call) }
}

/// `:fit` takes an exported model, a `config.json` or its folder, or a job in Rust.
pub fn fit(call: &mut Invocation<'_, '_>) -> Outcome {
    let is_model = |word: &&str| {
        let path = word.trim_matches(['"', '\'']);
        path.ends_with(".pt2")
            || path.ends_with(".json")
            || Path::new(path).join("config.json").is_file()
    };
    let names_model = call.arguments.block.is_none() && call.arguments.words.iter().any(is_model);
    if names_model { run(call) } else { blocks::fit(call) }
}
