//! A report prints as its text.

use crate::analysis::leak::LeakReport;
use crate::words::cache::CacheRelease;
use crate::words::chart::Chart;
use crate::words::oom::OutOfMemory;
use crate::words::peak::Peak;
use crate::words::replay::Replay;
use crate::words::report::Report;
use crate::words::saved::SavedSnapshot;
use crate::words::segments::Segments;
use crate::words::since_mark::SinceMark;
use crate::words::summary::MemorySummary;
use crate::words::timeline::Timeline;
use crate::words::trials::{Advice, Fit};
use crate::words::who::Who;
use crate::words::why::Why;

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
display_as_text!(Replay, SavedSnapshot, Segments, SinceMark, Timeline, Who, Why);
