//! The commands that read users' files. The command line has them too, and does the work.

use super::arguments::without_comment;
use super::invocation::{Invocation, Outcome};
use super::{blocks, evcxr};

/// Hands the whole command over, without its colon.
pub fn run(call: &mut Invocation<'_, '_>) -> Outcome {
    let line =
        without_comment(&call.code.text).trim().trim_start_matches(':').trim_end_matches(';');
    let report = (call.runner.settings.run_file_command)(line)?;
    call.audience.show_report(report);
    Ok(())
}

/// `:explain` with no file is evcxr's command for compile errors.
pub fn explain(call: &mut Invocation<'_, '_>) -> Outcome {
    if call.arguments.words.is_empty() { evcxr::explain_compile_error(call) } else { run(call) }
}

/// `:fit` takes either an exported model or a job in Rust.
pub fn fit(call: &mut Invocation<'_, '_>) -> Outcome {
    let is_archive = |word: &&str| word.trim_end_matches(['"', '\'']).ends_with(".pt2");
    let names_model = call.arguments.block.is_none() && call.arguments.words.iter().any(is_archive);
    if names_model { run(call) } else { blocks::fit(call) }
}
