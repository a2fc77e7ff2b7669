//! What a leak check has found, as data.

use oomph_memory::{HostMemory, Site};

use crate::analysis::growth::Growth;
use crate::analysis::holder::{HolderPart, Survey, VariableUse};
use crate::analysis::holdings::Holdings;
use crate::analysis::language::Language;
use crate::analysis::leak_kind::LeakKind;
use crate::analysis::lines::LineUse;

/// Up to this much in a step is a log of a few numbers, each in a block of 512 bytes.
const BYTES_OF_A_LOG: u64 = 16 * 512;
/// A log is harmless if the device has room for so many more steps of it.
const STEPS_OF_A_LONG_RUN: u64 = 1_000_000;

/// What a check has leaked is in the way of later work from one part in so many of the device on.
const PARTS_TO_BE_IN_THE_WAY: u64 = 10;

/// The answer of `:leak_check { code }`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LeakReport {
    /// Whether memory still grew after warm-up.
    pub leaking: bool,
    /// Whether that leak is only a log of a few numbers, for which any run has room.
    pub harmless: bool,
    /// How often the step ran.
    pub steps: usize,
    /// Whether, with no leak, some tensors still appeared after warm-up. More steps would tell.
    pub grew_late: bool,
    /// The device that the figures are about, where that one leaks and the current one does not.
    pub other_device: Option<String>,
    /// The growth on the device.
    pub device_bytes_per_step: u64,
    /// The growth of the step's peak, which is more where a growing tensor is copied.
    pub peak_bytes_per_step: u64,
    /// For a device that gains only once in so many steps, that number. The growth is then a mean.
    pub period: Option<u64>,
    /// The growth on the host, in heap and tensors.
    pub host_bytes_per_step: u64,
    /// An estimate of how many more steps fit on the device, if it leaks.
    pub steps_until_full: Option<u64>,
    /// False where other threads were at work, whose heap cannot be told from the step's.
    pub host_was_judged: bool,
    /// What grows and who holds it, the most bytes first.
    pub causes: Vec<LeakCause>,
    /// The lines whose tensors pile up on the device, with their growth in a step.
    pub lines: Vec<LineUse>,
    /// Where there is no leak, what grew at first.
    pub warm_up: Vec<WarmUp>,
    /// Allocated bytes before the first step and after each one.
    pub allocated_by_step: Vec<u64>,
    /// The host before the first step and after each one.
    pub host_by_step: Vec<HostMemory>,
    /// The most that the device's allocator could have in all.
    #[serde(skip)]
    pub(crate) room: u64,
    /// The variables after the last step, where [`Self::note_holders`] was told of them.
    #[serde(skip)]
    pub(crate) holders: Vec<VariableUse>,
    /// Those of them that are known to be mutable.
    #[serde(skip)]
    pub(crate) mutable: Vec<&'static str>,
    #[serde(skip)]
    pub(crate) language: Language,
}

/// Something that grows with every step.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LeakCause {
    /// How it is kept.
    pub kind: LeakKind,
    /// The variable, or its part, such as `trainer.history[..].loss`, where that is known.
    pub holder: Option<String>,
    /// The device that it grows on, unless that is the current one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_device: Option<String>,
    /// The line that makes what it keeps. For heap, which has no such record, it is `kept_at`.
    pub site: Option<Site>,
    /// The line of the step that changes the holder, in a check that `:leak_check` ran.
    pub kept_at: Option<Site>,
    /// The operation that makes its largest new tensor.
    pub operation: Option<&'static str>,
    /// That tensor's type and shape.
    pub largest: Option<String>,
    /// How many more tensors are alive after each step.
    pub tensors_per_step: u64,
    /// The growth on the device, padding included.
    pub bytes_per_step: u64,
    /// The growth on the host, of which the heap is an estimate.
    pub host_bytes_per_step: u64,
    /// How many more operations its graph has after each step.
    pub operations_per_step: u64,
    /// Whether backward was told to retain its graph.
    #[serde(skip)]
    pub(crate) is_retained: bool,
    /// Whether the holder has no more tensors than before.
    #[serde(skip)]
    pub(crate) is_one_tensor: bool,
    /// How many tensors the holder has itself, and not through a graph.
    #[serde(skip)]
    pub(crate) held_tensors: u64,
    /// The bytes that the last of those shows.
    #[serde(skip)]
    pub(crate) held_tensor_bytes: Option<u64>,
    /// How many containers lie between the holder and that tensor.
    #[serde(skip)]
    pub(crate) nesting: usize,
}

/// Memory that appeared during a check, and stopped growing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct WarmUp {
    /// What it is.
    pub kind: WarmUpKind,
    /// How much it is.
    pub bytes: u64,
}

/// The kinds of [`WarmUp`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WarmUpKind {
    /// What an optimizer makes in its first step.
    OptimizerState,
    /// What cuBLAS takes for its first product.
    Workspace,
    /// The gradients of the last step.
    Gradients,
    /// Tensors that piled up for some steps, and then no more.
    BoundedBuffer,
    /// Other tensors that the step keeps or replaces.
    Results,
    /// Freed blocks that the allocator keeps for the next step.
    Cache,
}

impl LeakReport {
    /// The bytes that the check's own steps have leaked on the device.
    pub(crate) fn leaked_bytes(&self) -> u64 {
        let gain = self.allocated_by_step[self.steps].saturating_sub(self.allocated_by_step[0]);
        gain.min(self.device_bytes_per_step * self.steps as u64)
    }

    /// Whether the check has leaked so much that the reader needs it back.
    #[doc(hidden)]
    pub fn has_left_much(&self) -> bool {
        self.leaked_bytes() > self.room / PARTS_TO_BE_IN_THE_WAY
    }

    /// Records what a cell's variables hold after the last step, and which of them are mutable.
    #[doc(hidden)]
    pub fn note_holders(&mut self, holdings: &Holdings, mutable: &[&'static str]) {
        self.holders = Survey::new(holdings, u64::MAX).holders;
        self.mutable = mutable.to_vec();
    }

    /// Sets [`Self::harmless`] by the rest of the report.
    pub(super) fn judge_harm(&mut self) {
        self.harmless = !self.causes.is_empty()
            && self.causes.iter().all(LeakCause::is_a_log)
            && self.device_bytes_per_step.max(self.host_bytes_per_step) <= BYTES_OF_A_LOG
            && self.steps_until_full.is_none_or(|steps| steps >= STEPS_OF_A_LONG_RUN);
    }

    /// Takes in what the same steps did on another device. Only this report judges the host.
    #[doc(hidden)]
    pub fn add_device(&mut self, name: &str, mut other: Self) {
        if other.device_bytes_per_step == 0 {
            self.grew_late |= other.grew_late && !self.leaking;
            return;
        }
        other.causes.retain(|cause| cause.bytes_per_step > 0);
        for cause in &mut other.causes {
            cause.other_device = Some(name.into());
            // Seen from here, that holder only had more and more heap.
            self.causes.retain(|own| own.bytes_per_step > 0 || own.holder != cause.holder);
        }
        if self.device_bytes_per_step > 0 {
            self.harmless &= other.harmless;
            self.causes.append(&mut other.causes);
            return;
        }
        other.causes.append(&mut self.causes);
        *self = Self {
            other_device: Some(name.into()),
            host_bytes_per_step: self.host_bytes_per_step,
            host_was_judged: self.host_was_judged,
            host_by_step: std::mem::take(&mut self.host_by_step),
            ..other
        };
        self.judge_harm();
    }
}

impl LeakCause {
    /// Whether the holder only notes a few numbers of each step, as tensors without a graph.
    pub(crate) fn is_a_log(&self) -> bool {
        matches!(self.kind, LeakKind::Collection | LeakKind::Unreachable)
            && self.bytes_per_step <= BYTES_OF_A_LOG
            && self.host_bytes_per_step <= BYTES_OF_A_LOG
    }

    /// Whether the holder's own tensors are single numbers, as losses are.
    pub(crate) fn holds_numbers(&self) -> bool {
        self.held_tensor_bytes.is_some_and(|bytes| bytes <= size_of::<f64>() as u64)
    }

    /// A part of a variable that holds what earlier steps left behind at a failure.
    pub(crate) fn of_pile(part: &HolderPart, site: Option<Site>, growth: &Growth) -> Self {
        Self {
            kind: part.kind,
            holder: Some(part.path.clone()),
            site,
            largest: growth.lines.first().map(|line| line.largest.clone()),
            bytes_per_step: growth.bytes / growth.steps.max(1),
            ..Self::of_heap(0)
        }
    }

    /// Heap that grows, and that no holder explains.
    pub(crate) fn of_heap(host_bytes_per_step: u64) -> Self {
        Self {
            kind: LeakKind::HostHeap,
            holder: None,
            other_device: None,
            site: None,
            kept_at: None,
            operation: None,
            largest: None,
            tensors_per_step: 0,
            bytes_per_step: 0,
            host_bytes_per_step,
            operations_per_step: 0,
            is_retained: false,
            is_one_tensor: false,
            held_tensors: 0,
            held_tensor_bytes: None,
            nesting: 0,
        }
    }
}
