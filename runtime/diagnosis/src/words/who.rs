//! Which variable holds what, and what dropping it would free.

use oomph_memory::units::{MIB, counted, format_size};
use oomph_memory::{DeviceState, DriverMemory, MemoryStats};

use crate::analysis::holder::{HolderPart, OpaquePart, Survey, blame};
use crate::analysis::holdings::Holdings;
use crate::analysis::language::Language;
use crate::analysis::lines::{LineUse, total_bytes};
use crate::render::document::{Document, Table};
use crate::render::text::shortened;
use crate::words::budget::evicted_sentence;
use crate::words::holder::{self, Holder, HostColumn, Release};
use crate::words::lines;
use crate::words::oom::OutOfMemory;
use crate::words::report::Report;
use crate::words::route::{MAX_PATH_CHARS, path};

/// Stands for the device's name where there is no card.
const HOST: &str = "the host";
/// The table of parts has the screen nearly to itself.
const PART_ROWS: usize = 16;
/// The table of unreached lines shares the screen with that of the holders.
const UNREACHED_ROWS: usize = 4;
const NAMED_OPAQUE_PARTS: usize = 3;
/// The host gets a column once some variable holds this much there.
const LEAST_BYTES_FOR_HOST_COLUMN: u64 = MIB;
/// A variable that training does not need is named instead of the largest one, if it holds more
/// than one part in so many of that one's bytes. Nobody wants to be told to drop the model.
const PARTS_FOR_A_SPARE_HOLDER: u64 = 5;

/// The answer of `:who`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Who {
    /// The device's name.
    pub device: String,
    /// The bytes that are allocated on the device.
    pub allocated_bytes: u64,
    /// The variables that hold memory, the largest first.
    pub holders: Vec<Holder>,
    /// The bytes that no variable reaches, apart from cuBLAS's workspaces.
    pub unreached_bytes: u64,
    /// The lines that made those bytes.
    pub unreached: Vec<LineUse>,
    /// The bytes that cuBLAS keeps for as long as the device exists.
    pub workspace_bytes: u64,
    /// The bytes of the live tensors that a budget has freed. No other figure includes them.
    pub evicted_bytes: u64,
    /// The parts of variables that cannot be seen into, each with its type.
    pub opaque: Vec<String>,
    /// The variables that the user has asked about, if the report is only about those.
    #[serde(skip)]
    selected: Option<Vec<String>>,
    /// What to say instead of a remedy, right after a failure whose memory is gone.
    #[serde(skip)]
    aftermath: Option<String>,
    #[serde(skip)]
    language: Language,
}

/// The holder that the conclusion names.
#[derive(Clone, Copy)]
struct Culprit<'a> {
    holder: &'a Holder,
    /// Where the holder stands among all, such as "the most".
    rank: &'static str,
}

impl Who {
    /// Follows each variable to its memory.
    pub fn new(holdings: &Holdings, state: &DeviceState) -> Self {
        let survey = Survey::new(holdings, u64::MAX);
        let unreached = survey.unreached(state);
        let with_type = |part: &OpaquePart| {
            format!("{}: {}", path(&part.variable, &part.route), part.type_name)
        };
        Self {
            device: state.device.clone(),
            allocated_bytes: state.stats.allocated_bytes.all.current,
            holders: survey.holders.into_iter().map(Holder::new).collect(),
            unreached_bytes: total_bytes(&unreached.lines),
            unreached: unreached.lines,
            workspace_bytes: unreached.workspace_bytes,
            evicted_bytes: 0,
            opaque: survey.opaque.iter().map(with_type).collect(),
            selected: None,
            aftermath: None,
            language: holdings.language,
        }
    }

    /// Follows each variable to its memory in a process that uses no card.
    #[doc(hidden)]
    pub fn on_the_host(mut holdings: Holdings) -> Self {
        let allocated_bytes = holdings.take_host_for_device();
        let no_blocks = DeviceState {
            device: HOST.into(),
            driver: DriverMemory { capacity: 0, free: 0 },
            stats: MemoryStats::default(),
            allocations: 0,
            segments: Vec::new(),
        };
        Self { allocated_bytes, ..Self::new(&holdings, &no_blocks) }
    }

    /// Says what IPython keeps by itself and how to free that, as the end of another report.
    #[doc(hidden)]
    pub fn kept_by_the_notebook(&self) -> Document {
        let sentences = holder::trap_sentences(&self.holders, None);
        sentences.into_iter().fold(Document::default(), Document::paragraph)
    }

    /// The same report for a reader who has seen this failure, and may be looking for its cause.
    #[doc(hidden)]
    pub fn after(mut self, failure: &OutOfMemory, state: &DeviceState) -> Self {
        // The error has told its reader how to empty these, and to run their step again.
        for then in failure.holders.iter().filter(|then| then.release != Release::Delete) {
            let is_unchanged = |now: &&mut Holder| now.path == then.path && now.bytes == then.bytes;
            if let Some(now) = self.holders.iter_mut().find(is_unchanged) {
                now.release = then.release;
            }
        }
        Self { aftermath: failure.aftermath(state), ..self }
    }

    /// The same report for only these variables, with their parts.
    pub fn only(mut self, variables: &[String]) -> Self {
        let is_selected = |name: &str| variables.iter().any(|variable| variable == name);
        self.holders.retain(|holder| is_selected(&holder.variable));
        // An opaque part starts with its variable, which a field, an index or the type follows.
        self.opaque.retain(|part| part.split(['.', '[', ':']).next().is_some_and(is_selected));
        self.selected = Some(variables.to_vec());
        self
    }

    /// The memory of one variable, if it holds any.
    pub fn holder(&self, variable: &str) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.variable == variable)
    }

    /// The report on all variables.
    fn overview(&self) -> Document {
        let culprit = self.culprit();
        let mut document = Document::new(self.conclusion(culprit)).table(self.holders_table());
        if self.workspace_bytes > 0 && self.workspace_bytes < self.allocated_bytes {
            let workspace = format_size(self.workspace_bytes);
            document = document.paragraph(format!("{workspace} is cuBLAS's workspace."));
        }
        document =
            evicted_sentence(self.evicted_bytes).into_iter().fold(document, Document::paragraph);
        if self.unreached_bytes > 0 {
            document = self.add_unreached(document);
        }
        let advised = culprit.map(|culprit| culprit.holder).filter(|_| self.aftermath.is_none());
        let remedy = advised.map(|holder| holder.remedy(&self.holders));
        let next_step = self.aftermath.clone().or(remedy);
        let traps = holder::trap_sentences(&self.holders, advised);
        next_step.into_iter().chain(traps).fold(document, Document::paragraph)
    }

    /// The holder to name, unless more memory is out of every variable's reach.
    fn culprit(&self) -> Option<Culprit<'_>> {
        let bytes_of = |holder: &Holder| blame(holder.weight, holder.host_freed_if_dropped);
        let largest = self.holders.first()?;
        let is_spare = |holder: &Holder| {
            !holder.is_needed && bytes_of(holder) > bytes_of(largest) / PARTS_FOR_A_SPARE_HOLDER
        };
        let culprit = match self.holders.iter().position(is_spare) {
            Some(0) | None => Culprit { holder: largest, rank: "the most" },
            Some(spare) => Culprit {
                holder: &self.holders[spare],
                rank: "the most after weights, gradients and optimizer state",
            },
        };
        let bytes = bytes_of(culprit.holder);
        if bytes > 0 && bytes >= self.unreached_bytes { Some(culprit) } else { None }
    }

    fn conclusion(&self, culprit: Option<Culprit<'_>>) -> String {
        let finding = if let Some(Culprit { holder, rank }) = culprit {
            holder.sentence(rank)
        } else if self.unreached_bytes > 0 {
            format!("No variable reaches {} of it.", format_size(self.unreached_bytes))
        } else if self.workspace_bytes > 0 {
            "All of it is cuBLAS's workspace, which is made once and is no leak.".into()
        } else {
            "No variable holds memory there.".into()
        };
        let allocated = format_size(self.allocated_bytes);
        if self.device == HOST {
            return format!("No GPU is in use, and tensors hold {allocated} on {HOST}. {finding}");
        }
        format!("{allocated} is allocated on {}. {finding}", self.device)
    }

    fn add_unreached(&self, document: Document) -> Document {
        let suspects = match self.first_opaque_parts() {
            Some(parts) => format!("{parts}, which cannot be seen into"),
            None if self.language == Language::Python => {
                "the caches of libraries, and extensions that are written in C++".into()
            }
            None => "a static, another thread, a cycle of `Rc`s or `mem::forget`".into(),
        };
        let unreached = format_size(self.unreached_bytes);
        document
            .paragraph(format!("No variable reaches {unreached}. Look at {suspects}."))
            .table(lines::table("size", &self.unreached, UNREACHED_ROWS))
    }

    /// The report on the variables that the user has asked about.
    fn detail(&self, variables: &[String]) -> Document {
        let conclusion = match self.holders.first() {
            Some(largest) => format!(
                "`{}` holds {}, and dropping it frees {}.",
                largest.variable,
                format_size(largest.bytes),
                format_size(largest.freed_if_dropped)
            ),
            None => format!("No memory to speak of can be seen in `{}`.", variables.join("`, `")),
        };
        let mut document =
            Document::new(conclusion).table(self.holders_table()).table(self.parts_table());
        if let Some(parts) = self.first_opaque_parts() {
            document =
                document.paragraph(format!("It cannot see into {parts}, which may hold more."));
        }
        document
    }

    fn holders_table(&self) -> Table {
        let holders: Vec<&Holder> = self.holders.iter().collect();
        let has_much_on_host =
            holders.iter().any(|holder| holder.host_bytes >= LEAST_BYTES_FOR_HOST_COLUMN);
        let host_column = if has_much_on_host { HostColumn::Shown } else { HostColumn::Hidden };
        holder::table(&holders, host_column)
    }

    fn parts_table(&self) -> Table {
        let parts: Vec<&HolderPart> =
            self.holders.iter().flat_map(|holder| &holder.parts).collect();
        let (shown, rest) = parts.split_at(parts.len().min(PART_ROWS));

        let mut table = Table::new(&["part", ">holds", ">on the host", "as"]);
        for part in shown {
            table.row([
                shortened(&part.path, MAX_PATH_CHARS),
                format_size(part.bytes),
                format_size(part.host_bytes),
                part.kind.noun().into(),
            ]);
        }
        if !rest.is_empty() {
            table.row([counted(rest.len() as u64, "smaller part")]);
        }
        table
    }

    /// A list of the first few parts that cannot be seen into, if there are any.
    fn first_opaque_parts(&self) -> Option<String> {
        if self.opaque.is_empty() {
            return None;
        }
        let named = self.opaque.iter().take(NAMED_OPAQUE_PARTS);
        let quoted: Vec<String> = named
            .map(|part| format!("`{}`", shortened(&without_modules(part), MAX_PATH_CHARS)))
            .collect();
        Some(quoted.join(", "))
    }
}

/// Writes Rust's types as a program does, such as `Vec<Tensor>` for `alloc::vec::Vec<oomph::Tensor>`.
fn without_modules(text: &str) -> String {
    let ends_path = |character: char| !character.is_alphanumeric() && !"_:".contains(character);
    let paths = text.split_inclusive(ends_path);
    paths.map(|path| path.rsplit_once("::").map_or(path, |(_, name)| name)).collect()
}

impl Report for Who {
    fn document(&self) -> Document {
        match &self.selected {
            Some(variables) => self.detail(variables),
            None => self.overview(),
        }
    }
}
