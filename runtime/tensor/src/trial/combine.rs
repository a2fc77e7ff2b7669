//! Remedies together: those that need the least memory, and those that fit at the least cost.

use std::cmp::Reverse;

use oomph_diagnosis::Change;

use super::job::{Job, Run, Setup};
use crate::device::Limit;

/// All remedies together, less each that saves nothing beside the others. One that is no help alone
/// can be once another has moved the peak.
pub(super) fn leanest(
    job: &Job<'_>,
    argument: usize,
    mut parts: Vec<Change>,
) -> Option<(Vec<Change>, Run)> {
    let measure = |changes: &[Change]| job.measure(Setup { changes, ..Setup::new(argument) }).ok();
    let mut with_all = measure(&parts)?;

    // Of two parts that save the same memory, the one that is more trouble has to go.
    let mut to_check = parts.clone();
    to_check.sort_by_key(|part| Reverse(part.trouble()));
    // Dropping a part changes what the others save, so each that is left must be checked since.
    let mut kept_in_a_row = 0;
    while kept_in_a_row < to_check.len() {
        let part = to_check.remove(0);
        let others: Vec<Change> = parts.iter().filter(|&other| *other != part).cloned().collect();
        match measure(&others) {
            Some(without) if !part.saves(&with_all.trial, &without.trial) => {
                parts = others;
                with_all = without;
                kept_in_a_row = 0;
            }
            _ => {
                to_check.push(part);
                kept_in_a_row += 1;
            }
        }
    }
    Some((parts, with_all))
}

/// The first of the candidates under which the job fits. They are choices among the `usable`.
pub(super) fn first_that_fits(
    job: &Job<'_>,
    argument: usize,
    usable: &[Change],
    candidates: Vec<Vec<Change>>,
) -> Option<(Vec<Change>, Run)> {
    let mut checked: Vec<(Vec<Change>, bool)> = Vec::new();
    for parts in candidates {
        // One run with all the changes that cost nothing rules out every choice among those.
        let mut fullest = usable.to_vec();
        fullest.retain(|change| change.shrinks_tensors_for_free() || parts.contains(change));
        fullest.retain(|change| !matches!(change, Change::Allocator(_)));
        let known = checked.iter().find(|(changes, _)| *changes == fullest);
        let has_room = known.map(|&(_, has_room)| has_room).unwrap_or_else(|| {
            let has_room = tensors_have_room(job, argument, &fullest);
            checked.push((fullest, has_room));
            has_room
        });

        if has_room
            && let Ok(run) = job.run(Setup { changes: &parts, ..Setup::new(argument) })
            && run.trial.fits
        {
            return Some((parts, run));
        }
    }
    None
}

/// Whether the job's tensors would fit if no byte were lost between them. An error rules nothing out.
fn tensors_have_room(job: &Job<'_>, argument: usize, changes: &[Change]) -> bool {
    let setup = Setup { changes, limit: Limit::Unlimited, ..Setup::new(argument) };
    let capacity = job.device.driver_memory().capacity;
    job.run(setup).map_or(true, |run| run.trial.peak_allocated <= capacity)
}
