//! Which variable holds what, and what dropping it would free.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::lines::{self, LineUse, MAX_ROWS, shortened};
use super::{Document, LeakKind, Report, Table};
use crate::holdings::{Holdings, Place, ThingId, Walker, What};
use crate::snapshot::{Block, DeviceState};
use crate::units::{KIB, MIB, counted, format_size};
use crate::{Role, Site};

/// A variable with less than this on the host, and no tensor, is not worth a row.
const LEAST_HOST_BYTES: u64 = 64 * KIB;
const MAX_PATH_CHARS: usize = 96;

/// The answer of `:who`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Who {
    /// The device's name.
    pub device: String,
    /// All that is allocated on it.
    pub allocated_bytes: u64,
    /// The variables that hold memory, the largest first.
    pub holders: Vec<Holder>,
    /// What no variable reaches, apart from cuBLAS's workspaces.
    pub unreached_bytes: u64,
    /// The lines that made it.
    pub unreached: Vec<LineUse>,
    /// What cuBLAS keeps for as long as the device exists.
    pub workspace_bytes: u64,
    /// The parts of variables that cannot be seen into, each with its type.
    pub opaque: Vec<String>,
    #[serde(skip)]
    in_detail: Option<Vec<String>>,
}

/// What a variable holds. Storage that it reaches in several ways counts once.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// Its name.
    pub variable: String,
    /// The way from it to its largest block.
    pub path: String,
    /// How that block is kept.
    pub kind: LeakKind,
    /// The operation that made it, unless it is heap.
    pub operation: Option<&'static str>,
    /// The line of that operation.
    pub site: Option<Site>,
    /// All that it reaches on the device.
    pub bytes: u64,
    /// How much of that nothing else holds.
    pub freed_if_dropped: u64,
    /// All that it reaches on the host: tensors, and an estimate of its heap.
    pub host_bytes: u64,
    /// How much of that nothing else holds.
    pub host_freed_if_dropped: u64,
    /// All that it reaches on other devices.
    pub other_devices_bytes: u64,
    /// The other variables that hold its largest shared block.
    pub shared_with: Vec<String>,
    /// Its fields, the largest first.
    pub parts: Vec<HolderPart>,
    /// What it is to blame for. A graph reaches a model's weights, but they are the model's.
    #[serde(skip)]
    pub(super) weight: u64,
    /// Whether it is a model or an optimizer, which training cannot do without.
    #[serde(skip)]
    pub(super) is_needed: bool,
}

/// A field of a variable, or all the elements of a container in it.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct HolderPart {
    /// Such as `trainer.history[..].loss`.
    pub path: String,
    /// How it keeps its memory.
    pub kind: LeakKind,
    /// What it reaches on the device.
    pub bytes: u64,
    /// What it reaches on the host.
    pub host_bytes: u64,
}

/// The bytes on the device, on the host and elsewhere.
fn sum(holdings: &Holdings, ids: impl Iterator<Item = ThingId>, made_before: u64) -> [u64; 3] {
    let mut bytes = [0; 3];
    for id in ids {
        bytes[Place::Host as usize] += holdings[id].heap;
        match holdings.block(id) {
            Some((block, Place::Device)) if block.serial >= made_before => {}
            Some((block, place)) => bytes[place as usize] += block.size,
            None => {}
        }
    }
    bytes
}

/// What all variables hold, of the blocks whose serial numbers are below `made_before`.
pub(super) struct Survey {
    pub(super) holders: Vec<Holder>,
    opaque: Vec<String>,
    /// The serial numbers of the device's blocks that some variable reaches.
    reached: HashSet<u64>,
}

impl Survey {
    pub(super) fn new(holdings: &Holdings, made_before: u64) -> Self {
        let mut survey = Self { holders: Vec::new(), opaque: Vec::new(), reached: HashSet::new() };
        let (mut walker, mut shared) = (Walker::new(holdings), Vec::new());
        let mut sharers = HashMap::<ThingId, Vec<&str>>::new();
        for (name, id) in &holdings.variables {
            let (walk, freed) = (walker.walk(&[*id]), holdings.freed_with(*id));
            let all = sum(holdings, walk.visits.iter().map(|visit| visit.id), made_before);
            let outside_graphs = walk.visits.iter().filter(|visit| !visit.is_in_graph);
            let direct = sum(holdings, outside_graphs.map(|visit| visit.id), made_before);
            let own = sum(holdings, freed.iter().copied(), made_before);
            let freed = HashSet::<_>::from_iter(freed);
            let (mut largest, mut largest_shared) = (None, None);
            for (position, visit) in walk.visits.iter().enumerate() {
                let (thing, is_own) = (&holdings[visit.id], freed.contains(&visit.id));
                let size = match &thing.what {
                    What::Block(block, place) => {
                        survey.reached.extend((*place == Place::Device).then_some(block.serial));
                        if !is_own {
                            sharers.entry(visit.id).or_default().push(name);
                            largest_shared = largest_shared.max(Some((block.size, position)));
                        }
                        block.size
                    }
                    What::Opaque(type_name) if survey.opaque.len() < MAX_ROWS => {
                        survey.opaque.push(format!("{}: {type_name}", walk.path(name, position)));
                        continue;
                    }
                    _ => thing.heap,
                };
                // What dropping it would free comes first, unless that is little.
                let is_its = is_own || !visit.is_in_graph && own[0] <= direct[0] / 2;
                largest = largest.max(Some((is_its, size, Reverse(position))));
            }
            let Some((_, _, Reverse(position))) = largest else { continue };
            if all[0] + all[2] == 0 && all[1] < LEAST_HOST_BYTES {
                continue;
            }
            let parts = holdings.tally_parts(name, &walk, 0).map(|((path, kind), tally)| {
                let host_bytes = tally.host_tensor_bytes + tally.heap;
                HolderPart { path: path.unwrap_or_default(), kind, bytes: tally.bytes, host_bytes }
            });
            let mut parts = Vec::from_iter(parts);
            parts.retain(|part| part.bytes > 0 || part.host_bytes >= LEAST_HOST_BYTES);
            parts.sort_by_key(|part| (Reverse(part.bytes + part.host_bytes), part.path.clone()));
            shared.push(largest_shared.map(|(_, position)| walk.visits[position].id));
            let origin = holdings.block(walk.visits[position].id).map(|block| &block.0.origin);
            let is_needed = origin.is_some_and(|origin| {
                matches!(origin.role, Role::Parameter | Role::Gradient | Role::OptimizerState)
            });
            survey.holders.push(Holder {
                operation: origin.map(|origin| origin.operation),
                site: origin.and_then(|origin| origin.site.clone()),
                is_needed,
                variable: name.clone(),
                path: walk.path(name, position),
                kind: walk.kind(&walk.visits[position]),
                bytes: all[0],
                freed_if_dropped: own[0],
                host_bytes: all[1],
                host_freed_if_dropped: own[1],
                other_devices_bytes: all[2],
                shared_with: Vec::new(),
                parts,
                weight: direct[0].max(own[0]),
            });
        }
        for (holder, block) in survey.holders.iter_mut().zip(shared) {
            let others = block.iter().flat_map(|block| &sharers[block]);
            let others = others.filter(|&&other| other != holder.variable);
            holder.shared_with = others.map(|&other| other.to_owned()).collect();
        }
        survey.holders.sort_by_key(|holder| {
            Reverse((holder.weight.max(holder.host_freed_if_dropped), holder.freed_if_dropped))
        });
        survey
    }
}

impl Holder {
    /// What to type to get its memory back.
    pub(super) fn remedy(&self) -> String {
        let Self { variable, path, .. } = self;
        let all = std::iter::once(variable).chain(&self.shared_with);
        let is_mostly_shared = self.freed_if_dropped < self.weight / 2;
        let names = Vec::from_iter(all.take(if is_mostly_shared { 4 } else { 1 }).cloned());
        let drop = format!("`:del {}`", names.join(" "));
        match self.kind {
            LeakKind::Graph if path.contains("→ retained graph") => format!(
                "Backward was told to retain this graph. Call plain `backward()` in the last pass, or type {drop}."
            ),
            LeakKind::Graph if path.contains("→ graph") => format!(
                "Keep `.detach()` or `.item()` of a result, or compute it under `no_grad`. {drop} frees its graph now."
            ),
            LeakKind::View => format!(
                "A view keeps its whole storage alive, so keep `.copy()` of it. {drop} frees it now."
            ),
            _ if self.is_needed => format!(
                "Training needs that. `:who {variable}` lists its parts, and `:peak` what comes on top."
            ),
            _ => {
                format!("If you are done with it, type {drop}. `:who {variable}` lists its parts.")
            }
        }
    }

    /// `rank` says where it stands, such as "the most".
    fn sentence(&self, rank: &str) -> String {
        let Self { variable, weight, freed_if_dropped: freed, .. } = self;
        if self.host_freed_if_dropped > *weight {
            let host = format_size(self.host_freed_if_dropped);
            return format!("`{variable}` holds {rank}: dropping it frees {host} on the host.");
        }
        let how = match self.kind {
            LeakKind::Graph if self.path.contains("graph") => ", through its graph",
            LeakKind::View => ", through a view of a larger tensor",
            _ => "",
        };
        let effect = match self.shared_with.first() {
            _ if *freed >= weight / 2 => format!("dropping it frees {}", format_size(*freed)),
            other => format!(
                "{}, but it shares that with {}, so dropping it frees {}",
                format_size(*weight),
                other.map_or("something else".into(), |other| format!("`{other}`")),
                format_size(*freed)
            ),
        };
        format!("`{variable}` holds {rank}{how}: {effect}.")
    }
}

/// The largest holders, and one row for the rest.
pub(super) fn table(holders: &[&Holder], with_host: bool) -> Table {
    let mut titles = vec!["variable", ">holds", ">dropping frees", "path to its largest part"];
    titles.splice(3..3, with_host.then_some(">on the host"));
    let mut table = Table::new(&titles);
    let (shown, rest) = holders.split_at(holders.len().min(MAX_ROWS));
    for holder in shown {
        let mut cells = vec![shortened(&holder.variable, 32)];
        cells.extend([holder.bytes, holder.freed_if_dropped].map(format_size));
        cells.extend(with_host.then(|| format_size(holder.host_bytes)));
        let mut path = shortened(&holder.path.replace('`', ""), MAX_PATH_CHARS);
        if let Some(operation) = holder.operation.filter(|_| !holder.path.contains("saved by")) {
            path += &format!(", from {operation} at {}", lines::place(holder.site.as_ref()));
        }
        if holder.other_devices_bytes > 0 {
            path += &format!(" ({} on other devices)", format_size(holder.other_devices_bytes));
        }
        table.row([cells, vec![path]].concat());
    }
    if !rest.is_empty() {
        let freed = format_size(rest.iter().map(|holder| holder.freed_if_dropped).sum());
        table.row([format!("{} more", rest.len()), String::new(), freed]);
    }
    table
}

impl Who {
    /// Follows each variable to its memory.
    pub fn new(holdings: &Holdings, state: &DeviceState) -> Self {
        let Survey { holders, opaque, reached } = Survey::new(holdings, u64::MAX);
        let unreached = state.live_blocks().filter(|block| !reached.contains(&block.serial));
        let (workspaces, unreached): (Vec<&Block>, _) =
            unreached.partition(|block| block.origin.role == Role::Workspace);
        Self {
            device: state.device.clone(),
            allocated_bytes: state.stats.allocated_bytes.all.current,
            holders,
            unreached_bytes: unreached.iter().map(|block| block.size).sum(),
            unreached: lines::by_line(unreached.into_iter()),
            workspace_bytes: workspaces.iter().map(|block| block.size).sum(),
            opaque,
            in_detail: None,
        }
    }

    /// The same report for only these variables, with their parts.
    pub fn only(mut self, variables: &[String]) -> Self {
        self.holders.retain(|holder| variables.contains(&holder.variable));
        Self { in_detail: Some(variables.to_vec()), ..self }
    }

    /// What a variable holds, if it holds any memory.
    pub fn holder(&self, variable: &str) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.variable == variable)
    }

    fn holders_table(&self) -> Table {
        let with_host = self.holders.iter().any(|holder| holder.host_bytes >= MIB);
        table(&Vec::from_iter(&self.holders), with_host)
    }

    fn detail(&self, variables: &[String]) -> Document {
        let Some(first) = self.holders.first() else {
            let names = variables.join("`, `");
            return Document::new(format!("No tensor, and next to no heap, is seen in `{names}`."));
        };
        let mut parts = Table::new(&["part", ">holds", ">on the host", "as"]);
        let all = Vec::from_iter(self.holders.iter().flat_map(|holder| &holder.parts));
        for part in all.iter().take(2 * MAX_ROWS) {
            let [bytes, host] = [part.bytes, part.host_bytes].map(format_size);
            parts.row([
                shortened(&part.path, MAX_PATH_CHARS),
                bytes,
                host,
                part.kind.noun().into(),
            ]);
        }
        if all.len() > 2 * MAX_ROWS {
            parts.row([counted((all.len() - 2 * MAX_ROWS) as u64, "smaller part")]);
        }
        let [holds, frees] = [first.bytes, first.freed_if_dropped].map(format_size);
        let name = &first.variable;
        Document::new(format!("`{name}` holds {holds}, and dropping it frees {frees}."))
            .table(self.holders_table())
            .table(parts)
    }
}

impl Report for Who {
    fn document(&self) -> Document {
        if let Some(variables) = &self.in_detail {
            return self.detail(variables);
        }
        let [allocated, unreached, workspace] =
            [self.allocated_bytes, self.unreached_bytes, self.workspace_bytes].map(format_size);
        let size = |holder: &Holder| holder.weight.max(holder.host_freed_if_dropped);
        let largest = self.holders.first().map_or(0, size);
        // Nobody wants to be told to drop the model, while something else is nearly as large.
        let spare = self.holders.iter().find(|it| !it.is_needed && size(it) > largest / 5);
        let first = spare.or(self.holders.first());
        let first = first.filter(|first| size(first) >= self.unreached_bytes.max(1));
        let finding = match first {
            Some(first) if std::ptr::eq(first, &self.holders[0]) => first.sentence("the most"),
            Some(first) => first.sentence("the most after weights, gradients and optimizer state"),
            None if self.unreached_bytes > 0 => format!("No variable reaches {unreached} of it."),
            None if self.workspace_bytes > 0 => {
                "All of it is cuBLAS's workspace, which is made once and is no leak.".into()
            }
            None => "No variable holds memory there.".into(),
        };
        let mut document =
            Document::new(format!("{allocated} is allocated on {}. {finding}", self.device))
                .table(self.holders_table());
        if self.workspace_bytes > 0 && self.workspace_bytes < self.allocated_bytes {
            document = document.paragraph(format!("{workspace} is cuBLAS's workspace."));
        }
        if self.unreached_bytes > 0 {
            let suspects = match &self.opaque[..] {
                [] => "a static, another thread, a cycle of `Rc`s or `mem::forget`".to_owned(),
                opaque => {
                    let some = opaque.iter().take(3).map(|part| shortened(part, MAX_PATH_CHARS));
                    format!("`{}`, which cannot be seen into", Vec::from_iter(some).join("`, `"))
                }
            };
            document = document
                .paragraph(format!("No variable reaches {unreached}. Look at {suspects}."))
                .table(lines::table("size", &self.unreached, MAX_ROWS / 2));
        }
        first.iter().fold(document, |document, first| document.paragraph(first.remedy()))
    }
}
