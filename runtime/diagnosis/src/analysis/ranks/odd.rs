//! The rank that differs from the others, and why.

use std::cmp::Reverse;

use oomph_memory::units::MIB;
use serde::Serialize;

use crate::analysis::change::{self, LineChange};
use crate::analysis::ranks::rank::{Leak, Outcome, Rank, Tensor};

/// A rank differs if it needs this share more than the usual one. Uneven shards differ by less.
const NOTABLY_MORE: f64 = 0.05;
/// Less than this is the rounding of the allocator.
const LEAST_EXCESS: u64 = MIB;

/// A rank that differs.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Odd {
    pub rank: u64,
    /// The rank that it is compared with, whose need is the median.
    pub usual_rank: u64,
    /// How much more it needs.
    pub excess: u64,
    #[serde(flatten)]
    pub why: Why,
}

/// What sets a rank apart.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Why {
    /// Its memory grows, and the usual rank's does not.
    Leak(Leak),
    /// The same lines make larger tensors in it.
    LongerBatch { tensor: Tensor, usual: Tensor },
    /// It holds more, most of all from this line.
    HoldsMore { line: Option<LineChange> },
}

impl Odd {
    /// The rank that stands out most, if any does. `first_to_fail` is asked first.
    pub fn among(ranks: &[Rank], first_to_fail: Option<&Rank>) -> Option<Self> {
        let usual = usual_rank(ranks)?;
        let mut others: Vec<&Rank> = ranks.iter().collect();
        let growth = |rank: &Rank| rank.leak.as_ref().map(|leak| leak.bytes_per_step);
        others.sort_by_key(|rank| Reverse((growth(rank), rank.work.demand)));
        let has_run_out = |rank: &&Rank| rank.outcome == Outcome::OutOfMemory;
        let mut candidates = first_to_fail.filter(has_run_out).into_iter().chain(others);
        candidates.find_map(|rank| Self::beside(rank, usual))
    }

    fn beside(rank: &Rank, usual: &Rank) -> Option<Self> {
        let excess = rank.work.demand.saturating_sub(usual.work.demand);
        let why = match &rank.leak {
            Some(leak) if !usual.leaking => Why::Leak(leak.clone()),
            _ if excess < LEAST_EXCESS || !is_notably_more(rank.work.demand, usual.work.demand) => {
                return None;
            }
            _ => why_larger(rank, usual, excess),
        };
        Some(Self { rank: rank.rank, usual_rank: usual.rank, excess, why })
    }
}

/// The median of the ranks that have the least trouble. Of two it is the smaller.
fn usual_rank(ranks: &[Rank]) -> Option<&Rank> {
    let trouble = |rank: &Rank| (rank.outcome == Outcome::OutOfMemory, rank.leaking);
    let least = ranks.iter().map(trouble).min()?;
    let mut sound: Vec<&Rank> = ranks.iter().filter(|rank| trouble(rank) == least).collect();
    sound.sort_by_key(|rank| rank.work.demand);
    let median = sound[(sound.len() - 1) / 2].work.demand;
    sound.into_iter().find(|rank| rank.work.demand == median)
}

fn is_notably_more(bytes: u64, usual: u64) -> bool {
    bytes as f64 > (1.0 + NOTABLY_MORE) * usual as f64
}

fn why_larger(rank: &Rank, usual: &Rank, excess: u64) -> Why {
    let changes = change::between(&usual.work.alive, &rank.work.alive);
    let line = changes.into_iter().find(|line| line.bytes > 0);
    let larger = larger_tensors(rank, usual);
    // A line that explains most of it without larger tensors is other work, such as an evaluation.
    let is_other_work = line.as_ref().is_some_and(|line| {
        let has_grown = larger.iter().any(|(tensor, _)| Some(&tensor.site) == line.site.as_ref());
        !has_grown && line.bytes.unsigned_abs() > excess / 2
    });
    match larger.first() {
        Some(&(tensor, usual)) if !is_other_work => {
            Why::LongerBatch { tensor: tensor.clone(), usual: usual.clone() }
        }
        _ => Why::HoldsMore { line },
    }
}

/// The tensors that are larger than the same line's in the usual rank, the largest first. There are
/// none unless they are most of what both ranks compute.
fn larger_tensors<'a>(rank: &'a Rank, usual: &'a Rank) -> Vec<(&'a Tensor, &'a Tensor)> {
    let with_usual = |tensor: &'a Tensor| {
        let is_same =
            |other: &&Tensor| other.site == tensor.site && other.operation == tensor.operation;
        Some((tensor, usual.work.largest.iter().find(is_same)?))
    };
    let (larger, same): (Vec<_>, Vec<_>) = (rank.work.largest.iter().filter_map(with_usual))
        .partition(|(tensor, usual)| is_notably_more(tensor.bytes, usual.bytes));
    if larger.len() >= same.len() || total(&larger) > total(&same) { larger } else { Vec::new() }
}

fn total(pairs: &[(&Tensor, &Tensor)]) -> u64 {
    pairs.iter().fold(0, |sum, (tensor, _)| sum.saturating_add(tensor.bytes))
}
