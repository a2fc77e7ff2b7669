//! A snapshot's evidence in plain words, with what helps in PyTorch's terms.

use super::{Recorded, RecordedDevice, RecordedFailure, StepGrowth, change};
use crate::report::lines::{MAX_ROWS, place};
use crate::report::message::{RECORD, with_advice};
use crate::report::{Document, Message, Report, Table, Verdict};
use crate::units::{counted, format_size, grouped};
use crate::{Phase, Role, Site};

const NO_LIVE_TENSOR: &str = "`torch.cuda.empty_cache()`, which frees no live tensor.";

/// A trace does not show what a loop goes over.
const IN_A_LOOP: [&str; 3] = [
    "If the loop is over batches, run it under torch.no_grad(), and keep x.item() or x.cpu().",
    "If it is over layers, these are activations: use a smaller batch, or torch.utils.checkpoint.",
    "If it is over tokens, this is their cache: generate fewer at once. If it builds a model, all is well.",
];

impl RecordedFailure {
    fn cause(&self, verdict: Verdict) -> String {
        let room = self.reserved + self.free;
        let [held, cached, all, free] =
            [self.allocated, self.reserved - self.allocated, room, self.free].map(format_size);
        match verdict {
            Verdict::RequestExceedsCard if self.capacity.is_some() => {
                "That one tensor is larger than the whole card.".into()
            }
            Verdict::RequestExceedsCard => format!(
                "That one tensor is larger than all that the process could get, which was {all}. If the card has far more, other processes held it."
            ),
            Verdict::Limit => {
                format!("The card still had {free} free, so a memory fraction was used up.")
            }
            Verdict::Growth => "Tensors had piled up.".into(),
            Verdict::Fragmentation => match self.cache_owner() {
                Some((bytes, owner, _)) => format!(
                    "The cache had {cached}, but {} of it was for {owner}, and of no use to this request.",
                    format_size(bytes)
                ),
                None => format!(
                    "The cache was fragmented: it had {cached}, but in pieces that live tensors pinned."
                ),
            },
            Verdict::OtherProcesses => format!(
                "{} of the card was held outside PyTorch's allocator, by other processes or libraries.",
                format_size(self.capacity.unwrap_or(room) - room)
            ),
            _ => format!("Live tensors held {held} of the {all} that the process could get."),
        }
    }

    /// What most of the cache was set aside for, if anything, and what to do about that.
    fn cache_owner(&self) -> Option<(u64, &'static str, &'static str)> {
        let owners = [
            (
                self.cached_for_graphs,
                "CUDA graphs",
                "Capture fewer graphs, share one pool among them, or delete those that you are done with.",
            ),
            (
                self.cached_for_other_streams,
                "other streams",
                "Allocate large tensors on one stream, since each stream has a cache of its own.",
            ),
        ];
        owners.into_iter().find(|owner| owner.0 > (self.reserved - self.allocated) / 2)
    }

    fn request(&self) -> String {
        let by = if self.operation.is_empty() {
            String::new()
        } else {
            format!(" by `{}`", self.operation)
        };
        let at =
            self.site.as_ref().map(|site| format!(" at {}", place(Some(site)))).unwrap_or_default();
        let phase = match self.phase {
            Phase::Forward => "",
            Phase::Backward => ", during backward",
            Phase::Optimizer => ", during the optimizer's step",
        };
        format!("a request for {}{by}{at} failed{phase}", format_size(self.requested))
    }

    /// The figures that PyTorch's message had.
    fn message(&self) -> Message {
        Message {
            requested: Some(self.requested),
            capacity: Some(self.capacity.unwrap_or(self.reserved + self.free)),
            allocated: Some(self.allocated),
            reserved_unallocated: Some(self.reserved - self.allocated),
            free: Some(self.free),
            ..Message::default()
        }
    }
}

impl RecordedDevice {
    fn alive_bytes(&self) -> u64 {
        self.alive.roles.values().sum()
    }

    fn bytes_without_line(&self) -> u64 {
        self.alive.lines.iter().filter(|line| line.site.is_none()).map(|line| line.bytes).sum()
    }

    /// Growth that would fill as much again as the peak within ten thousand steps.
    fn serious_growth(&self) -> Option<&StepGrowth> {
        self.growth.as_ref().filter(|growth| growth.bytes_per_step >= self.peak_allocated / 10_000)
    }

    fn largest_line(&self) -> String {
        let mut sites = std::collections::BTreeMap::<&Site, u64>::new();
        for line in &self.alive.lines {
            line.site.iter().for_each(|site| *sites.entry(site).or_default() += line.bytes);
        }
        let largest = sites
            .into_iter()
            .max_by_key(|site| site.1)
            .filter(|site| site.1 >= self.alive_bytes() / 20);
        largest
            .map(|(site, bytes)| {
                format!(
                    " The line with the most was {}, with {}.",
                    place(Some(site)),
                    format_size(bytes)
                )
            })
            .unwrap_or_default()
    }

    fn fatal_failure(&self) -> Option<&RecordedFailure> {
        self.failure.as_ref().filter(|failure| !failure.recovered)
    }

    fn growth_sentence(&self) -> Option<String> {
        let growth = self.serious_growth()?;
        let (each, at) = (format_size(growth.bytes_per_step), place(growth.lines[0].site.as_ref()));
        let step = if self.loop_line.is_some() { "round of a loop" } else { "step" };
        Some(format!("Each {step} adds about {each}, above all from {at}."))
    }

    fn conclusion(&self) -> String {
        let (gpu, [peak, reserved]) =
            (self.device, [self.peak_allocated, self.peak_reserved].map(format_size));
        let peaks = format!("tensors peaked at {peak}, and reserved memory at {reserved}");
        match (self.fatal_failure(), self.growth_sentence()) {
            (Some(failure), growth) => {
                let blame = match failure.verdict {
                    Verdict::LiveTensors | Verdict::Growth => {
                        growth.map_or_else(|| self.largest_line(), |it| format!(" {it}"))
                    }
                    _ => String::new(),
                };
                format!(
                    "On GPU {gpu}, {}. {}{blame}",
                    failure.request(),
                    failure.cause(failure.verdict)
                )
            }
            (None, Some(growth)) => {
                format!("Tensors pile up on GPU {gpu}. {growth} Overall, {peaks}.")
            }
            _ if self.allocations == 0 => format!(
                "On GPU {gpu}, tensors held {peak} of {reserved} reserved.{}",
                self.largest_line()
            ),
            _ => {
                let failed = if self.ooms == 0 { " No request failed." } else { "" };
                format!("On GPU {gpu}, {peaks}.{failed}{}", self.largest_line())
            }
        }
    }

    /// Sizes are all that can tell tensors without a line apart.
    fn add_sizes(&self, document: Document) -> Document {
        if self.bytes_without_line() <= self.alive_bytes() / 4 {
            return document;
        }
        let describe =
            |&(size, count): &(u64, u64)| format!("{} of {}", grouped(count), format_size(size));
        let sizes = Vec::from_iter(self.sizes_without_line.iter().take(4).map(describe));
        document.paragraph(format!(
            "Of the tensors without a line, these sizes hold the most: {}.",
            sizes.join(", ")
        ))
    }

    fn add_steps(&self, document: Document) -> Document {
        let steps = match &self.loop_line {
            Some(line) => format!(
                "{} of the loop through {}",
                counted(self.steps, "round"),
                place(Some(line))
            ),
            None => counted(self.steps, "step"),
        };
        match &self.growth {
            Some(growth) => document
                .paragraph(format!("Over {steps}, memory grew by about {} in each:", format_size(growth.bytes_per_step)))
                .table(change::table("gained", &growth.lines)),
            None if self.allocations == 0 => document,
            None if self.steps >= 3 => document.paragraph(format!("Nothing piles up over the trace's {steps}.")),
            None => document.paragraph("Fewer than three steps can be told in the trace, so it cannot show whether memory grows."),
        }
    }

    fn add_layout(&self, document: Document, is_drawn: bool) -> Document {
        let is_to_blame = self.fatal_failure().iter().any(|it| {
            it.verdict == Verdict::Fragmentation || it.also.contains(&Verdict::Fragmentation)
        });
        if self.layout.segments == 0 || !(is_drawn || is_to_blame || self.layout.is_fragmented()) {
            return document;
        }
        let when = if self.fatal_failure().is_some() { "At the failure" } else { "At the end" };
        let document = document.paragraph(format!("{when}, {}", self.layout.figures()));
        if is_drawn { self.layout.draw(document) } else { document }.table(self.layout.worst_pins())
    }

    /// What would shrink the largest parts of what was alive.
    fn helps(&self) -> Vec<&'static str> {
        let of = |role| self.alive.bytes_of(role);
        let cached = self.peak_reserved.saturating_sub(self.peak_allocated);
        let mut helps = vec![
            (
                of(Role::Activation),
                "Activations: a smaller batch, torch.utils.checkpoint or torch.autocast. To evaluate, torch.no_grad().",
            ),
            (
                of(Role::Gradient),
                "Backward: a smaller batch if its tensors follow the batch, or freeze layers if they are the weights'.",
            ),
            (
                of(Role::OptimizerState),
                "Optimizer state: an optimizer with less of it, such as SGD or an 8-bit Adam, or freeze layers.",
            ),
            (
                of(Role::Parameter),
                "Parameters: bfloat16 or quantized weights, and no second copy of the model.",
            ),
            (
                self.optimizer_temporaries,
                "The optimizer's temporaries: fused=True, or foreach=False.",
            ),
            (
                of(Role::Other) - self.optimizer_temporaries,
                "Other tensors: del each one after its last use, or work on it in chunks.",
            ),
            (
                if self.failure.is_none() { cached } else { 0 },
                "The cache: oomph replay --search measures what allocator settings would save.",
            ),
        ];
        if self.bytes_without_line() > of(Role::Other) / 2 {
            helps.remove(5);
        }
        helps.retain(|help| help.0 >= (self.alive_bytes() / 6).max(1));
        helps.sort_by_key(|help| std::cmp::Reverse(help.0));
        helps.into_iter().map(|help| help.1).collect()
    }

    fn add_advice(&self, document: Document) -> Document {
        let (failure, grows) = (self.fatal_failure(), self.serious_growth().is_some());
        let verdict = match failure.map(|failure| failure.verdict) {
            None | Some(Verdict::LiveTensors) if grows => Some(Verdict::Growth),
            verdict => verdict,
        };
        let advise = |document, verdict| Message::default().add_advice(document, verdict);
        let document = match (verdict, self.helps(), failure.and_then(RecordedFailure::cache_owner))
        {
            (None | Some(Verdict::LiveTensors), helps, _) if !helps.is_empty() => {
                with_advice(document, &helps, NO_LIVE_TENSOR)
            }
            (Some(Verdict::Growth), ..) if self.loop_line.is_some() => {
                with_advice(document, &IN_A_LOOP, NO_LIVE_TENSOR)
            }
            (Some(Verdict::Fragmentation), _, Some((.., help))) => with_advice(
                document,
                &[help],
                "`torch.cuda.empty_cache()`, which PyTorch has tried.",
            ),
            (Some(verdict @ Verdict::Fragmentation), ..) => advise(document, verdict).paragraph(
                "`oomph replay --search` tries the allocator's settings on this very run.",
            ),
            (Some(verdict), ..) => advise(document, verdict),
            (None, ..) => document,
        };
        let lacks = match self.bytes_without_line() {
            _ if self.allocations == 0 && self.trace_problem.is_none() => {
                "No allocation was recorded, so this is only one moment.".into()
            }
            bytes if bytes > self.alive_bytes() / 4 => format!(
                "{} has no line, since it was made before the recording or without stacks.",
                format_size(bytes)
            ),
            _ => return document,
        };
        document
            .paragraph(format!("{lacks} To see more, record from before the model is made:"))
            .verbatim(RECORD)
    }

    fn document(&self, is_page: bool) -> Document {
        let mut document = Document::new(self.conclusion());
        if let Some(problem) = &self.trace_problem {
            document = document.paragraph(format!("The trace is left out, because {problem}."));
        }
        let mut notes = Vec::new();
        match &self.failure {
            Some(failure) if failure.recovered => notes.push(format!(
                "Earlier, {}, and the program went on. {}",
                failure.request(),
                failure.cause(failure.verdict)
            )),
            Some(failure) => {
                if let Some((svg, text)) = failure.message().picture() {
                    document = document.picture(svg, text);
                }
                notes.extend(failure.also.iter().map(|&also| failure.cause(also)));
            }
            None => {}
        }
        notes.extend(
            (self.ooms > 1)
                .then(|| format!("That was the last of {} failures.", grouped(self.ooms))),
        );
        if !notes.is_empty() {
            document = document.paragraph(notes.join(" "));
        }
        if self.allocations > 0 {
            document = self.timeline.draw(document);
        }
        let moment = match (self.fatal_failure(), self.allocations) {
            (Some(_), _) => "at the failure",
            (None, 0) => "at the end",
            (None, _) => "at the peak",
        };
        let document =
            document.paragraph(format!("Alive {moment}, with roles as the stacks suggest them:"));
        let document = self.alive.add_to(document, if is_page { 4 * MAX_ROWS } else { MAX_ROWS });
        self.add_advice(self.add_layout(self.add_steps(self.add_sizes(document)), is_page))
    }
}

impl Recorded {
    fn others(&self) -> impl Iterator<Item = &RecordedDevice> {
        self.devices.iter().filter(|device| device.device != self.main_device)
    }

    /// Every device in full, with its timeline and its segments.
    pub fn page(&self) -> Document {
        self.others()
            .fold(self.main().document(true), |page, other| page.followed_by(other.document(true)))
    }
}

impl Report for Recorded {
    fn document(&self) -> Document {
        let mut table = Table::new(&[
            ">also on GPU",
            ">peak allocated",
            ">peak reserved",
            ">growth per step",
            ">failures",
        ]);
        for other in self.others() {
            let growth =
                other.growth.as_ref().map(|it| format_size(it.bytes_per_step)).unwrap_or_default();
            let [allocated, reserved] =
                [other.peak_allocated, other.peak_reserved].map(format_size);
            table.row([other.device.to_string(), allocated, reserved, growth, grouped(other.ooms)]);
        }
        let document = self.main().document(false).table(table);
        match self.devices.len() {
            1 => document,
            _ => {
                document.paragraph("`--gpu N` explains another GPU, and `--html FILE` all of them.")
            }
        }
    }
}
