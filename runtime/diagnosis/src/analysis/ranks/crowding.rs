//! Ranks that use GPU 0 beside their own card, or in its place.

use oomph_memory::Card;
use serde::Serialize;

use crate::analysis::lines::LineUse;
use crate::analysis::ranks::rank::Rank;
use crate::analysis::verdict::Verdict;

/// The ranks on one machine that crowd its GPU 0.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Crowding {
    /// The rank whose card it is.
    pub owner: u64,
    pub visitors: Vec<u64>,
    pub sign: Sign,
    /// What the visitors' allocators reserve there.
    pub reserved: u64,
    /// What their contexts take, where the card is known.
    pub contexts: Option<u64>,
    /// The line that allocates the most there.
    pub line: Option<LineUse>,
    /// Whether they have left GPU 0 their default card, where that is known.
    pub lacks_set_device: Option<bool>,
    /// Whether the owner runs out of memory for it.
    pub overflows: bool,
}

/// How the visitors show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Sign {
    /// They have tensors on GPU 0, and on their own cards.
    Tensors,
    /// They use no other card.
    AllWork,
    /// They have no tensor there, but it is their default card.
    DefaultCard,
    /// The owner failed for memory that was outside its allocator. No snapshot shows a bare context.
    MemoryOutside,
}

impl Crowding {
    /// The first machine on which it happens.
    pub fn among(ranks: &[Rank], card: Option<&Card>) -> Option<Self> {
        let has_tensors_there = |rank: &Rank| rank.use_of(0).is_some();
        if let Some((owner, visitors)) = visitors_of_first_machine(ranks, has_tensors_there) {
            let has_own_tensors = visitors.iter().any(|rank| rank.cards.len() > 1);
            let sign = if has_own_tensors { Sign::Tensors } else { Sign::AllWork };
            return Some(Self::new(owner, &visitors, sign, card));
        }
        let defaults_to_it = |rank: &Rank| rank.default_card == Some(0);
        if let Some((owner, visitors)) = visitors_of_first_machine(ranks, defaults_to_it) {
            return Some(Self::new(owner, &visitors, Sign::DefaultCard, None));
        }
        Self::behind_failure(ranks, card)
    }

    fn behind_failure(ranks: &[Rank], card: Option<&Card>) -> Option<Self> {
        let is_crowded_out = |rank: &&Rank| rank.verdict == Some(Verdict::OtherProcesses);
        // Memory that is missing on other cards too is not from contexts on GPU 0.
        if ranks.iter().filter(is_crowded_out).any(|rank| rank.device != 0) {
            return None;
        }
        let owner = ranks.iter().find(is_crowded_out)?;
        let is_neighbour = |rank: &&Rank| owner_for(rank) == Some(owner.rank);
        let mut visitors: Vec<&Rank> = ranks.iter().filter(is_neighbour).collect();
        if visitors.is_empty() {
            visitors = ranks.iter().filter(|rank| rank.rank != owner.rank).collect();
        }
        (!visitors.is_empty()).then(|| Self::new(owner, &visitors, Sign::MemoryOutside, card))
    }

    fn new(owner: &Rank, visitors: &[&Rank], sign: Sign, card: Option<&Card>) -> Self {
        let visits = visitors.iter().filter_map(|rank| rank.use_of(0));
        let visits = visits.filter(|_| sign != Sign::MemoryOutside);
        let reserved = visits.clone().map(|visit| visit.peak_reserved).fold(0, u64::saturating_add);
        let contexts = card.map(|card| card.context * visitors.len() as u64);
        let lacks_room = card.is_some_and(|card| {
            let all_contexts = card.context + contexts.unwrap_or(0);
            (owner.peak_reserved + all_contexts).saturating_add(reserved) > card.capacity
        });
        // A real run shows for itself whether it fitted.
        let is_simulated = owner.default_card.is_some() || owner.own_card.is_some();
        Self {
            owner: owner.rank,
            visitors: visitors.iter().map(|rank| rank.rank).collect(),
            sign,
            reserved,
            contexts,
            line: visits.clone().find_map(|visit| visit.main_line.clone()),
            lacks_set_device: visitors[0].default_card.map(|default| default == 0),
            overflows: owner.verdict == Some(Verdict::OtherProcesses)
                || (is_simulated && lacks_room && owner.fits == Some(true)),
        }
    }
}

/// The rank that has GPU 0 of this rank's machine, unless that is this one.
fn owner_for(rank: &Rank) -> Option<u64> {
    let other_cards = rank.cards.iter().filter(|usage| usage.device != 0);
    let fullest = other_cards.max_by_key(|usage| usage.peak_reserved).map(|usage| usage.device);
    let own = rank.own_card.or(fullest).filter(|&own| own != 0)?;
    rank.rank.checked_sub(own)
}

fn visitors_of_first_machine(
    ranks: &[Rank],
    visits: impl Fn(&Rank) -> bool,
) -> Option<(&Rank, Vec<&Rank>)> {
    let visitors = ranks.iter().filter(|rank| visits(rank));
    let owner_of = |visitor: &Rank| {
        let owner = owner_for(visitor)?;
        ranks.iter().find(|rank| rank.rank == owner && rank.device == 0)
    };
    let owner = visitors.clone().find_map(owner_of)?;
    Some((owner, visitors.filter(|rank| owner_for(rank) == Some(owner.rank)).collect()))
}
