//! What running a job under remedies has shown, as data.

mod candidates;
mod caveat;
mod change;
mod recipe;
pub(crate) mod survey;

pub use candidates::{Candidate, Obstacle};
pub use caveat::{JobCaveat, SkippedWork};
pub use change::*;
pub(crate) use recipe::Recipe;
pub use recipe::{Cost, subsets_by_cost};
pub use survey::Survey;

use crate::analysis::verdict::Verdict;

/// A remedy has helped if it saves more than one part in this many of the peak.
const HELPS_ONE_IN: u64 = 100;
/// Reserved memory moves in whole segments, so it has to fall by more to count.
const HELPS_RESERVED_ONE_IN: u64 = 20;
/// A saving is worth some trouble from one part in this many on.
const WORTHWHILE_ONE_IN: u64 = 10;

/// Just beyond the largest argument, winning back any cache is enough. So from this share of the
/// card on, it is the tensors that set the limit.
const FILLED_SHARE: f64 = 0.90;

/// One run of a job on a fresh card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The job's argument.
    pub argument: usize,
    /// Whether it ran to its end on the card.
    pub fits: bool,
    /// The most bytes in live blocks. If it does not fit, this is from a card with no limit.
    pub peak_allocated: u64,
    /// The most bytes taken from the driver, in that same run.
    pub peak_reserved: u64,
}

impl Trial {
    /// Whether it fits where `other` does not, or needs a hundredth less of the card.
    pub fn improves_on(&self, other: &Self) -> bool {
        if self.fits != other.fits {
            return self.fits;
        }
        self.has_smaller_tensors_than(other)
            || saves(self.peak_reserved, other.peak_reserved, HELPS_RESERVED_ONE_IN)
    }

    /// Whether it fits where `other` does not, or its tensors need a hundredth less.
    pub(crate) fn has_smaller_tensors_than(&self, other: &Self) -> bool {
        if self.fits != other.fits {
            return self.fits;
        }
        self.peak_allocated < other.peak_allocated - other.peak_allocated / HELPS_ONE_IN
    }

    /// Whether it fits where `other` does not, or needs a tenth less.
    #[doc(hidden)]
    pub fn is_far_better_than(&self, other: &Self) -> bool {
        if self.fits != other.fits {
            return self.fits;
        }
        saves(self.peak_allocated, other.peak_allocated, WORTHWHILE_ONE_IN)
            || saves(self.peak_reserved, other.peak_reserved, WORTHWHILE_ONE_IN)
    }

    /// Whether this run, which fits, is all that a job needs: the job did not fit, or the run saves
    /// enough to be worth a change.
    pub(crate) fn is_enough_for(&self, baseline: &Self) -> bool {
        !baseline.fits || saves(self.peak_allocated, baseline.peak_allocated, WORTHWHILE_ONE_IN)
    }
}

/// Why a search for the largest argument has ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SearchEnd {
    /// The next argument does not fit.
    #[default]
    CardIsFull,
    /// The job takes no larger argument.
    Refused,
    /// Larger arguments have changed nothing.
    Ignored,
    /// The argument makes the runs too long to go on.
    LongRuns,
}

/// What the allocator's options do for a job that has failed amid a fragmented cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AllocatorOutcome {
    /// The whole job fits under this one.
    FitsWith(AllocatorOption),
    /// It fits under none.
    NoneFits,
}

impl AllocatorOutcome {
    /// Corrects the causes of a failure that name fragmentation, by what the whole job needs of
    /// the `room` that tensors have. The failure showed only one moment of the job.
    pub fn revise(self, causes: &mut Vec<Verdict>, needed: u64, room: u64) {
        let fills_card = needed as f64 > FILLED_SHARE * room as f64;
        let is_main = causes.first() == Some(&Verdict::Fragmentation);
        if is_main && (self == Self::NoneFits || fills_card) {
            causes.retain(|&cause| cause != Verdict::LiveTensors);
            causes.insert(0, Verdict::LiveTensors);
        }
        if self == Self::NoneFits {
            causes.retain(|&cause| cause != Verdict::Fragmentation);
        }
    }
}

/// Whether an argument is larger than another by enough to count as help.
pub(crate) fn is_notably_larger(argument: usize, other: usize) -> bool {
    argument > other + other / HELPS_ONE_IN as usize
}

/// Whether `new` is less than `old` by more than one part in so many.
fn saves(new: u64, old: u64, one_in: u64) -> bool {
    new < old / one_in * (one_in - 1)
}
