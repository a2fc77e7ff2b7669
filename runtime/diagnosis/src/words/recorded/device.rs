//! The report on one device of a snapshot, as data.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use oomph_memory::{Block, Moment, Segment};

use crate::analysis::breakdown::Breakdown;
use crate::analysis::diagnose::diagnose;
use crate::analysis::evidence::Language;
use crate::analysis::growth::StepGrowth;
use crate::analysis::loops::LoopKind;
use crate::analysis::recorded::RecordedRun;
use crate::analysis::remedy::Remedy;
use crate::analysis::segments::Segments;
use crate::analysis::timeline::Timeline;
use crate::words::recorded::failure::RecordedFailure;

/// One device of a snapshot.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct RecordedDevice {
    /// Its index.
    pub device: u64,
    /// The blocks that the trace hands out.
    pub allocations: u64,
    /// The most bytes in live blocks during the trace.
    pub peak_allocated: u64,
    /// The most bytes taken from the driver during the trace.
    pub peak_reserved: u64,
    /// The bytes in live blocks when the snapshot was saved.
    pub allocated_at_dump: u64,
    /// The bytes taken from the driver then.
    pub reserved_at_dump: u64,
    /// How many requests failed.
    pub ooms: u64,
    /// The last of them.
    pub failure: Option<RecordedFailure>,
    /// What was alive at that failure, or at the peak if there was none or the program recovered.
    #[serde(flatten)]
    pub alive: Breakdown,
    /// How many steps ended in the trace, before any failure.
    pub steps: u64,
    /// What they left behind, if anything.
    pub growth: Option<StepGrowth>,
    /// The segments at the failure, or else at the end.
    pub layout: Segments,
    /// Why the trace could not be used, if so.
    pub trace_problem: Option<String>,
    /// What was alive when the snapshot was saved.
    #[serde(skip)]
    pub(crate) at_dump: Breakdown,
    #[serde(skip)]
    pub(super) timeline: Timeline,
    /// How the steps were told apart.
    #[serde(skip)]
    pub(super) loop_kind: LoopKind,
    /// The sizes of the live blocks that have no line, the most bytes first.
    #[serde(skip)]
    pub(super) sizes_without_line: Vec<SameSize>,
    #[serde(skip)]
    pub(super) remedies: Vec<Remedy>,
    #[serde(skip)]
    pub(super) language: Language,
}

/// Some blocks of one size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SameSize {
    pub size: u64,
    pub count: u64,
}

impl RecordedDevice {
    pub(super) fn new(run: &RecordedRun) -> Self {
        let fatal = run.at_fatal_failure();
        let evidence = fatal.unwrap_or(&run.at_peak);
        let diagnosis = diagnose(evidence);
        let failure = match &run.at_failure {
            Some(_) if fatal.is_some() => RecordedFailure::new(run, &diagnosis),
            Some(survived) => RecordedFailure::new(run, &diagnose(survived)),
            None => None,
        };

        let alive_at_dump: Vec<&Block> =
            run.segments_at_dump.iter().flat_map(Segment::allocated).collect();
        let at_dump = Breakdown::new(&alive_at_dump);
        let segments =
            fatal.and_then(|fatal| fatal.segments.as_ref()).unwrap_or(&run.segments_at_dump);
        let mut timeline = Timeline::new(&run.history, run.start);
        timeline.capacity_bytes = run.room.unwrap_or(0);
        let (of_loop, growth) =
            diagnosis.steps.map(|steps| (steps.of_loop, steps.growth)).unwrap_or_default();
        Self {
            device: run.device,
            allocations: run.history.now - run.start,
            peak_allocated: run.peak_allocated,
            peak_reserved: run.peak_reserved,
            allocated_at_dump: at_dump.total_bytes(),
            reserved_at_dump: run.segments_at_dump.iter().map(|segment| segment.size).sum(),
            ooms: run.failures,
            failure,
            alive: diagnosis.alive.unwrap_or_else(|| at_dump.clone()),
            steps: of_loop.ends.len() as u64,
            growth,
            layout: Segments::of(&run.history.device, segments),
            trace_problem: run.trace_problem.clone(),
            at_dump,
            timeline,
            loop_kind: of_loop.kind,
            sizes_without_line: evidence
                .moment
                .as_ref()
                .map(sizes_without_line)
                .unwrap_or_default(),
            remedies: diagnosis.remedies,
            language: evidence.source.language,
        }
    }

    /// The failure that ended the run, if one did.
    pub(super) fn fatal_failure(&self) -> Option<&RecordedFailure> {
        self.failure.as_ref().filter(|failure| !failure.recovered)
    }
}

fn sizes_without_line(moment: &Moment) -> Vec<SameSize> {
    let mut counts = BTreeMap::<u64, u64>::new();
    for block in moment.blocks().into_iter().filter(|block| block.origin.site.is_none()) {
        *counts.entry(block.requested_size).or_default() += 1;
    }
    let mut sizes: Vec<SameSize> =
        counts.into_iter().map(|(size, count)| SameSize { size, count }).collect();
    sizes.sort_by_key(|same| Reverse(same.size * same.count));
    sizes
}
