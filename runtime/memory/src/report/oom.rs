//! A failed request: what was alive when it failed, and why it did.

use std::cmp::Reverse;

use super::holder::Survey;
use super::segments::{self, PinnedSegment};
use super::{Breakdown, Finding, FindingKind, Growth, Holder, Verdict, findings};
use crate::holdings::Holdings;
use crate::snapshot::{Block, BlockState, DeviceState};
use crate::{History, Origin, Refusal};

/// An out-of-memory error. It describes the moment of failure, before unwinding freed anything.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The main cause.
    pub verdict: Verdict,
    /// Any further ones.
    pub also: Vec<Verdict>,
    /// The device's name.
    pub device: String,
    /// The figures of PyTorch's message.
    #[serde(flatten)]
    pub figures: Refusal,
    /// The bytes that the tensor needed.
    pub requested: u64,
    /// The tensor, and who asked for it.
    pub origin: Origin,
    /// Whether wholly free segments would have made room.
    pub empty_cache_helps: bool,
    /// What was alive.
    #[serde(flatten)]
    pub alive: Breakdown,
    /// What earlier steps had left behind, if anything.
    pub growth: Option<Growth>,
    /// The segments with the most cached bytes, and what pinned them.
    pub pinned_segments: Vec<PinnedSegment>,
    /// What a change to the code would save, the most first.
    pub findings: Vec<Finding>,
    /// The variables that outlived the failure, with what they held then. Only cells have them.
    pub holders: Vec<Holder>,
    /// The failed cell's own variables, with what dropping each freed, the most first.
    pub dropped: Vec<Dropped>,
    /// The number of blocks before the request.
    #[serde(skip)]
    time: u64,
}

/// A variable that a failure dropped.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Dropped {
    /// Its name.
    pub variable: String,
    /// What that freed.
    pub bytes: u64,
}

impl OutOfMemory {
    pub(crate) fn new(
        figures: Refusal,
        requested: u64,
        origin: Origin,
        state: &DeviceState,
        history: &History,
    ) -> Self {
        let blocks = Vec::from_iter(state.live_blocks());
        let growth = Growth::before(&origin, &blocks, history);
        let grown = growth.as_ref().map_or(0, |growth| growth.bytes);
        let mut request = Block::new(0, requested, requested, BlockState::Allocated);
        (request.serial, request.origin) = (history.now, origin.clone().into());
        let wanted = [&blocks[..], &[&request]].concat();
        let mut found = findings::in_blocks(&wanted, history);
        found.extend(findings::larger_step(&wanted, history));
        let avoidable = found.iter().map(|finding| finding.bytes).max().unwrap_or(0);
        let mut also = Verdict::all(&figures, requested, grown, avoidable);
        // Each step is a pass, so that says nothing new.
        found.retain(|finding| {
            also[0] != Verdict::Growth || finding.kind != FindingKind::SeveralPasses
        });
        let wholly_free = state.segments.iter().filter(|segment| segment.occupied().count() == 0);
        let releasable: u64 = wholly_free.map(|segment| segment.size).sum();
        Self {
            verdict: also.remove(0),
            also,
            device: state.device.clone(),
            figures,
            requested,
            origin,
            empty_cache_helps: releasable > 0 && releasable + figures.driver.free >= requested,
            alive: Breakdown::new(&blocks),
            growth,
            pinned_segments: segments::most_pinned(&state.segments),
            findings: findings::ranked(found, figures.allocated.saturating_add(requested)),
            holders: Vec::new(),
            dropped: Vec::new(),
            time: history.now,
        }
    }

    /// Records what the variables that outlived the failure hold of what was alive then.
    #[doc(hidden)]
    pub fn note_holders(&mut self, holdings: &Holdings) {
        self.holders = Survey::new(holdings, self.time).holders;
        self.holders.retain(|holder| holder.bytes > 0);
        self.holders.sort_by_key(|holder| Reverse((holder.weight, holder.freed_if_dropped)));
    }

    /// Records what unwinding freed with a variable.
    #[doc(hidden)]
    pub fn note_dropped(&mut self, variable: &str, bytes: u64) {
        let shadowed = self.dropped.extract_if(.., |dropped| dropped.variable == variable);
        let bytes = bytes + shadowed.map(|dropped| dropped.bytes).sum::<u64>();
        self.dropped.extend((bytes > 0).then(|| Dropped { variable: variable.into(), bytes }));
        self.dropped.sort_by_key(|dropped| Reverse(dropped.bytes));
    }
}

impl std::error::Error for OutOfMemory {}
