//! Replays a recording through the allocator, and checks each of its predictions.
//!
//! The allocator gets only the requests, the frees and the driver's answers. It has to predict
//! every block's address, every segment event and the final layout.

mod driver;
mod script;
mod what_if;

use driver::RecordedDriver;
pub use what_if::{Question, what_if};

use oomph_diagnosis::{DeviceReplay, Replay};
use oomph_memory::{
    Action, Allocator, AllocatorConfig, BlockState, DeviceRecording, InvalidInput, Segment,
    TieBreak, TraceEntry,
};

use crate::snapshot::Snapshot;
use crate::start;

/// Replays every device of a snapshot.
///
/// A snapshot does not say which PyTorch wrote it, so without `tie_break` both orders are tried.
pub fn replay(snapshot: &Snapshot, tie_break: Option<TieBreak>) -> Result<Replay, InvalidInput> {
    let devices = snapshot
        .devices
        .iter()
        .map(|recording| Ok(replay_best(recording, &snapshot.config_of(recording)?, tie_break)?.0));
    let mut report = Replay::default();
    report.devices = devices.collect::<Result<_, InvalidInput>>()?;
    Ok(report)
}

/// Also returns the order among equal blocks that predicted best.
fn replay_best(
    recording: &DeviceRecording,
    config: &AllocatorConfig,
    tie_break: Option<TieBreak>,
) -> Result<(DeviceReplay, TieBreak), InvalidInput> {
    let start = start::undo(recording, config)?;
    let run =
        |order| (replay_device(recording, &start, config.clone().with_tie_break(order)), order);
    let first = run(tie_break.unwrap_or_default());
    if first.0.first_miss.is_none() || tie_break.is_some() {
        return Ok(first);
    }
    let by_age = run(TieBreak::Age);
    Ok(if by_age.0.addresses_predicted > first.0.addresses_predicted { by_age } else { first })
}

fn replay_device(
    recording: &DeviceRecording,
    start: &start::Start,
    config: AllocatorConfig,
) -> DeviceReplay {
    let mut allocator = Allocator::new(RecordedDriver::new(recording.driver), config);
    allocator.restore(&start.segments, &start.range_bases);
    allocator.reset_peaks();
    allocator.take_trace();
    let mut player =
        Player { recording, allocator, position: 0, addresses: 0, segment_events: 0, retries: 0 };
    let first_miss = player.play().err();
    let stats = player.allocator.stats();
    let mut report = DeviceReplay::default();
    report.device = recording.device;
    report.allocations = recording.count(|action| action == Action::Alloc);
    report.addresses_predicted = player.addresses;
    report.segment_events = recording.count(Action::is_drivers);
    report.segment_events_predicted = player.segment_events;
    report.peak_allocated = stats.allocated_bytes.all.peak;
    report.peak_reserved = stats.reserved_bytes.all.peak;
    report.retries = player.retries;
    report.ooms = stats.num_ooms;
    report.first_miss = first_miss;
    report
}

struct Player<'a> {
    recording: &'a DeviceRecording,
    allocator: Allocator<RecordedDriver>,
    position: usize,
    addresses: u64,
    segment_events: u64,
    retries: u64,
}

impl Player<'_> {
    /// Plays the trace up to the first wrong prediction, which the error describes.
    fn play(&mut self) -> Result<(), String> {
        let trace = &self.recording.trace;
        while let Some(entry) = trace.get(self.position) {
            match entry.action {
                Action::FreeRequested => self.allocator.request_free(entry.address),
                Action::FreeCompleted => self.allocator.complete_free(entry.address),
                _ => {
                    self.play_request(&trace[self.position..]);
                    self.check_predictions()?;
                    continue;
                }
            }
            // With no cache, a free also releases its segment.
            let released = self.allocator.take_trace().iter().any(|it| it.action.is_release());
            self.position += 1 + usize::from(released);
            self.segment_events += u64::from(released);
        }
        let occupied = |segments: &[Segment]| -> Vec<(u64, u64, bool)> {
            let blocks = segments.iter().flat_map(|segment| &segment.blocks);
            blocks
                .map(|block| (block.address, block.size, block.state != BlockState::Free))
                .collect()
        };
        if occupied(&self.allocator.segments()) != occupied(&self.recording.segments) {
            return Err("the final layout of blocks differs from the recorded one".into());
        }
        Ok(())
    }

    /// Makes the call that explains the entries at the front of `rest`.
    fn play_request(&mut self, rest: &[TraceEntry]) {
        let events = rest
            .iter()
            .take_while(|entry| entry.action.is_growth() || entry.action.is_release())
            .count();
        let request =
            rest.get(events).filter(|entry| matches!(entry.action, Action::Alloc | Action::Oom));
        // `empty_cache` is never recorded, and stacks without C++ frames do not show a retry. Both
        // release the same, except under `max_split_size_mb`, where only a request releases a part.
        let freed = rest[..events].iter().filter(|entry| entry.action == Action::SegmentFree);
        let by_request = !rest[0].action.is_release()
            || rest[0].in_retry
            || self.allocator.config().max_split_size.is_some()
                && !freed.map(|entry| entry.address).eq(self.allocator.free_segments());
        match request {
            Some(request) if by_request => {
                self.allocator.source_mut().expected = rest[..events].iter().cloned().collect();
                let before = self.allocator.stats().num_alloc_retries;
                let pool = self.recording.private_pool_at(request.address);
                _ = self.allocator.allocate_in(request.size, request.stream, pool);
                self.retries += self.allocator.stats().num_alloc_retries - before;
            }
            _ => _ = self.allocator.empty_cache(),
        }
    }

    fn check_predictions(&mut self) -> Result<(), String> {
        let essence = |entry: &TraceEntry| (entry.action, entry.address, entry.size);
        let describe = |entry: Option<&TraceEntry>| match entry {
            Some(entry) => {
                format!("{} of {} bytes at {:#x}", entry.action.name(), entry.size, entry.address)
            }
            None => "nothing".to_owned(),
        };
        let predicted = self.allocator.take_trace();
        for index in 0..predicted.len().max(1) {
            let (predicted, recorded) =
                (predicted.get(index), self.recording.trace.get(self.position));
            if predicted.map(essence) != recorded.map(essence) {
                let (predicted, recorded) = (describe(predicted), describe(recorded));
                return Err(format!(
                    "at event {} the allocator predicted {predicted}, and the recording has {recorded}",
                    self.position
                ));
            }
            match predicted.map(|entry| entry.action) {
                Some(Action::Alloc) => self.addresses += 1,
                _ => self.segment_events += 1,
            }
            self.position += 1;
        }
        Ok(())
    }
}
