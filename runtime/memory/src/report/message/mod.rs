//! Another program's out-of-memory message, and what its figures say.

mod words;

pub(super) use words::{RECORD, with_advice};

use super::Verdict;
use crate::units::MIB;

/// What CUDA's context and its libraries can take.
const CONTEXT: u64 = 1536 * MIB;

/// The figures of one message, in bytes. One that it does not print is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Message {
    /// Such as `pytorch-cuda` or `tensorflow`, where the wording tells.
    pub framework: Option<&'static str>,
    /// The index of the GPU.
    pub gpu: Option<u64>,
    /// The request that failed.
    pub requested: Option<u64>,
    /// The card's total.
    pub capacity: Option<u64>,
    /// What live tensors held.
    pub allocated: Option<u64>,
    /// What the allocator had from the driver.
    pub reserved: Option<u64>,
    /// What the driver had left.
    pub free: Option<u64>,
    /// What was cached.
    pub reserved_unallocated: Option<u64>,
    /// What it names as other processes'.
    pub other_processes: Option<u64>,
    /// The limit of a memory fraction.
    pub allowed: Option<u64>,
    /// What it says apart from figures.
    #[serde(skip)]
    pub sign: Option<Sign>,
}

/// A wording that decides the verdict by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sign {
    /// A request of more than 1 EB.
    Exabyte,
    /// The process was killed.
    Killed,
    /// A data loader's worker died.
    WorkerDied,
    /// The workers' shared memory is full.
    SharedMemory,
}

impl Message {
    /// What neither the allocator nor the driver accounts for.
    fn outside(&self) -> Option<u64> {
        let known =
            self.allocated? + self.reserved_unallocated.unwrap_or(0) + self.free.unwrap_or(0);
        Some(self.capacity?.saturating_sub(known))
    }

    /// Every cause that holds, the main one first.
    fn verdicts(&self) -> Vec<Verdict> {
        let is_too_large =
            self.requested.zip(self.capacity).is_some_and(|(asked, all)| asked > all);
        let (cached, free) = (self.reserved_unallocated.unwrap_or(0), self.free.unwrap_or(0));
        let needed = self.allocated.zip(self.requested).map(|(held, asked)| held + cached + asked);
        // Printed figures are rounded.
        let is_limited =
            needed.zip(self.allowed).is_some_and(|(needed, limit)| needed > limit / 100 * 99);
        let mut verdicts = Vec::from_iter(is_limited.then_some(Verdict::Limit));
        match (self.sign, self.requested, self.capacity, self.allocated) {
            (Some(Sign::Exabyte), ..) => return vec![Verdict::RequestExceedsCard],
            (Some(_), ..) => return vec![Verdict::HostMemory],
            _ if is_too_large => return vec![Verdict::RequestExceedsCard],
            (_, Some(requested), Some(capacity), Some(allocated))
                if is_limited || free < requested + 512 * MIB =>
            {
                let others = self.outside().unwrap_or(0).saturating_sub(CONTEXT);
                verdicts.extend(Verdict::of_pieces([cached, others], [free, requested, capacity]));
                let is_full = allocated + requested + CONTEXT > capacity / 10 * 9;
                verdicts.extend(is_full.then_some(Verdict::LiveTensors));
            }
            _ => {}
        }
        verdicts.extend(verdicts.is_empty().then_some(Verdict::NotEnoughInformation));
        verdicts
    }
}

/// A message with its verdict.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Judged {
    /// Its figures.
    #[serde(flatten)]
    pub message: Message,
    /// The main cause.
    pub verdict: Verdict,
    /// Any further ones.
    pub also: Vec<Verdict>,
}

/// The answer of `oomph explain` for pasted text.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The first message that has a cause, or else the first.
    #[serde(flatten)]
    pub main: Judged,
    /// The other messages, such as those of other ranks.
    pub others: Vec<Judged>,
}

impl Explanation {
    /// Judges messages, if there are any.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Option<Self> {
        let judge = |message: Message| {
            let mut also = message.verdicts();
            Judged { message, verdict: also.remove(0), also }
        };
        let mut others = Vec::from_iter(messages.into_iter().map(judge));
        let main = others.iter().position(|it| it.verdict != Verdict::NotEnoughInformation);
        (!others.is_empty()).then(|| Self { main: others.remove(main.unwrap_or(0)), others })
    }
}
