//! From a recording to the history that the analyses read.
//!
//! It follows the recorded addresses and predicts nothing, so it also serves a trace that our
//! allocator would have placed otherwise.

use std::collections::BTreeMap;
use std::sync::Arc;

use oomph_diagnosis::Loop;
use oomph_memory::{
    Action, AllocatorConfig, Block, BlockState, DeviceRecording, DriverMemory, History, Lifetime,
    Mark, Origin, Segment, Stack, TimedMark, TraceEntry, Usage,
};

use crate::evidence::steps;
use crate::snapshot::Snapshot;
use crate::start;
use crate::start::{PoolFinder, cut_out, padded};

/// What happened on one device of a snapshot.
pub(crate) struct Run {
    pub history: History,
    /// The time at which the trace starts. The blocks before it were there already.
    pub start: u64,
    /// How many blocks had been made when the most bytes were allocated.
    pub peak_time: u64,
    pub peak_allocated: u64,
    pub peak_reserved: u64,
    /// The last one.
    pub failure: Option<FailedRequest>,
    /// The segments at the end.
    pub segments: Vec<Segment>,
    pub loops: Vec<Loop>,
    /// Why the trace could not be used, if so.
    pub problem: Option<String>,
}

pub(crate) struct FailedRequest {
    pub time: u64,
    pub bytes: u64,
    /// The size of the segment that it needed.
    pub tried: u64,
    pub device_free: u64,
    pub stream: u64,
    pub origin: Arc<Origin>,
    pub segments: Vec<Segment>,
}

impl FailedRequest {
    pub fn reserved(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    /// What the allocator could have had in all. Where the driver had enough, a limit was in the way.
    pub fn room(&self) -> u64 {
        self.reserved() + if self.device_free < self.tried { self.device_free } else { 0 }
    }
}

struct Follower<'a> {
    config: &'a AllocatorConfig,
    /// With no blocks.
    segments: BTreeMap<u64, Segment>,
    /// The place among the lives of each block that is not yet reusable, by address.
    occupied: BTreeMap<u64, usize>,
    lifetimes: Vec<Lifetime>,
    allocated: u64,
    reserved: u64,
}

impl Follower<'_> {
    fn now(&self) -> u64 {
        self.lifetimes.len() as u64
    }

    fn add(&mut self, block: Block) {
        self.allocated += block.size;
        self.occupied.insert(block.address, self.lifetimes.len());
        let block = Block { serial: self.now(), state: BlockState::Allocated, ..block };
        self.lifetimes.push(Lifetime {
            block,
            freed_at: None,
            reserved: self.reserved,
            usage: Usage::default(),
        });
    }

    fn request_free(&mut self, address: u64) {
        let now = self.now();
        let life = self.occupied.get(&address).map(|&place| &mut self.lifetimes[place]);
        if let Some(life) = life.filter(|life| life.freed_at.is_none()) {
            life.freed_at = Some(now);
            self.allocated -= life.block.size;
        }
    }

    /// A recording can leave `free_requested` out.
    fn complete_free(&mut self, address: u64) {
        self.request_free(address);
        self.occupied.remove(&address);
    }

    /// Whatever is still in the way was freed without a record.
    fn vacate(&mut self, address: u64, size: u64) {
        while let Some((&start, &place)) = self.occupied.range(..address + size).next_back()
            && start + self.lifetimes[place].block.size > address
        {
            self.complete_free(start);
        }
    }

    fn allocate(&mut self, entry: &TraceEntry) {
        let (address, mut size) = (entry.address, self.config.round(entry.size));
        self.vacate(address, size);
        let segment = self.segments.range(..=address).next_back().map(|found| found.1);
        if let Some(segment) = segment.filter(|it| address + size <= it.address + it.size) {
            let next = self.occupied.range(address..).next().map_or(u64::MAX, |found| *found.0);
            size = padded(
                size,
                next.min(segment.address + segment.size) - address,
                segment,
                self.config,
            );
        }
        let mut block = Block::new(address, size, entry.size, BlockState::Allocated);
        if let Some(stack) = &entry.stack {
            block.origin = stack.origin.clone();
        }
        self.add(block);
    }

    /// The segments with their blocks, whose origins are not yet final.
    fn layout(&self) -> Vec<Segment> {
        let runs = start::join_runs(self.segments.values().cloned()).unwrap_or_default();
        let fill = |mut segment: Segment| {
            let end = segment.address + segment.size;
            let lives =
                self.occupied.range(segment.address..end).map(|found| &self.lifetimes[*found.1]);
            let blocks =
                lives.filter(|life| life.block.address + life.block.size <= end).map(|life| {
                    Block {
                        state: life
                            .freed_at
                            .map_or(BlockState::Allocated, |_| BlockState::AwaitingFree),
                        ..life.block.clone()
                    }
                });
            segment.blocks = blocks.collect();
            segment.add_free_blocks();
            segment
        };
        runs.into_iter().map(fill).collect()
    }
}

impl Run {
    pub fn new(snapshot: &Snapshot, recording: &DeviceRecording) -> Self {
        let config = snapshot.config_of(recording).unwrap_or_default();
        match start::undo(recording, &config) {
            Ok(start) => Self::follow(recording, &start.segments, &recording.trace, &config),
            Err(problem) => Self {
                problem: Some(problem.to_string()),
                ..Self::follow(recording, &recording.segments, &[], &config)
            },
        }
    }

    fn follow(
        recording: &DeviceRecording,
        first: &[Segment],
        trace: &[TraceEntry],
        config: &AllocatorConfig,
    ) -> Self {
        let bare = first.iter().map(|it| (it.address, Segment { blocks: Vec::new(), ..*it }));
        let mut follower = Follower {
            config,
            segments: bare.collect(),
            occupied: BTreeMap::new(),
            lifetimes: Vec::with_capacity(trace.len() / 2),
            allocated: 0,
            reserved: first.iter().map(|segment| segment.size).sum(),
        };
        for block in first.iter().flat_map(Segment::occupied) {
            follower.add(block.clone());
            if block.state == BlockState::AwaitingFree {
                follower.request_free(block.address);
            }
        }
        let (start, pools) = (follower.now(), PoolFinder::new(recording));
        let (mut peak, mut peak_reserved) = ((follower.allocated, start), follower.reserved);
        let (mut marks, mut failure, mut stacks) = (Vec::new(), None, Vec::<Option<&Stack>>::new());
        let last_failure = recording.last_failure();
        for (position, entry) in trace.iter().enumerate() {
            match entry.action {
                Action::Alloc => {
                    follower.allocate(entry);
                    stacks.push(entry.stack.as_deref());
                    if follower.allocated > peak.0 {
                        peak = (follower.allocated, follower.now());
                    }
                }
                Action::FreeRequested => follower.request_free(entry.address),
                Action::FreeCompleted => follower.complete_free(entry.address),
                Action::Oom => {
                    marks.push(TimedMark { time: follower.now(), mark: Mark::Failure(entry.size) })
                }
                action => {
                    follower.reserved -= cut_out(&mut follower.segments, entry.address, entry.size);
                    if action.is_growth() {
                        let private_pool = recording.private_pool_at(entry.address);
                        follower.segments.insert(
                            entry.address,
                            Segment { private_pool, ..pools.segment(entry) },
                        );
                        follower.reserved += entry.size;
                        peak_reserved = peak_reserved.max(follower.reserved);
                    }
                }
            }
            if Some(position) == last_failure {
                failure = Some((follower.now(), entry, follower.layout()));
            }
        }
        let Follower { lifetimes: mut lives, occupied, reserved, .. } = follower;
        // With `context="state"`, only the final blocks have frames.
        let mut segments = recording.segments.clone();
        for block in segments.iter_mut().flat_map(|segment| &mut segment.blocks) {
            let Some(&place) = occupied.get(&block.address) else { continue };
            block.serial = place as u64;
            if lives[place].block.origin.site.is_none() && block.origin.site.is_some() {
                lives[place].block.origin = block.origin.clone();
            }
        }
        let backward = steps::settle_origins(&mut lives, &stacks);
        let settle = |mut segments: Vec<Segment>| {
            let blocks = segments.iter_mut().flat_map(|segment| &mut segment.blocks);
            for block in blocks.filter(|block| block.state != BlockState::Free) {
                let life =
                    lives.get(block.serial as usize).filter(|it| it.block.address == block.address);
                block.origin = life.map_or(&block.origin, |life| &life.block.origin).clone();
            }
            segments
        };
        let failure = failure.map(|(time, entry, segments)| FailedRequest {
            time,
            bytes: entry.size,
            tried: config.segment_size(entry.size),
            stream: entry.stream,
            device_free: entry.device_free.unwrap_or(0),
            origin: entry.stack.as_ref().map(|stack| backward.origin_of(stack)).unwrap_or_default(),
            segments: settle(segments),
        });
        let (segments, loops) = (settle(segments), steps::find_loops(&lives, &stacks));
        marks.extend(
            loops
                .iter()
                .flat_map(|steps| &steps.ends)
                .map(|&time| TimedMark { time, mark: Mark::Step }),
        );
        marks.sort_by_key(|timed| timed.time);
        let driver = recording.driver.unwrap_or(DriverMemory { capacity: 0, free: 0 });
        let (device, now) = (format!("GPU {}", recording.device), lives.len() as u64);
        let history =
            History { device, driver, reserved, lifetimes: lives, marks, complete_from: 0, now };
        let (peak_allocated, peak_time) = peak;
        Self {
            history,
            start,
            peak_time,
            peak_allocated,
            peak_reserved,
            failure,
            segments,
            loops,
            problem: None,
        }
    }

    /// The most that the allocator could have had, where the snapshot shows it.
    pub fn room(&self) -> Option<u64> {
        let History { driver, reserved, .. } = self.history;
        let recorded = (driver.capacity > 0).then(|| driver.room(reserved));
        recorded.or(self.failure.as_ref().map(FailedRequest::room))
    }
}
