//! Memory that keeps growing over repeated steps.

mod watch;

pub use watch::{LeakWatch, Level, Reading};

use super::lines::{self, LineUse, place, shortened};
use super::{Document, Report, Table};
use crate::units::{counted, format_size};
use crate::{HostMemory, Site};

const ROWS: usize = 4;

/// The answer of `:leak_check { code }`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LeakReport {
    /// Whether memory still grew after warm-up.
    pub leaking: bool,
    /// How often the step ran.
    pub steps: usize,
    /// Whether, with no leak, some tensors still appeared after warm-up. More steps would tell.
    pub grew_late: bool,
    /// The growth on the device.
    pub device_bytes_per_step: u64,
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
}

/// The way in which memory is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LeakKind {
    /// By a tensor that keeps its graph alive.
    Graph,
    /// By tensors with no graph.
    Collection,
    /// By a view that pins a much larger storage.
    View,
    /// By nothing that a variable reaches.
    Unreachable,
    /// As ordinary heap memory of the host.
    HostHeap,
}

impl LeakKind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Graph => "a graph",
            Self::Collection => "tensors",
            Self::View => "views",
            Self::Unreachable => "unreachable",
            Self::HostHeap => "host heap",
        }
    }
}

/// Something that grows with every step.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct LeakCause {
    /// How it is kept.
    pub kind: LeakKind,
    /// The variable, or its part, such as `trainer.history[..].loss`, where that is known.
    pub holder: Option<String>,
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
    #[serde(skip)]
    is_retained: bool,
    /// Whether the holder has no more tensors than before.
    #[serde(skip)]
    is_one_tensor: bool,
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

impl WarmUp {
    fn phrase(&self) -> String {
        let what = match self.kind {
            WarmUpKind::OptimizerState => "optimizer state",
            WarmUpKind::Workspace => "cuBLAS's workspace",
            WarmUpKind::Gradients => "gradients",
            WarmUpKind::BoundedBuffer => "a bounded buffer that has filled",
            WarmUpKind::Results => "results that do not pile up",
            WarmUpKind::Cache => "cache",
        };
        format!("{} of {what}", format_size(self.bytes))
    }
}

impl LeakCause {
    fn of_heap(host_bytes_per_step: u64) -> Self {
        Self {
            kind: LeakKind::HostHeap,
            holder: None,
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
        }
    }

    fn sentence(&self) -> String {
        let holder = self.holder.as_ref().map_or("Something".into(), |name| format!("`{name}`"));
        let (at, largest) =
            (place(self.site.as_ref()), self.largest.as_deref().unwrap_or("tensors"));
        let on_host = if self.bytes_per_step == 0 { " on the host" } else { "" };
        match self.kind {
            LeakKind::Graph if self.is_one_tensor => format!(
                "{holder} keeps a graph alive, to which each step adds {}, up to {at}.",
                counted(self.operations_per_step, "operation")
            ),
            LeakKind::Graph => {
                format!("{holder} keeps each step's graph alive, through a result of {at}.")
            }
            LeakKind::Collection => format!(
                "{holder} keeps a growing collection of tensors{on_host}, such as {largest} from {at}."
            ),
            LeakKind::View => format!(
                "{holder} keeps small views, each of which pins a whole {largest} from {at}."
            ),
            LeakKind::Unreachable => format!("No variable reaches it: it is {largest} from {at}."),
            LeakKind::HostHeap if self.holder.is_some() => {
                format!("{holder} keeps it as ordinary heap memory, not tensors.")
            }
            LeakKind::HostHeap => "It is ordinary heap memory, not tensors.".into(),
        }
    }

    fn remedy(&self) -> &'static str {
        match self.kind {
            LeakKind::Graph if self.is_retained && self.is_one_tensor => {
                "Carry over only the values, as in `x = x.detach()`. Then backward has no need to retain its graph."
            }
            LeakKind::Graph if self.is_retained => {
                "Backward is told to retain the graph. Call plain `backward()` in the last pass, and keep `.item()` or `.detach()` of the result."
            }
            LeakKind::Graph => {
                "Keep `.item()` or `.detach()` of the result. If no backward follows, compute it under `no_grad(|| …)`."
            }
            LeakKind::Collection if self.bytes_per_step == 0 => {
                "Keep fewer of them, or write them to a file."
            }
            LeakKind::Collection => {
                "Reduce each to the numbers that you need, move it away with `.cpu()`, or keep only the last few."
            }
            LeakKind::View => "Keep `.copy()` of the view, or `.item()` of a single number.",
            LeakKind::Unreachable => {
                "Look for a static, a boxed closure, another thread, a cycle of `Rc`s or `mem::forget`. `:who` lists what it cannot see into."
            }
            LeakKind::HostHeap => {
                "Emptying the cache cannot free it. Keep less from each step, or bound what is kept."
            }
        }
    }
}

impl LeakReport {
    fn conclusion(&self) -> String {
        let [device, host] =
            [self.device_bytes_per_step, self.host_bytes_per_step].map(format_size);
        if !self.leaking {
            let grown = Vec::from_iter(self.warm_up.iter().map(WarmUp::phrase));
            return match &grown[..] {
                [] => "No leak: memory does not keep growing.".into(),
                _ => format!(
                    "No leak: memory stops growing. The first steps added {}.",
                    grown.join(", ")
                ),
            };
        }
        let amount = match (self.device_bytes_per_step, self.steps_until_full) {
            (0, _) | (_, None) => format!("{host} of host memory each time"),
            (bytes, Some(left)) => {
                let is_notable = self.host_bytes_per_step > bytes / 100;
                let also =
                    if is_notable { format!(" and {host} on the host") } else { String::new() };
                format!(
                    "{device}{also} each time, which fills the device in about {}",
                    counted(left, "more step")
                )
            }
        };
        let cause = self.causes.first().map(LeakCause::sentence).unwrap_or_default();
        format!("This step leaks {amount}. {cause}")
    }

    fn causes_table(&self) -> Table {
        let mut table =
            Table::new(&["holder", "keeps", ">per step", ">on the host", "line", "code"]);
        for cause in self.causes.iter().take(ROWS) {
            let site = cause.kept_at.as_ref().or(cause.site.as_ref());
            let code = site.and_then(Site::code).unwrap_or_default();
            table.row([
                shortened(cause.holder.as_deref().unwrap_or("unknown"), 40),
                cause.kind.noun().into(),
                format_size(cause.bytes_per_step),
                format_size(cause.host_bytes_per_step),
                site.map(Site::to_string).unwrap_or_default(),
                shortened(code, 48),
            ]);
        }
        table
    }

    fn course(&self) -> Table {
        let last = self.steps;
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
        let is_about_host = self.host_bytes_per_step > self.device_bytes_per_step;
        row("allocated on the device", &|step| Some(self.allocated_by_step[step]));
        row("tensors on the host", &|step| {
            has_tensors.then_some(self.host_by_step[step].tensor_bytes)
        });
        row("host heap in use", &|step| self.host_by_step[step].heap_bytes);
        row("host resident size", &|step| {
            self.host_by_step[step].resident_bytes.filter(|_| is_about_host)
        });
        table
    }
}

impl Report for LeakReport {
    fn document(&self) -> Document {
        // A graph is many lines' tensors, where any other cause is its own line's.
        let has_graph = self.causes.first().is_none_or(|cause| cause.kind == LeakKind::Graph);
        let mut document = Document::new(self.conclusion())
            .table(self.causes_table())
            .table(lines::table("per step", if has_graph { &self.lines } else { &[] }, ROWS))
            .table(self.course());
        if !self.host_was_judged {
            document = document.paragraph(
                "The host's heap was not judged, because other threads were at work. In tests, pass `--test-threads=1`.",
            );
        }
        if self.grew_late {
            document = document
                .paragraph("Some of that came late. If it can come again, check with more steps.");
        }
        let Some(worst) = self.causes.first() else { return document };
        let bound = match worst.kind {
            LeakKind::Collection | LeakKind::HostHeap => {
                format!(" If it has a bound beyond these {} steps, check with more.", self.steps)
            }
            _ => String::new(),
        };
        document.paragraph(format!("{}{bound}", worst.remedy()))
    }
}
