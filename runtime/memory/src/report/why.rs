//! A failed request in words: briefly as an error, and with all its evidence as `:why`.

use super::lines::{self, request_phrase};
use super::{
    Document, Finding, FindingKind, Growth, OutOfMemory, Report, Table, Verdict, holder, segments,
};
use crate::units::{counted, format_size, grouped};
use crate::{Refusal, Role};

const ROWS: usize = 5;

impl OutOfMemory {
    fn figures_sentence(&self) -> String {
        let Refusal { tried, driver, allowed, allocated, .. } = self.figures;
        let memory = if self.device.starts_with("cpu") { "CPU" } else { "CUDA" };
        let allowed = allowed.map(|allowed| format!("{} allowed; ", format_size(allowed)));
        format!(
            "{memory} out of memory. Tried to allocate {}. Device {} has a total capacity of {} of which {} is free. \
             {}Of the allocated memory {} is allocated by oomph, and {} is reserved by oomph but unallocated.",
            tried.map_or("more than 1EB memory".to_owned(), format_size),
            self.device,
            format_size(driver.capacity),
            format_size(driver.free),
            allowed.unwrap_or_default(),
            format_size(allocated),
            format_size(self.figures.cached()),
        )
    }

    /// The variable that held the most, if that was a large share, and what to do about it.
    fn main_holder(&self) -> Option<(&str, u64, Option<String>)> {
        let kept = self
            .holders
            .first()
            .map(|it| (&*it.variable, it.weight, (!it.is_needed).then(|| it.remedy())));
        let dropped = self.dropped.first().map(|it| (&*it.variable, it.bytes, None));
        let largest = kept.into_iter().chain(dropped).max_by_key(|holder| holder.1);
        largest.filter(|holder| holder.1 >= self.figures.allocated / 3)
    }

    /// The cause, and who is most to blame.
    pub(super) fn conclusion(&self) -> String {
        let figures = &self.figures;
        let [requested, allocated, room] =
            [self.requested, figures.allocated, figures.room()].map(format_size);
        let cause = match (self.verdict, &self.growth) {
            (Verdict::RequestExceedsCard, _) => format!(
                "The cause is one oversized request: {} needs {requested}, and even an empty card has {room}.",
                self.origin.tensor()
            ),
            (Verdict::Limit, _) => format!(
                "The cause is `per_process_memory_fraction`: the card has room, but only {} is allowed.",
                format_size(figures.allowed.unwrap_or(0))
            ),
            (Verdict::Growth, Some(Growth { bytes, steps, .. })) => format!(
                "The cause is growth over steps: {} left {} behind, {} each.",
                counted(*steps, "earlier step"),
                format_size(*bytes),
                format_size(bytes / steps)
            ),
            (Verdict::Fragmentation, _) => format!(
                "The cause is fragmentation: {} is cached, but live tensors cut it into pieces, and none holds {requested}.",
                format_size(figures.cached())
            ),
            (Verdict::OtherProcesses, _) => format!(
                "The cause is memory outside the allocator: other processes and libraries hold {}.",
                format_size(figures.outside())
            ),
            _ => format!(
                "The cause is live tensors: they hold {allocated} of {room}, and {requested} more does not fit."
            ),
        };
        let is_about_tensors =
            !matches!(self.verdict, Verdict::RequestExceedsCard | Verdict::Fragmentation)
                && figures.allocated >= figures.outside();
        let blame = match (self.findings.first(), self.main_holder(), self.alive.largest_part()) {
            (Some(finding), ..) if self.finding_leads(finding) => finding.explanation.clone(),
            (_, Some((variable, bytes, _)), _) if is_about_tensors => {
                format!("`{variable}` held {}.", format_size(bytes))
            }
            (.., Some(part)) if is_about_tensors => format!("The largest part is {part}."),
            _ => return cause,
        };
        format!("{cause} {blame}")
    }

    fn finding_leads(&self, finding: &Finding) -> bool {
        let needed: u64 = Role::NEEDED.map(|role| self.alive.bytes_of(role)).iter().sum();
        let held = self.main_holder().map_or(0, |holder| holder.1).saturating_sub(needed);
        matches!(self.verdict, Verdict::RequestExceedsCard | Verdict::LiveTensors)
            && (finding.kind == FindingKind::OptimizerTemporaries
                || finding.bytes >= held.max(self.figures.allocated / 6))
    }

    fn remedy(&self) -> String {
        if let Some(finding) = self.findings.first().filter(|first| self.finding_leads(first)) {
            return finding.fix.clone();
        }
        let held = self.main_holder().and_then(|holder| holder.2);
        match self.verdict {
            Verdict::RequestExceedsCard => format!(
                "Check that shape, above all its dimension of {}. If it is meant, work in chunks. `:fit` finds the largest size that runs.",
                grouped(self.origin.shape.iter().copied().max().unwrap_or(0) as u64)
            ),
            Verdict::Limit => "Raise the fraction with `:allocator`.".into(),
            Verdict::Growth => format!(
                "{}`:leak_check {{ one step }}` says what keeps it, and how.",
                held.map(|remedy| remedy + " ").unwrap_or_default()
            ),
            Verdict::Fragmentation => "`:allocator expandable_segments:True` lets segments grow and shrink by pages. Set it before the tensors are made.".into(),
            Verdict::OtherProcesses => "`nvidia-smi` or `top` lists the processes. End one, or choose another device.".into(),
            _ => held.unwrap_or(
                "With the step in a `fn job(n: usize)`, `:advise job(32)` measures each remedy, and `:fit job` finds the largest `n`.".into(),
            ),
        }
    }

    fn cache_sentence(&self) -> &'static str {
        match self.verdict {
            _ if self.empty_cache_helps => "Emptying the cache would make room.",
            Verdict::Fragmentation => {
                "Emptying the cache cannot help now, since live tensors pin these segments. It would have, just before they were made."
            }
            _ => "Emptying the cache cannot help: the allocator did that before it gave up.",
        }
    }

    fn with_request(&self, document: Document) -> Document {
        let document = document.paragraph(format!("{}.", request_phrase(&self.origin)));
        let code = self.origin.site.as_ref().and_then(|site| site.code());
        code.iter().fold(document, |document, code| document.verbatim(format!("    {code}")))
    }

    fn holders_table(&self) -> Table {
        let least = self.figures.allocated / 100;
        let large = self.holders.iter().filter(|holder| holder.weight >= least);
        let mut table = holder::table(&Vec::from_iter(large.take(ROWS)), false);
        for dropped in self.dropped.iter().filter(|dropped| dropped.bytes >= least).take(ROWS) {
            let (bytes, fate) = (format_size(dropped.bytes), "dropped by the failure".into());
            table.row([dropped.variable.clone(), bytes.clone(), bytes, fate]);
        }
        table
    }
}

impl Report for OutOfMemory {
    fn document(&self) -> Document {
        self.with_request(Document::new(self.figures_sentence()).paragraph(self.conclusion()))
            .table(lines::table("alive", &self.alive.lines, ROWS))
            .paragraph(self.remedy())
    }
}

/// The answer of `:why`: the last failure with all its evidence.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Why {
    /// `None` if no request has failed.
    pub failure: Option<OutOfMemory>,
}

impl Why {
    /// Explains a failure, or says that there was none.
    pub fn new(failure: Option<OutOfMemory>) -> Self {
        Self { failure }
    }

    /// The main cause.
    pub fn verdict(&self) -> Option<Verdict> {
        self.failure.as_ref().map(|failure| failure.verdict)
    }
}

impl serde::Serialize for Why {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.failure {
            Some(failure) => failure.serialize(serializer),
            None => serde_json::json!({"verdict": null}).serialize(serializer),
        }
    }
}

impl Report for Why {
    fn document(&self) -> Document {
        let Some(failure) = &self.failure else {
            return Document::new("No allocation has failed.")
                .paragraph("`:peak` shows what came closest, and `:who` what is held now.");
        };
        let figures = &failure.figures;
        let [allocated, cached, outside, free] =
            [figures.allocated, figures.cached(), figures.outside(), figures.driver.free]
                .map(format_size);
        let document = failure.with_request(Document::new(failure.conclusion())).paragraph(format!(
            "At that moment {} had {allocated} allocated, {cached} cached, {outside} outside the allocator and {free} free. {}",
            failure.device,
            failure.cache_sentence()
        ));
        let document = match (failure.verdict, &failure.growth) {
            (Verdict::RequestExceedsCard, _) => document,
            (Verdict::Fragmentation, _) => {
                document.table(segments::table(&failure.pinned_segments))
            }
            (Verdict::Growth, Some(growth)) => document
                .table(failure.holders_table())
                .table(lines::table("left behind", &growth.lines, ROWS)),
            _ => failure.alive.add_to(document.table(failure.holders_table()), ROWS),
        };
        let others = failure.findings.iter().filter(|finding| !failure.finding_leads(finding));
        let document = document.paragraph(failure.remedy());
        others.take(1).fold(document, |document, finding| document.paragraph(finding.text()))
    }
}
