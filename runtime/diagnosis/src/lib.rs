//! Says why memory ran out or grows, whatever the user brought.
//!
//! ```text
//! Evidence ─→ diagnose ─→ Diagnosis ─→ a Report in words ─→ a Document ─→ text and HTML
//! └───────────── analysis ─────────┘   └───── words ────┘   └──────── render ─────────┘
//! ```
//!
//! A live device, a snapshot and a pasted message each become one [`Evidence`], which one
//! [`diagnose`] reads. `words` knows both other layers, and they know nothing of it or each other.

#![forbid(unsafe_code)]

mod analysis;
mod render;
mod words;

pub use analysis::breakdown::Breakdown;
pub use analysis::budget::{BudgetPoint, BudgetReport, BudgetUse, OverBudget};
pub use analysis::cache::CacheRelease;
pub use analysis::cache_at_failure::CacheAtFailure;
pub use analysis::change::LineChange;
pub use analysis::diagnose::{Diagnosis, diagnose};
pub use analysis::difference::{DeviceDifference, Difference};
pub use analysis::evidence::{
    Evidence, Failure, Figures, Framework, Language, LiveRefusal, MemoryKind, Request, SPARE_BYTES,
    Sign, Source, Variables,
};
pub use analysis::finding::{Finding, FindingKind, Pattern};
pub use analysis::growth::{Growth, StepGrowth, Steps};
pub use analysis::holder::{HolderPart, VariableUse};
pub use analysis::holdings::{Bound, Holdings, Link, ObjectId, ObjectKind, Place, Reset};
pub use analysis::leak::{
    LeakCause, LeakReport, LeakWatch, Level, Look, Reading, WarmUp, WarmUpKind,
};
pub use analysis::leak_kind::LeakKind;
pub use analysis::lines::LineUse;
pub use analysis::logged::{Guidance, Logged, OtherProcess, ProgramKind, Standing};
pub use analysis::loops::{Loop, LoopKind, main_rhythm};
pub use analysis::modules::ModuleUse;
pub use analysis::patterns::LOG_SOFTMAX;
pub use analysis::pinned::PinnedSegment;
pub use analysis::program::*;
pub use analysis::ranks::{LeftOut, Rank, RankEvidence, Reason, World};
pub use analysis::recorded::*;
pub use analysis::remedy::Remedy;
pub use analysis::replay::{DeviceReplay, Replay};
pub use analysis::saved::SavedSnapshot;
pub use analysis::segments::Segments;
pub use analysis::since_mark::SinceMark;
pub use analysis::summary::{DeviceKind, MemorySummary};
pub use analysis::timeline::{Timeline, TimelinePoint};
pub use analysis::trials::*;
pub use analysis::verdict::{Verdict, Verdicts};
pub use analysis::what_if::{DeviceWhatIf, Outcome, RefusedRequest, Tried, WhatIf};
pub use render::document::{Document, Section, Table};
pub use render::html::escape;
pub use words::chart::Chart;
pub use words::findings::ExplainedFinding;
pub use words::gauge::Gauge;
pub use words::holder::Holder;
pub use words::line_plot::{LinePlot, PlotValue, plot};
pub use words::lines::{function_of, place, source_text};
pub use words::message::{ExplainedMessage, Explanation};
pub use words::oom::{Dropped, OutOfMemory};
pub use words::peak::Peak;
pub use words::program::ProgramReport;
pub use words::ranks::RanksReport;
pub use words::recorded::{Recorded, RecordedDevice, RecordedFailure};
pub use words::report::{Rendered, Report};
pub use words::roles::colour_of;
pub use words::trials::*;
pub use words::who::Who;
pub use words::why::Why;

/// The crate's manifest and sources.
#[cfg(feature = "sources")]
#[doc(hidden)]
pub static SOURCES: (&str, include_dir::Dir<'_>) =
    (include_str!("../Cargo.toml"), include_dir::include_dir!("$CARGO_MANIFEST_DIR/src"));
