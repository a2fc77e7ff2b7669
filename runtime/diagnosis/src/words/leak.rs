//! The answer of `:leak_check` in words.

use oomph_memory::Site;
use oomph_memory::units::{counted, format_size};

use crate::analysis::leak::{LeakCause, LeakReport, WarmUp, WarmUpKind};
use crate::analysis::leak_kind::LeakKind;
use crate::render::document::{Document, Table};
use crate::render::text::shortened;
use crate::words::lines;
use crate::words::lines::place;
use crate::words::report::Report;

const ROWS: usize = 4;

impl LeakKind {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Graph => "a graph",
            Self::Collection => "tensors",
            Self::View => "views",
            Self::Unreachable => "unreachable",
            Self::HostHeap => "host heap",
        }
    }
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
