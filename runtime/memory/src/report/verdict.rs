//! The cause of a failed request, from its figures.

use crate::Refusal;
use crate::units::MIB;

/// Why a request failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// One request is too large for even an empty card.
    RequestExceedsCard,
    /// The card has room, but `per_process_memory_fraction` forbids it.
    Limit,
    /// Earlier steps have left tensors behind.
    Growth,
    /// Enough memory is cached, but in pieces.
    Fragmentation,
    /// Memory outside the allocator is in the way: other processes, or libraries.
    OtherProcesses,
    /// Live tensors fill the card.
    LiveTensors,
    /// The system ended a process for want of the host's memory. Only a pasted message has this.
    HostMemory,
    /// A pasted message says too little.
    NotEnoughInformation,
}

impl Refusal {
    /// What the context, libraries and other processes hold.
    pub fn outside(&self) -> u64 {
        self.driver.outside(self.reserved)
    }

    /// What is reserved and not allocated.
    pub fn cached(&self) -> u64 {
        self.reserved - self.allocated
    }

    /// As much of what is outside as CUDA's own context can explain.
    fn context(&self) -> u64 {
        self.outside().min((self.driver.capacity / 4).clamp(512 * MIB, 1536 * MIB))
    }

    /// What tensors could have of the card if this process were alone on it.
    pub(super) fn room(&self) -> u64 {
        self.driver.capacity - self.context()
    }
}

impl Verdict {
    /// Whether the cache, or what others hold, would have made room. The larger comes first.
    pub(super) fn of_pieces(
        [cached, others]: [u64; 2],
        [free, requested, capacity]: [u64; 3],
    ) -> impl Iterator<Item = Self> {
        let mut pieces = [(Self::Fragmentation, cached), (Self::OtherProcesses, others)];
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.1));
        let is_to_blame =
            move |bytes: u64| bytes + free >= requested && bytes >= capacity / 100 * 3;
        pieces.into_iter().filter(move |piece| is_to_blame(piece.1)).map(|piece| piece.0)
    }

    /// Every cause that holds, the main one first. `grown` bytes are left over from earlier steps,
    /// and a change to the code would save `avoidable` ones.
    pub(super) fn all(figures: &Refusal, requested: u64, grown: u64, avoidable: u64) -> Vec<Self> {
        let (Some(tried), true) = (figures.tried, requested <= figures.room()) else {
            return vec![Self::RequestExceedsCard];
        };
        let (cached, others) = (figures.cached(), figures.outside() - figures.context());
        let (free, capacity) = (figures.driver.free, figures.driver.capacity);
        let limit = figures.allowed.filter(|&allowed| figures.reserved + tried > allowed);
        let pieces = Vec::from_iter(Self::of_pieces([cached, others], [free, requested, capacity]));
        // Any loop that fills a list grows, so that has to outweigh a cache that would have been enough.
        let least_growth = if pieces.contains(&Self::Fragmentation) { 3 * cached } else { 0 };
        let has_grown = grown + cached + free >= requested
            && grown >= least_growth.max(limit.unwrap_or(capacity) / 10);
        let is_full = figures.allocated + requested > figures.room() / 10 * 9;
        let mut verdicts = Vec::from_iter(has_grown.then_some(Self::Growth));
        verdicts.extend(limit.filter(|_| free >= tried).map(|_| Self::Limit));
        let tensors_lead = is_full && avoidable > cached.max(others);
        verdicts.extend(tensors_lead.then_some(Self::LiveTensors));
        verdicts.extend(pieces);
        verdicts
            .extend((is_full && !tensors_lead || verdicts.is_empty()).then_some(Self::LiveTensors));
        verdicts
    }
}
