//! Typed answers about a device's memory, each of which becomes text, HTML and JSON.

mod breakdown;
mod cache;
mod chart;
mod document;
mod findings;
mod gauge;
mod growth;
mod holder;
mod idle;
mod leak;
mod lines;
mod message;
mod oom;
mod peak;
mod recorded;
mod replay;
mod saved;
mod segments;
mod since_mark;
mod stats_table;
mod summary;
mod svg;
mod timeline;
mod trials;
mod verdict;
mod what_if;
mod who;
mod why;

pub use breakdown::{Breakdown, ModuleUse};
pub use cache::CacheRelease;
pub use chart::Chart;
pub use document::{Document, Table};
pub use findings::{Finding, FindingKind};
#[doc(hidden)]
pub use gauge::gauge;
pub use growth::Growth;
pub use holder::{Holder, HolderPart};
pub use leak::{LeakCause, LeakKind, LeakReport, WarmUp, WarmUpKind};
#[doc(hidden)]
pub use leak::{LeakWatch, Level, Reading};
pub use lines::LineUse;
pub(crate) use lines::place;
#[doc(hidden)]
pub use message::{Explanation, Judged, Message, Sign};
pub use oom::{Dropped, OutOfMemory};
pub use peak::Peak;
#[doc(hidden)]
pub use recorded::{
    DeviceDifference, Difference, LineChange, Recorded, RecordedDevice, RecordedFailure, StepGrowth,
};
pub use replay::{DeviceReplay, Replay};
pub use saved::SavedSnapshot;
pub use segments::{PinnedSegment, Segments};
pub use since_mark::SinceMark;
pub use summary::MemorySummary;
pub use timeline::{Timeline, TimelinePoint};
#[doc(hidden)]
pub use trials::COMBINATION;
pub use trials::{Advice, Fit, Fix, Results, Trial};
pub use verdict::Verdict;
#[doc(hidden)]
pub use what_if::{DeviceWhatIf, Outcome, RefusedRequest, WhatIf};
pub use who::Who;
pub use why::Why;

/// A report in all three forms.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Rendered {
    /// For a terminal.
    pub text: String,
    /// For a notebook.
    pub html: String,
    /// One JSON object on one line.
    pub json: String,
}

/// An answer that leads with its conclusion.
pub trait Report: serde::Serialize {
    /// The report as prose and tables.
    fn document(&self) -> Document;

    /// The report as text, HTML and JSON.
    fn render(&self) -> Rendered {
        let document = self.document();
        let json = serde_json::to_string(self).expect("a report is plain data with string keys");
        Rendered { text: document.to_text(), html: document.to_html(), json }
    }
}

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
