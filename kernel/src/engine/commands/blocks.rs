//! The commands that run the user's code, for which they generate a cell.

use oomph::cell::protocol::Command;
use oomph_diagnosis::LeakWatch;
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, ExprLit, Lit};

use super::invocation::{Invocation, Outcome};
use crate::codegen::{Code, SHOW_VARIABLES, Source, has_word};
use crate::engine::failure::{Failure, FailureKind};

/// The runtime's side of these commands.
const BLOCKS: &str = "::oomph::cell::blocks";

/// With a block this repeats the block, and without one it compares with `:mark`.
pub fn leak_check(call: &mut Invocation<'_, '_>) -> Outcome {
    let Some(block) = call.arguments.block.take() else {
        return call.ask_runtime(Command::SinceMark);
    };
    let steps = take_steps(call)?;
    let deny = call.arguments.flag("--deny");
    call.refuse_other_words()?;

    let step = call.runner.parse(&block)?;
    let json = call.audience.wants_json;
    let quoted = block.quote_all();
    let Code { cell, line, text } = block;
    let code = format!(
        "let mut _oomph_check = {BLOCKS}::LeakCheck::new({steps:?});\n\
         while {BLOCKS}::LeakCheck::goes_on(&mut _oomph_check, {SHOW_VARIABLES}!()) {{ _ =\n\
         {quoted}; }} \
         {BLOCKS}::LeakCheck::finish(_oomph_check, {deny}, {json}, ({cell}, {line}, {text:?}))?"
    );
    call.runner.run_rust(&step.watched_by(code), &mut call.audience)
}

fn take_steps(call: &mut Invocation<'_, '_>) -> Result<Option<usize>, Failure> {
    let Some(text) = call.arguments.value("--steps") else { return Ok(None) };
    let least = LeakWatch::MIN_STEPS;
    match text.parse() {
        Ok(steps) if steps >= least => Ok(Some(steps)),
        _ => Err(call.misuse(&format!("needs a number of at least {least} after `--steps`"))),
    }
}

/// `:fit` with a job in Rust.
pub fn fit(call: &mut Invocation<'_, '_>) -> Outcome {
    let card = call.arguments.value("--card");
    let job = take_job(call, Question::LargestArgument)?;
    if !uses_n(&job.code.text) {
        return Err(call.misuse("needs a job that uses `n`"));
    }
    let closure = job_closure("n", &job.code);
    run_trials(call, format!("{BLOCKS}::fit({card:?}, {closure})?"))
}

pub fn advise(call: &mut Invocation<'_, '_>) -> Outcome {
    let card = call.arguments.value("--card");
    let job = take_job(call, Question::BestRemedy)?;
    let code = match job.argument {
        Some(argument) => {
            let argument = call.code.with_text(argument);
            argument.check_brackets().map_err(Failure::compile_error)?;
            let closure = job_closure("n", &job.code);
            format!("{BLOCKS}::advise({card:?}, Some(\n{}), {closure})?", argument.quote_all())
        }
        None if job.is_bare => return Err(call.misuse("needs the job's argument")),
        // With no argument to vary, any `n` in the code is the user's own.
        None => format!("{BLOCKS}::advise({card:?}, None, {})?", job_closure("_", &job.code)),
    };
    run_trials(call, code)
}

/// What the trials of a job are to find out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Question {
    LargestArgument,
    BestRemedy,
}

/// Code in terms of `n`, and the value of `n` that the command has written out.
struct Job {
    code: Code,
    argument: Option<String>,
    /// As in [`Call`].
    is_bare: bool,
}

/// Takes the job, which is either a block or a call.
fn take_job(call: &mut Invocation<'_, '_>, question: Question) -> Result<Job, Failure> {
    let operands = call.arguments.operands();
    call.refuse_other_words()?;
    let job = match call.arguments.block.take() {
        Some(block) => Job { code: block, argument: value_of_n(&operands), is_bare: false },
        None => {
            let Call { text, argument, is_bare } =
                Call::read(&operands, question).ok_or_else(|| call.misuse("needs a job"))?;
            Job { code: call.code.with_text(text), argument, is_bare }
        }
    };
    job.code.check_brackets().map_err(Failure::compile_error)?;
    Ok(job)
}

/// Reads the `n = 32`, or just the `32`, that may precede a block.
fn value_of_n(text: &str) -> Option<String> {
    let assigned = text.strip_prefix('n').and_then(|rest| rest.trim_start().strip_prefix('='));
    let value = assigned.unwrap_or(text).trim();
    if value.is_empty() { None } else { Some(value.to_owned()) }
}

/// A closure that runs the job, whether or not the job returns a `Result`.
fn job_closure(parameter: &str, job: &Code) -> String {
    format!(
        "&|{parameter}: usize| {{ use {BLOCKS}::{{Fallible as _, Infallible as _}}; \
         (&{BLOCKS}::Returned(\n{})).check() }}",
        job.quote_all()
    )
}

fn run_trials(call: &mut Invocation<'_, '_>, code: String) -> Outcome {
    let outcome = call.runner.run_rust(&Source::statement(code), &mut call.audience);
    if let Err(Failure { kind: FailureKind::CompileError, message }) = &outcome
        && message.contains("`Fn` closure")
    {
        return Err(Failure::invalid_input(format!(
            "The job changes a variable from outside. It runs on a fresh simulated card, \
             so it has to build its own model, optimizer and data.\n\n{message}"
        )));
    }
    outcome
}

fn uses_n(code: &str) -> bool {
    has_word(code, "n")
}

/// A call of a job with `n`, and the argument whose place `n` has taken.
#[derive(Debug, PartialEq, Eq)]
struct Call {
    text: String,
    argument: Option<String>,
    /// Whether the user wrote only a function or a closure, and did not call it.
    is_bare: bool,
}

impl Call {
    /// Reads `job`, `job(32)`, `job(32, true)`, `job(n, true)` or a closure.
    fn read(text: &str, question: Question) -> Option<Self> {
        let expression: Expr = syn::parse_str(text).ok()?;
        if matches!(expression, Expr::Path(_) | Expr::Closure(_)) {
            return Some(Self { text: format!("({text})(n)"), argument: None, is_bare: true });
        }
        if let Expr::Call(call) = &expression
            && let Some(argument) = argument_to_vary(call, text, question)
        {
            let bytes = argument.span().byte_range();
            let with_n = format!("{}n{}", &text[..bytes.start], &text[bytes.end..]);
            let argument = Some(text[bytes].to_owned());
            return Some(Self { text: with_n, argument, is_bare: false });
        }
        Some(Self { text: text.to_owned(), argument: None, is_bare: false })
    }
}

/// `:advise` varies the only argument, or else the first whole number. `:fit` guesses less: it
/// varies an only argument, unless the user has put `n` somewhere.
fn argument_to_vary<'a>(call: &'a ExprCall, text: &str, question: Question) -> Option<&'a Expr> {
    let is_integer =
        |argument: &&Expr| matches!(argument, Expr::Lit(ExprLit { lit: Lit::Int(_), .. }));
    let has_one_argument = call.args.len() == 1;
    match question {
        Question::LargestArgument if has_one_argument && !uses_n(text) => call.args.first(),
        Question::LargestArgument => None,
        Question::BestRemedy if has_one_argument => call.args.first(),
        Question::BestRemedy => call.args.iter().find(is_integer),
    }
}

#[cfg(test)]
mod tests {
    use super::Question::{BestRemedy, LargestArgument};
    use super::*;

    #[test]
    fn a_job_is_read_in_each_of_its_forms() {
        for (written, question, text, argument) in [
            ("job", LargestArgument, "(job)(n)", None),
            ("job(32)", LargestArgument, "job(n)", Some("32")),
            ("job(n, 4)", LargestArgument, "job(n, 4)", None),
            ("job(2 * n)", LargestArgument, "job(2 * n)", None),
            ("job(2 * BATCH)", BestRemedy, "job(n)", Some("2 * BATCH")),
            ("job(\"é\", 32, 4)", BestRemedy, "job(\"é\", n, 4)", Some("32")),
            ("job()", BestRemedy, "job()", None),
        ] {
            let is_bare = written == "job";
            let expected =
                Call { text: text.into(), argument: argument.map(String::from), is_bare };
            assert_eq!(Call::read(written, question), Some(expected));
        }
    }
}
