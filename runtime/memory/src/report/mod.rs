//! Typed answers about a device's memory, each of which becomes text, HTML and JSON.

mod cache;
mod chart;
mod document;
mod leak;
mod lines;
mod oom;
mod replay;
mod since_mark;
mod stats_table;
mod summary;

pub use cache::CacheRelease;
pub use chart::Chart;
pub use document::{Document, Table};
pub use leak::{LeakCause, LeakReport, LeakWatch};
pub use lines::LineUse;
pub use oom::OutOfMemory;
pub use replay::{DeviceReplay, Replay};
pub use since_mark::SinceMark;
pub use summary::MemorySummary;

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

display_as_text!(CacheRelease, Chart, LeakReport, MemorySummary, OutOfMemory, Replay, SinceMark);
