//! Memory that piled up over the steps before a failure.

use std::collections::{HashMap, HashSet};

use super::lines::{self, LineUse};
use crate::snapshot::Block;
use crate::{History, Mark, Origin, Phase, Role};

/// Blocks from so many steps are a pile, and not one step's results that wait for the next.
const LEAST_STEPS: usize = 3;
/// Each of a few optimizers makes its state and its gradients in a step of its own.
const LEAST_STEPS_OF_STATE: usize = 8;
/// One operation can run this often in a round of a loop.
const MOST_REPEATS: usize = 256;

/// What earlier steps left behind.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// All of it.
    pub bytes: u64,
    /// The number of steps that added to it.
    pub steps: u64,
    /// The lines that made it, the most bytes first.
    pub lines: Vec<LineUse>,
}

impl Growth {
    /// Steps are told by the optimizer, by backward, or by the rhythm in which `request` comes back.
    pub(super) fn before(request: &Origin, alive: &[&Block], history: &History) -> Option<Self> {
        let marked = Mark::ENDS.map(|mark| history.times_of(mark));
        let by_marks = marked.iter().filter_map(|ends| {
            let steps_ago = |time| (ends.len() - ends.partition_point(|&end| end <= time)) as u64;
            Self::over(alive, steps_ago, LEAST_STEPS_OF_STATE)
        });
        // A loop that builds a model has a rhythm too.
        let by_rhythm = period(request, history).and_then(|period| {
            Self::over(alive, |time| (history.now - time).div_ceil(period), usize::MAX)
        });
        by_marks.chain(by_rhythm).max_by_key(|growth| growth.bytes)
    }

    fn over(alive: &[&Block], steps_ago: impl Fn(u64) -> u64, of_state: usize) -> Option<Self> {
        let mut groups = HashMap::<_, (HashSet<u64>, Vec<&Block>)>::new();
        for &block in alive.iter().filter(|block| steps_ago(block.serial) > 0) {
            let group = groups.entry((block.origin.in_loop(), block.origin.role)).or_default();
            group.0.insert(steps_ago(block.serial));
            group.1.push(block);
        }
        groups.retain(|(_, role), (steps, _)| {
            let is_result = matches!(role, Role::Activation | Role::Other);
            steps.len() >= if is_result { LEAST_STEPS } else { of_state }
        });
        let steps = groups.values().map(|group| group.0.len()).max()? as u64;
        let lines = lines::by_line(groups.into_values().flat_map(|group| group.1));
        Some(Self { bytes: lines.iter().map(|line| line.bytes).sum(), steps, lines })
    }
}

/// The number of blocks in a round of the loop that `request` is in, if the last rounds were alike.
/// A walk over layers or parameters is no such loop: its modules differ, or it is not the user's.
fn period(request: &Origin, history: &History) -> Option<u64> {
    let key = |time: u64| history.made_at(time).map(|life| life.block.origin.in_loop());
    let earlier = history.lives.iter().rev().map(|life| &life.block);
    let earlier = earlier.filter(|block| block.origin.in_loop() == request.in_loop());
    let mut periods = earlier.take(MOST_REPEATS).map(|block| history.now - block.serial);
    let repeats = |&period: &u64| {
        let Some(start) = history.now.checked_sub(2 * period) else { return false };
        (start..start + period).all(|time| key(time).is_some() && key(time) == key(time + period))
    };
    periods.find(repeats).filter(|_| request.phase == Phase::Forward)
}
