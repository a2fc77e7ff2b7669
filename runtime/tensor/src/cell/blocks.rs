//! The commands that run the user's code.

use std::fmt::Display;
use std::time::Duration;

use oomph_diagnosis::{LeakReport, Report};
use oomph_memory::Site;

use super::Outcome;
use super::channel::ask;
use super::protocol::Event;
use crate::leak::Check;
use crate::{Device, Error, ErrorKind, Tracer, display, trial};

const DEFAULT_STEPS: usize = 9;
/// Unless the user has set their number, the steps of what looks like a leak are tripled up to these limits.
const MOST_STEPS: usize = 243;
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// `:leak_check` with a block. The loop is the cell's own, so that between two steps its variables
/// can be looked at.
pub struct LeakCheck {
    check: Check,
    is_open_ended: bool,
    has_started: bool,
    report: Option<LeakReport>,
}

impl LeakCheck {
    pub fn new(steps: Option<usize>) -> Self {
        let check = Check::start(steps.unwrap_or(DEFAULT_STEPS), true);
        Self { check, is_open_ended: steps.is_none(), has_started: false, report: None }
    }

    /// Whether to run the block again. `variables` shows those that the cell has taken.
    pub fn goes_on(&mut self, variables: &dyn Fn(&mut Tracer)) -> bool {
        if std::mem::replace(&mut self.has_started, true)
            && let Some(report) = self.check.after_step(variables)
        {
            let may_go_on = self.is_open_ended && report.steps < MOST_STEPS;
            if !(may_go_on && self.check.extend(&report, TIME_LIMIT)) {
                self.report = Some(report);
                return false;
            }
        }
        self.check.before_step();
        true
    }

    /// Shows the report. `block` is its cell, its first line and its text.
    pub fn finish(self, deny: bool, json: bool, block: (u32, u32, &str)) -> Outcome {
        let left_early = "The block left the check with `break`, so there is no verdict.";
        let mut report = self.report.ok_or(Error::new(ErrorKind::InvalidInput, left_early))?;
        for cause in &mut report.causes {
            cause.kept_at =
                cause.holder.as_deref().and_then(|holder| line_that_keeps(holder, block));
            cause.site = cause.site.take().or(cause.kept_at.clone());
        }
        let denied = deny && report.leaking;
        if json || !denied {
            display(&report);
        }
        if denied { Err(Error::leak(report).into()) } else { Ok(()) }
    }
}

/// The last line of a block that seems to change a holder's variable, or else that names it.
fn line_that_keeps(holder: &str, (cell, first_line, text): (u32, u32, &str)) -> Option<Site> {
    let is_no_letter = |c: char| !(c.is_alphanumeric() || c == '_');
    let variable = holder.split(is_no_letter).next()?;
    let changes = |code: &str| {
        let after = code.split_once(variable).map_or("", |parts| parts.1);
        ["push", "insert", "extend", "= "].iter().any(|sign| after.contains(sign))
    };
    let lines = (first_line..).zip(text.lines());
    let naming = lines.filter(|line| line.1.split(is_no_letter).any(|word| word == variable));
    let (line, code) = naming.max_by_key(|line| changes(line.1))?;
    Some(Site::Cell { cell, line, code: code.trim().into() })
}

/// Hides what is printed until it is dropped.
struct Quiet;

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
    ask(Event::Quiet(true));
    let report = {
        let _quiet = Quiet;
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
