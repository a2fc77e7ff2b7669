//! Whether the host's memory grows over the steps of a leak check.

use oomph_memory::HostMemory;
use oomph_memory::units::KIB;

use crate::analysis::leak::course::{Course, Reading};
use crate::analysis::trend::{Observation, Trend};

/// The C library's own caches count as heap in use, and can grow by nearly this much in a third.
pub(super) const HEAP_NOISE: u64 = 256 * KIB;
/// Less heap than this in a step is a log of numbers, which is fine.
pub(super) const LEAST_HEAP_PER_STEP: u64 = 16 * KIB;

/// How the host's memory went.
#[derive(Clone, Copy)]
pub(super) struct HostGrowth {
    /// What the host gained after warm-up, if that is a leak.
    pub leaked_bytes: Option<u64>,
    /// Whether any growth of the heap has stopped, or is no more than its ups and downs.
    pub has_settled: bool,
    /// Whether the tensors on the host never got fewer, and have not stopped getting more.
    pub tensors_keep_rising: bool,
}

impl HostGrowth {
    pub fn of(course: &Course) -> Self {
        let in_use = changes(course, HostMemory::in_use);
        let resident = changes(course, |host| host.resident_bytes.unwrap_or(0));
        let gained: i64 = gains_in_later_thirds(course, &in_use).iter().sum();
        let is_steady = |changes: &[i64]| {
            gains_in_later_thirds(course, changes).iter().all(|&gain| gain >= HEAP_NOISE as i64)
        };
        // A vector takes its heap in rare leaps, and then fills it page by page.
        let grew = is_steady(&in_use) || (gained >= 2 * HEAP_NOISE as i64 && is_steady(&resident));

        let usual_gain = (gained / course.measured_steps() as i64).max(LEAST_HEAP_PER_STEP as i64);
        let is_rise = |change: i64| change > usual_gain / 2;
        let rises = in_use.iter().filter(|&&change| is_rise(change)).count();
        let has_stopped = rises >= course.third() && trend_of_rises(&in_use, is_rise).has_stopped();
        let largest_fall = in_use.iter().map(|&change| -change).max().unwrap_or(0);
        let wavers = largest_fall > (gained / 2).max(LEAST_HEAP_PER_STEP as i64);

        let tensors = changes(course, |host| host.tensor_bytes);
        let was_alone = course.last_reading().was_alone;
        let is_leak = was_alone && grew && !has_stopped && !wavers;
        Self {
            leaked_bytes: is_leak.then_some(gained as u64),
            has_settled: was_alone && (has_stopped || wavers),
            tensors_keep_rising: tensors[1..].iter().all(|&change| change >= 0)
                && !trend_of_rises(&tensors, |change| change > 0).has_stopped(),
        }
    }
}

/// The host before the first step and after each one, less the heap that the watch took in between.
pub(super) fn by_step(course: &Course) -> Vec<HostMemory> {
    let first = course.readings[0].host_before;
    let heap_changes = changes(course, |host| host.heap_bytes.unwrap_or(0));
    let mut heap_bytes = first.heap_bytes;
    let mut all = vec![first];
    for (reading, change) in course.readings.iter().zip(heap_changes) {
        heap_bytes = heap_bytes.map(|bytes| bytes.saturating_add_signed(change));
        let mut host = reading.host_after;
        host.heap_bytes = heap_bytes;
        all.push(host);
    }
    all
}

/// How much a figure of the host changed in each step.
fn changes(course: &Course, figure: fn(&HostMemory) -> u64) -> Vec<i64> {
    let change = |reading: &Reading| {
        figure(&reading.host_after) as i64 - figure(&reading.host_before) as i64
    };
    course.readings.iter().map(change).collect()
}

fn gains_in_later_thirds(course: &Course, changes: &[i64]) -> [i64; 2] {
    let measured = &changes[changes.len() - 2 * course.third()..];
    let (middle, last) = measured.split_at(course.third());
    [middle.iter().sum(), last.iter().sum()]
}

/// The heap is noisy, so its trend is that of the steps that count as a rise.
fn trend_of_rises(changes: &[i64], is_rise: impl Fn(i64) -> bool) -> Trend {
    let rises = changes.iter().map(|&change| i64::from(is_rise(change)));
    Trend::of_changes((1..).zip(rises), changes.len(), Observation::Repeated)
}
