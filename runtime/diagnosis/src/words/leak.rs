//! The answer of `:leak_check` in words.

use oomph_memory::Site;
use oomph_memory::units::{counted, format_size};

use crate::analysis::language::Language;
use crate::analysis::leak::{LeakCause, LeakReport, WarmUp, WarmUpKind};
use crate::analysis::leak_kind::LeakKind;
use crate::analysis::patterns::joins;
use crate::analysis::program::{Store, fix};
use crate::analysis::remedy::Remedy;
use crate::render::document::{Document, Table};
use crate::render::text::shortened;
use crate::words::holder::{Holder, cut_the_graph};
use crate::words::lines::{self, MAX_CODE_CHARS, place};
use crate::words::remedies::advice;
use crate::words::report::Report;

/// The rows of each table, of which up to three share the screen.
const ROWS: usize = 4;
const MAX_HOLDER_CHARS: usize = 40;
/// Every tensor takes a little heap. Beside a leak on the device, the host is worth a word only
/// above one part in so many of that leak.
const PARTS_FOR_A_HOST_LEAK: u64 = 100;
/// A peak that rises this many times as fast as what is kept shows a second copy of it.
const PACE_OF_A_COPY: f64 = 1.5;
const AGAINST_A_LOG: &str = "To leave none, keep plain numbers, with `.item()`. Until then, `--deny` and `assert_no_leak` count it as a leak.";

impl LeakKind {
    /// The kind as a cell of a table.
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
    /// Such as `4.00 MiB of gradients`.
    fn phrase(&self) -> String {
        let purpose = match self.kind {
            WarmUpKind::OptimizerState => "optimizer state",
            WarmUpKind::Workspace => "cuBLAS's workspace",
            WarmUpKind::Gradients => "gradients",
            WarmUpKind::BoundedBuffer => "a bounded buffer that has filled",
            WarmUpKind::Results => "results that do not pile up",
            WarmUpKind::Cache => "cache",
        };
        format!("{} of {purpose}", format_size(self.bytes))
    }
}

impl LeakCause {
    fn is_only_on_host(&self) -> bool {
        self.bytes_per_step == 0
    }

    /// Whether its tensors on a device get larger, and not more.
    fn swells(&self) -> bool {
        self.kind == LeakKind::Collection && self.tensors_per_step == 0 && !self.is_only_on_host()
    }

    /// Says who keeps the memory, and how.
    fn sentence(&self) -> String {
        let holder = match &self.holder {
            Some(name) => format!("`{name}`"),
            None => "Something".into(),
        };
        let line = place(self.site.as_ref());
        let largest = self.largest.as_deref().unwrap_or("tensors");
        // PyTorch's own record has no shapes, and none at all of the host.
        let example = if self.largest.is_some() { largest } else { "those" };
        let pinned = self.largest.as_deref().unwrap_or("tensor");
        let on_host = if self.is_only_on_host() { " on the host" } else { "" };
        match self.kind {
            // Nothing records the lines of a Python program's tensors on the host.
            LeakKind::Graph if self.site.is_none() => {
                format!("{holder} keeps each step's graph alive.")
            }
            LeakKind::Collection if self.site.is_none() && self.largest.is_none() => {
                format!("{holder} keeps more and more in tensors{on_host}.")
            }
            LeakKind::Graph if self.is_one_tensor => format!(
                "{holder} keeps a graph alive, to which each step adds {}, up to {line}.",
                counted(self.operations_per_step, "operation")
            ),
            LeakKind::Graph => {
                format!("{holder} keeps each step's graph alive, through a result of {line}.")
            }
            LeakKind::Collection if self.swells() && self.largest.is_none() => {
                format!("{holder} keeps tensors that each step makes larger, from {line}.")
            }
            LeakKind::Collection if self.swells() && self.held_tensors <= 1 => format!(
                "{holder} keeps a tensor that each step makes larger, by now {largest} from {line}."
            ),
            LeakKind::Collection if self.swells() => format!(
                "{holder} keeps {} that each step makes larger, such as {example} from {line}.",
                counted(self.held_tensors, "tensor")
            ),
            LeakKind::Collection => format!(
                "{holder} keeps a growing collection of tensors{on_host}, such as {example} from {line}."
            ),
            LeakKind::View => format!(
                "{holder} keeps small views, each of which pins a whole {pinned} from {line}."
            ),
            LeakKind::Unreachable => {
                format!("No variable reaches it: it is {largest} from {line}.")
            }
            LeakKind::HostHeap if self.holder.is_some() => {
                format!("{holder} keeps it as ordinary heap memory, not tensors.")
            }
            LeakKind::HostHeap => "It is ordinary heap memory, not tensors.".into(),
        }
    }

    fn remedy(&self, language: Language) -> &'static str {
        let is_python = language == Language::Python;
        match self.kind {
            LeakKind::Graph if self.is_retained && self.is_one_tensor => {
                "Carry over only the values, as in `x = x.detach()`. Then backward has no need to retain its graph."
            }
            LeakKind::Graph if self.is_retained => {
                "Backward is told to retain the graph. Call plain `backward()` in the last pass, and keep `.item()` of the result, or `.detach()` if you need the tensor."
            }
            LeakKind::Graph => cut_the_graph(language),
            LeakKind::Collection if self.is_only_on_host() => {
                "Keep fewer of them, or write them to a file."
            }
            LeakKind::Collection => {
                "Reduce each to the numbers that you need, move it away with `.cpu()`, or keep only the last few."
            }
            LeakKind::View if is_python => {
                "Keep `.clone()` of the view, or `.item()` of a single number."
            }
            LeakKind::Unreachable if is_python => {
                "Look for a cache in a library or in an extension that is written in C++."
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
    /// Finds the line that fills each holder, among the statements of a Python program.
    #[doc(hidden)]
    pub fn note_stores(&mut self, stores: &[Store]) {
        for cause in &mut self.causes {
            cause.kept_at = fix::store_of(cause, stores).map(line_of);
            if cause.site.is_none() {
                cause.site.clone_from(&cause.kept_at);
            }
        }
    }

    fn conclusion(&self) -> String {
        if self.leaking {
            let cause = self.causes.first().map(LeakCause::sentence).unwrap_or_default();
            let mut text = format!("This step leaks {}. {cause}", self.leaked_amount());
            if self.harmless {
                return format!("The only leak is harmless. {text}");
            }
            if self.has_second_copy() {
                text += &format!(
                    " The new copy is built while the old one lives, so the peak rises by {} a step.",
                    format_size(self.peak_bytes_per_step)
                );
            }
            return text;
        }
        let seen = format!("The check saw {}.", counted(self.steps as u64, "step"));
        if self.warm_up.is_empty() {
            return format!("No leak: memory does not keep growing. {seen}");
        }
        let added: Vec<String> = self.warm_up.iter().map(WarmUp::phrase).collect();
        format!("No leak: memory stops growing. {seen} The first steps added {}.", added.join(", "))
    }

    fn has_second_copy(&self) -> bool {
        let is_joined = |cause: &LeakCause| cause.swells() && cause.operation.is_some_and(joins);
        self.causes.first().is_some_and(is_joined)
            && self.peak_bytes_per_step as f64 >= PACE_OF_A_COPY * self.device_bytes_per_step as f64
    }

    /// A sentence for each device that leaks beside the one of the figures.
    fn further_devices(&self) -> Vec<String> {
        let mut causes: Vec<&LeakCause> = self.causes.iter().collect();
        causes.dedup_by_key(|cause| &cause.other_device);
        let describe = |cause: &LeakCause| {
            let device =
                cause.other_device.as_ref().filter(|_| cause.other_device != self.other_device)?;
            let amount = format_size(cause.bytes_per_step);
            Some(format!("It also leaks {amount} a step on {device}. {}", cause.sentence()))
        };
        causes.into_iter().filter_map(describe).collect()
    }

    fn leaked_amount(&self) -> String {
        let host = format_size(self.host_bytes_per_step);
        let steps_left = match self.steps_until_full {
            Some(steps) if self.device_bytes_per_step > 0 => counted(steps, "more step"),
            _ => return format!("{host} of host memory each time"),
        };
        let mut amount = format_size(self.device_bytes_per_step);
        if let Some(device) = &self.other_device {
            amount += &format!(" on {device}");
        }
        let host_matters =
            self.host_bytes_per_step > self.device_bytes_per_step / PARTS_FOR_A_HOST_LEAK;
        if host_matters && !self.harmless {
            amount += &format!(" and {host} on the host");
        }
        let when = match self.period {
            Some(period) => format!("once in every {period} steps, on average {amount} a step"),
            None => format!("{amount} each time"),
        };
        if self.harmless {
            format!("{when}, and the device has room for about {steps_left}")
        } else {
            format!("{when}, which fills the device in about {steps_left}")
        }
    }

    fn causes_table(&self) -> Table {
        let mut table =
            Table::new(&["holder", "keeps", ">per step", ">on the host", "line", "code"]);
        for cause in self.causes.iter().take(ROWS) {
            let site = cause.kept_at.as_ref().or(cause.site.as_ref());
            table.row([
                shortened(cause.holder.as_deref().unwrap_or("unknown"), MAX_HOLDER_CHARS),
                cause.kind.noun().into(),
                format_size(cause.bytes_per_step),
                format_size(cause.host_bytes_per_step),
                site.map(Site::to_string).unwrap_or_default(),
                shortened(site.and_then(Site::code).unwrap_or_default(), MAX_CODE_CHARS),
            ]);
        }
        table
    }

    /// The memory before the check, after its first step and after its last.
    fn course_table(&self) -> Table {
        let shown_steps = [0, 1, self.steps];
        let host = shown_steps.map(|step| self.host_by_step[step]);
        let has_host_tensors = self.host_by_step.iter().any(|host| host.tensor_bytes > 0);
        let is_about_host = self.host_bytes_per_step > self.device_bytes_per_step;

        let last_title = format!(">after {} steps", self.steps);
        let mut table = Table::new(&["", ">before", ">after 1 step", &last_title]);
        let allocated = shown_steps.map(|step| Some(self.allocated_by_step[step]));
        let device = self.other_device.as_deref().unwrap_or("the device");
        if self.room > 0 {
            add_course(&mut table, &format!("allocated on {device}"), allocated);
        }
        if has_host_tensors {
            add_course(&mut table, "tensors on the host", host.map(|host| Some(host.tensor_bytes)));
        }
        add_course(&mut table, "host heap in use", host.map(|host| host.heap_bytes));
        if is_about_host {
            add_course(&mut table, "host resident size", host.map(|host| host.resident_bytes));
        }
        table
    }

    /// Says that the check's own leak is still there, and how to free it.
    fn still_held(&self) -> String {
        let mut holders: Vec<Holder> = self.holders.iter().cloned().map(Holder::new).collect();
        holders.iter_mut().for_each(|holder| holder.note_filled_by_steps(&self.mutable));
        // A part's path starts with its variable.
        let path = self.causes.first().and_then(|cause| cause.holder.as_deref());
        let variable = path.and_then(|path| path.split(['.', '[']).next());
        let holder = holders.iter().find(|holder| Some(&*holder.variable) == variable);
        let how = match holder.filter(|_| self.other_device.is_none()) {
            Some(holder) => holder.how_to_free(&holders),
            None => "Empty or drop what keeps it before you go on.".into(),
        };
        let leaked = format_size(self.leaked_bytes());
        format!("The {leaked} that this check has leaked is still held. {how}")
    }

    fn advice_against(&self, cause: &LeakCause) -> String {
        if self.harmless {
            return AGAINST_A_LOG.to_owned();
        }
        let mut advice = if self.has_second_copy() && cause.held_tensors > 1 {
            advice(Remedy::ReplacePartByPart, self.language).to_owned()
        } else {
            cause.remedy(self.language).to_owned()
        };
        // A buffer that is still filling looks just like these two kinds of leak.
        if matches!(cause.kind, LeakKind::Collection | LeakKind::HostHeap) {
            advice +=
                &format!(" If it has a bound beyond these {} steps, check with more.", self.steps);
        }
        advice
    }
}

/// The line of a store, with its text where that is known.
fn line_of(store: &Store) -> Site {
    let mut site = store.site.clone();
    if let (Site::Frame { code, .. }, Some(tensor)) = (&mut site, &store.tensor) {
        *code = Some(format!("{}{}{}", tensor.before, tensor.value, tensor.after).into());
    }
    site
}

/// Adds a row of sizes, unless the system did not tell one of them.
fn add_course(table: &mut Table, name: &str, bytes: [Option<u64>; 3]) {
    if let [Some(before), Some(after_first), Some(after_last)] = bytes {
        table.row([
            name.into(),
            format_size(before),
            format_size(after_first),
            format_size(after_last),
        ]);
    }
}

impl Report for LeakReport {
    fn document(&self) -> Document {
        let worst = self.causes.first();
        let mut document = Document::new(self.conclusion()).table(self.causes_table());
        // A graph holds the tensors of many lines.
        // Any other cause has its one line in the table above.
        if worst.is_none_or(|cause| cause.kind == LeakKind::Graph) {
            document = document.table(lines::table("per step", &self.lines, ROWS));
        }
        document = document.table(self.course_table());

        for sentence in self.further_devices() {
            document = document.paragraph(sentence);
        }
        // In Python it is the record of allocations that shares the heap, and so in most checks.
        if !self.host_was_judged && self.language == Language::Rust {
            document = document.paragraph(
                "The host's heap was not judged, because other threads were at work. In tests, pass `--test-threads=1`.",
            );
        }
        if self.grew_late {
            document = document
                .paragraph("Some of that came late. If it can come again, check with more steps.");
        }
        if let Some(cause) = worst {
            document = document.paragraph(self.advice_against(cause));
        }
        if self.has_left_much() {
            document = document.paragraph(self.still_held());
        }
        document
    }
}
