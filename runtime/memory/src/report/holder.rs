//! What each variable holds, for `:who` and for the report of a failure.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lines::{self, MAX_ROWS, shortened};
use super::{LeakKind, Table};
use crate::holdings::{Holdings, Place, ThingId, Walker, What};
use crate::units::{KIB, format_size};
use crate::{Role, Site};

/// A variable with less than this on the host, and no tensor, is not worth a row.
const LEAST_HOST_BYTES: u64 = 64 * KIB;
pub(super) const MAX_PATH_CHARS: usize = 96;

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
    pub(super) opaque: Vec<String>,
    /// The serial numbers of the device's blocks that some variable reaches.
    pub(super) reached: FxHashSet<u64>,
}

impl Survey {
    pub(super) fn new(holdings: &Holdings, made_before: u64) -> Self {
        let mut survey =
            Self { holders: Vec::new(), opaque: Vec::new(), reached: FxHashSet::default() };
        let (mut walker, mut shared) = (Walker::new(holdings), Vec::new());
        let mut sharers = FxHashMap::<ThingId, Vec<&str>>::default();
        let mut is_freed = vec![false; holdings.count()];
        for (name, id) in &holdings.variables {
            let (walk, freed) = (walker.walk(&[*id]), holdings.freed_with(*id));
            let all = sum(holdings, walk.visits.iter().map(|visit| visit.id), made_before);
            let outside_graphs = walk.visits.iter().filter(|visit| !visit.is_in_graph);
            let direct = sum(holdings, outside_graphs.map(|visit| visit.id), made_before);
            let own = sum(holdings, freed.iter().copied(), made_before);
            freed.into_iter().for_each(|id| is_freed[id.index()] = true);
            let (mut largest, mut largest_shared, mut opaque_left) = (None, None, MAX_ROWS);
            for (position, visit) in walk.visits.iter().enumerate() {
                let (thing, is_own) =
                    (&holdings[visit.id], std::mem::take(&mut is_freed[visit.id.index()]));
                let size = match &thing.what {
                    What::Block(block, place) => {
                        survey.reached.extend((*place == Place::Device).then_some(block.serial));
                        if !is_own {
                            sharers.entry(visit.id).or_default().push(name);
                            largest_shared = largest_shared.max(Some((block.size, position)));
                        }
                        block.size
                    }
                    What::Opaque(type_name) if opaque_left > 0 => {
                        opaque_left -= 1;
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
            let is_needed = origin.is_some_and(|origin| Role::NEEDED.contains(&origin.role));
            survey.holders.push(Holder {
                operation: origin.map(|origin| origin.operation),
                site: origin.and_then(|origin| origin.site.clone()),
                is_needed,
                variable: name.clone(),
                path: walk.path(name, position),
                kind: walk.visits[position].kind,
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
    pub(super) fn sentence(&self, rank: &str) -> String {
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
        let others = match &self.shared_with[..self.shared_with.len().min(3)] {
            [] => "something else".into(),
            others => format!("`{}`", others.join("`, `")),
        };
        let effect = match [*weight, *freed].map(format_size) {
            [_, frees] if *freed >= weight / 2 => format!("dropping it frees {frees}"),
            [holds, frees] => {
                format!("{holds}, but it shares that with {others}, so dropping it frees {frees}")
            }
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
