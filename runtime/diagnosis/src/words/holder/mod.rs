//! A variable's memory in words: a sentence, a remedy and a row of a table.

mod notebook;

pub(crate) use notebook::trap_sentences;

use oomph_memory::units::format_size;
use oomph_memory::{BEFORE_THE_RECORDING, Site};

use crate::analysis::holder::{HolderPart, VariableUse};
use crate::analysis::holdings::{Hop, Reset, Route};
use crate::analysis::language::Language;
use crate::analysis::leak_kind::LeakKind;
use crate::render::document::Table;
use crate::render::text::shortened;
use crate::words::lines::{MAX_ROWS, place};
use crate::words::remedies::commands;
use crate::words::route::{MAX_PATH_CHARS, path};

const MAX_VARIABLE_CHARS: usize = 40;
/// A sentence names at most this many of the variables that share a holder's memory.
const NAMED_SHARERS: usize = 3;
/// What helps against a variable that keeps graphs.
pub(crate) const CUT_THE_GRAPH: &str = "Keep `.item()` of the result, or `.detach()` if you need the tensor. If no backward follows, compute it under `no_grad(|| …)`.";

const CUT_THE_GRAPH_IN_PYTHON: &str = "Keep `.item()` of the result, or `.detach()` if you need the tensor. If no backward follows, compute it under `with torch.no_grad():`.";

/// [`CUT_THE_GRAPH`] in the reader's language.
pub(crate) fn cut_the_graph(language: Language) -> &'static str {
    match language {
        Language::Rust => CUT_THE_GRAPH,
        Language::Python => CUT_THE_GRAPH_IN_PYTHON,
    }
}

/// What helps against a variable that keeps more with each step.
pub(crate) const KEEP_LESS: &str = "Keep less of each step, such as `.item()` of a result.";

/// The memory that a variable holds. Storage that it reaches in several ways counts once.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// The variable's name.
    pub variable: String,
    /// The way from the variable to its largest block.
    pub path: String,
    /// How that block is kept.
    pub kind: LeakKind,
    /// The operation that made the block, unless it is heap.
    pub operation: Option<&'static str>,
    /// The line of that operation.
    pub site: Option<Site>,
    /// The bytes that the variable reaches on the device.
    pub bytes: u64,
    /// How many of those bytes nothing else holds.
    pub freed_if_dropped: u64,
    /// The bytes that the variable reaches on the host: tensors, and an estimate of its heap.
    pub host_bytes: u64,
    /// How many of those bytes nothing else holds.
    pub host_freed_if_dropped: u64,
    /// The bytes that the variable reaches on other devices.
    pub other_devices_bytes: u64,
    /// The other variables that hold its largest shared block.
    pub shared_with: Vec<String>,
    /// The variable's fields, the largest first.
    pub parts: Vec<HolderPart>,
    /// The bytes on the device for which the variable is to blame.
    #[serde(skip)]
    pub(crate) weight: u64,
    /// Whether the variable is a model or an optimizer, which training cannot do without.
    #[serde(skip)]
    pub(crate) is_needed: bool,
    /// How the reader can get the memory back.
    #[serde(skip)]
    pub(crate) release: Release,
    /// Whether it keeps graphs together with `shared_with`.
    #[serde(skip)]
    pub(crate) shares_graphs: bool,
    /// The code that would free its memory and keep it.
    #[serde(skip)]
    reset: Option<Reset>,
    /// The hops that `path` puts into words.
    #[serde(skip)]
    route: Route,
    #[serde(skip)]
    language: Language,
}

/// How to get a variable's memory back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    Delete,
    /// Steps have filled it, and their code still needs it. It has a reset that compiles.
    Reset,
    /// Steps have filled it, and only deleting it is sure to work.
    DeleteAndDeclare,
    /// It has let go since.
    Done,
}

impl Holder {
    pub(crate) fn new(usage: VariableUse) -> Self {
        let is_needed = usage.is_needed();
        let origin = usage.largest.origin.as_deref();
        Self {
            path: path(&usage.variable, &usage.largest.route),
            variable: usage.variable,
            kind: usage.largest.kind,
            operation: origin.map(|origin| origin.operation),
            site: origin.and_then(|origin| origin.site.clone()),
            bytes: usage.bytes,
            freed_if_dropped: usage.freed_if_dropped,
            host_bytes: usage.host_bytes,
            host_freed_if_dropped: usage.host_freed_if_dropped,
            other_devices_bytes: usage.other_devices_bytes,
            shared_with: usage.shared_with,
            parts: usage.parts,
            weight: usage.weight,
            is_needed,
            release: Release::Delete,
            shares_graphs: usage.shares_graphs,
            reset: usage.largest.reset,
            route: usage.largest.route,
            language: usage.language,
        }
    }

    fn is_python(&self) -> bool {
        self.language == Language::Python
    }

    /// Whether dropping this variable alone would leave most of its memory alive.
    fn is_mostly_shared(&self) -> bool {
        self.freed_if_dropped < self.weight / 2
    }

    fn named_sharers(&self) -> &[String] {
        &self.shared_with[..self.shared_with.len().min(NAMED_SHARERS)]
    }

    /// Who else holds its memory.
    fn sharers(&self) -> String {
        match self.named_sharers() {
            [] => "something else".into(),
            names => format!("`{}`", names.join("`, `")),
        }
    }

    /// Notes that steps have filled the variable. `mutable` names the variables that are known to be.
    pub(crate) fn note_filled_by_steps(&mut self, mutable: &[&str]) {
        let compiles = |reset: &Reset| !reset.needs_mut || mutable.contains(&&*self.variable);
        let can_reset = self.reset.as_ref().is_some_and(compiles);
        self.release = if can_reset { Release::Reset } else { Release::DeleteAndDeclare };
    }

    /// Those among `all` that still have to let go for its memory to be freed, itself first.
    fn with_sharers<'a>(&'a self, all: &'a [Self]) -> Vec<&'a Self> {
        let is_sharer =
            |other: &&Self| self.is_mostly_shared() && self.shared_with.contains(&other.variable);
        let holders = [self].into_iter().chain(all.iter().filter(is_sharer));
        holders.filter(|holder| holder.release != Release::Done).collect()
    }

    /// Whether the code that has filled the variable can run again after [`Self::remedy`].
    pub(crate) fn outlives_remedy(&self, all: &[Self]) -> bool {
        let holders = self.with_sharers(all);
        !self.has_unseen_sharer()
            && !holders.is_empty()
            && holders.iter().all(|holder| holder.release == Release::Reset)
    }

    fn has_unseen_sharer(&self) -> bool {
        self.is_mostly_shared() && self.shared_with.is_empty()
    }

    /// What to type to free the variable's memory, with that of its sharers if that takes them too.
    /// Python has no such line for what a library or a running function holds.
    fn freeing_code(&self, all: &[Self]) -> Option<String> {
        let holders = self.with_sharers(all).into_iter();
        if self.outlives_remedy(all) {
            let resets = holders.filter_map(|holder| Some(&*holder.reset.as_ref()?.code));
            return Some(resets.collect::<Vec<_>>().join(" "));
        }
        let variables: Vec<&str> = holders.map(|holder| &*holder.variable).collect();
        match self.language {
            Language::Rust => Some(format!(":del {}", variables.join(" "))),
            Language::Python => notebook::freeing_line(&variables),
        }
    }

    /// The warning that goes with deleting what a step may add to, after a space.
    fn declare_again(&self, all: &[Self]) -> &'static str {
        let may_leak = self.release != Release::Delete || self.fix().is_some();
        if !may_leak || self.outlives_remedy(all) || self.is_the_notebooks() {
            ""
        } else if self.is_python() {
            " Make it again before you run a step that adds to it."
        } else if self.with_sharers(all).len() > 1 {
            " Declare them again before you run a step that adds to them."
        } else {
            " Declare it again before you run a step that adds to it."
        }
    }

    /// Says what frees the variable's memory at once.
    pub(crate) fn how_to_free(&self, all: &[Self]) -> String {
        let variable = &self.variable;
        if self.has_unseen_sharer() {
            let unseen = match self.language {
                Language::Rust => "a closure or a static",
                Language::Python => "a library or another thread",
            };
            return format!(
                "Letting go of `{variable}` alone frees little, since something unseen holds its memory too, such as {unseen}."
            );
        }
        match self.freeing_code(all) {
            Some(code) => format!("`{code}` frees the memory now.{}", self.declare_again(all)),
            None if self.is_mostly_shared() => {
                format!("To free the memory, empty `{variable}` and {}.", self.sharers())
            }
            None => format!("To free the memory, empty `{variable}`."),
        }
    }

    /// The variable and those that keep its graphs with it, such as `` `outs` and `losses` ``.
    pub(crate) fn joint_names(&self) -> String {
        let sharers = match self.shared_with.len() {
            count if count > NAMED_SHARERS => format!("{count} other variables"),
            _ => format!("`{}`", self.shared_with.join("` and `")),
        };
        format!("`{}` and {sharers}", self.variable)
    }

    /// The change to the code, where the way in which the memory is kept is a slip.
    pub(crate) fn fix(&self) -> Option<&'static str> {
        match self.kind {
            LeakKind::Graph if self.route.contains(&Hop::Graph { is_retained: true }) => Some(
                "Backward was told to retain this graph. Call plain `backward()` in the last pass.",
            ),
            LeakKind::Graph if self.route.contains(&Hop::Graph { is_retained: false }) => {
                Some(cut_the_graph(self.language))
            }
            LeakKind::View if self.is_python() => {
                Some("A view keeps its whole storage alive, so keep `.clone()` of it.")
            }
            LeakKind::View => {
                Some("A view keeps its whole storage alive, so keep `.copy()` of it.")
            }
            _ => None,
        }
    }

    /// Says how to get the variable's memory back. Whatever it says to type works in that order.
    /// `all` has the other holders of its report.
    pub(crate) fn remedy(&self, all: &[Self]) -> String {
        let variable = &self.variable;
        if self.is_the_notebooks() {
            return self.trap_sentence(all).unwrap_or_else(|| self.how_to_free(all));
        }
        let is_freed = self.with_sharers(all).is_empty();
        let parts = format!("`{} {variable}` lists its parts", commands(self.language).who);
        match self.fix() {
            Some(fix) if is_freed => fix.into(),
            None if is_freed => format!("`{variable}` has let go of that since."),
            Some(fix) => format!("{fix} {}", self.how_to_free(all)),
            None if self.is_needed && self.is_python() => format!("Training needs that. {parts}."),
            None if self.is_needed => {
                format!("Training needs that. {parts}, and `:peak` what comes on top.")
            }
            None => match self.freeing_code(all).filter(|_| !self.has_unseen_sharer()) {
                Some(code) => format!(
                    "{parts}. If you are done with them, type `{code}`.{}",
                    self.declare_again(all)
                ),
                None => self.how_to_free(all),
            },
        }
    }

    /// Says what dropping the variable would free. `rank` says where it stands, such as "the most".
    pub(crate) fn sentence(&self, rank: &str) -> String {
        let variable = &self.variable;
        if self.host_freed_if_dropped > self.weight {
            let freed = format_size(self.host_freed_if_dropped);
            return format!("`{variable}` holds {rank}: dropping it frees {freed} on the host.");
        }

        let enters_graph = self.route.iter().any(|hop| matches!(hop, Hop::Graph { .. }));
        let how = match self.kind {
            LeakKind::Graph if enters_graph => ", through its graph",
            LeakKind::View => ", through a view of a larger tensor",
            _ => "",
        };
        let freed = format_size(self.freed_if_dropped);
        if !self.is_mostly_shared() {
            return format!("`{variable}` holds {rank}{how}: dropping it frees {freed}.");
        }

        let held = format_size(self.weight);
        let sharers = self.sharers();
        format!(
            "`{variable}` holds {rank}{how}: {held}, but it shares that with {sharers}, so dropping it frees {freed}."
        )
    }

    /// The path to the largest block, and where that block came from.
    fn path_cell(&self) -> String {
        let mut cell = shortened(&self.path.replace('`', ""), MAX_PATH_CHARS);
        let names_an_operation =
            self.route.iter().any(|hop| matches!(hop, Hop::Saved { site: Some(_), .. }));
        match (self.operation.filter(|_| !names_an_operation), &self.site) {
            (None, _) | (Some(""), None) => {}
            (Some(""), site) => cell += &format!(", from {}", place(site.as_ref())),
            (Some(BEFORE_THE_RECORDING), None) => cell += &format!(", from {BEFORE_THE_RECORDING}"),
            (Some(operation), site) => {
                cell += &format!(", from {operation} at {}", place(site.as_ref()));
            }
        }
        if self.other_devices_bytes > 0 {
            cell += &format!(" ({} on other devices)", format_size(self.other_devices_bytes));
        }
        cell
    }
}

/// Whether a table of holders has a column for their memory on the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostColumn {
    Shown,
    Hidden,
}

/// The largest holders, and one row for the rest.
pub(crate) fn table(holders: &[&Holder], host_column: HostColumn) -> Table {
    let mut titles = vec!["variable", ">holds", ">dropping frees"];
    if host_column == HostColumn::Shown {
        titles.push(">on the host");
    }
    titles.push("path to its largest part");
    let mut table = Table::new(&titles);

    let (shown, rest) = holders.split_at(holders.len().min(MAX_ROWS));
    for holder in shown {
        let mut cells = vec![
            shortened(&holder.variable, MAX_VARIABLE_CHARS),
            format_size(holder.bytes),
            format_size(holder.freed_if_dropped),
        ];
        if host_column == HostColumn::Shown {
            cells.push(format_size(holder.host_bytes));
        }
        cells.push(holder.path_cell());
        table.row(cells);
    }
    if !rest.is_empty() {
        let freed = rest.iter().map(|holder| holder.freed_if_dropped).sum();
        table.row([format!("{} more", rest.len()), String::new(), format_size(freed)]);
    }
    table
}
