//! The commands that run the user's code, for which they generate a cell.

use std::ops::Range;

use oomph_diagnosis::LeakWatch;
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Lit};

use super::arguments::{Arguments, invalid};
use super::session::Audience;
use super::{Engine, Failure, compile_error};
use crate::rust::{Code, SHOW_VARIABLES, Source, words};

/// A part of a command, in its own line and column.
fn part_of(command: &Code, part: Range<usize>) -> Code {
    let blank = command.text[..part.start].replace(|c| c != '\n', " ");
    Code { text: blank + &command.text[part], ..*command }
}

/// A call of a job with `n`, and the value of `n` that the command has written out.
#[derive(Debug, PartialEq, Eq)]
struct Call {
    code: String,
    argument: Option<String>,
}

impl Call {
    /// Reads `job`, `job(32)`, `job(32, true)`, `job(n, true)` or a closure.
    fn read(text: &str, finds_argument: bool) -> Option<Self> {
        let expression: Expr = syn::parse_str(text).ok()?;
        let (code, argument) = match &expression {
            Expr::Call(call) if finds_argument || call.args.len() == 1 && !names_n(text) => {
                let is_number =
                    |it: &&Expr| matches!(it, Expr::Lit(ExprLit { lit: Lit::Int(_), .. }));
                let only = call.args.first().filter(|_| call.args.len() == 1);
                match only.or(call.args.iter().find(is_number)).map(|it| it.span().byte_range()) {
                    Some(at) => (
                        format!("{}n{}", &text[..at.start], &text[at.end..]),
                        Some(text[at].into()),
                    ),
                    None => (text.into(), None),
                }
            }
            Expr::Path(_) | Expr::Closure(_) => (format!("({text})(n)"), None),
            _ => (text.into(), None),
        };
        Some(Self { code, argument })
    }
}

fn names_n(code: &str) -> bool {
    words(code).any(|word| word == "n")
}

impl Engine {
    /// `:leak_check` with a block.
    pub(super) fn leak_check(
        &mut self,
        mut arguments: Arguments<'_>,
        command: &Code,
        block: Range<usize>,
        audience: &mut Audience<'_>,
    ) -> Result<(), Failure> {
        let (steps, least) =
            (arguments.value("--steps").map(str::parse::<usize>), LeakWatch::MIN_STEPS);
        let Some(steps) = steps.transpose().ok().filter(|steps| steps.is_none_or(|it| it >= least))
        else {
            return Err(
                arguments.misuse(&format!("needs a number of at least {least} after `--steps`"))
            );
        };
        let (deny, json) = (arguments.flag("--deny"), audience.json);
        arguments.finish()?;
        let block = part_of(command, block);
        let step = Source::parse(&block, &self.items).map_err(compile_error)?;
        let (quoted, whole) = (block.quote_all(), (block.cell, block.line, &block.text));
        let code = format!(
            "let mut _oomph_check = ::oomph::cell::blocks::LeakCheck::new({steps:?});\n\
             while ::oomph::cell::blocks::LeakCheck::goes_on(&mut _oomph_check, {SHOW_VARIABLES}!()) {{ _ =\n\
             {quoted}; }} ::oomph::cell::blocks::LeakCheck::finish(_oomph_check, {deny}, {json}, {whole:?})?"
        );
        self.run_rust(&step.watched_by(code), audience)
    }

    /// `:fit` and `:advise`.
    pub(super) fn try_job(
        &mut self,
        mut arguments: Arguments<'_>,
        command: &Code,
        block: Option<Range<usize>>,
        audience: &mut Audience<'_>,
    ) -> Result<(), Failure> {
        let (is_fit, card) = (arguments.name == ":fit", arguments.value("--card"));
        let text = arguments.code();
        arguments.finish()?;
        let (job, argument) = match block {
            Some(block) => {
                let given =
                    text.strip_prefix('n').and_then(|rest| rest.trim_start().strip_prefix('='));
                let given = given.unwrap_or(&text).trim();
                (part_of(command, block), Some(given.to_owned()).filter(|given| !given.is_empty()))
            }
            None => {
                let call =
                    Call::read(&text, !is_fit).ok_or_else(|| arguments.misuse("needs a job"))?;
                (Code { text: call.code, ..*command }, call.argument)
            }
        };
        job.check_brackets().map_err(compile_error)?;
        let argument = match (is_fit, names_n(&job.text), argument) {
            (true, false, _) => return Err(arguments.misuse("needs a job that uses `n`")),
            (true, true, _) => String::new(),
            (false, _, Some(argument)) => {
                let argument = Code { text: argument, ..*command };
                argument.check_brackets().map_err(compile_error)?;
                format!("Some(\n{}), ", argument.quote_all())
            }
            (false, _, None) if job.text.ends_with(")(n)") => {
                return Err(arguments.misuse("needs the job's argument"));
            }
            (false, _, None) => "None, ".into(),
        };
        // With no argument to vary, any `n` in the code is the user's own.
        let parameter = if argument == "None, " { "_" } else { "n" };
        let code = format!(
            "::oomph::cell::blocks::{}({card:?}, {argument}&|{parameter}: usize| {{ use ::oomph::cell::blocks::{{Fallible as _, Infallible as _}}; \
             (&::oomph::cell::blocks::Returned(\n{})).check() }})?",
            &arguments.name[1..],
            job.quote_all()
        );
        let outcome = self.run_rust(&Source::statement(code), audience);
        let changes_outside = outcome.as_ref().is_err_and(|failure| {
            failure.kind == "CompileError" && failure.message.contains("`Fn` closure")
        });
        outcome.map_err(|failure| match changes_outside {
            true => invalid(format!(
                "The job changes a variable from outside. It runs on a fresh simulated card, so it has to build its own model, optimizer and data.\n\n{}",
                failure.message
            )),
            false => failure,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_read_in_each_of_its_forms() {
        for (text, finds_argument, code, argument) in [
            ("job", false, "(job)(n)", None),
            ("job(32)", false, "job(n)", Some("32")),
            ("job(n, 4)", false, "job(n, 4)", None),
            ("job(2 * n)", false, "job(2 * n)", None),
            ("job(2 * BATCH)", true, "job(n)", Some("2 * BATCH")),
            ("job(\"é\", 32, 4)", true, "job(\"é\", n, 4)", Some("32")),
            ("job()", true, "job()", None),
        ] {
            let expected = Call { code: code.into(), argument: argument.map(String::from) };
            assert_eq!(Call::read(text, finds_argument), Some(expected));
        }
    }
}
