//! The commands that run the user's code.

use std::fmt::Display;

use oomph_diagnosis::{LeakReport, Report};
use oomph_memory::Site;

use super::blame;
use super::channel::ask;
use super::outcome::Outcome;
use super::protocol::Event;
use crate::commands::display;
use crate::device::Device;
use crate::error::{Error, ErrorKind};
use crate::leak::{Check, Visibility};
use crate::tracer::Tracer;
use crate::{holds, trial};

/// A check starts with the fewest steps, so that a large leak does not run it out of memory.
const DEFAULT_STEPS: usize = oomph_diagnosis::LeakWatch::MIN_STEPS;

/// `:leak_check` with a block. The loop is the cell's own, so that between two steps its variables
/// can be looked at.
pub struct LeakCheck {
    check: Check,
    /// Whether the user has left the number of steps to the check.
    is_open_ended: bool,
    has_started: bool,
    report: Option<LeakReport>,
}

impl LeakCheck {
    pub fn new(steps: Option<usize>) -> Self {
        let check = Check::start(steps.unwrap_or(DEFAULT_STEPS), Visibility::AllVariables);
        Self { check, is_open_ended: steps.is_none(), has_started: false, report: None }
    }

    /// Whether to run the block again. `variables` shows those that the cell has taken.
    pub fn goes_on(&mut self, variables: &dyn Fn(&mut Tracer)) -> bool {
        if self.has_started
            && let Some(mut report) = self.check.after_step(variables)
        {
            let was_extended = self.is_open_ended && self.check.extend(&report);
            if !was_extended {
                if report.has_left_much() {
                    let holdings = holds::trace(&Device::current(), variables);
                    report.note_holders(&holdings, &blame::mutable_inputs());
                }
                self.report = Some(report);
                return false;
            }
        }
        self.has_started = true;
        self.check.before_step();
        true
    }

    /// Shows the report. With `deny`, a leak fails the cell, and is then shown only as `json`.
    pub fn finish(
        self,
        deny: bool,
        json: bool,
        (cell, first_line, text): (u32, u32, &str),
    ) -> Outcome {
        let block = CodeBlock { cell, first_line, text };
        let left_early = "The block left the check with `break`, so there is no verdict.";
        let mut report = self.report.ok_or(Error::new(ErrorKind::InvalidInput, left_early))?;
        for cause in &mut report.causes {
            cause.kept_at =
                cause.holder.as_deref().and_then(|holder| block.line_that_keeps(holder));
            if cause.site.is_none() {
                cause.site.clone_from(&cause.kept_at);
            }
        }

        let is_denied = deny && report.leaking;
        if json || !is_denied {
            display(&report);
        }
        if is_denied { Err(Error::leak(report).into()) } else { Ok(()) }
    }
}

/// The code that a check has run.
struct CodeBlock<'a> {
    cell: u32,
    first_line: u32,
    text: &'a str,
}

impl CodeBlock<'_> {
    /// The last line that seems to change a holder's variable, or else that names it.
    fn line_that_keeps(&self, holder: &str) -> Option<Site> {
        const SIGNS_OF_CHANGE: [&str; 4] = ["push", "insert", "extend", "= "];
        let variable = words(holder).next()?;
        let changes_variable = |code: &str| {
            let rest = code.split_once(variable).map_or("", |(_, rest)| rest);
            SIGNS_OF_CHANGE.iter().any(|sign| rest.contains(sign))
        };

        let lines = (self.first_line..).zip(self.text.lines());
        let naming = lines.filter(|(_, code)| words(code).any(|word| word == variable));
        let (line, code) = naming.max_by_key(|(_, code)| changes_variable(code))?;
        Some(Site::Cell { cell: self.cell, line, code: code.trim().into() })
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character: char| !(character.is_alphanumeric() || character == '_'))
}

/// Hides what is printed until it is dropped.
struct Quiet;

impl Quiet {
    fn start() -> Self {
        ask(Event::Quiet(true));
        Self
    }
}

impl Drop for Quiet {
    fn drop(&mut self) {
        ask(Event::Quiet(false));
    }
}

/// Shows the report of some trials on a card, or on that of the current device.
fn try_out<R: Report>(card: Option<&str>, trials: impl FnOnce() -> R) -> Outcome {
    let device = match card {
        Some(card) => Device::new(&format!("sim {card}"))?,
        None => Device::current(),
    };
    let report = {
        let _quiet = Quiet::start();
        device.scope(trials)
    };
    display(&report);
    Ok(())
}

/// `:fit`.
pub fn fit(card: Option<&str>, job: &dyn Fn(usize)) -> Outcome {
    try_out(card, || trial::fit(job))
}

/// `:advise`.
pub fn advise(card: Option<&str>, argument: Option<usize>, job: &dyn Fn(usize)) -> Outcome {
    try_out(card, || trial::advise_with(job, argument))
}

/// What a job returned. An `Err` must not pass for a run that fits, and method lookup finds the
/// second trait only where the first does not apply.
pub struct Returned<T>(pub T);

pub trait Fallible {
    fn check(&self);
}

impl<T, E: Display> Fallible for Returned<Result<T, E>> {
    #[track_caller]
    fn check(&self) {
        if let Err(error) = &self.0 {
            panic!("The job failed: {error}");
        }
    }
}

pub trait Infallible {
    fn check(&self) {}
}

impl<T> Infallible for &Returned<T> {}
