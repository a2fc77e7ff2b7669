//! From a snapshot to the evidence that the diagnosis reads.

mod follow;
mod known;
mod steps;

use std::sync::Arc;

pub(crate) use follow::{FailedRequest, Run};
pub use known::KnownSteps;

use oomph_diagnosis::{
    Evidence, Failure, Figures, Framework, Language, LoopKind, MemoryKind, RecordedRun, Request,
    SPARE_BYTES, Source,
};
use oomph_memory::{
    Action, AllocatorConfig, Block, Card, DeviceRecording, History, Moment, Segment,
};

use crate::snapshot::Snapshot;

/// The evidence on each device of a snapshot. `card` is the one that the run was on, which PyTorch
/// does not record.
pub fn recorded_runs(snapshot: &Snapshot, card: Option<&Card>) -> Vec<RecordedRun> {
    recorded_runs_with(snapshot, card, &[])
}

/// The same for a run whose steps were seen as it ran. They are guessed only on a device for which
/// no loop is `known`.
pub fn recorded_runs_with(
    snapshot: &Snapshot,
    card: Option<&Card>,
    known: &[KnownSteps],
) -> Vec<RecordedRun> {
    let of_device = |recording: &DeviceRecording| {
        let steps = known.iter().find(|steps| steps.device == recording.device);
        recorded_run(snapshot, recording, card, steps)
    };
    let mut runs: Vec<RecordedRun> = snapshot.devices.iter().map(of_device).collect();

    // A replay takes all devices or none.
    let mut devices = snapshot.devices.iter().zip(&runs);
    let is_refused =
        devices.any(|(recording, run)| is_in_the_way_of_replay(snapshot, recording, run));
    for run in &mut runs {
        run.can_be_replayed &= !is_refused;
    }
    runs
}

fn is_in_the_way_of_replay(
    snapshot: &Snapshot,
    recording: &DeviceRecording,
    run: &RecordedRun,
) -> bool {
    let is_unusable = run.trace_problem.is_some() || snapshot.config_of(recording).is_err();
    !run.omissions.shows_lifetimes() || (is_unusable && recording.count(Action::is_request) > 0)
}

fn recorded_run(
    snapshot: &Snapshot,
    recording: &DeviceRecording,
    card: Option<&Card>,
    known: Option<&KnownSteps>,
) -> RecordedRun {
    let mut run = Run::new(snapshot, recording);
    if let Some(known) = known {
        known.apply_to(&mut run);
    }
    let room = run.room().or(card.map(Card::available));
    let history = Arc::new(run.history);
    let source = Source {
        language: Language::Python,
        framework: Some(Framework::PytorchCuda),
        memory: MemoryKind::Gpu,
        gpu: Some(recording.device),
    };
    let evidence_at = |moment: Moment| Evidence {
        moment: Some(moment),
        history: Some(history.clone()),
        loops: Some(run.loops.clone()),
        ..Evidence::new(source)
    };

    let capacity =
        card.map(|card| card.capacity).or(recording.driver.map(|driver| driver.capacity));
    let config = snapshot.config_of(recording).unwrap_or_default();
    let at_failure = run.failure.map(|request| {
        let mut evidence = evidence_at(moment_of_failure(&request, &history));
        // With exact origins the diagnosis finds the request's own loop, as it did when the program
        // ran. A guess from the stacks could only make the two answers differ.
        if request.origin.is_exact()
            && let Some(loops) = &mut evidence.loops
        {
            loops.retain(|known| known.kind == LoopKind::Marked);
        }
        let failure = failure_of(&request, capacity, &config);
        Evidence { failure: Some(failure), segments: Some(request.segments), ..evidence }
    });
    let unexplained_request = last_failed_request(recording).filter(|_| at_failure.is_none());
    RecordedRun {
        device: recording.device,
        start: run.start,
        at_peak: evidence_at(moment_of_peak(run.peak_time, &history)),
        at_failure,
        history,
        segments_at_dump: run.segments,
        segment_changes: run.segment_changes,
        peak_allocated: run.peak_allocated,
        peak_reserved: run.peak_reserved.unwrap_or(recording.reserved().max(run.peak_allocated)),
        knows_peak_reserved: run.peak_reserved.is_some(),
        failures: recording.count(|action| action == Action::Oom),
        room,
        unexplained_request,
        trace_problem: run.problem,
        omissions: run.omissions,
        can_be_replayed: recording.count(Action::is_request) > 0,
        has_expandable_segments: config.expandable,
    }
}

fn last_failed_request(recording: &DeviceRecording) -> Option<Request> {
    let entry = &recording.trace[recording.last_failure()?];
    let origin = entry.stack.as_ref().map(|stack| stack.origin.clone()).unwrap_or_default();
    Some(Request { bytes: entry.size, origin, stream: entry.stream })
}

/// The moment right after the block that reached the peak was made.
fn moment_of_peak(time: u64, history: &History) -> Moment {
    let made = history.made_before(time).iter();
    let alive = made.filter(|lifetime| lifetime.freed_at.is_none_or(|freed| freed >= time));
    Moment { time, alive: alive.cloned().collect() }
}

/// Frees and a failure can share one time, so only the segments tell what was still alive.
fn moment_of_failure(request: &FailedRequest, history: &History) -> Moment {
    let mut serials: Vec<u64> = allocated_blocks(request).map(|block| block.serial).collect();
    serials.sort_unstable();
    let alive = serials.into_iter().map(|serial| history.lifetimes[serial as usize].clone());
    Moment { time: request.time, alive: alive.collect() }
}

fn allocated_blocks(request: &FailedRequest) -> impl Iterator<Item = &Block> {
    request.segments.iter().flat_map(Segment::allocated)
}

/// The figures that PyTorch's message had.
fn failure_of(request: &FailedRequest, capacity: Option<u64>, config: &AllocatorConfig) -> Failure {
    let allocated = allocated_blocks(request).map(|block| block.size).sum();
    let reserved = request.reserved();
    let free = request.device_free;
    // A card that is smaller than what the run had cannot be the one that it was on.
    let capacity = capacity.filter(|&capacity| capacity >= reserved + free);
    // A fraction that was set from Python is not recorded. It shows in a driver that had room.
    let implied_limit = (free >= request.tried + SPARE_BYTES).then_some(reserved);
    let recorded_limit = capacity.and_then(|capacity| config.allowed_of(capacity));
    let figures = Figures {
        tried: Some(request.tried),
        capacity,
        free: Some(free),
        allocated: Some(allocated),
        reserved: Some(reserved),
        cached: Some(reserved - allocated),
        allowed: recorded_limit.filter(|&limit| reserved + request.tried > limit).or(implied_limit),
        other_processes: None,
        are_rounded: false,
    };
    let request =
        Request { bytes: request.bytes, origin: request.origin.clone(), stream: request.stream };
    Failure { figures, sign: None, request: Some(request) }
}
