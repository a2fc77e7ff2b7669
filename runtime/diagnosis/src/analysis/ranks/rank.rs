//! What is kept of one rank, to compare it with the others.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use oomph_memory::{Block, BlockState, History, Phase, Role, Site};
use serde::Serialize;

use crate::analysis::breakdown::Breakdown;
use crate::analysis::lines::{LineUse, by_line};
use crate::analysis::program::ProgramEvidence;
use crate::analysis::recorded::RecordedRun;
use crate::analysis::verdict::Verdict;

/// So many lines of a rank are kept for the comparison.
const KEPT_LINES: usize = 64;

/// All that one rank has left.
#[derive(Debug, Clone)]
pub enum RankEvidence {
    /// The record of `oomph python`.
    Program(Box<ProgramEvidence>),
    /// The devices of a snapshot.
    Snapshot(Vec<RecordedRun>),
}

impl RankEvidence {
    /// The evidence on each card that the rank used.
    pub fn runs(&self) -> &[RecordedRun] {
        match self {
            Self::Program(program) => &program.runs,
            Self::Snapshot(runs) => runs,
        }
    }
}

/// One rank in a few figures. The fields that are not skipped are its JSON keys.
#[derive(Debug, Clone, Serialize)]
pub struct Rank {
    /// Its number in the job.
    pub rank: u64,
    /// The rank whose figures it has, if it was not simulated itself.
    pub(crate) like: Option<u64>,
    /// Whether the whole run would fit. `None` if it failed for another reason.
    pub(crate) fits: Option<bool>,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) outcome: Outcome,
    pub(crate) error: Option<String>,
    pub(crate) steps: u64,
    /// The card that the figures are about.
    pub(crate) device: u64,
    pub(crate) peak_allocated: u64,
    pub(crate) peak_reserved: u64,
    /// The most RAM that a real run had.
    pub(crate) peak_host: Option<u64>,
    /// What was alive at the failure, or else at the peak.
    pub(crate) roles: BTreeMap<Role, u64>,
    /// The most that each role ever had.
    pub(crate) peak_roles: BTreeMap<Role, u64>,
    pub(crate) leaking: bool,
    pub(crate) leak: Option<Leak>,
    /// When it failed, by any clock that all ranks share.
    #[serde(skip)]
    pub failed_at: Option<f64>,
    /// The card that is meant for it, where its source knows.
    #[serde(skip)]
    pub own_card: Option<u64>,
    /// The card that a bare `.cuda()` meant, where its source knows.
    #[serde(skip)]
    pub default_card: Option<u64>,
    #[serde(skip)]
    pub(crate) cards: Vec<CardUse>,
    #[serde(skip)]
    pub(crate) work: Work,
}

/// How a rank's run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    OutOfMemory,
    /// With another error.
    Failed,
    /// From outside, as a launcher does with all ranks once one has failed.
    Ended,
    /// No end is recorded: it still runs, or was killed together with its watcher.
    Unfinished,
    Ran,
}

/// What grows in a rank.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Leak {
    pub holder: Option<String>,
    pub site: Option<Site>,
    pub bytes_per_step: u64,
    pub is_on_host: bool,
}

/// What a rank had on one card.
#[derive(Debug, Clone)]
pub(crate) struct CardUse {
    pub device: u64,
    pub peak_reserved: u64,
    /// The line that allocated the most there.
    pub main_line: Option<LineUse>,
}

/// What a rank did on its main card.
#[derive(Debug, Clone, Default)]
pub(crate) struct Work {
    /// The peak, or what the rank would have had with its failed request.
    pub demand: u64,
    /// What was alive at the failure or the peak.
    pub alive: Vec<LineUse>,
    /// The largest tensor that each line of the forward pass ever asked for.
    pub largest: Vec<Tensor>,
}

/// A tensor that a line asked for.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Tensor {
    pub site: Site,
    pub operation: &'static str,
    pub bytes: u64,
    /// Its type and shape, or else its size.
    pub form: String,
}

impl Rank {
    /// A rank that ran without trouble, as far as its cards show. `alive` is that of `main_device`.
    pub(crate) fn new(rank: u64, runs: &[RecordedRun], device: u64, alive: &Breakdown) -> Self {
        let main = runs.iter().find(|run| run.device == device);
        Self {
            rank,
            like: None,
            fits: Some(true),
            verdict: None,
            outcome: Outcome::Ran,
            error: None,
            steps: 0,
            device,
            peak_allocated: main.map_or(0, |run| run.peak_allocated),
            peak_reserved: main.map_or(0, |run| run.peak_reserved),
            peak_host: None,
            roles: alive.roles.clone(),
            peak_roles: main.map(|run| peaks_by_role(&run.history)).unwrap_or_default(),
            leaking: false,
            leak: None,
            failed_at: None,
            own_card: None,
            default_card: None,
            cards: runs.iter().filter(|run| run.peak_reserved > 0).map(CardUse::of).collect(),
            work: main.map(|run| Work::of(run, alive)).unwrap_or_default(),
        }
    }

    /// A rank that was not simulated and is taken to do the same, on the card with this index.
    pub fn twin(&self, rank: u64, card: u64) -> Self {
        let mut twin = Self { rank, like: Some(self.rank), ..self.clone() };
        let Some(own) = self.own_card else { return twin };
        let moved = |device: u64| if device == own { card } else { device };
        twin.own_card = Some(card);
        twin.default_card = self.default_card.map(moved);
        twin.device = moved(self.device);
        for usage in &mut twin.cards {
            usage.device = moved(usage.device);
        }
        twin
    }

    pub(crate) fn bytes_of(&self, role: Role) -> u64 {
        self.roles.get(&role).copied().unwrap_or(0)
    }

    pub(crate) fn use_of(&self, device: u64) -> Option<&CardUse> {
        self.cards.iter().find(|usage| usage.device == device)
    }
}

impl CardUse {
    fn of(run: &RecordedRun) -> Self {
        let blocks = run.history.lifetimes.iter().map(|lifetime| &lifetime.block);
        let main_line = by_line(blocks).into_iter().next();
        Self { device: run.device, peak_reserved: run.peak_reserved, main_line }
    }
}

impl Work {
    fn of(run: &RecordedRun, alive: &Breakdown) -> Self {
        let request = run.at_fatal_failure().and_then(|evidence| evidence.request());
        let refused = request.map(|request| Block {
            origin: request.origin.clone(),
            ..Block::new(0, request.bytes, request.bytes, BlockState::Allocated)
        });
        let wanted = alive.total_bytes().saturating_add(request.map_or(0, |request| request.bytes));
        let made = run.history.lifetimes.iter().map(|lifetime| &lifetime.block);
        Self {
            demand: run.peak_allocated.max(wanted),
            alive: alive.lines.iter().take(KEPT_LINES).cloned().collect(),
            largest: largest_by_line(made.chain(&refused)),
        }
    }
}

fn peaks_by_role(history: &History) -> BTreeMap<Role, u64> {
    let mut changes = Vec::new();
    for lifetime in &history.lifetimes {
        let size = lifetime.block.size as i64;
        let role = lifetime.block.origin.role;
        changes.push((role, lifetime.block.serial, size));
        changes.extend(lifetime.freed_at.map(|time| (role, time, -size)));
    }
    // What is freed at a time goes before what is made then.
    changes.sort_unstable();
    let peak_of = |changes: &[(Role, u64, i64)]| {
        let mut level = 0;
        let mut peak = 0;
        for (_, _, bytes) in changes {
            level += bytes;
            peak = level.max(peak);
        }
        (changes[0].0, peak as u64)
    };
    changes.chunk_by(|left, right| left.0 == right.0).map(peak_of).collect()
}

fn largest_by_line<'a>(blocks: impl Iterator<Item = &'a Block>) -> Vec<Tensor> {
    let mut largest = BTreeMap::<(&Site, &'static str), &Block>::new();
    for block in blocks {
        let origin = &block.origin;
        let follows_batch =
            origin.phase == Phase::Forward && matches!(origin.role, Role::Activation | Role::Other);
        if let Some(site) = origin.site.as_ref().filter(|_| follows_batch) {
            let known = largest.entry((site, origin.operation)).or_insert(block);
            if block.requested_size > known.requested_size {
                *known = block;
            }
        }
    }
    let describe = |((site, operation), block): ((&Site, &'static str), &Block)| Tensor {
        site: site.clone(),
        operation,
        bytes: block.requested_size,
        form: block.tensor(),
    };
    let mut tensors: Vec<Tensor> = largest.into_iter().map(describe).collect();
    tensors.sort_by_key(|tensor| Reverse(tensor.bytes));
    tensors.truncate(KEPT_LINES);
    tensors
}
