//! The answer of `oomph python` in words: the conclusion, the fix, the evidence and the limits.

use oomph_memory::units::{GIB, MIB, counted, format_size};

use crate::analysis::evidence::Language;
use crate::analysis::leak_kind::LeakKind;
use crate::analysis::program::Ending;
use crate::analysis::program::unseen::Unseen;
use crate::analysis::verdict::Verdict;
use crate::render::document::{Document, Section, Table};
use crate::words::findings::ExplainedFinding;
use crate::words::holder::{self, Holder, HostColumn};
use crate::words::program::ProgramReport;
use crate::words::program::cause::ProgramCause;
use crate::words::recorded::RecordedFailure;
use crate::words::remedies::add_remedies;
use crate::words::report::Report;

/// The rows of each table.
const ROWS: usize = 5;
const SHOWN_CAUSES: usize = 3;
const SHOWN_FINDINGS: usize = 2;
/// A variable below this share of the live bytes gets no row.
const SHARE_FOR_A_ROW: f64 = 0.01;
/// A finding, a variable or a pile that is yet to come is worth a sentence from this share on.
const NOTABLE_SHARE: f64 = 1.0 / 6.0;
/// Nobody changes code to save less than this share of the card.
const SHARE_WORTH_SAVING: f64 = 0.02;
/// A variable is named for its memory on the host from this size on.
const NOTABLE_HOST_BYTES: u64 = GIB;
/// Whoever watches a real run has seen its memory rise, and is told why from this much on.
const NOTABLE_REAL_GROWTH: u64 = 4 * MIB;

impl Report for ProgramReport {
    fn document(&self) -> Document {
        let mut document = Document::new(self.conclusion());
        document = self.add_fixes(document);
        if let Some(failure) = self.fatal_failure() {
            document = failure.add_picture(document);
        }
        if let Some(real) = &self.real {
            document = self.add_host(document, real);
        }
        if self.peak_allocated > 0 {
            if self.has_trace {
                document = self.timeline.draw(document);
            }
            document = document.in_section(Section::Notes, |notes| {
                self.add_alive(notes).table(self.devices_table())
            });
        }
        // A finding about most of the memory is the whole answer.
        let is_settled = self
            .leading_finding()
            .is_some_and(|finding| finding.bytes > self.alive.total_bytes() / 2);
        if self.fits == Some(false) && self.causes.is_empty() && !is_settled {
            document = add_remedies(document, &self.remedies, Language::Python);
        }
        document.in_section(Section::Notes, |notes| self.add_limits(notes))
    }
}

impl ProgramReport {
    pub(super) fn fatal_failure(&self) -> Option<&RecordedFailure> {
        self.failure.as_ref().filter(|failure| !failure.recovered)
    }

    pub(crate) fn conclusion(&self) -> String {
        if let Some(real) = self.real.as_ref().filter(|_| self.fatal_failure().is_none()) {
            return self.real_conclusion(real);
        }
        let card = &self.card;
        let overflow = self.rises.first().filter(|rise| rise.extent.overflows);
        let mut sentences = Vec::new();
        if self.ending == Ending::Failed {
            let was_cut = self.unseen.iter().any(|gap| matches!(gap, Unseen::RestOfPass { .. }));
            sentences.push(if was_cut {
                "The program failed with the error above, after oomph had cut a loop short.".into()
            } else {
                "The program failed with an error of its own, shown above.".into()
            });
        }
        if let Some(failure) = self.fatal_failure() {
            sentences.extend(self.failure_sentences(failure));
        } else if let Some(rise) = overflow {
            sentences.push(format!("It runs out of memory on {card} {}.", rise.when_full()));
            if self.causes.is_empty() {
                sentences.push(rise.sentence());
            }
        } else if self.ending == Ending::OutOfMemory {
            sentences.push(format!(
                "It runs out of memory on {card}, but not in a request to PyTorch's allocator."
            ));
        } else {
            sentences.push(match (self.ending, self.leaking) {
                (Ending::Failed, _) => format!("Until then, it fitted on {card}."),
                (_, true) => format!("It fits on {card}, but it leaks."),
                (Ending::Stopped, false) => format!("It fits on {card}, as far as it ran."),
                (_, false) => format!("It fits on {card}."),
            });
            if !self.leaking {
                sentences.push(self.peaks_sentence());
            }
        }
        sentences.extend(self.causes.first().map(ProgramCause::sentence));
        sentences.join(" ")
    }

    pub(super) fn peaks_sentence(&self) -> String {
        let on_card = match self.devices.len() {
            1 => String::new(),
            _ => format!(" on GPU {}", self.main_device),
        };
        format!(
            "Tensors peak at {}{on_card}, and reserved memory at {} of the {} available.",
            format_size(self.peak_allocated),
            format_size(self.peak_reserved),
            format_size(self.available)
        )
    }

    fn failure_sentences(&self, failure: &RecordedFailure) -> Vec<String> {
        let growing = self.rises.first().filter(|rise| rise.is_leak && rise.is_running);
        let growing = growing.filter(|_| failure.verdict == Verdict::Growth);
        let when = match (growing, self.steps) {
            (Some(rise), _) => format!(" {}", rise.when_it_failed()),
            (None, 0) => String::new(),
            (None, steps) => format!(" after {}", counted(steps, "step")),
        };
        let which = match self.devices.len() {
            1 => String::new(),
            _ => format!(" (GPU {})", self.main_device),
        };
        let runs = if self.simulated { "runs" } else { "ran" };
        let opening = format!("It {runs} out of memory on {}{which}{when}", self.card);
        if failure.verdict == Verdict::Growth && !self.causes.is_empty() {
            return vec![match growing {
                Some(_) => format!("{opening}."),
                None => format!("{opening}: {}.", failure.request_clause()),
            }];
        }
        let mut sentences = vec![
            format!("{opening}: {}.", failure.request_clause()),
            failure.cause(failure.verdict),
        ];
        sentences.extend(failure.also.iter().map(|&verdict| failure.cause(verdict)));
        if let Some(finding) = self.leading_finding() {
            sentences.push(finding.explanation.clone());
        } else if failure.verdict == Verdict::LiveTensors {
            // The user cannot drop a library's local, or a value that has no name.
            let is_users = |holder: &&Holder| {
                !holder.variable.contains("():") && !holder.variable.starts_with('<')
            };
            let spare = self.holders.iter().filter(is_users).find(|holder| !holder.is_needed);
            sentences.extend(match spare.filter(|holder| self.is_notable(holder.weight)) {
                Some(holder) => Some(holder.sentence("the most that could be let go")),
                None => {
                    self.alive.largest_part().map(|part| format!("The largest part is {part}."))
                }
            });
        }
        sentences
    }

    fn is_notable(&self, bytes: u64) -> bool {
        bytes as f64 >= NOTABLE_SHARE * self.alive.total_bytes() as f64
    }

    fn is_worth_saving(&self, bytes: u64) -> bool {
        self.is_notable(bytes) && bytes as f64 >= SHARE_WORTH_SAVING * self.available as f64
    }

    /// The finding that explains a failure, if one does.
    fn leading_finding(&self) -> Option<&ExplainedFinding> {
        let verdict = self.fatal_failure()?.verdict;
        let is_about_tensors =
            matches!(verdict, Verdict::LiveTensors | Verdict::RequestExceedsCard);
        self.findings.first().filter(|_| is_about_tensors)
    }

    pub(crate) fn add_fixes(&self, mut document: Document) -> Document {
        let leading = self.leading_finding();
        if let Some(finding) = leading {
            document = document.paragraph(&finding.fix);
        }
        for (position, cause) in self.causes.iter().take(SHOWN_CAUSES).enumerate() {
            if position > 0 {
                document = document.paragraph(cause.sentence());
            }
            document = cause.add_fix(document);
        }
        let first_leak =
            self.rises.first().filter(|rise| rise.is_leak && self.fatal_failure().is_none());
        let first_leak = first_leak.filter(|_| self.simulated || self.ending != Ending::Finished);
        if let Some(proviso) = first_leak.and_then(|rise| rise.proviso()) {
            document = document.paragraph(proviso);
        }
        for rise in self.rises.iter().filter(|rise| !rise.is_leak && !rise.extent.overflows) {
            if !self.simulated {
                if rise.bytes_so_far() >= NOTABLE_REAL_GROWTH {
                    document = document.paragraph(rise.reassurance_of_real_run());
                }
            } else if rise.extent.bounded_at.is_some() || self.is_notable(rise.bytes_to_come()) {
                document = document.paragraph(rise.reassurance());
            }
        }
        // The graphs that a leak keeps are all "unused" and "several passes" too.
        if self.causes.is_empty() {
            let others = self.findings.iter().skip(usize::from(leading.is_some()));
            for finding in
                others.filter(|finding| self.is_worth_saving(finding.bytes)).take(SHOWN_FINDINGS)
            {
                document = document.paragraph(finding.text());
            }
            let views = self.holders.iter().find(|holder| holder.kind == LeakKind::View);
            if let Some(holder) = views.filter(|holder| self.is_notable(holder.freed_if_dropped)) {
                document = document.paragraph(format!(
                    "`{}` holds {} through views of much larger tensors. Keep `.clone()` of a view instead.",
                    holder.variable,
                    format_size(holder.freed_if_dropped)
                ));
            }
        }
        if let Some(failure) = self.failure.as_ref().filter(|failure| failure.recovered) {
            document = document.paragraph(format!(
                "The program caught {} and went on. In the last, {}. {}",
                counted(self.failure_count(), "out-of-memory error"),
                failure.request_clause(),
                failure.cause(failure.verdict)
            ));
            if let Some(holder) = &self.holder_at_failure {
                document = document.paragraph(holder.sentence("the most at that moment"));
            }
        } else if self.failure.is_none() && self.failure_count() > 0 && self.fits != Some(false) {
            let errors = counted(self.failure_count(), "out-of-memory error");
            document =
                document.paragraph(format!("Earlier, the program caught {errors} and went on."));
        }
        document
    }

    fn failure_count(&self) -> u64 {
        match &self.real {
            Some(real) => real.failures,
            None => self.devices.iter().map(|device| device.ooms).sum(),
        }
    }

    fn add_alive(&self, document: Document) -> Document {
        let moment = match self.fatal_failure() {
            Some(_) => "failure",
            None if !self.has_trace => "last record",
            // The trace has only the last moments of a long, real run.
            None if !self.simulated && self.alive.total_bytes() < self.peak_allocated => {
                "peak of the last steps"
            }
            None => "peak",
        };
        let total = format_size(self.alive.total_bytes());
        let document = document.paragraph(format!("At the {moment}, {total} was alive:"));
        let document = self.alive.add_to(document, ROWS);

        let least_bytes = SHARE_FOR_A_ROW * self.alive.total_bytes() as f64;
        let large = self.holders.iter().filter(|holder| holder.bytes as f64 >= least_bytes);
        let shown: Vec<&Holder> = large.take(ROWS).collect();
        let document = document.table(holder::table(&shown, HostColumn::Hidden));
        match self.host_sentence() {
            Some(sentence) => document.paragraph(sentence),
            None => document,
        }
    }

    fn host_sentence(&self) -> Option<String> {
        // Among variables that share the memory, the one that alone keeps it is named.
        let holders = self.holders.iter().rev();
        let most =
            holders.max_by_key(|holder| (holder.host_bytes / GIB, holder.host_freed_if_dropped))?;
        let size = format_size(most.host_bytes);
        (most.host_bytes >= NOTABLE_HOST_BYTES)
            .then(|| format!("On the host, `{}` holds {size}.", most.variable))
    }

    fn devices_table(&self) -> Table {
        let mut table = Table::new(&[">GPU", ">peak allocated", ">peak reserved"]);
        if self.devices.len() > 1 {
            for device in &self.devices {
                table.row([
                    device.device.to_string(),
                    format_size(device.peak_allocated),
                    format_size(device.peak_reserved),
                ]);
            }
        }
        table
    }
}
