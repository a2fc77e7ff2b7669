//! Several remedies together.

use std::cmp::Reverse;

use oomph_diagnosis::{Change, Cost, ProgramChange, subsets_by_cost};

use super::trial::Trials;

/// The cheapest choice among the `usable` that costs less than `to_beat`, and that fits together
/// with the `given` changes.
pub(super) fn cheapest(
    trials: &Trials<'_>,
    usable: &[Change],
    given: &[Change],
    to_beat: Option<Cost>,
) -> Option<Vec<Change>> {
    let fits = |parts: &[Change]| trials.fits(&[parts, given].concat());
    let choices = subsets_by_cost(usable, to_beat);
    // One trial with all that is free decides about every choice that has the same costly parts.
    let mut fullest = choices.iter().map(|choice| with_all_that_is_free(choice, usable));
    let mut parts = fullest.find(|parts| fits(parts))?;

    let mut to_check: Vec<Change> = parts.iter().filter(|part| is_free(part)).cloned().collect();
    to_check.sort_by_key(|part| Reverse(part.trouble()));
    for part in to_check {
        let others: Vec<Change> = parts.iter().filter(|&other| *other != part).cloned().collect();
        if fits(&others) {
            parts = others;
        }
    }
    Some([&parts[..], given].concat())
}

fn is_free(change: &Change) -> bool {
    change.shrinks_tensors_for_free() || matches!(change, Change::Allocator(_))
}

fn with_all_that_is_free(choice: &[Change], usable: &[Change]) -> Vec<Change> {
    let is_replaced = choice.contains(&Change::OfProgram(ProgramChange::EightBitOptimizer));
    let mut parts = usable.to_vec();
    parts.retain(|change| is_free(change) || choice.contains(change));
    parts.retain(|change| !(is_replaced && matches!(change, Change::LeanOptimizer(_))));
    parts
}
