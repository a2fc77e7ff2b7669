//! A snapshot's evidence in plain words, with what helps in PyTorch's terms.

use super::{Recorded, RecordedDevice, RecordedFailure, StepGrowth, change};
use crate::report::lines::{MAX_ROWS, place};
use crate::report::message::{RECORD, with_advice};
use crate::report::{Document, Message, Report, Table, Verdict};
use crate::units::{counted, format_size, grouped};
use crate::{Phase, Role, Site};

const NO_LIVE_TENSOR: &str = "`torch.cuda.empty_cache()`, which frees no live tensor.";

impl RecordedFailure {
    fn cause(&self, verdict: Verdict, growth: Option<&StepGrowth>) -> String {
        let room = self.reserved + self.free;
        let [held, cached, all, free] =
            [self.allocated, self.reserved - self.allocated, room, self.free].map(format_size);
        match (verdict, growth) {
            (Verdict::RequestExceedsCard, _) if self.capacity.is_some() => {
                "That one tensor is larger than the whole card.".into()
            }
            (Verdict::RequestExceedsCard, _) => format!(
                "That one tensor is larger than all that the process could get, which was {all}. If the card has far more, other processes held it."
            ),
            (Verdict::Limit, _) => {
                format!("The card still had {free} free, so a memory fraction was used up.")
            }
            (Verdict::Growth, Some(growth)) => format!(
                "Earlier steps had left {} behind. {}",
                format_size(growth.bytes),
                growth.sentence()
            ),
            (Verdict::Fragmentation, _) => format!(
                "The cache was fragmented: it had {cached}, but in pieces that live tensors pinned."
            ),
            (Verdict::OtherProcesses, _) => format!(
                "{} of the card was held outside PyTorch's allocator, by other processes or libraries.",
                format_size(self.capacity.unwrap_or(room) - room)
            ),
            _ => format!("Live tensors held {held} of the {all} that the process could get."),
        }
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

impl StepGrowth {
    fn sentence(&self) -> String {
        let at = place(self.lines[0].site.as_ref());
        format!("Each step adds about {}, above all from {at}.", format_size(self.bytes_per_step))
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

    fn conclusion(&self) -> String {
        let (gpu, [peak, reserved]) =
            (self.device, [self.peak_allocated, self.peak_reserved].map(format_size));
        match (&self.failure, self.serious_growth()) {
            (Some(failure), _) => {
                let line = if failure.verdict == Verdict::LiveTensors {
                    self.largest_line()
                } else {
                    String::new()
                };
                format!(
                    "On GPU {gpu}, {}. {}{line}",
                    failure.request(),
                    failure.cause(failure.verdict, self.growth.as_ref())
                )
            }
            (None, Some(growth)) => format!(
                "Memory grows on GPU {gpu}. {} Tensors peaked at {peak}, with {reserved} reserved.",
                growth.sentence()
            ),
            _ if self.allocations == 0 => format!(
                "On GPU {gpu}, tensors held {peak} of {reserved} reserved.{}",
                self.largest_line()
            ),
            _ => format!(
                "On GPU {gpu}, tensors peaked at {peak}, and reserved memory at {reserved}. No request failed.{}",
                self.largest_line()
            ),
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
        let is_to_blame = self.failure.iter().any(|it| {
            it.verdict == Verdict::Fragmentation || it.also.contains(&Verdict::Fragmentation)
        });
        if self.layout.segments == 0 || !(is_drawn || is_to_blame || self.layout.is_fragmented()) {
            return document;
        }
        let when = if self.failure.is_some() { "At the failure" } else { "At the end" };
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
        let verdict = self
            .failure
            .as_ref()
            .map(|it| it.verdict)
            .or(self.serious_growth().map(|_| Verdict::Growth));
        let document = match (verdict, self.helps()) {
            (None | Some(Verdict::LiveTensors), helps) if !helps.is_empty() => {
                with_advice(document, &helps, NO_LIVE_TENSOR)
            }
            (Some(verdict), _) => Message::default().add_advice(document, verdict),
            (None, _) => document,
        };
        let document = match verdict {
            Some(Verdict::Fragmentation) => document.paragraph(
                "`oomph replay --search` tries the allocator's settings on this very run.",
            ),
            _ => document,
        };
        let lacks = match self.bytes_without_line() {
            _ if self.allocations == 0 && self.trace_problem.is_none() => {
                "There is no trace, so this is only the moment at which it was saved.".into()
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
        if let Some(failure) = &self.failure {
            if let Some((svg, text)) = failure.message().picture() {
                document = document.picture(svg, text);
            }
            let mut notes = Vec::from_iter(
                failure.also.iter().map(|&also| failure.cause(also, self.growth.as_ref())),
            );
            notes.extend(
                (self.ooms > 1)
                    .then(|| format!("It is the last of {} failures.", grouped(self.ooms))),
            );
            let after = failure.allocations_after;
            notes.extend(
                (after > 0)
                    .then(|| format!("The program went on for {}.", counted(after, "allocation"))),
            );
            if !notes.is_empty() {
                document = document.paragraph(notes.join(" "));
            }
        }
        if self.allocations > 0 {
            document = self.timeline.draw(document);
        }
        let moment = match (&self.failure, self.allocations) {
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
