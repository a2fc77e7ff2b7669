//! Memory that piled up over the steps before a failure.

use rustc_hash::{FxHashMap, FxHashSet};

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
        let period = period(request, history);
        let by_rhythm = period.and_then(|period| {
            Self::over(alive, |time| (history.now - time).div_ceil(period), usize::MAX)
        });
        let swollen = period.and_then(|period| Self::swollen(alive, history, period));
        by_marks.chain(by_rhythm).chain(swollen).max_by_key(|growth| growth.bytes)
    }

    /// A tensor that each round replaces with a larger one, as `all = cat(all, new)` does.
    fn swollen(alive: &[&Block], history: &History, period: u64) -> Option<Self> {
        let rounds = |block: &Block| {
            let earlier = |later: &&Block| {
                let block = &history.made_at(later.serial.checked_sub(period)?)?.block;
                let is_same = block.origin.in_loop() == later.origin.in_loop();
                (is_same && block.requested_size < later.requested_size).then_some(block)
            };
            std::iter::successors(Some(block), earlier).count()
        };
        let last_round = history.now.saturating_sub(2 * period) + 1..=history.now - period;
        let kept = alive.iter().filter(|block| last_round.contains(&block.serial));
        let (&block, steps) = kept
            .map(|block| (block, rounds(block)))
            .filter(|it| it.1 > LEAST_STEPS)
            .max_by_key(|it| it.0.size)?;
        Some(Self {
            bytes: block.size,
            steps: steps as u64,
            lines: lines::by_line([block].into_iter()),
        })
    }

    fn over(alive: &[&Block], steps_ago: impl Fn(u64) -> u64, of_state: usize) -> Option<Self> {
        let mut groups = FxHashMap::<_, (FxHashSet<u64>, Vec<&Block>)>::default();
        for &block in alive.iter().filter(|block| steps_ago(block.serial) > 0) {
            let group = groups.entry((block.origin.in_loop(), block.origin.role)).or_default();
            group.0.insert(steps_ago(block.serial));
            group.1.push(block);
        }
        groups.retain(|(_, role), (steps, _)| {
            let is_result = matches!(role, Role::Activation | Role::Other);
            // A pile that stopped growing long ago is just live tensors.
            steps.iter().any(|&ago| ago <= LEAST_STEPS_OF_STATE as u64)
                && steps.len() >= if is_result { LEAST_STEPS } else { of_state }
        });
        let bytes = |blocks: &[&Block]| blocks.iter().map(|block| block.size).sum::<u64>();
        let steps = groups.values().max_by_key(|group| bytes(&group.1))?.0.len() as u64;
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
