//! What a snapshot shows: what was alive when it mattered, what grows, and what pins the cache.

mod change;
mod difference;
mod words;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use change::{LineChange, StepGrowth};
pub use difference::{DeviceDifference, Difference};

use super::{Breakdown, Segments, Timeline, Verdict};
use crate::replay::{FailedRequest, Run};
use crate::snapshot::{Action, Block, BlockState, DeviceRecording, Segment, Snapshot};
use crate::units::MIB;
use crate::{Card, DriverMemory, InvalidInput, Phase, Refusal, Site};

/// With this much more free than a request needed, the driver was not what refused it.
const SPARE: u64 = 512 * MIB;
/// A program that is only reporting its failure makes fewer blocks than this.
const CLEANING_UP: u64 = 200;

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
    /// Whether the program caught it and went on with its work.
    pub recovered: bool,
    /// The cached bytes in the private pools of CUDA graphs.
    pub cached_for_graphs: u64,
    /// The cached bytes that served other streams than the request's.
    pub cached_for_other_streams: u64,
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
    fn new(
        request: &FailedRequest,
        run: &Run,
        capacity: Option<u64>,
        grown: u64,
        recovered: bool,
    ) -> Self {
        let cached_where = |is_wanted: &dyn Fn(&Segment) -> bool| {
            request.segments.iter().filter(|it| is_wanted(it)).map(super::segments::cached).sum()
        };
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
            recovered,
            cached_for_graphs: cached_where(&|it| it.private_pool != (0, 0)),
            cached_for_other_streams: cached_where(&|it| {
                it.private_pool == (0, 0) && it.stream != request.stream
            }),
        }
    }
}

impl RecordedDevice {
    fn new(snapshot: &Snapshot, recording: &DeviceRecording, card: Option<&Card>) -> Self {
        let run = Run::new(snapshot, recording);
        let ends = || run.loops.iter().flat_map(|steps| &steps.ends);
        let is_recovered = |failure: &&FailedRequest| {
            ends().filter(|&&end| end > failure.time).count() >= 2
                || run.history.now - failure.time > CLEANING_UP
        };
        let fatal = run.failure.as_ref().filter(|failure| !is_recovered(failure));
        let loops = run.loops.iter().map(|steps| {
            // A step that fails does not end.
            let ends = &steps.ends
                [..steps.ends.partition_point(|&end| fatal.is_none_or(|it| end < it.time))];
            (StepGrowth::new(&run.history, ends), ends.len() as u64, steps.loop_line.clone())
        });
        let (growth, steps, loop_line) = loops
            .max_by_key(|(growth, steps, _)| (growth.as_ref().map(|it| it.bytes), *steps))
            .unwrap_or_default();
        let capacity = card.map(|card| card.capacity).or(recording.driver.map(|it| it.capacity));
        let alive = fatal.map_or_else(|| run.at_peak(), |it| allocated_blocks(&it.segments));
        let breakdown = Breakdown::new(&alive);
        let grown = growth
            .as_ref()
            .filter(|_| fatal.is_some())
            .map_or(0, |growth| growth.held_in(&breakdown.lines));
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
            failure: run.failure.as_ref().map(|request| {
                RecordedFailure::new(request, &run, capacity, grown, fatal.is_none())
            }),
            alive: breakdown,
            steps,
            growth,
            layout: Segments::of(
                &run.history.device,
                fatal.map_or(&run.segments, |it| &it.segments),
            ),
            trace_problem: run.problem.clone(),
            at_dump: Breakdown::new(&at_dump),
            timeline,
            sizes_without_line: sizes_without_line(&alive),
            loop_line,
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
