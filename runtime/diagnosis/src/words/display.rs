//! A report prints as its text.

use crate::analysis::budget::BudgetReport;
use crate::analysis::cache::CacheRelease;
use crate::analysis::leak::LeakReport;
use crate::analysis::replay::Replay;
use crate::analysis::saved::SavedSnapshot;
use crate::analysis::segments::Segments;
use crate::analysis::since_mark::SinceMark;
use crate::analysis::summary::MemorySummary;
use crate::analysis::timeline::Timeline;
use crate::words::chart::Chart;
use crate::words::line_plot::LinePlot;
use crate::words::oom::OutOfMemory;
use crate::words::peak::Peak;
use crate::words::report::Report;
use crate::words::trials::{Advice, Fit};
use crate::words::who::Who;
use crate::words::why::Why;

/// Rust allows no blanket `Display` for every [`Report`], so each released report is listed.
macro_rules! display_as_text {
    ($($report:ty),*) => {$(
        impl std::fmt::Display for $report {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.document().to_text())
            }
        }
    )*};
}

display_as_text!(Advice, CacheRelease, Chart, Fit, LeakReport, MemorySummary, OutOfMemory, Peak);
display_as_text!(BudgetReport);
display_as_text!(LinePlot, Replay, SavedSnapshot, Segments, SinceMark, Timeline, Who, Why);
