//! All ranks of a job, and which of them matter.

use std::cmp::Reverse;

use oomph_memory::Card;
use serde::Serialize;

use crate::analysis::ranks::crowding::Crowding;
use crate::analysis::ranks::odd::Odd;
use crate::analysis::ranks::rank::{Outcome, Rank};

/// The input of a [`RanksReport`](crate::RanksReport).
#[derive(Debug, Clone)]
pub struct World {
    /// The ranks of which there is evidence, in order. There is at least one.
    pub ranks: Vec<Rank>,
    /// How many ranks the job had, as far as is known.
    pub size: u64,
    /// Each rank's card, where that is known.
    pub card: Option<Card>,
    /// Whether the cards were simulated.
    pub is_simulated: bool,
    /// What was found and not used.
    pub left_out: Vec<LeftOut>,
}

/// A file or a rank that the report does not go by.
#[derive(Debug, Clone, Serialize)]
pub struct LeftOut {
    /// The file's path, or the rank's name.
    pub name: String,
    /// Why.
    #[serde(flatten)]
    pub reason: Reason,
}

/// Why something is [`LeftOut`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum Reason {
    /// It is a rank's, but is of no use.
    Unreadable {
        /// That rank.
        rank: u64,
        /// What its reader said.
        problem: String,
    },
    /// It is no snapshot with a rank in its name.
    Stray,
    /// Its rank has a later one.
    Superseded,
}

impl World {
    /// The number of the rank whose own report is shown: the one with the worst trouble, or else the
    /// fullest.
    pub fn main_rank(&self) -> u64 {
        let first = self.first_to_fail();
        if let Some(rank) = first.filter(|rank| rank.outcome == Outcome::OutOfMemory) {
            return rank.rank;
        }
        if let Some(crowding) = self.crowding().filter(|crowding| crowding.overflows) {
            return crowding.owner;
        }
        let weight = |rank: &&Rank| {
            let is_first = first.is_some_and(|first| first.rank == rank.rank);
            let trouble = (rank.fits == Some(false), rank.leaking, is_first);
            (trouble, rank.work.demand, Reverse(rank.rank))
        };
        self.observed().max_by_key(weight).expect("there is a rank").rank
    }

    /// Whether the program may have failed only because some ranks were not simulated, as when it
    /// checks that their shards add up.
    pub fn may_have_failed_for_stand_ins(&self) -> bool {
        let has_failed = self.first_to_fail().is_some_and(|rank| rank.outcome == Outcome::Failed);
        has_failed && self.ranks.iter().any(|rank| rank.like.is_some())
    }

    /// The ranks that have figures of their own.
    pub(crate) fn observed(&self) -> impl Iterator<Item = &Rank> + Clone {
        self.ranks.iter().filter(|rank| rank.like.is_none())
    }

    /// Where no clock tells, a lack of memory is taken to have brought down the other ranks.
    pub(crate) fn first_to_fail(&self) -> Option<&Rank> {
        let failed = self.observed().filter(|rank| rank.outcome <= Outcome::Failed);
        let time = |rank: &Rank| rank.failed_at.unwrap_or_default();
        if self.has_times_of_failures() {
            failed.min_by(|left, right| time(left).total_cmp(&time(right)))
        } else {
            failed.min_by_key(|rank| (rank.outcome, rank.steps, Reverse(rank.work.demand)))
        }
    }

    pub(crate) fn has_times_of_failures(&self) -> bool {
        let mut failed = self.observed().filter(|rank| rank.outcome <= Outcome::Failed);
        failed.all(|rank| rank.failed_at.is_some())
    }

    pub(crate) fn odd(&self) -> Option<Odd> {
        Odd::among(&self.ranks, self.first_to_fail())
    }

    pub(crate) fn crowding(&self) -> Option<Crowding> {
        Crowding::among(&self.ranks, self.card.as_ref())
    }

    /// The ranks of which nothing at all was found.
    pub(crate) fn missing(&self) -> Vec<u64> {
        let is_unreadable = |number: u64| {
            let mut reasons = self.left_out.iter().map(|left_out| &left_out.reason);
            reasons.any(|it| matches!(it, Reason::Unreadable { rank, .. } if *rank == number))
        };
        let is_read = |number: u64| self.ranks.binary_search_by_key(&number, |it| it.rank).is_ok();
        (0..self.size).filter(|&number| !is_read(number) && !is_unreadable(number)).collect()
    }
}
