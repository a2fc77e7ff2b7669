//! Memory that keeps growing over repeated steps.

use std::collections::HashMap;

use super::lines::{self, LineKey, LineUse};
use super::{Document, Report, Table};
use crate::snapshot::DeviceState;
use crate::units::{KIB, format_size};
use crate::{HostMemory, Role, Site};

/// The C library's own caches count as heap in use, and can grow by nearly this much.
const HEAP_NOISE: i64 = 256 * KIB as i64;

/// Watches a device over repeated steps.
///
/// The first third of the steps is warm-up, in which optimizer state and workspaces appear. A line
/// leaks if what it made, and is still alive, grew in both the second third and the last.
#[derive(Debug)]
pub struct LeakWatch {
    steps: usize,
    /// Allocated bytes before the first step and after each one.
    allocated: Vec<u64>,
    /// Requested bytes by line at the end of the first third, and of the second.
    thirds: Vec<HashMap<LineKey, u64>>,
    after_warm_up: Vec<LineUse>,
    /// The host just before and just after each step, so that the watch's own memory does not count.
    host: Vec<[HostMemory; 2]>,
}

impl LeakWatch {
    /// Fewer steps cannot tell growth from warm-up.
    pub const MIN_STEPS: usize = 3;

    /// Starts to watch a run of `steps` steps, of which there must be [`Self::MIN_STEPS`].
    pub fn new(steps: usize, before: &DeviceState) -> Self {
        assert!(steps >= Self::MIN_STEPS);
        let allocated = vec![before.stats.allocated_bytes.all.current];
        Self { steps, allocated, thirds: Vec::new(), after_warm_up: Vec::new(), host: Vec::new() }
    }

    /// Takes note of the device after a step, and of the host around it. The last step gives the report.
    pub fn after_step(&mut self, state: &DeviceState, host: [HostMemory; 2]) -> Option<LeakReport> {
        self.host.push(host);
        self.allocated.push(state.stats.allocated_bytes.all.current);
        let (done, third) = (self.allocated.len() - 1, self.steps / 3);
        if done == self.steps - 2 * third {
            self.after_warm_up = lines::by_line(state.live_blocks());
        }
        if [2 * third, third].contains(&(self.steps - done)) {
            self.thirds.push(requested_by_line(state));
        }
        (done == self.steps).then(|| self.report(state, 2 * third as u64))
    }

    /// How much a figure of the host grew in the second third, and in the last.
    fn host_growth(&self, figure: impl Fn(&HostMemory) -> u64) -> [i64; 2] {
        let third = self.steps / 3;
        [2 * third, third].map(|from_end| {
            let steps = self.host[self.steps - from_end..][..third].iter();
            steps.map(|[before, after]| figure(after) as i64 - figure(before) as i64).sum()
        })
    }

    fn report(&self, state: &DeviceState, measured_steps: u64) -> LeakReport {
        let now = requested_by_line(state);
        let samples = [&self.thirds[0], &self.thirds[1], &now];
        let grows = |sizes: [u64; 3]| sizes[0] < sizes[1] && sizes[1] < sizes[2];
        // Lines that take turns to fill a bounded buffer grow only at each other's cost.
        let total_grows = grows(samples.map(|sample| sample.values().sum()));
        let key = |line: &LineUse| (line.site.clone(), line.operation, line.role);
        let earlier: HashMap<LineKey, &LineUse> =
            self.after_warm_up.iter().map(|line| (key(line), line)).collect();
        let mut growth = lines::by_line(state.live_blocks());
        growth.retain(|line| {
            total_grows && grows(samples.map(|sample| sample.get(&key(line)).copied().unwrap_or(0)))
        });
        for line in &mut growth {
            let (bytes, blocks) =
                earlier.get(&key(line)).map_or((0, 0), |line| (line.bytes, line.blocks));
            line.bytes = line.bytes.saturating_sub(bytes) / measured_steps;
            line.blocks = line.blocks.saturating_sub(blocks).div_ceil(measured_steps);
        }
        growth.sort_by_key(|line| std::cmp::Reverse(line.bytes));
        let in_use = self.host_growth(HostMemory::in_use);
        let resident = self.host_growth(|host| host.resident_bytes.unwrap_or(0));
        let is_steady = |thirds: [i64; 2]| thirds.iter().all(|&bytes| bytes >= HEAP_NOISE);
        let in_both = in_use[0] + in_use[1];
        // A vector takes its heap in rare leaps, and then fills it page by page.
        let host_leaks = is_steady(in_use) || (in_both >= 2 * HEAP_NOISE && is_steady(resident));
        LeakReport {
            leaking: !growth.is_empty() || host_leaks,
            host_bytes_per_step: if host_leaks { in_both as u64 / measured_steps } else { 0 },
            host_by_step: [self.host[0][0]]
                .into_iter()
                .chain(self.host.iter().map(|around| around[1]))
                .collect(),
            host_was_judged: true,
            device_bytes_per_step: growth.iter().map(|line| line.bytes).sum(),
            causes: growth.into_iter().map(LeakCause::new).collect(),
            allocated_by_step: self.allocated.clone(),
        }
    }
}

/// Requested bytes do not vary with the padding that a block happens to get.
fn requested_by_line(state: &DeviceState) -> HashMap<LineKey, u64> {
    let mut sizes = HashMap::new();
    for block in state.live_blocks() {
        *sizes.entry(lines::key_of(block)).or_default() += block.requested_size;
    }
    sizes
}

/// The answer of `:leak_check { code }`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LeakReport {
    /// Whether memory still grew after warm-up.
    pub leaking: bool,
    /// By how much on the device.
    pub device_bytes_per_step: u64,
    /// By how much on the host, in heap and tensors.
    pub host_bytes_per_step: u64,
    /// False where other threads were at work, whose memory cannot be told from the step's.
    pub host_was_judged: bool,
    /// The host before the first step and after each one.
    pub host_by_step: Vec<HostMemory>,
    /// The lines whose tensors pile up, the most bytes first.
    pub causes: Vec<LeakCause>,
    /// Allocated bytes before the first step and after each one.
    pub allocated_by_step: Vec<u64>,
}

/// A line whose tensors pile up.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LeakCause {
    /// The line that makes them.
    pub site: Option<Site>,
    /// The operation that makes them.
    pub operation: &'static str,
    /// What they are used for.
    pub role: Role,
    /// The type and shape of the largest.
    pub largest: String,
    /// How many more are alive after each step.
    pub tensors_per_step: u64,
    /// Their bytes, padding included.
    pub bytes_per_step: u64,
}

impl LeakCause {
    fn new(growth: LineUse) -> Self {
        let LineUse { site, operation, role, largest, blocks, bytes } = growth;
        Self { site, operation, role, largest, tensors_per_step: blocks, bytes_per_step: bytes }
    }

    fn as_line(&self) -> LineUse {
        let Self { site, operation, role, largest, tensors_per_step, bytes_per_step } =
            self.clone();
        LineUse { site, operation, role, largest, blocks: tensors_per_step, bytes: bytes_per_step }
    }
}

impl LeakReport {
    /// The same report with no verdict on the host.
    pub fn without_host_verdict(self) -> Self {
        Self {
            leaking: !self.causes.is_empty(),
            host_bytes_per_step: 0,
            host_was_judged: false,
            ..self
        }
    }

    fn conclusion(&self) -> String {
        let [device, host] =
            [self.device_bytes_per_step, self.host_bytes_per_step].map(format_size);
        let last = self.host_by_step.len() - 1;
        let [tensors, all] =
            [|host: &HostMemory| host.tensor_bytes, HostMemory::in_use].map(|figure| {
                figure(&self.host_by_step[last]).saturating_sub(figure(&self.host_by_step[1]))
            });
        let Some(worst) = self.causes.first() else {
            return match self.leaking {
                false => "No leak: memory does not keep growing after warm-up.".into(),
                true if tensors > all / 2 => format!(
                    "This step leaks {host} of host memory each time, in tensors that are kept on the host."
                ),
                true => format!(
                    "This step leaks {host} of host memory each time. It is ordinary heap memory, not tensors, so emptying the cache cannot free it."
                ),
            };
        };
        let also = if self.host_bytes_per_step > 0 {
            format!(", and {host} on the host")
        } else {
            String::new()
        };
        let (operation, place) = (worst.operation, lines::place(worst.site.as_ref()));
        format!(
            "This step leaks {device} each time{also}. The largest part is made by `{operation}` at {place}."
        )
    }

    fn course(&self) -> Table {
        let last = self.allocated_by_step.len() - 1;
        let mut table =
            Table::new(&["", ">before", ">after 1 step", &format!(">after {last} steps")]);
        let mut row = |name: &str, figure: &dyn Fn(usize) -> Option<u64>| {
            if let [Some(before), Some(first), Some(end)] =
                [0, 1, last].map(|step| figure(step).map(format_size))
            {
                table.row([name.to_owned(), before, first, end]);
            }
        };
        let has_tensors = self.host_by_step.iter().any(|host| host.tensor_bytes > 0);
        row("allocated on the device", &|step| Some(self.allocated_by_step[step]));
        row("tensors on the host", &|step| {
            has_tensors.then_some(self.host_by_step[step].tensor_bytes)
        });
        row("host heap in use", &|step| self.host_by_step[step].heap_bytes);
        row("host resident size", &|step| self.host_by_step[step].resident_bytes);
        table
    }
}

impl Report for LeakReport {
    fn document(&self) -> Document {
        let growth: Vec<_> = self.causes.iter().map(LeakCause::as_line).collect();
        let document = Document::new(self.conclusion())
            .table(lines::table("per step", &growth))
            .table(self.course());
        if self.host_was_judged {
            return document;
        }
        document.paragraph("Host memory was not judged, because other threads were at work. In tests, pass `--test-threads=1`.")
    }
}
