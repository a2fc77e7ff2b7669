//! What is said only of a real run: how it ended, the host's memory, and the words while it runs.

use oomph_memory::units::{MIB, counted, format_size};

use crate::analysis::program::outlook::Rise;
use crate::analysis::program::unseen::Unseen;
use crate::analysis::program::{Ending, RealRun};
use crate::render::document::{Document, Table};
use crate::words::holder::{self, Holder, HostColumn};
use crate::words::program::ProgramReport;
use crate::words::program::cause::ProgramCause;

const ROWS: usize = 5;
/// A variable with less than this on the host gets no row.
const LEAST_HOST_BYTES: u64 = MIB;
/// There is only one warning. So it waits until a growth has taken this much,
const BYTES_FOR_A_WARNING: u64 = 32 * MIB;
/// and has been seen for so many steps,
const STEPS_FOR_A_WARNING: u64 = 9;
/// unless the memory is full by this step.
const STEP_OF_AN_EARLY_FAILURE: u64 = 30;

const SIGNALS: [(i32, &str); 11] = [
    (1, "SIGHUP"),
    (2, "SIGINT"),
    (3, "SIGQUIT"),
    (4, "SIGILL"),
    (6, "SIGABRT"),
    (7, "SIGBUS"),
    (9, "SIGKILL"),
    (10, "SIGUSR1"),
    (11, "SIGSEGV"),
    (12, "SIGUSR2"),
    (15, "SIGTERM"),
];
const SIGKILL: i32 = 9;

impl ProgramReport {
    /// What to tell the user of a running program whose memory grows toward a failure.
    pub fn warning(&self) -> Option<Document> {
        let is_alarming = |rise: &&Rise| {
            let fails_early = rise.extent.overflows
                && rise.steps_until_full().is_some_and(|step| step <= STEP_OF_AN_EARLY_FAILURE);
            let is_proven = rise.steps_checked >= STEPS_FOR_A_WARNING || fails_early;
            rise.is_leak && is_proven && rise.bytes_so_far() >= BYTES_FOR_A_WARNING
        };
        let rise = self.rises.iter().find(is_alarming);
        let cause = match rise {
            Some(rise) => self.causes.iter().find(|cause| cause.is_of(rise)),
            None => self.causes.iter().find(|cause| cause.is_copying()),
        }?;
        let outlook = rise.filter(|rise| rise.extent.overflows).map(|rise| self.outlook(rise));
        let opening = outlook.unwrap_or_else(|| "Memory grows.".into());
        Some(cause.add_fix(Document::new(format!("{opening} {}", cause.sentence()))))
    }

    /// The cause of a failure with its holders, and nothing else.
    pub fn failure_in_short(&self) -> Option<Document> {
        self.fatal_failure()?;
        let shown: Vec<&Holder> =
            self.holders.iter().filter(|own| own.bytes > 0).take(ROWS).collect();
        let document = self.add_fixes(Document::new(self.conclusion()));
        Some(document.table(holder::table(&shown, HostColumn::Hidden)))
    }

    /// Tells a failure from those with another cause or another line.
    pub fn kind_of_failure(&self) -> Option<String> {
        self.failure.as_ref().map(|failure| format!("{:?} {:?}", failure.verdict, failure.site))
    }

    /// The conclusion, unless a card's failure has ended the run.
    pub(super) fn real_conclusion(&self, real: &RealRun) -> String {
        let mut sentences = vec![self.how_it_ended(real)];
        let overflow = self.rises.first().filter(|rise| rise.extent.overflows && rise.is_leak);
        let has_run_out = matches!(self.ending, Ending::OutOfMemory | Ending::OutOfHostMemory);
        sentences.extend(overflow.filter(|_| !has_run_out).map(|rise| self.outlook(rise)));
        match self.causes.first() {
            Some(cause) => sentences.push(ProgramCause::sentence(cause)),
            None if self.ending == Ending::OutOfHostMemory || real.signal == Some(SIGKILL) => {
                sentences.extend(self.host_holders().first().map(|holder| {
                    let size = format_size(holder.host_bytes);
                    format!(
                        "When oomph last looked, `{}` held the most RAM, {size}.",
                        holder.variable
                    )
                }));
            }
            None if has_run_out => {}
            None => {
                if !self.unseen.contains(&Unseen::Growth) {
                    sentences.push("No leak showed.".into());
                }
                sentences.extend(real.has_card.then(|| self.peaks_sentence()));
                sentences.push(format!("RAM peaked at {}.", format_size(real.host_peak)));
            }
        }
        sentences.join(" ")
    }

    fn how_it_ended(&self, real: &RealRun) -> String {
        let program = match real.rank {
            Some(rank) => format!("Rank {rank} on {}", real.host_name),
            None => "The program".into(),
        };
        match self.ending {
            Ending::Finished if self.leaking => format!("{program} ran to its end, but it leaks."),
            Ending::Finished | Ending::Stopped => format!("{program} ran to its end."),
            Ending::Failed => match (&self.error, real.exit_code) {
                (Some(error), _) => {
                    let name = error.split(':').next().unwrap_or_default();
                    format!("{program} failed with an error of its own, `{name}`.")
                }
                (None, code) => format!("{program} left with exit code {}.", code.unwrap_or(1)),
            },
            Ending::OutOfMemory => format!(
                "{program} ran out of memory on {}, but not in a request that oomph has recorded.",
                self.card
            ),
            Ending::OutOfHostMemory if real.signal.is_some() => {
                format!("{program} was killed, because the host ran out of RAM.")
            }
            Ending::OutOfHostMemory => {
                format!("{program} failed, because the host had too little RAM for it.")
            }
            Ending::Signalled => match real.signal {
                Some(SIGKILL) => format!(
                    "{program} was killed by SIGKILL, as happens when the host or a job runs out of RAM."
                ),
                Some(signal) => format!("{program} was ended by {}.", name_of(signal)),
                None => format!("{program} was ended from outside."),
            },
            Ending::Running => format!(
                "{program} has no recorded end, so it still runs or was killed together with oomph."
            ),
        }
    }

    fn outlook(&self, rise: &Rise) -> String {
        let place =
            if rise.extent.is_on_host { "RAM".into() } else { format!("memory on {}", self.card) };
        format!("At this pace it runs out of {place} {}.", rise.when_full())
    }

    /// Adds the variables that hold RAM, where the host is what matters.
    pub(super) fn add_host(&self, document: Document, real: &RealRun) -> Document {
        let leaks_on_host = self.causes.iter().any(ProgramCause::is_on_host);
        let has_run_out = self.ending == Ending::OutOfHostMemory || real.signal == Some(SIGKILL);
        if real.has_card && !leaks_on_host && !has_run_out {
            return document;
        }
        let mut table =
            Table::new(&["variable", ">holds in RAM", ">dropping frees", "its largest part"]);
        for holder in self.host_holders().into_iter().take(ROWS) {
            let part = holder.parts.iter().rev().max_by_key(|part| part.host_bytes);
            table.row([
                holder.variable.clone(),
                format_size(holder.host_bytes),
                format_size(holder.host_freed_if_dropped),
                part.map_or(&holder.path, |part| &part.path).clone(),
            ]);
        }
        document.table(table)
    }

    /// The largest first. Among those that share the memory, the plainest path comes first.
    fn host_holders(&self) -> Vec<&Holder> {
        let mut holders: Vec<&Holder> =
            self.holders.iter().filter(|holder| holder.host_bytes >= LEAST_HOST_BYTES).collect();
        holders.sort_by_key(|holder| {
            (std::cmp::Reverse(holder.host_bytes / LEAST_HOST_BYTES), holder.path.len())
        });
        holders
    }

    /// Says what kind of run the report is about.
    pub(super) fn real_length(&self, real: &RealRun) -> String {
        let is_stale =
            matches!(self.ending, Ending::Running | Ending::Signalled | Ending::OutOfHostMemory)
                && self.error.is_none();
        let torch = &self.torch;
        let mut sentence = match (self.steps, is_stale) {
            (0, _) => format!("This was a real run with PyTorch {torch}."),
            (steps, false) => {
                format!("This was a real run of {} with PyTorch {torch}.", counted(steps, "step"))
            }
            (steps, true) => format!(
                "This was a real run with PyTorch {torch}, whose last record is from after {}.",
                counted(steps, "step")
            ),
        };
        let is_in_conclusion =
            self.causes.is_empty() && self.fits != Some(false) && real.signal != Some(SIGKILL);
        if !is_in_conclusion {
            sentence += &format!(" The process's RAM peaked at {}.", format_size(real.host_peak));
        }
        sentence
    }
}

fn name_of(signal: i32) -> String {
    match SIGNALS.iter().find(|&&(number, _)| number == signal) {
        Some((_, name)) => (*name).into(),
        None => format!("signal {signal}"),
    }
}
