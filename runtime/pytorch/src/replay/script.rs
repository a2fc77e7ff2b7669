//! A trace as bare requests, which can be made of any allocator on any card.

use std::collections::BTreeMap;

use oomph_diagnosis::{Outcome, RefusedRequest};
use oomph_memory::units::MIB;
use oomph_memory::{
    Action, Allocator, AllocatorConfig, BlockState, Capped, DeviceRecording, Segment,
    SimulatedDriver, Site, TraceEntry,
};
use rustc_hash::FxHashMap;

use crate::evidence::Run;
use crate::start::Start;

/// Stands in for a card with no limit.
const AMPLE: u64 = 1 << 44;

/// What a card leaves for the allocator, if it has a limit, and what it keeps for the context.
#[derive(Debug, Clone, Copy)]
pub(super) struct Space {
    pub room: Option<u64>,
    pub context: u64,
}

/// Blocks are numbered in order, with those that were there before the trace first.
enum Call<'a> {
    Allocate(&'a TraceEntry, (u64, u64)),
    RequestFree(usize),
    CompleteFree(usize),
    EmptyCache,
    /// The last request that failed. Nothing is known of its life, so it is freed at once.
    Attempt(&'a TraceEntry),
}

pub(super) struct Script<'a> {
    start: &'a [Segment],
    /// It numbers the blocks alike, and knows their lines.
    run: &'a Run,
    calls: Vec<Call<'a>>,
}

impl<'a> Script<'a> {
    pub fn new(recording: &'a DeviceRecording, start: &'a Start, run: &'a Run) -> Self {
        let blocks = start.segments.iter().flat_map(Segment::occupied);
        let mut numbers: FxHashMap<u64, usize> =
            blocks.map(|block| block.address).zip(0..).collect();
        let (mut calls, mut made, last_failure) =
            (Vec::new(), numbers.len(), recording.last_failure());
        let mut position = 0;
        for group in recording.trace.chunk_by(|a, b| a.action.is_release() && b.action.is_release())
        {
            let entry = &group[0];
            match entry.action {
                Action::Alloc => {
                    numbers.insert(entry.address, made);
                    made += 1;
                    calls.push(Call::Allocate(entry, recording.private_pool_at(entry.address)));
                }
                Action::FreeRequested => {
                    calls.extend(numbers.get(&entry.address).map(|&it| Call::RequestFree(it)))
                }
                Action::FreeCompleted => {
                    calls.extend(numbers.remove(&entry.address).map(Call::CompleteFree))
                }
                Action::Oom if Some(position) == last_failure => calls.push(Call::Attempt(entry)),
                action if action.is_release() => {
                    let next = recording.trace.get(position + group.len());
                    let is_retry =
                        entry.in_retry || next.is_some_and(|next| next.action == Action::Oom);
                    calls.extend((!is_retry).then_some(Call::EmptyCache));
                }
                _ => {}
            }
            position += group.len();
        }
        Self { start: &start.segments, run, calls }
    }

    /// The bytes that were alive before the trace.
    pub fn earlier_bytes(&self) -> u64 {
        self.start.iter().flat_map(Segment::occupied).map(|block| block.size).sum()
    }

    /// Whether the recorded starting layout can be had. Ranges would grow into each other on a larger card.
    pub fn can_keep_layout(&self) -> bool {
        !self.start.iter().any(|segment| segment.is_expandable)
    }

    /// An allocator in the recorded starting layout with its blocks' addresses, if the card holds that.
    fn restored(
        &self,
        config: &AllocatorConfig,
        capacity: u64,
        context: u64,
    ) -> Option<(Allocator<Capped>, Vec<u64>)> {
        let mut segments = self.start.to_vec();
        let taken = |segments: &[Segment]| context + segments.iter().map(|it| it.size).sum::<u64>();
        if taken(&segments) > capacity {
            // A smaller card would have emptied its cache.
            segments.retain(|segment| segment.occupied().next().is_some());
        }
        let taken = Some(taken(&segments)).filter(|&taken| taken <= capacity)?;
        let lowest = segments.first().map_or(0, |first| first.address);
        let end = segments.last().map_or(0, |last| last.address + last.size);
        let (driver, base) = SimulatedDriver::after(end - lowest);
        for segment in &mut segments {
            let blocks = segment.blocks.iter_mut().map(|block| &mut block.address);
            blocks
                .chain([&mut segment.address])
                .for_each(|address| *address = *address - lowest + base);
        }
        let mut allocator =
            Allocator::new(Capped::new(Box::new(driver), capacity, taken), config.clone());
        allocator.restore(&segments, &BTreeMap::new());
        Some((
            allocator,
            segments.iter().flat_map(Segment::occupied).map(|it| it.address).collect(),
        ))
    }

    /// Makes every call. Earlier blocks keep their places if asked, and else are allocated first.
    pub fn run(&self, config: &AllocatorConfig, space: Space, keeps_layout: bool) -> Outcome {
        let capacity = space.room.unwrap_or(AMPLE) + space.context;
        let empty = || {
            let driver = Capped::new(Box::new(SimulatedDriver::default()), capacity, space.context);
            Allocator::new(driver, config.clone())
        };
        let (mut allocator, refused);
        match keeps_layout.then(|| self.restored(config, capacity, space.context)) {
            None => {
                allocator = empty();
                refused = self.play(&mut allocator, self.start, Vec::new()).err();
            }
            Some(Some((restored, addresses))) => {
                allocator = restored;
                refused = self.play(&mut allocator, &[], addresses).err();
            }
            Some(None) => {
                let bytes = self.earlier_bytes();
                (allocator, refused) = (
                    empty(),
                    Some(RefusedRequest { after: 0, bytes, site: None, failed_before: false }),
                );
            }
        }
        let stats = allocator.stats();
        Outcome {
            conf: config.for_pytorch(),
            fits: refused.is_none(),
            peak_allocated: stats.allocated_bytes.all.peak,
            peak_reserved: stats.reserved_bytes.all.peak,
            retries: stats.num_alloc_retries,
            least_room: None,
            refused,
        }
    }

    fn play(
        &self,
        allocator: &mut Allocator<Capped>,
        earlier: &[Segment],
        mut addresses: Vec<u64>,
    ) -> Result<(), RefusedRequest> {
        for segment in earlier {
            for block in segment.occupied() {
                let bytes = block.requested_size;
                let placed = allocator.allocate_in(bytes, segment.stream, segment.private_pool);
                let refused = |_| RefusedRequest {
                    after: 0,
                    bytes,
                    site: block.origin.site.clone(),
                    failed_before: false,
                };
                addresses.push(placed.map_err(refused)?.address);
                if block.state == BlockState::AwaitingFree {
                    allocator.request_free(addresses[addresses.len() - 1]);
                }
            }
        }
        let first = addresses.len();
        for call in &self.calls {
            let mut allocate = |entry: &TraceEntry, pool| {
                allocator.allocate_in(entry.size, entry.stream, pool).map_err(|_| RefusedRequest {
                    after: (addresses.len() - first) as u64,
                    bytes: entry.size,
                    site: self.site_of(entry, addresses.len()),
                    failed_before: entry.action == Action::Oom,
                })
            };
            match *call {
                Call::Allocate(entry, pool) => {
                    let placed = allocate(entry, pool)?;
                    addresses.push(placed.address);
                }
                Call::Attempt(entry) => {
                    let placed = allocate(entry, (0, 0))?;
                    allocator.free(placed.address);
                }
                Call::RequestFree(number) => allocator.request_free(addresses[number]),
                Call::CompleteFree(number) => allocator.free(addresses[number]),
                Call::EmptyCache => _ = allocator.empty_cache(),
            }
        }
        Ok(())
    }

    fn site_of(&self, entry: &TraceEntry, number: usize) -> Option<Site> {
        match entry.action {
            Action::Oom => self.run.failure.as_ref()?.origin.site.clone(),
            _ => self.run.history.made_at(number as u64)?.origin.site.clone(),
        }
    }

    /// A run in `space`, with the least room in which another one passed.
    pub fn measure(&self, config: &AllocatorConfig, space: Space, keeps_layout: bool) -> Outcome {
        let run = |room| self.run(config, Space { room, ..space }, keeps_layout);
        let ample = run(None);
        // Padding differs a little from one layout to another, so less than that peak can do.
        let (mut fails, mut passes) = (ample.peak_allocated / 10 * 9, ample.peak_reserved);
        // A memory fraction needs more than it lets the allocator have.
        if let Some(fraction) = config.fraction.filter(|&fraction| fraction > 0.0) {
            passes = (((passes + 2 * MIB) as f64 / fraction) as u64).min(AMPLE);
        }
        while ample.fits && passes - fails > (passes / 500).max(2 * MIB) {
            let middle = fails.midpoint(passes);
            *if run(Some(middle)).fits { &mut passes } else { &mut fails } = middle;
        }
        let least_room = ample.fits.then_some(passes);
        let outcome = if space.room.is_some() { run(space.room) } else { ample };
        let is_less =
            |least: u64| if outcome.fits { least.min(space.room.unwrap_or(least)) } else { least };
        Outcome { least_room: least_room.map(is_less), ..outcome }
    }
}
