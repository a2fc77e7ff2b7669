//! From the course of a leak check to its report: whether it leaks, and who keeps the memory.

use std::cmp::Reverse;

use oomph_memory::Block;

use crate::analysis::holdings::Tally;
use crate::analysis::leak::course::{Course, Look, Thirds};
use crate::analysis::leak::device::DeviceGrowth;
use crate::analysis::leak::forecast::Forecast;
use crate::analysis::leak::host;
use crate::analysis::leak::host::{HEAP_NOISE, HostGrowth, LEAST_HEAP_PER_STEP};
use crate::analysis::leak::report::{LeakCause, LeakReport};
use crate::analysis::leak_kind::LeakKind;
use crate::analysis::patterns::joins;

/// The report of a check whose last step has run and was followed by this look.
pub(super) fn judge(course: &Course, last_look: &Look) -> LeakReport {
    let device = DeviceGrowth::of(course, &last_look.blocks);
    let host = HostGrowth::of(course);
    let mut causes = Suspects::new(course, device, host).causes();

    let explained: u64 = causes.iter().map(|cause| cause.host_bytes_per_step).sum();
    let host_bytes_per_step =
        host.leaked_bytes.map_or(explained, |bytes| bytes / course.measured_steps());
    if explained < host_bytes_per_step / 2 {
        causes.push(LeakCause::of_heap(host_bytes_per_step - explained));
    }
    causes.sort_by_key(|cause| Reverse(cause.bytes_per_step + cause.host_bytes_per_step));

    let lines = device.lines(course);
    let forecast = Forecast::of(course, last_look, &lines);
    let lines: Vec<_> = lines.into_iter().map(|line| line.per_step).collect();
    let device_bytes_per_step = lines.iter().map(|line| line.bytes).sum();
    let leaking = !causes.is_empty() || device_bytes_per_step > 0;
    let last = course.last_reading();
    let has_more_blocks = course.at_thirds(|level| level.blocks).gain() > 0;
    let mut report = LeakReport {
        leaking,
        harmless: false,
        steps: course.readings.len(),
        grew_late: !leaking && has_more_blocks && !device.is_over,
        other_device: None,
        device_bytes_per_step,
        peak_bytes_per_step: forecast.map_or(0, |forecast| forecast.peak_bytes_per_step),
        period: forecast.and(course.period()).map(|period| period.steps),
        host_bytes_per_step,
        steps_until_full: forecast.map(|forecast| forecast.steps_until_full),
        host_was_judged: last.was_alone,
        causes,
        lines,
        warm_up: if leaking { Vec::new() } else { device.warm_up(course, &last_look.blocks) },
        allocated_by_step: course.levels(|level| level.allocated),
        host_by_step: host::by_step(course),
        room: last_look.room,
        holders: Vec::new(),
        mutable: Vec::new(),
        language: last_look.holdings.language,
    };
    report.judge_harm();
    report
}

/// What one holder had at the end of each third.
type Holding<'a> = Thirds<&'a Tally>;

/// Picks the holders that are to blame. One whose memory grows while the whole does not only takes
/// turns with another, so each rule asks both.
struct Suspects<'a> {
    course: &'a Course,
    device: DeviceGrowth,
    host_leaks: bool,
    /// Whether all holders together have more and more tensors on the host,
    host_tensors_grow: bool,
    /// more and more operations in their graphs,
    graphs_grow: bool,
    /// or more and more heap.
    heap_grows: bool,
}

impl<'a> Suspects<'a> {
    fn new(course: &'a Course, device: DeviceGrowth, host: HostGrowth) -> Self {
        let total_rose = |figure: fn(&Tally) -> u64| {
            course.samples().map(|sample| sample.tallies.values().map(figure).sum()).rose_in_both()
        };
        Self {
            course,
            device,
            host_leaks: host.leaked_bytes.is_some(),
            host_tensors_grow: total_rose(|tally| tally.host_tensor_bytes)
                && host.tensors_keep_rising,
            graphs_grow: total_rose(operation_count) && !device.is_over,
            heap_grows: total_rose(|tally| tally.heap) && !host.has_settled,
        }
    }

    fn causes(&self) -> Vec<LeakCause> {
        let nothing = Tally::default();
        let samples = self.course.samples();
        let mut causes = Vec::new();
        for key in samples.end.tallies.keys() {
            let (holder, kind) = key;
            let holding = samples.map(|sample| sample.tallies.get(key).unwrap_or(&nothing));
            let is_cause = self.keeps_device_tensors(holding)
                || self.keeps_host_tensors(holding)
                || self.keeps_a_growing_graph(holding)
                || self.keeps_heap(holding, *kind);
            if is_cause {
                causes.push(self.describe(holder.clone(), *kind, holding));
            }
        }
        causes
    }

    fn keeps_device_tensors(&self, holding: Holding<'_>) -> bool {
        let has_more_blocks = holding.map(|tally| tally.blocks).rose_in_both();
        let has_more_bytes = holding.map(|tally| tally.requested).rose_in_both();
        // Beside a pile, the whole does not show that one tensor swells.
        let is_joined =
            holding.end.largest.as_ref().is_some_and(|block| joins(block.origin.operation));
        (self.device.swells || self.device.piles && (has_more_blocks || is_joined))
            && has_more_bytes
    }

    fn keeps_host_tensors(&self, holding: Holding<'_>) -> bool {
        (self.host_leaks || self.host_tensors_grow)
            && holding.map(|tally| tally.host_tensor_bytes).rose_in_both()
    }

    /// A graph that is built anew in each step can be larger by chance, but has no old operation.
    fn keeps_a_growing_graph(&self, holding: Holding<'_>) -> bool {
        let newest = holding.map(|tally| tally.operations.iter().max());
        let is_of_middle_third =
            |number| newest.after_warm_up < Some(number) && Some(number) <= newest.middle;
        self.graphs_grow
            && holding.map(operation_count).rose_in_both()
            && holding.end.operations.iter().any(is_of_middle_third)
    }

    fn keeps_heap(&self, holding: Holding<'_>, kind: LeakKind) -> bool {
        let heap = holding.map(|tally| tally.heap);
        let explains_the_host = self.host_leaks && heap.gain() >= 2 * HEAP_NOISE;
        // A holder's own heap has no noise, so it shows a leak that is too small for the host's.
        let leaks_by_itself = self.heap_grows
            && kind == LeakKind::HostHeap
            && heap.rose_in_both()
            && heap.gain() >= self.course.measured_steps() * LEAST_HEAP_PER_STEP;
        explains_the_host || leaks_by_itself
    }

    fn describe(&self, holder: Option<String>, kind: LeakKind, holding: Holding<'_>) -> LeakCause {
        let steps = self.course.measured_steps();
        let gain = |figure: fn(&Tally) -> u64| holding.map(figure).gain();
        let last = holding.end;
        let is_new =
            |block: &&Block| block.serial >= self.course.start_time || last.host_tensor_bytes > 0;
        let origin = last.largest.as_ref().filter(is_new).map(|block| &block.origin);
        let is_unreachable = holder.is_none() && self.course.sees_all_variables;
        LeakCause {
            kind: if is_unreachable { LeakKind::Unreachable } else { kind },
            holder,
            other_device: None,
            kept_at: None,
            site: last.site.clone().or_else(|| origin?.site.clone()),
            operation: origin.map(|origin| origin.operation),
            largest: origin.filter(|origin| origin.is_exact()).map(|origin| origin.tensor()),
            tensors_per_step: gain(|tally| tally.blocks).div_ceil(steps),
            bytes_per_step: gain(|tally| tally.bytes) / self.course.steps_of_gain(),
            host_bytes_per_step: gain(|tally| tally.heap + tally.host_tensor_bytes) / steps,
            operations_per_step: gain(operation_count) / steps,
            is_retained: last.is_retained,
            is_one_tensor: gain(|tally| tally.tensors) == 0,
            held_tensors: last.tensors,
            held_tensor_bytes: last.tensor_bytes,
            nesting: last.nesting,
        }
    }
}

fn operation_count(tally: &Tally) -> u64 {
    tally.operations.len() as u64
}
