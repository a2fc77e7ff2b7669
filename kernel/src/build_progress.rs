//! The text with which every front end shows the first start's build of the runtime.

use std::time::Duration;

use crate::engine::BuildStatus;
use crate::toolchain::BuildStage;

const INTRODUCTION: &str = "Building the tensor runtime for cells. \
    This happens once, and takes a minute or two. The last crates take longest.\n";
/// A log gets a line this often: enough to show life, and too seldom to flood it.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// What the reader of the text can do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// A terminal or Jupyter writes over a line after a carriage return.
    Redraw,
    /// A pipe or a file only ever grows.
    Log,
}

/// Turns the statuses of one build into text for standard error.
pub struct BuildProgress {
    style: Style,
    last_shown: Option<BuildStatus>,
    /// The width of the line that is being redrawn, or 0 if there is none.
    open_width: usize,
}

impl BuildProgress {
    /// Has shown nothing yet.
    pub fn new(style: Style) -> Self {
        Self { style, last_shown: None, open_width: 0 }
    }

    /// The text to print for a new status, which may be empty.
    pub fn update(&mut self, status: BuildStatus) -> String {
        let mut text = String::new();
        match &self.last_shown {
            None => text += INTRODUCTION,
            Some(last) if self.style == Style::Log && !is_worth_logging(last, &status) => {
                return text;
            }
            Some(_) => {}
        }

        let line = describe(&status);
        match self.style {
            Style::Log => text += &format!("{line}\n"),
            Style::Redraw => {
                text += &format!("\r{line:width$}", width = self.open_width);
                self.open_width = line.chars().count();
            }
        }
        if status.stage == BuildStage::Finished {
            text += self.end_line();
        }
        self.last_shown = Some(status);
        text
    }

    /// The text to print before anything else, since the wait can end in the middle of a line.
    pub fn end_line(&mut self) -> &'static str {
        if std::mem::take(&mut self.open_width) > 0 { "\n" } else { "" }
    }
}

fn is_worth_logging(last: &BuildStatus, new: &BuildStatus) -> bool {
    let is_new_phase = std::mem::discriminant(&last.stage) != std::mem::discriminant(&new.stage);
    is_new_phase || new.elapsed >= last.elapsed + LOG_INTERVAL
}

fn describe(status: &BuildStatus) -> String {
    let seconds = status.elapsed.as_secs();
    match &status.stage {
        BuildStage::Preparing => format!("Preparing, {seconds} s"),
        BuildStage::Downloading => format!("Downloading the crates, {seconds} s"),
        BuildStage::Compiling { number, total, name } => {
            format!("Compiling crate {number} of {total} ({name}), {seconds} s")
        }
        BuildStage::Finished => format!("Built the runtime in {seconds} s."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All that is printed about a build of three crates, after the introduction.
    fn printed(style: Style) -> String {
        let compiling =
            |number, name: &str| BuildStage::Compiling { number, total: 3, name: name.into() };
        let mut progress = BuildProgress::new(style);
        let mut text = String::new();
        for (seconds, stage) in [
            (0, BuildStage::Preparing),
            (1, compiling(1, "serde")),
            (2, compiling(2, "half")),
            (11, compiling(3, "last")),
            (12, BuildStage::Finished),
        ] {
            text += &progress.update(BuildStatus { stage, elapsed: Duration::from_secs(seconds) });
        }
        text += progress.end_line();
        text.strip_prefix(INTRODUCTION).unwrap().to_owned()
    }

    #[test]
    fn a_log_gets_a_line_for_each_phase_and_every_ten_seconds() {
        let expected = "Preparing, 0 s\n\
                        Compiling crate 1 of 3 (serde), 1 s\n\
                        Compiling crate 3 of 3 (last), 11 s\n\
                        Built the runtime in 12 s.\n";
        assert_eq!(printed(Style::Log), expected);
    }

    #[test]
    fn a_redrawn_line_covers_the_one_before_it() {
        let expected = "\rPreparing, 0 s\
                        \rCompiling crate 1 of 3 (serde), 1 s\
                        \rCompiling crate 2 of 3 (half), 2 s \
                        \rCompiling crate 3 of 3 (last), 11 s\
                        \rBuilt the runtime in 12 s.         \n";
        assert_eq!(printed(Style::Redraw), expected);
    }
}
