//! Running a step again and again, to see what it leaves behind.

use std::rc::Rc;
use std::time::{Duration, Instant};

use oomph_diagnosis::{LeakReport, LeakWatch, Look, Reading};
use oomph_memory::{HostMemory, Ledger, Mark};

use crate::context::{self, Restore};
use crate::device::Device;
use crate::error::{Error, fail};
use crate::holds::{self, Holds, Watch};
use crate::host::host_memory;
use crate::interceptor::{self, Stack};
use crate::tensor::next_storage_serial;
use crate::tracer::{Show, Tracer};
use crate::{dispatch, front_end};

/// Other threads may compute for one part in this many of the time, since a driver's threads wake
/// up now and then. Beyond that, the heap's growth may be theirs.
const OTHER_THREADS_ONE_IN: u32 = 20;

/// Which variables a check is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visibility {
    /// All that can hold a tensor, as in a cell.
    AllVariables,
    /// Only those that the caller names.
    SomeVariables,
}

/// Shows the variables that a check can see.
type Variables<'a> = &'a dyn Fn(&mut Tracer);

/// The host around one step.
#[derive(Default)]
struct HostReading {
    before: HostMemory,
    after: HostMemory,
    was_alone: bool,
}

/// One of the devices that a check watches.
struct Watched {
    device: Device,
    readings: LeakWatch,
    /// Its own report, once the last step has run.
    report: Option<LeakReport>,
}

impl Watched {
    fn after_step(&mut self, host: HostReading, variables: Variables<'_>) {
        let memory = self.device.memory();
        memory.mark(Mark::Round);
        let reading = Reading {
            level: (&self.device.stats()).into(),
            highest: memory.take_recent_peak(),
            host_before: host.before,
            host_after: host.after,
            was_alone: host.was_alone,
        };
        self.report = self.readings.after_step(reading, || look_at(&self.device, variables));
    }

    #[cfg(feature = "cells")]
    fn has_room_to_extend(&self) -> bool {
        let room = self.device.driver_memory().room(self.device.stats().reserved_bytes.all.current);
        self.report.as_ref().is_some_and(|report| self.readings.has_room_to_extend(report, room))
    }
}

fn look_at(device: &Device, variables: Variables<'_>) -> Look {
    Look::at(&device.memory().inspect(Ledger::state), holds::trace(device, variables))
}

/// A check between its steps.
pub(crate) struct Check {
    /// The current device, whose report also judges the host.
    current: Watched,
    /// The other devices on which the steps have left tensors.
    others: Vec<Watched>,
    /// The serial number of the first storage that the steps have made.
    first_storage: u64,
    tensors: Rc<Watch>,
    _watching: Restore<Stack>,
    started: Instant,
    /// The time that other threads had computed for when the check started.
    others_at_start: Duration,
    host_before_step: HostMemory,
}

impl Check {
    #[track_caller]
    pub(crate) fn start(steps: usize, visibility: Visibility) -> Self {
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
        let sees_all_variables = visibility == Visibility::AllVariables;
        let readings = device.memory().inspect(|ledger| {
            LeakWatch::new(steps, ledger.allocations(), ledger.stats().into(), sees_all_variables)
        });
        let tensors = Rc::new(Watch::default());
        Self {
            current: Watched { device, readings, report: None },
            others: Vec::new(),
            first_storage: next_storage_serial(),
            _watching: interceptor::install(tensors.clone()),
            tensors,
            started: Instant::now(),
            others_at_start: oomph_kernels::other_threads_time(),
            host_before_step: HostMemory::default(),
        }
    }

    #[track_caller]
    pub(crate) fn before_step(&mut self) {
        dispatch::check_interrupt();
        self.current.device.memory().take_recent_peak();
        self.host_before_step = host_memory();
    }

    /// Whether the heap's growth so far is this thread's. All threads of a notebook work for one
    /// user, so their time is not even read there.
    fn was_alone(&self) -> bool {
        if front_end::is_attached() {
            return true;
        }
        let others = oomph_kernels::other_threads_time().saturating_sub(self.others_at_start);
        others <= self.started.elapsed() / OTHER_THREADS_ONE_IN
    }

    /// Takes the readings of a step. After the last one, it returns the report.
    pub(crate) fn after_step(&mut self, variables: Variables<'_>) -> Option<LeakReport> {
        self.tensors.forget_the_dead();
        let in_use = self.other_devices_in_use();
        // A device that a step makes for itself must not be kept alive, and then count as heap.
        self.others.retain(|other| in_use.iter().any(|(device, _)| *device == other.device));
        let host = HostReading {
            before: self.host_before_step,
            after: host_memory(),
            was_alone: self.was_alone(),
        };

        for (device, start_time) in in_use {
            if self.others.iter().all(|other| other.device != device) {
                let readings = self
                    .current
                    .readings
                    .for_another_device(start_time, look_at(&device, variables));
                self.others.push(Watched { device, readings, report: None });
            }
        }
        for other in &mut self.others {
            other.after_step(HostReading::default(), variables);
        }
        self.current.after_step(host, variables);

        let mut report = self.current.report.clone()?;
        for other in &self.others {
            report.add_device(&other.device.to_string(), other.report.clone()?);
        }
        Some(report)
    }

    /// The devices beside the current one and its host that have live tensors of the steps, each with
    /// the serial number of the first.
    fn other_devices_in_use(&self) -> Vec<(Device, u64)> {
        let current = &self.current.device;
        let mut devices = self.tensors.devices_with_survivors(self.first_storage);
        devices.retain(|(device, _)| device != current && *device != current.host());
        devices
    }

    /// Goes on to three times the steps after a report, if those would be quick and leave room.
    #[cfg(feature = "cells")]
    pub(crate) fn extend(&mut self, report: &LeakReport) -> bool {
        let is_worth_it = self.current.readings.is_worth_extending(report, self.started.elapsed());
        let mut all: Vec<&mut Watched> =
            self.others.iter_mut().chain([&mut self.current]).collect();
        if !is_worth_it || !all.iter().all(|watched| watched.has_room_to_extend()) {
            return false;
        }
        for watched in &mut all {
            if let Some(report) = watched.report.take() {
                watched.readings.extend(&report);
            }
        }
        true
    }
}

#[track_caller]
fn run<S: ?Sized>(
    steps: usize,
    state: &mut S,
    show: Show<S>,
    step: &mut dyn FnMut(&mut S),
) -> LeakReport {
    let mut check = Check::start(steps, Visibility::SomeVariables);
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
    run(steps, &mut (), |(), _| (), &mut |()| drop(step()))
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
    run(steps, state, show, &mut |state| drop(step(state)))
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
