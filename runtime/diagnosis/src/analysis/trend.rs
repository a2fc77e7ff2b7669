//! The one detector of growth. It looks at one figure, read after every step.
//!
//! A figure grows if it keeps reaching new highs and has not stopped by the end. The figure can be
//! a line's live tensors in a history, or a whole device's in a leak check.

use std::ops::RangeInclusive;

/// The last step's result can stay until the next one's exists, so one new high says nothing.
const HIGHS_OF_A_COUNT: usize = 2;
/// Each of a few optimizers makes its state and its gradients in a step of its own.
const HIGHS_OF_STATE: usize = 7;
/// Batches of uneven sizes can rise a few times in a row.
const HIGHS_OF_A_SIZE: usize = 6;
/// Noise rises often and sets few records. In growth, at least one rise in so many is a new high.
const RISES_PER_HIGH: usize = 3;
/// The records of noise grow with the logarithm of the steps, so it never sets this many.
const MOST_HIGHS_OF_NOISE: usize = 20;
/// A figure has stopped once it has stood still this many times longer than ever before.
const PAUSES_UNTIL_STOPPED: usize = 2;
/// The last steps of a real run can be irregular. One in so many is not held against growth,
const STEPS_PER_IRREGULAR_STEP: usize = 10;
/// up to this many.
const MOST_IRREGULAR_STEPS: usize = 8;

/// How the steps came about. The more alike they are known to be, the less a rise can be chance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Observation {
    /// A leak check ran the same code again and again.
    Repeated,
    /// A program ran until it was out of memory.
    UntilFailure,
    /// A program ran, and nothing failed.
    Recorded,
}

/// What a figure measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Measure {
    /// A number of tensors.
    Count,
    /// A number of parameters, gradients or an optimizer's tensors.
    CountOfState,
    /// A number of bytes.
    Size,
}

/// The course of one figure over the steps.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Trend {
    observation: Observation,
    /// The number of the last step. Step 0 is the level that the others are compared with.
    last_step: usize,
    /// The first and the last step that reached a new high.
    high_steps: Option<(usize, usize)>,
    highs: usize,
    rises: usize,
    has_fallen: bool,
    /// The most steps in a row that lay between two new highs.
    longest_pause: usize,
}

impl Trend {
    /// The trend of a figure that changed by these amounts in these steps, which are in order.
    pub(crate) fn of_changes(
        changes: impl IntoIterator<Item = (usize, i64)>,
        last_step: usize,
        observation: Observation,
    ) -> Self {
        let mut trend = Self {
            observation,
            last_step,
            high_steps: None,
            highs: 0,
            rises: 0,
            has_fallen: false,
            longest_pause: 0,
        };
        let mut level = 0;
        let mut highest = 0;
        for (step, change) in changes {
            level += change;
            trend.rises += usize::from(change > 0);
            trend.has_fallen |= change < 0;
            if level > highest {
                highest = level;
                trend.note_high(step);
            }
        }
        trend
    }

    /// The trend of a figure that had these values, one for each step.
    pub(crate) fn of_levels(levels: &[u64], observation: Observation) -> Self {
        let changes = levels.windows(2).map(|pair| pair[1] as i64 - pair[0] as i64);
        Self::of_changes((1..).zip(changes), levels.len().saturating_sub(1), observation)
    }

    fn note_high(&mut self, step: usize) {
        self.highs += 1;
        self.high_steps = match self.high_steps {
            None => {
                // Every step of a leak check is the same code, so the wait for the first high is a
                // pause too. A history can start with other work.
                if self.observation == Observation::Repeated {
                    self.longest_pause = step - 1;
                }
                Some((step, step))
            }
            Some((first, last)) => {
                self.longest_pause = self.longest_pause.max(step - last - 1);
                Some((first, step))
            }
        };
    }

    /// The steps from the first new high to the last.
    pub(crate) fn rising_steps(&self) -> Option<RangeInclusive<usize>> {
        self.high_steps.map(|(first, last)| first..=last)
    }

    /// Whether the figure is still growing at the end.
    pub(crate) fn is_growing(&self, measure: Measure) -> bool {
        let has_enough_highs = match measure {
            Measure::Count => self.highs >= HIGHS_OF_A_COUNT,
            Measure::CountOfState => self.highs >= HIGHS_OF_STATE,
            Measure::Size => self.size_has_enough_highs(),
        };
        let is_noise = self.highs < (self.rises / RISES_PER_HIGH).min(MOST_HIGHS_OF_NOISE);
        has_enough_highs && !is_noise && !self.has_stopped()
    }

    /// Sizes vary by chance, so a few new highs count only if the size never fell.
    fn size_has_enough_highs(&self) -> bool {
        let unbroken_highs = if self.has_fallen { 0 } else { self.highs };
        match self.observation {
            Observation::Repeated => unbroken_highs >= HIGHS_OF_A_COUNT,
            Observation::UntilFailure => {
                unbroken_highs > HIGHS_OF_A_COUNT || self.highs >= HIGHS_OF_A_SIZE
            }
            Observation::Recorded => self.highs >= HIGHS_OF_A_SIZE,
        }
    }

    /// Whether the figure used to rise and no longer does, like a buffer that is full.
    pub(crate) fn has_stopped(&self) -> bool {
        let Some((_, last_high)) = self.high_steps else { return false };
        let irregular_steps = match self.observation {
            Observation::Repeated => 0,
            Observation::UntilFailure | Observation::Recorded => {
                (self.last_step / STEPS_PER_IRREGULAR_STEP).min(MOST_IRREGULAR_STEPS)
            }
        };
        self.last_step - last_high > irregular_steps.max(PAUSES_UNTIL_STOPPED * self.longest_pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_grows(levels: &[u64]) -> bool {
        Trend::of_levels(levels, Observation::Recorded).is_growing(Measure::Count)
    }

    #[test]
    fn a_count_grows_from_its_second_new_high_until_it_stops() {
        assert!(!count_grows(&[4, 5]));
        assert!(count_grows(&[4, 5, 6]));
        assert!(count_grows(&[0, 0, 1, 1, 1, 2, 2, 2]), "every third step adds one");
        assert!(!count_grows(&[1, 2, 3, 4, 4, 4]), "a buffer is full");
        assert!(!count_grows(&[0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2]), "a buffer is emptied");
    }

    #[test]
    fn a_leak_that_starts_late_in_a_check_may_pause_as_long() {
        let levels = [0, 0, 0, 1, 2, 3, 3];
        assert!(Trend::of_levels(&levels, Observation::Repeated).is_growing(Measure::Count));
        assert!(!count_grows(&levels));
    }

    #[test]
    fn a_size_needs_more_highs_the_less_is_known_of_the_steps() {
        let grows = |levels: &[u64], observation| {
            Trend::of_levels(levels, observation).is_growing(Measure::Size)
        };
        assert!(grows(&[1, 2, 3], Observation::Repeated));
        assert!(!grows(&[2, 3, 1, 4], Observation::Repeated));
        assert!(!grows(&[1, 2, 3], Observation::UntilFailure));
        assert!(grows(&[1, 2, 3, 4], Observation::UntilFailure));
        assert!(!grows(&[1, 2, 3, 4, 5, 6], Observation::Recorded));
        assert!(grows(&[1, 2, 3, 4, 5, 6, 7], Observation::Recorded));
    }
}
