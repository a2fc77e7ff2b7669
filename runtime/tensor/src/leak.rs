//! Running a step again and again, to see what it leaves behind.

use std::time::{Duration, Instant};

use oomph_diagnosis::{LeakReport, LeakWatch, Reading};
use oomph_memory::{HostMemory, Ledger, Mark};

use crate::error::fail;
use crate::holds::watched::Watching;
use crate::{Device, Error, Holds, Tracer, context, dispatch, host_memory};

/// A check between its steps.
pub(crate) struct Check {
    device: Device,
    watch: LeakWatch,
    watching: Watching,
    started: Instant,
    others_at_start: Duration,
    before_step: HostMemory,
}

impl Check {
    #[track_caller]
    pub(crate) fn start(steps: usize, sees_all_variables: bool) -> Self {
        context::note_caller();
        if steps < LeakWatch::MIN_STEPS {
            let least = LeakWatch::MIN_STEPS;
            fail!(
                InvalidInput,
                "leak_check",
                "needs at least {least} steps to tell growth from warm-up"
            );
        }
        let device = Device::current();
        Self {
            watch: device
                .memory()
                .inspect(|ledger| LeakWatch::new(steps, ledger, sees_all_variables)),
            device,
            watching: Watching::start(),
            started: Instant::now(),
            others_at_start: oomph_kernels::other_threads_time(),
            before_step: HostMemory::default(),
        }
    }

    #[track_caller]
    pub(crate) fn before_step(&mut self) {
        dispatch::check_interrupt();
        self.device.memory().take_recent_peak();
        self.before_step = host_memory();
    }

    /// The last step gives the report.
    pub(crate) fn after_step(&mut self, variables: &dyn Fn(&mut Tracer)) -> Option<LeakReport> {
        self.watching.forget_the_dead();
        let host_after = host_memory();
        let memory = self.device.memory();
        memory.mark(Mark::Round);
        let others = oomph_kernels::other_threads_time().saturating_sub(self.others_at_start);
        // A driver's threads wake up now and then.
        let was_alone = context::is_in_cells() || others <= self.started.elapsed() / 20;
        let highest = memory.take_recent_peak();
        let reading = Reading {
            level: (&self.device.stats()).into(),
            highest,
            host_before: self.before_step,
            host_after,
            was_alone,
        };
        let look = || (memory.inspect(Ledger::state), Tracer::trace(&self.device, variables));
        self.watch.after_step(reading, look)
    }

    /// Goes on to three times the steps, if those would be quick and leave room.
    #[cfg(feature = "cells")]
    pub(crate) fn extend(&mut self, report: &LeakReport, time_limit: Duration) -> bool {
        let room = self.device.driver_memory().room(self.device.stats().reserved_bytes.all.current);
        3 * self.started.elapsed() <= time_limit && self.watch.extend(report, room)
    }
}

#[track_caller]
fn run<S: ?Sized>(
    steps: usize,
    state: &mut S,
    show: fn(&S, &mut Tracer),
    step: &mut dyn FnMut(&mut S),
) -> LeakReport {
    let mut check = Check::start(steps, false);
    loop {
        check.before_step();
        step(state);
        if let Some(report) = check.after_step(&|tracer| show(state, tracer)) {
            return report;
        }
    }
}

/// Runs `step` this many times, at least 3, and reports what keeps growing after warm-up.
///
/// The heap belongs to the whole process. So outside cells, it gets no verdict if other threads
/// computed meanwhile, as those of parallel tests do.
#[track_caller]
pub fn leak_check<T>(steps: usize, mut step: impl FnMut() -> T) -> LeakReport {
    run(steps, &mut (), |(), _| (), &mut |()| _ = step())
}

/// Like [`leak_check`] for a step that works on `state`, whose parts the report can then name as
/// holders: `state.losses`.
#[track_caller]
pub fn leak_check_with<S: Holds + ?Sized, T>(
    steps: usize,
    state: &mut S,
    mut step: impl FnMut(&mut S) -> T,
) -> LeakReport {
    let show = |state: &S, tracer: &mut Tracer| tracer.variable("state", state, S::show_holdings);
    run(steps, state, show, &mut |state| _ = step(state))
}

/// Like [`leak_check`], but a leak is a failure. It suits an ordinary `#[test]`.
#[track_caller]
pub fn assert_no_leak<T>(steps: usize, step: impl FnMut() -> T) -> LeakReport {
    let report = leak_check(steps, step);
    if report.leaking {
        Error::leak(report).raise()
    }
    report
}
