//! What a fix is made of, and what it costs the user.

use super::change::{Change, Results};

/// Up to this share of extra arithmetic is no cost to speak of.
const NEGLIGIBLE_COMPUTE: f64 = 0.02;

/// What a fix is made of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Recipe {
    Single(Change),
    /// Changes that were tried together. Of all that were tried, one or none can be left.
    Combination(Vec<Change>),
}

impl Default for Recipe {
    fn default() -> Self {
        Self::Combination(Vec::new())
    }
}

impl Recipe {
    pub(crate) fn changes(&self) -> &[Change] {
        match self {
            Self::Single(change) => std::slice::from_ref(change),
            Self::Combination(changes) => changes,
        }
    }

    /// The largest effect of any of its changes.
    pub(crate) fn results(&self) -> Results {
        results_of(self.changes())
    }

    pub(crate) fn is_single(&self) -> bool {
        matches!(self, Self::Single(_))
    }

    /// Whether it is a combination that says nothing that the single changes do not.
    pub(crate) fn is_redundant(&self) -> bool {
        matches!(self, Self::Combination(changes) if changes.len() <= 1)
    }
}

fn results_of(changes: &[Change]) -> Results {
    changes.iter().map(Change::results).max().unwrap_or_default()
}

/// What a fix costs the user. An earlier field outweighs all later ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    results: Results,
    /// A budget makes room without lessening the need, and only in oomph's own runtime.
    has_budget: bool,
    adds_compute: bool,
    changes: usize,
    restructures_model: bool,
}

impl Cost {
    /// Of changes that were measured to add this share of arithmetic.
    pub(crate) fn measured(changes: &[Change], extra_compute: f64) -> Self {
        Self { adds_compute: extra_compute > NEGLIGIBLE_COMPUTE, ..Self::expected(changes) }
    }

    /// Of changes that have not run yet.
    pub fn expected(changes: &[Change]) -> Self {
        let has_checkpoints = changes.iter().any(Change::is_checkpointing);
        Self {
            // Nobody minds another rounding.
            results: results_of(changes).max(Results::Rounding),
            has_budget: changes.iter().any(|change| matches!(change, Change::Budget { .. })),
            adds_compute: has_checkpoints,
            changes: changes.len(),
            restructures_model: has_checkpoints,
        }
    }
}

/// Each choice of one or more of the changes that costs less than `to_beat`, the cheapest first. So
/// a choice comes after every part of it.
pub fn subsets_by_cost(changes: &[Change], to_beat: Option<Cost>) -> Vec<Vec<Change>> {
    let mut subsets = vec![Vec::new()];
    for change in changes {
        for index in 0..subsets.len() {
            subsets.push([&subsets[index][..], std::slice::from_ref(change)].concat());
        }
    }
    subsets.retain(|subset| {
        !subset.is_empty() && to_beat.is_none_or(|to_beat| Cost::expected(subset) < to_beat)
    });
    subsets.sort_by_key(|subset| Cost::expected(subset));
    subsets
}
