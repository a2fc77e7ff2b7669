//! What each variable holds, for `:who` and for the report of a failure.

use std::cmp::Reverse;

use oomph_memory::units::KIB;
use oomph_memory::{Role, Site};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::holdings::{Holdings, ObjectId, ObjectKind, Place, Walker};
use crate::analysis::leak_kind::LeakKind;
use crate::words::lines::MAX_ROWS;

/// A variable with less than this on the host, and no tensor, is not worth a row.
const LEAST_HOST_BYTES: u64 = 64 * KIB;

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
    pub(crate) weight: u64,
    /// Whether it is a model or an optimizer, which training cannot do without.
    #[serde(skip)]
    pub(crate) is_needed: bool,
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
fn sum(holdings: &Holdings, ids: impl Iterator<Item = ObjectId>, made_before: u64) -> [u64; 3] {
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
pub(crate) struct Survey {
    pub(crate) holders: Vec<Holder>,
    pub(crate) opaque: Vec<String>,
    /// The serial numbers of the device's blocks that some variable reaches.
    pub(crate) reached: FxHashSet<u64>,
}

impl Survey {
    pub(crate) fn new(holdings: &Holdings, made_before: u64) -> Self {
        let mut survey =
            Self { holders: Vec::new(), opaque: Vec::new(), reached: FxHashSet::default() };
        let (mut walker, mut shared) = (Walker::new(holdings), Vec::new());
        let mut sharers = FxHashMap::<ObjectId, Vec<&str>>::default();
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
                    ObjectKind::Block(block, place) => {
                        survey.reached.extend((*place == Place::Device).then_some(block.serial));
                        if !is_own {
                            sharers.entry(visit.id).or_default().push(name);
                            largest_shared = largest_shared.max(Some((block.size, position)));
                        }
                        block.size
                    }
                    ObjectKind::Opaque(type_name) if opaque_left > 0 => {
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
