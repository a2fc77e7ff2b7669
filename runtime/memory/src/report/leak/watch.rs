//! Tells a leak from warm-up, by readings after each step and samples after each third of them.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{LeakCause, LeakKind, LeakReport, WarmUp, WarmUpKind};
use crate::holdings::{Holdings, Tally, TallyKey};
use crate::report::lines::{self, LineUse};
use crate::snapshot::DeviceState;
use crate::units::{KIB, MIB};
use crate::{HostMemory, Ledger, MemoryStats, Role};

/// The C library's own caches count as heap in use, and can grow by nearly this much.
const HEAP_NOISE: i64 = 256 * KIB as i64;
/// A holder's own heap has no noise. Less than this in a step is a log of numbers, which is fine.
const LEAST_HELD_HEAP: u64 = 16 * KIB;
/// How much of the host the further steps of an open-ended check may take.
const HOST_BUDGET: u64 = 512 * MIB;

/// What is known after a step.
#[derive(Debug, Clone)]
pub struct Reading {
    /// The device's level.
    pub level: Level,
    /// The most bytes that were allocated during the step.
    pub highest: u64,
    /// The host just before and just after the step, so that the watch's own memory does not count.
    pub host: [HostMemory; 2],
    /// False where other threads were at work, whose heap cannot be told from the step's.
    pub was_alone: bool,
}

/// How full a device is.
#[derive(Debug, Clone, Copy)]
pub struct Level {
    allocated: u64,
    /// What live tensors asked for, which does not vary with padding.
    requested: u64,
    cached: u64,
    blocks: u64,
}

impl From<&MemoryStats> for Level {
    fn from(stats: &MemoryStats) -> Self {
        let allocated = stats.allocated_bytes.all.current;
        let cached = stats.reserved_bytes.all.current - allocated;
        Self {
            allocated,
            requested: stats.requested_bytes.all.current,
            cached,
            blocks: stats.allocation.all.current,
        }
    }
}

/// A device's blocks, and who holds them, at the end of a third.
struct Sample {
    /// The number of blocks so far.
    time: u64,
    lines: Vec<LineUse>,
    tallies: BTreeMap<TallyKey, Tally>,
}

/// Watches a device over repeated steps.
///
/// The first third of the steps is warm-up, in which optimizer state and workspaces appear. What
/// grows in both later thirds, and has not stopped by the end, is a leak.
pub struct LeakWatch {
    steps: usize,
    sees_all_variables: bool,
    start_time: u64,
    before: Level,
    readings: Vec<Reading>,
    samples: Vec<Sample>,
    /// Whether an earlier verdict was a leak, after which the watch went on.
    was_extended: bool,
}

/// The ways in which a device's tensors grow.
#[derive(Clone, Copy)]
struct DeviceGrowth {
    /// There are more and more of them.
    piles: bool,
    /// They take more with every step, perhaps because one gets larger.
    swells: bool,
    /// They did either, and have stopped.
    is_over: bool,
}

/// Whether a figure rose in each of two stretches.
fn rises([first, second, third]: [u64; 3]) -> bool {
    first < second && second < third
}

/// Whether a figure that used to rise has stood still for longer than it ever did before.
fn has_settled(rose: impl Iterator<Item = bool>) -> bool {
    let (mut pause, mut longest_pause, mut ever_rose) = (0, 0, false);
    for rose in rose {
        if rose {
            longest_pause = longest_pause.max(pause);
        }
        (pause, ever_rose) = (if rose { 0 } else { pause + 1 }, ever_rose || rose);
    }
    ever_rose && pause > 2 * longest_pause
}

impl LeakWatch {
    /// Fewer steps cannot tell growth from warm-up.
    pub const MIN_STEPS: usize = 3;

    /// Starts to watch a run of `steps` steps, of which there must be [`Self::MIN_STEPS`]. Unless it
    /// is shown all variables, it calls nothing unreachable that may have a holder.
    pub fn new(steps: usize, before: &Ledger, sees_all_variables: bool) -> Self {
        assert!(steps >= Self::MIN_STEPS);
        Self {
            steps,
            sees_all_variables,
            start_time: before.allocations(),
            before: Level::from(before.stats()),
            readings: Vec::new(),
            samples: Vec::new(),
            was_extended: false,
        }
    }

    /// Takes note of a step, and at times asks for a closer `look`. The last step gives the report.
    pub fn after_step(
        &mut self,
        reading: Reading,
        look: impl FnOnce() -> (DeviceState, Holdings),
    ) -> Option<LeakReport> {
        self.readings.push(reading);
        let left = self.steps - self.readings.len();
        if ![2 * self.third(), self.third(), 0].contains(&left) {
            return None;
        }
        let (state, holdings) = look();
        self.samples.push(Sample {
            time: state.allocations,
            lines: lines::by_line(state.live_blocks()),
            tallies: holdings.tally(&state, self.start_time),
        });
        (left == 0).then(|| self.report(&state))
    }

    /// Goes on to three times the steps if the report leaves a doubt: what looks like a leak can be
    /// a buffer that is still filling, and what came once can come again. It declines if that would
    /// take half of the free memory, or after the first time an eighth.
    pub fn extend(&mut self, report: &LeakReport, room: u64) -> bool {
        let [first, _, last] = self.at_thirds(|level| level.allocated);
        let free = room.saturating_sub(self.readings[self.steps - 1].highest);
        // Twice the steps are three times the measured ones.
        let goes_on = (report.leaking || report.grew_late)
            && 3 * last.saturating_sub(first) <= free / if self.was_extended { 8 } else { 2 }
            && 2 * self.steps as u64 * report.host_bytes_per_step <= HOST_BUDGET;
        if goes_on {
            (self.steps, self.was_extended) = (3 * self.steps, true);
            self.samples.drain(..2);
        }
        goes_on
    }

    fn third(&self) -> usize {
        self.steps / 3
    }

    /// The level before the first step and after each one.
    fn levels(&self) -> impl Iterator<Item = Level> {
        std::iter::once(self.before).chain(self.readings.iter().map(|step| step.level))
    }

    /// A figure at the end of each third.
    fn at_thirds(&self, figure: fn(Level) -> u64) -> [u64; 3] {
        [2, 1, 0].map(|left| figure(self.readings[self.steps - left * self.third() - 1].level))
    }

    /// Whether each step raised a figure.
    fn rose(&self, figure: fn(Level) -> u64) -> impl Iterator<Item = bool> {
        self.levels().zip(self.levels().skip(1)).map(move |pair| figure(pair.0) < figure(pair.1))
    }

    fn device_growth(&self, state: &DeviceState) -> DeviceGrowth {
        let made_in = |third: usize| {
            let times = self.samples[third].time..self.samples[third + 1].time;
            let made = state.live_blocks().filter(|block| times.contains(&block.serial));
            FxHashSet::<_>::from_iter(made.map(|block| block.origin.in_loop()))
        };
        let (bytes, blocks) = (|level: Level| level.requested, |level: Level| level.blocks);
        let [more_bytes, more_blocks] = [bytes, blocks].map(|figure| rises(self.at_thirds(figure)));
        // What a step keeps until the next one can be more each time by chance, but none of it is old.
        let piled = (more_bytes || more_blocks) && !made_in(0).is_disjoint(&made_in(1));
        // Chance rarely makes the same number of tensors larger in every single step.
        let [first, _, last] = self.at_thirds(blocks);
        let swelled = more_bytes && first == last && self.levels().skip(1).map(bytes).is_sorted();
        let piles = piled && !has_settled(self.rose(blocks));
        let swells = swelled && !has_settled(self.rose(bytes));
        DeviceGrowth { piles, swells, is_over: (piled || swelled) && !piles && !swells }
    }

    /// How much a figure of the host grew in each step.
    fn host_changes(&self, figure: impl Fn(&HostMemory) -> u64) -> Vec<i64> {
        let change = |step: &Reading| figure(&step.host[1]) as i64 - figure(&step.host[0]) as i64;
        self.readings.iter().map(change).collect()
    }

    /// The host before the first step and after each one, less the heap that the watch took in between.
    fn host_course(&self) -> Vec<HostMemory> {
        let mut course = vec![self.readings[0].host[0]];
        let changes = self.host_changes(|host| host.heap_bytes.unwrap_or(0));
        for (step, change) in self.readings.iter().zip(changes) {
            let before = course[course.len() - 1].heap_bytes;
            let heap_bytes = before.map(|bytes| bytes.saturating_add_signed(change));
            course.push(HostMemory { heap_bytes, ..step.host[1] });
        }
        course
    }

    /// By how much the host grew in the later thirds, if it did so steadily, and whether that is
    /// over or no more than its ups and downs.
    fn host_growth(&self) -> (Option<u64>, bool) {
        let in_thirds = |changes: &[i64]| {
            [2, 1].map(|left| {
                changes[self.steps - left * self.third()..][..self.third()].iter().sum::<i64>()
            })
        };
        let is_steady =
            |changes: &[i64]| in_thirds(changes).iter().all(|&bytes| bytes >= HEAP_NOISE);
        let in_use = self.host_changes(HostMemory::in_use);
        let resident = self.host_changes(|host| host.resident_bytes.unwrap_or(0));
        let total: i64 = in_thirds(&in_use).iter().sum();
        let usual = (total / (2 * self.third() as i64)).max(LEAST_HELD_HEAP as i64);
        // A vector takes its heap in rare leaps, and then fills it page by page.
        let grew = is_steady(&in_use) || (total >= 2 * HEAP_NOISE && is_steady(&resident));
        let rose = || in_use.iter().map(|&bytes| bytes > usual / 2);
        let is_over = rose().filter(|&rose| rose).count() >= self.third() && has_settled(rose());
        let largest_fall = in_use.iter().map(|&bytes| -bytes).max().unwrap_or(0);
        let wavers = largest_fall > (total / 2).max(LEAST_HELD_HEAP as i64);
        (grew.then_some(total as u64), is_over || wavers)
    }

    /// What each line's live blocks grew by in a step.
    fn growing_lines(&self, growth: DeviceGrowth) -> Vec<LineUse> {
        let steps = 2 * self.third() as u64;
        let earlier = FxHashMap::<_, _>::from_iter(
            self.samples[0].lines.iter().map(|line| (line.key(), line)),
        );
        let per_step = |line: &LineUse| {
            let (bytes, blocks) =
                earlier.get(&line.key()).map_or((0, 0), |it| (it.bytes, it.blocks));
            let (bytes, blocks) =
                (line.bytes.checked_sub(bytes)?, line.blocks.saturating_sub(blocks));
            let (bytes, blocks) = (bytes / steps, blocks.div_ceil(steps));
            (bytes > 0).then(|| LineUse { bytes, blocks, ..line.clone() })
        };
        let middle = FxHashMap::<_, _>::from_iter(
            self.samples[1].lines.iter().map(|line| (line.key(), line)),
        );
        // Padding can make a line look larger while it has the same tensors.
        let is_more = |line: &&LineUse| {
            let Some(middle) = middle.get(&line.key()) else { return false };
            let first = earlier.get(&line.key()).map_or(0, |it| it.blocks);
            (growth.piles || growth.swells) && rises([first, middle.blocks, line.blocks])
                || growth.swells && middle.largest != line.largest
        };
        let mut lines =
            Vec::from_iter(self.samples[2].lines.iter().filter(is_more).filter_map(per_step));
        lines.sort_by_key(|line| std::cmp::Reverse(line.bytes));
        lines
    }

    /// The holders whose memory grows. Where a whole device or the host does not, they only take turns.
    fn causes(&self, growth: DeviceGrowth, on_host: bool, host_is_over: bool) -> Vec<LeakCause> {
        let (steps, nothing) = (2 * self.third() as u64, Tally::default());
        let total = |figure: fn(&Tally) -> u64| {
            rises([0, 1, 2].map(|at| self.samples[at].tallies.values().map(figure).sum()))
        };
        let host_tensors = self.host_changes(|host| host.tensor_bytes);
        let has_host_tensors = total(|it| it.host_tensor_bytes)
            && host_tensors[1..].iter().all(|&bytes| bytes >= 0)
            && !has_settled(host_tensors.iter().map(|&bytes| bytes > 0));
        let has_operations = total(|it| it.operations.len() as u64) && !growth.is_over;
        let has_heap = total(|it| it.heap) && !host_is_over;
        let mut causes = Vec::new();
        for (key, last) in &self.samples[2].tallies {
            let all = [0, 1, 2].map(|at| self.samples[at].tallies.get(key).unwrap_or(&nothing));
            let grows = |figure: fn(&Tally) -> u64| rises(all.map(figure));
            let per_step = |figure: fn(&Tally) -> u64| figure(last).saturating_sub(figure(all[0]));
            let [first, second] = [0, 1].map(|at| all[at].operations.iter().max());
            let graph_grows = grows(|it| it.operations.len() as u64)
                && last
                    .operations
                    .iter()
                    .any(|number| first < Some(number) && Some(number) <= second);
            let is_cause = (growth.swells || growth.piles && grows(|it| it.blocks))
                && grows(|it| it.requested)
                || (on_host || has_host_tensors) && grows(|it| it.host_tensor_bytes)
                || has_operations && graph_grows
                || on_host && per_step(|it| it.heap) >= 2 * HEAP_NOISE as u64
                || has_heap
                    && key.1 == LeakKind::HostHeap
                    && grows(|it| it.heap)
                    && per_step(|it| it.heap) >= steps * LEAST_HELD_HEAP;
            if !is_cause {
                continue;
            }
            let (holder, kind) = key.clone();
            let largest = last
                .largest
                .as_ref()
                .filter(|block| block.serial >= self.start_time || last.host_tensor_bytes > 0);
            let origin = largest.map(|block| &block.origin);
            causes.push(LeakCause {
                kind: if holder.is_none() && self.sees_all_variables {
                    LeakKind::Unreachable
                } else {
                    kind
                },
                holder,
                kept_at: None,
                site: last.site.clone().or_else(|| origin?.site.clone()),
                operation: origin.map(|origin| origin.operation),
                largest: origin.map(|origin| origin.tensor()),
                tensors_per_step: per_step(|it| it.blocks).div_ceil(steps),
                bytes_per_step: per_step(|it| it.bytes) / steps,
                host_bytes_per_step: per_step(|it| it.heap + it.host_tensor_bytes) / steps,
                operations_per_step: per_step(|it| it.operations.len() as u64) / steps,
                is_retained: last.is_retained,
                is_one_tensor: per_step(|it| it.tensors) == 0,
            });
        }
        causes
    }

    fn warm_up(&self, state: &DeviceState, has_filled: bool) -> Vec<WarmUp> {
        let mut kinds = BTreeMap::<WarmUpKind, u64>::new();
        for block in state.live_blocks().filter(|block| block.serial >= self.start_time) {
            let kind = match block.origin.role {
                Role::OptimizerState => WarmUpKind::OptimizerState,
                Role::Workspace => WarmUpKind::Workspace,
                Role::Gradient => WarmUpKind::Gradients,
                _ if has_filled => WarmUpKind::BoundedBuffer,
                _ => WarmUpKind::Results,
            };
            *kinds.entry(kind).or_default() += block.size;
        }
        // What merely took the place of older blocks is no growth.
        let now = Level::from(&state.stats);
        let mut left = now.allocated.saturating_sub(self.before.allocated);
        kinds.values_mut().for_each(|bytes| {
            *bytes = left.min(*bytes);
            left -= *bytes;
        });
        let reserved = |level: Level| level.allocated + level.cached;
        let cache = now.cached.saturating_sub(self.before.cached);
        kinds.insert(
            WarmUpKind::Cache,
            cache.min(reserved(now).saturating_sub(reserved(self.before))),
        );
        kinds
            .into_iter()
            .filter(|kind| kind.1 > 0)
            .map(|(kind, bytes)| WarmUp { kind, bytes })
            .collect()
    }

    fn report(&self, state: &DeviceState) -> LeakReport {
        let (steps, last) = (2 * self.third() as u64, &self.readings[self.steps - 1]);
        let growth = self.device_growth(state);
        let (host_grew, host_is_settled) = self.host_growth();
        let host_growth = host_grew.filter(|_| !host_is_settled && last.was_alone);
        let mut causes =
            self.causes(growth, host_growth.is_some(), host_is_settled && last.was_alone);
        let explained: u64 = causes.iter().map(|cause| cause.host_bytes_per_step).sum();
        let host_bytes_per_step = host_growth.map_or(explained, |bytes| bytes / steps);
        if explained < host_bytes_per_step / 2 {
            causes.push(LeakCause::of_heap(host_bytes_per_step - explained));
        }
        causes.sort_by_key(|cause| {
            std::cmp::Reverse(cause.bytes_per_step + cause.host_bytes_per_step)
        });
        let lines = self.growing_lines(growth);
        let device_bytes_per_step = lines.iter().map(|line| line.bytes).sum();
        let room = state.driver.room(last.level.allocated + last.level.cached);
        let leaking = !causes.is_empty() || device_bytes_per_step > 0;
        let grew_after_first = self.rose(|level| level.blocks).skip(1).any(|rose| rose);
        let has_filled = grew_after_first && has_settled(self.rose(|level| level.blocks));
        let [blocks_before, _, blocks_now] = self.at_thirds(|level| level.blocks);
        LeakReport {
            leaking,
            steps: self.steps,
            grew_late: !leaking && blocks_now > blocks_before && !growth.is_over,
            device_bytes_per_step,
            host_bytes_per_step,
            steps_until_full: room.saturating_sub(last.highest).checked_div(device_bytes_per_step),
            host_was_judged: last.was_alone,
            causes,
            lines,
            warm_up: if leaking { Vec::new() } else { self.warm_up(state, has_filled) },
            allocated_by_step: self.levels().map(|level| level.allocated).collect(),
            host_by_step: self.host_course(),
        }
    }
}
