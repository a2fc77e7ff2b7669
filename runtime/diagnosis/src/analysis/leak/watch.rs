//! Watches a device while a leak check repeats a step.

use std::time::Duration;

use oomph_memory::HostMemory;
use oomph_memory::units::MIB;

use crate::analysis::leak::course::{Course, Level, Look, Reading, Sample};
use crate::analysis::leak::judge::judge;
use crate::analysis::leak::report::LeakReport;

/// Unless the user has set their number, the steps are tripled up to these limits.
const MOST_STEPS: usize = 243;
/// What has come once in all those steps gets this many to come again.
const MOST_STEPS_AFTER_LATE_GROWTH: usize = 729;
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// How much of the host the further steps of an open-ended check may take.
const HOST_BUDGET: u64 = 512 * MIB;
/// A check that seems to leak is extended only if the further steps would take at most one part in so many of the free
/// memory: the first time, and later.
const FIRST_EXTENSION_PARTS: u64 = 2;
const LATER_EXTENSION_PARTS: u64 = 8;
/// The fewest steps tell little, so they are extended if that leaves one part in so many of the
/// free memory for the gaps between blocks.
const PARTS_FOR_GAPS: u64 = 4;

/// Watches a device over repeated steps.
///
/// The first third of the steps is warm-up, in which optimizer state and workspaces appear. What
/// grows in both later thirds, and has not stopped by the end, is a leak.
pub struct LeakWatch {
    steps: usize,
    course: Course,
    /// Whether an earlier report showed a leak, after which the watch went on.
    was_extended: bool,
}

impl LeakWatch {
    /// Fewer steps cannot tell growth from warm-up.
    pub const MIN_STEPS: usize = 3;
    /// An open-ended check goes on to this many times its steps.
    pub const EXTENSION: usize = 3;

    /// Starts to watch a run of `steps` steps, of which there must be [`Self::MIN_STEPS`]. The
    /// device has made `start_time` blocks before them. Unless the watch is shown all variables,
    /// it calls nothing unreachable that may have a holder.
    pub fn new(steps: usize, start_time: u64, before: Level, sees_all_variables: bool) -> Self {
        assert!(steps >= Self::MIN_STEPS);
        let course = Course {
            sees_all_variables,
            start_time,
            before,
            readings: Vec::new(),
            samples: Vec::new(),
        };
        Self { steps, course, was_extended: false }
    }

    /// A watch of the same steps for a device on which the one that is running is the first to have
    /// left something. The device had made `start_time` blocks before that, and `look` shows it now.
    pub fn for_another_device(&self, start_time: u64, look: Look) -> Self {
        let untouched = look.before(start_time);
        let level = untouched.level();
        let mut watch = Self::new(self.steps, start_time, level, self.course.sees_all_variables);
        for _ in &self.course.readings {
            let reading = Reading {
                level,
                highest: level.allocated,
                host_before: HostMemory::default(),
                host_after: HostMemory::default(),
                was_alone: true,
            };
            watch.after_step(reading, || untouched.clone());
        }
        watch
    }

    /// Takes note of a step. At the end of each third it asks for a closer `look`, and the last
    /// step gives the report.
    pub fn after_step(
        &mut self,
        reading: Reading,
        look: impl FnOnce() -> Look,
    ) -> Option<LeakReport> {
        self.course.readings.push(reading);
        let step = self.course.readings.len();
        if !Self::steps_with_a_look(self.steps).contains(&step) {
            return None;
        }
        let look = look();
        self.course.samples.push(Sample::of(&look, self.course.start_time));
        (step == self.steps).then(|| judge(&self.course, &look))
    }

    /// The steps that end the thirds of a check over `steps` steps, counted from 1.
    pub fn steps_with_a_look(steps: usize) -> [usize; 3] {
        let third = steps / 3;
        [steps - 2 * third, steps - third, steps]
    }

    /// The same watch, for a check that has gone on before although it seemed to leak.
    pub fn after_a_leak(self) -> Self {
        Self { was_extended: true, ..self }
    }

    /// Whether an open-ended check should go on after this report, which has taken so long.
    pub fn is_worth_extending(&self, report: &LeakReport, elapsed: Duration) -> bool {
        let most_steps = if report.grew_late { MOST_STEPS_AFTER_LATE_GROWTH } else { MOST_STEPS };
        let is_quick = self.is_at_its_shortest() || Self::EXTENSION as u32 * elapsed <= TIME_LIMIT;
        self.steps < most_steps && is_quick
    }

    /// Whether it watches as few steps as it can, so that only a lack of room should end it there.
    pub fn is_at_its_shortest(&self) -> bool {
        self.steps == Self::MIN_STEPS
    }

    /// Whether the further steps of [`Self::extend`] fit into `room`, if they leak as the report says.
    pub fn has_room_to_extend(&self, report: &LeakReport, room: u64) -> bool {
        let further_steps = ((Self::EXTENSION - 1) * self.steps) as u64;
        let free = room.saturating_sub(self.course.last_reading().highest);
        if self.is_at_its_shortest() {
            return further_steps * report.peak_bytes_per_step <= free - free / PARTS_FOR_GAPS;
        }
        let parts = if self.was_extended { LATER_EXTENSION_PARTS } else { FIRST_EXTENSION_PARTS };
        let fits_device = further_steps * report.peak_bytes_per_step <= free / parts;
        let fits_host = further_steps * report.host_bytes_per_step <= HOST_BUDGET;
        fits_device && fits_host
    }

    /// Goes on to more steps after a report. What looks like a leak can be a buffer that is still
    /// filling, and what looks clean can leak less often than the steps so far have shown.
    pub fn extend(&mut self, report: &LeakReport) {
        self.was_extended |= report.leaking && !self.is_at_its_shortest();
        self.steps *= Self::EXTENSION;
        // All steps so far are now the warm-up, and the last sample is its end.
        self.course.samples.drain(..2);
    }
}
