//! The answer of `oomph explain` for pasted text.

use oomph_memory::units::{counted, format_size};

use crate::analysis::diagnose::diagnose;
use crate::analysis::evidence::{Evidence, Failure, Framework, MemoryKind, Sign, Source};
use crate::analysis::remedy::Remedy;
use crate::analysis::verdict::Verdict;
use crate::render::document::{Document, Table};
use crate::words::card_picture::add_card_picture;
use crate::words::causes;
use crate::words::remedies::{RECORD_A_SNAPSHOT, add_remedies};
use crate::words::report::Report;

/// The rows in the table of the other messages.
const OTHER_ROWS: usize = 8;

const PROBE_THE_HOST: &str = r#"    import psutil  # pip install psutil
    me = psutil.Process()
    for step, batch in enumerate(loader):  # at first with no model, then with it
        workers = sum(child.memory_full_info().uss for child in me.children())
        print(step, me.memory_info().rss >> 20, "MiB, and", workers >> 20, "MiB in workers")"#;

/// The answer of `oomph explain` for pasted text.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Explanation {
    /// The first message that has a cause, or else the first.
    #[serde(flatten)]
    pub main: ExplainedMessage,
    /// The other messages, such as those of other ranks.
    pub others: Vec<ExplainedMessage>,
}

/// One message with its verdict. Sizes are in bytes, and one that it does not print is `None`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct ExplainedMessage {
    /// The library that wrote it, where the wording tells.
    pub framework: Option<Framework>,
    /// The index of the GPU.
    pub gpu: Option<u64>,
    /// The request that failed.
    pub requested: Option<u64>,
    /// The card's total.
    pub capacity: Option<u64>,
    /// What live tensors held.
    pub allocated: Option<u64>,
    /// What the allocator had from the driver.
    pub reserved: Option<u64>,
    /// What the driver had left.
    pub free: Option<u64>,
    /// What was cached.
    pub reserved_unallocated: Option<u64>,
    /// What it names as other processes'.
    pub other_processes: Option<u64>,
    /// The limit of a memory fraction.
    pub allowed: Option<u64>,
    /// The main cause.
    pub verdict: Verdict,
    /// Any further ones.
    pub also: Vec<Verdict>,
    #[serde(skip)]
    source: Source,
    #[serde(skip)]
    failure: Failure,
    #[serde(skip)]
    remedies: Vec<Remedy>,
}

impl Explanation {
    /// Diagnoses the failures among some evidence, if there are any.
    pub fn new(messages: &[Evidence]) -> Option<Self> {
        let mut others: Vec<ExplainedMessage> =
            messages.iter().filter_map(ExplainedMessage::new).collect();
        if others.is_empty() {
            return None;
        }
        let has_cause =
            |message: &ExplainedMessage| message.verdict != Verdict::NotEnoughInformation;
        let main = others.remove(others.iter().position(has_cause).unwrap_or(0));
        Some(Self { main, others })
    }
}

impl ExplainedMessage {
    fn new(evidence: &Evidence) -> Option<Self> {
        let failure = evidence.failure.clone()?;
        let diagnosis = diagnose(evidence);
        let verdicts = diagnosis.verdicts?;
        let figures = failure.figures;
        Some(Self {
            framework: evidence.source.framework,
            gpu: evidence.source.gpu,
            requested: figures.tried,
            capacity: figures.capacity,
            allocated: figures.allocated,
            reserved: figures.reserved,
            free: figures.free,
            reserved_unallocated: figures.cached,
            other_processes: figures.other_processes,
            allowed: figures.allowed,
            verdict: verdicts.main,
            also: verdicts.also,
            source: evidence.source,
            failure,
            remedies: diagnosis.remedies,
        })
    }

    fn cause(&self, verdict: Verdict) -> String {
        causes::of_message(verdict, &self.failure, self.source.memory)
    }

    fn further_cause(&self, verdict: Verdict) -> String {
        if self.verdict == Verdict::RequestExceedsCard {
            format!(
                "The figures are rounded, so it may also only just fit. {}",
                self.cause(verdict)
            )
        } else if verdict == Verdict::LiveTensors {
            "Even without that, the tensors and CUDA's context would nearly fill the card.".into()
        } else {
            format!("A second cause holds too. {}", self.cause(verdict))
        }
    }

    /// Adds the way to more evidence, where the message leaves a question open.
    fn add_next_step(&self, document: Document) -> Document {
        if self.failure.sign == Some(Sign::SharedMemory) {
            return document;
        }
        if self.source.memory == MemoryKind::Host {
            return document
                .paragraph("To see what grows, print the memory of each step:")
                .verbatim(PROBE_THE_HOST);
        }
        // A message of unknown origin is most likely PyTorch's.
        let can_record =
            matches!(self.framework, None | Some(Framework::PytorchCuda | Framework::PytorchHip));
        match self.verdict {
            Verdict::NotEnoughInformation | Verdict::LiveTensors | Verdict::Fragmentation
                if can_record =>
            {
                document
                    .paragraph("To see which lines hold the memory, record a snapshot:")
                    .verbatim(RECORD_A_SNAPSHOT)
                    .paragraph("Then run `oomph explain snapshot.pickle`.")
            }
            Verdict::NotEnoughInformation => document
                .paragraph("Paste the whole log, and look in `nvidia-smi` for other processes."),
            _ => document,
        }
    }
}

fn table_of_others(others: &[ExplainedMessage]) -> Table {
    let size = |bytes: Option<u64>| bytes.map(format_size).unwrap_or_default();
    let mut table = Table::new(&["also on GPU", ">request", ">tensors", ">free", "verdict"]);
    for message in others.iter().take(OTHER_ROWS) {
        let verdict = serde_json::json!(message.verdict);
        table.row([
            message.gpu.map(|gpu| gpu.to_string()).unwrap_or_default(),
            size(message.requested),
            size(message.allocated),
            size(message.free),
            verdict.as_str().unwrap_or_default().replace('_', " "),
        ]);
    }
    if others.len() > OTHER_ROWS {
        table.row([counted((others.len() - OTHER_ROWS) as u64, "further message")]);
    }
    table
}

impl Report for Explanation {
    fn document(&self) -> Document {
        let main = &self.main;
        let mut document =
            add_card_picture(Document::new(main.cause(main.verdict)), &main.failure.figures);
        for &verdict in &main.also {
            document = document.paragraph(main.further_cause(verdict));
        }
        document = document.table(table_of_others(&self.others));
        main.add_next_step(add_remedies(document, &main.remedies, main.source.language))
    }
}
