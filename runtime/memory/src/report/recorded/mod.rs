//! What a snapshot shows: what was alive when it mattered, what grows, and what pins the cache.

mod change;
mod difference;
mod words;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use change::{LineChange, StepGrowth};
pub use difference::{DeviceDifference, Difference};

use super::{Breakdown, Segments, Timeline, Verdict};
use crate::replay::{FailedRequest, Run, Steps};
use crate::snapshot::{Action, Block, BlockState, DeviceRecording, Segment, Snapshot};
use crate::units::MIB;
use crate::{Card, DriverMemory, InvalidInput, Phase, Refusal, Site};

/// With this much more free than a request needed, the driver was not what refused it.
const SPARE: u64 = 512 * MIB;

/// The answer of `oomph explain` for a snapshot.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Recorded {
    /// The cause of the main device's failure, if it had one.
    pub verdict: Option<Verdict>,
    /// The device that failed, or else the fullest.
    pub main_device: u64,
    /// Those that hold memory or have a trace.
    pub devices: Vec<RecordedDevice>,
}

/// One device of a snapshot.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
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
    /// What was alive at that failure, or else at the peak.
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
    #[serde(skip)]
    at_dump: Breakdown,
    #[serde(skip)]
    timeline: Timeline,
    /// The line that starts a step, where no backward pass tells.
    #[serde(skip)]
    loop_line: Option<Site>,
    /// What an optimizer's step held for a moment, among what was alive.
    #[serde(skip)]
    optimizer_temporaries: u64,
    /// The size and the number of the alive blocks that have no line, the most bytes first.
    #[serde(skip)]
    sizes_without_line: Vec<(u64, u64)>,
}

/// A request that failed in a recording.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RecordedFailure {
    /// The main cause.
    pub verdict: Verdict,
    /// Any further ones.
    pub also: Vec<Verdict>,
    /// Its size.
    pub requested: u64,
    /// The bytes in live blocks.
    pub allocated: u64,
    /// The bytes taken from the driver.
    pub reserved: u64,
    /// What the driver had left.
    pub free: u64,
    /// The card's total, where it is known.
    pub capacity: Option<u64>,
    /// Its line, where it is known.
    pub site: Option<Site>,
    /// Its operation, where it is known.
    pub operation: &'static str,
    /// Its part of the step.
    pub phase: Phase,
    /// The number of blocks that were made after it.
    pub allocations_after: u64,
}

fn allocated_blocks(segments: &[Segment]) -> Vec<&Block> {
    let blocks = segments.iter().flat_map(|segment| &segment.blocks);
    blocks.filter(|block| block.state == BlockState::Allocated).collect()
}

fn bytes(blocks: &[&Block]) -> u64 {
    blocks.iter().map(|block| block.size).sum()
}

fn sizes_without_line(blocks: &[&Block]) -> Vec<(u64, u64)> {
    let mut counts = BTreeMap::<u64, u64>::new();
    for block in blocks.iter().filter(|block| block.origin.site.is_none()) {
        *counts.entry(block.requested_size).or_default() += 1;
    }
    let mut sizes = Vec::from_iter(counts);
    sizes.sort_by_key(|(size, count)| Reverse(size * count));
    sizes
}

impl RecordedFailure {
    fn new(request: &FailedRequest, run: &Run, capacity: Option<u64>, grown: u64) -> Self {
        let (allocated, reserved) =
            (bytes(&allocated_blocks(&request.segments)), request.reserved());
        let free = request.device_free;
        let capacity = capacity.filter(|&capacity| capacity >= reserved + free);
        let figures = Refusal {
            tried: Some(request.tried),
            driver: DriverMemory { capacity: capacity.unwrap_or(reserved + free), free },
            allowed: (free >= request.tried + SPARE).then_some(reserved),
            allocated,
            reserved,
        };
        let mut also = Verdict::all(&figures, request.bytes, grown, 0);
        Self {
            verdict: also.remove(0),
            also,
            requested: request.bytes,
            allocated,
            reserved,
            free,
            capacity,
            site: request.origin.site.clone(),
            operation: request.origin.operation,
            phase: request.origin.phase,
            allocations_after: run.history.now - request.time,
        }
    }
}

impl RecordedDevice {
    fn new(snapshot: &Snapshot, recording: &DeviceRecording, card: Option<&Card>) -> Self {
        let run = Run::new(snapshot, recording);
        let Steps { ends, loop_line } = &run.steps;
        // A step that fails does not end.
        let ends = &ends
            [..ends.partition_point(|&end| run.failure.as_ref().is_none_or(|it| end < it.time))];
        let growth = StepGrowth::new(&run.history, ends);
        let grown = growth.as_ref().map_or(0, |growth| growth.bytes);
        let capacity = card.map(|card| card.capacity).or(recording.driver.map(|it| it.capacity));
        let failure = run.failure.as_ref();
        let alive = failure.map_or_else(|| run.at_peak(), |it| allocated_blocks(&it.segments));
        let at_dump = allocated_blocks(&run.segments);
        let room = card.map(|card| card.capacity.saturating_sub(card.context));
        let mut timeline = Timeline::new(&run.history, run.start);
        timeline.capacity_bytes = run.room().or(room).unwrap_or(0);
        Self {
            device: recording.device,
            allocations: run.history.now - run.start,
            peak_allocated: run.peak_allocated,
            peak_reserved: run.peak_reserved,
            allocated_at_dump: bytes(&at_dump),
            reserved_at_dump: recording.reserved(),
            ooms: recording.count(|action| action == Action::Oom),
            failure: failure.map(|request| RecordedFailure::new(request, &run, capacity, grown)),
            alive: Breakdown::new(&alive),
            steps: ends.len() as u64,
            growth,
            layout: Segments::of(
                &run.history.device,
                failure.map_or(&run.segments, |it| &it.segments),
            ),
            trace_problem: run.problem.clone(),
            at_dump: Breakdown::new(&at_dump),
            timeline,
            sizes_without_line: sizes_without_line(&alive),
            loop_line: loop_line.clone(),
            optimizer_temporaries: super::findings::optimizer_temporaries(&alive)
                .map_or(0, |it| it.bytes),
        }
    }
}

impl Recorded {
    /// Analyses every device. `card` is the one that the run was on, which PyTorch does not record.
    pub fn new(snapshot: &Snapshot, card: Option<&Card>) -> Result<Self, InvalidInput> {
        let devices = Vec::from_iter(
            snapshot.devices.iter().map(|it| RecordedDevice::new(snapshot, it, card)),
        );
        let main = devices.iter().rev().max_by_key(|it| (it.failure.is_some(), it.peak_allocated)).ok_or_else(|| {
            InvalidInput::new("the snapshot is empty: nothing had been allocated on any GPU when it was saved")
        })?;
        let verdict = main.failure.as_ref().map(|failure| failure.verdict);
        Ok(Self { verdict, main_device: main.device, devices })
    }

    fn main(&self) -> &RecordedDevice {
        self.devices
            .iter()
            .find(|it| it.device == self.main_device)
            .expect("it was chosen among them")
    }
}
