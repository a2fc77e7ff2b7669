//! Follows every variable to its memory, and finds out which of them share it.

use std::cmp::Reverse;

use oomph_memory::units::KIB;
use oomph_memory::{Block, DeviceState, Role};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::holder::usage::{HolderPart, LargestObject, VariableUse, blame};
use crate::analysis::holdings::{
    Holdings, ObjectId, ObjectKind, Place, Route, Visit, Walk, Walker,
};
use crate::analysis::language::Language;
use crate::analysis::lines::{LineUse, by_line};

/// A variable or a part with less than this on the host, and no tensor on a device, is left out.
const LEAST_HOST_BYTES: u64 = 64 * KIB;
/// A list of a thousand closures says no more than its first few.
const OPAQUE_PARTS_PER_VARIABLE: usize = 8;

/// A value whose inside cannot be seen, and which may hold more memory.
pub(crate) struct OpaquePart {
    pub variable: String,
    pub route: Route,
    pub type_name: &'static str,
}

/// The live blocks that no variable reaches.
pub(crate) struct Unreached {
    /// The bytes of cuBLAS's workspaces, which no variable could reach.
    pub workspace_bytes: u64,
    /// All other blocks, by the line that made them.
    pub lines: Vec<LineUse>,
}

/// The memory of all variables.
pub(crate) struct Survey {
    /// The variables that hold memory worth a word, the one most to blame first.
    pub holders: Vec<VariableUse>,
    pub opaque: Vec<OpaquePart>,
    /// The serial numbers of the device's blocks that some variable reaches.
    reached: FxHashSet<u64>,
}

impl Survey {
    /// Follows each variable to its memory. Of the device's blocks, only those with a serial number
    /// below `made_before` count towards a variable's bytes.
    pub(crate) fn new(holdings: &Holdings, made_before: u64) -> Self {
        let mut surveyor = Surveyor::new(holdings, made_before);
        let mut walker = Walker::new(holdings);
        for variable in holdings.variables() {
            surveyor.add_variable(&variable.name, variable.id, &walker.walk(&[variable.id]));
        }
        if holdings.language == Language::Rust || holdings.is_of_a_notebook {
            surveyor.blame_shared_graphs(&mut walker);
        }
        surveyor.finish()
    }

    pub(crate) fn unreached(&self, state: &DeviceState) -> Unreached {
        let blocks = state.live_blocks().filter(|block| !self.reached.contains(&block.serial));
        let (workspaces, others): (Vec<&Block>, Vec<&Block>) =
            blocks.partition(|block| block.origin.role == Role::Workspace);
        Unreached {
            workspace_bytes: workspaces.iter().map(|block| block.size).sum(),
            lines: by_line(others.into_iter()),
        }
    }
}

#[derive(Default)]
struct BytesByPlace {
    device: u64,
    /// Heap and tensors.
    host: u64,
    elsewhere: u64,
}

/// A variable whose sharers are not known until all variables have been walked.
struct Candidate {
    variable: ObjectId,
    usage: VariableUse,
    largest_shared_block: Option<ObjectId>,
}

/// A survey in the making.
struct Surveyor<'a> {
    holdings: &'a Holdings,
    made_before: u64,
    candidates: Vec<Candidate>,
    opaque: Vec<OpaquePart>,
    reached: FxHashSet<u64>,
    /// For each block, the variables that reach it but could not free it alone.
    sharers: FxHashMap<ObjectId, Vec<&'a str>>,
    /// The shared blocks that some variable holds itself, and not through a graph.
    held_directly: FxHashSet<ObjectId>,
    /// For each object, the variable that alone keeps it alive, if one has been found.
    sole_holder: Vec<Option<ObjectId>>,
}

impl<'a> Surveyor<'a> {
    fn new(holdings: &'a Holdings, made_before: u64) -> Self {
        Self {
            holdings,
            made_before,
            candidates: Vec::new(),
            opaque: Vec::new(),
            reached: FxHashSet::default(),
            sharers: FxHashMap::default(),
            held_directly: FxHashSet::default(),
            sole_holder: vec![None; holdings.object_count()],
        }
    }

    /// Takes in one variable, given the walk that starts at it.
    fn add_variable(&mut self, name: &'a str, variable: ObjectId, walk: &Walk<'_>) {
        let freed_objects = self.holdings.freed_with(variable);
        for object in &freed_objects {
            self.sole_holder[object.index()] = Some(variable);
        }
        let largest_shared_block = self.note_blocks(name, variable, walk);
        self.note_opaque_parts(name, walk);

        let all = self.sum(walk.visits.iter().map(|visit| visit.id));
        if all.device == 0 && all.elsewhere == 0 && all.host < LEAST_HOST_BYTES {
            return;
        }
        let freed = self.sum(freed_objects.into_iter());
        let outside_graphs = walk.visits.iter().filter(|visit| !visit.is_in_graph);
        let direct = self.sum(outside_graphs.map(|visit| visit.id));

        // The largest object is one that dropping the variable would free, unless that is little.
        let frees_little = freed.device <= direct.device / 2;
        let is_preferred = |visit: &Visit<'_>| {
            self.is_freed_by(variable, visit.id) || (frees_little && !visit.is_in_graph)
        };
        let usage = VariableUse {
            variable: name.to_owned(),
            bytes: all.device,
            freed_if_dropped: freed.device,
            weight: direct.device.max(freed.device),
            host_bytes: all.host,
            host_freed_if_dropped: freed.host,
            other_devices_bytes: all.elsewhere,
            shared_with: Vec::new(),
            parts: parts_of(name, walk),
            largest: self.largest_object(walk, freed.device, is_preferred),
            shares_graphs: false,
            language: self.holdings.language,
        };
        self.candidates.push(Candidate { variable, usage, largest_shared_block });
    }

    /// Dropping one of several variables that keep the same graphs frees next to nothing, and yet
    /// each of them is to blame for those graphs.
    fn blame_shared_graphs(&mut self, walker: &mut Walker<'_>) {
        let mut blocks_by_group = FxHashMap::<&[&str], FxHashSet<ObjectId>>::default();
        for (block, group) in &self.sharers {
            if group.len() > 1 && !self.held_directly.contains(block) {
                blocks_by_group.entry(group).or_default().insert(*block);
            }
        }
        let mut groups: Vec<_> = blocks_by_group
            .into_iter()
            .map(|(group, blocks)| (self.sum(blocks.iter().copied()).device, group, blocks))
            .collect();
        groups.sort_by_key(|&(bytes, group, _)| (Reverse(bytes), group));

        let mut candidates = std::mem::take(&mut self.candidates);
        for Candidate { variable, usage, largest_shared_block } in &mut candidates {
            let own = groups.iter().find(|(_, group, _)| group.contains(&usage.variable.as_str()));
            let Some((bytes, _, blocks)) = own.filter(|(bytes, ..)| *bytes > usage.weight) else {
                continue;
            };
            let walk = walker.walk(&[*variable]);
            let is_shared = |visit: &Visit<'_>| blocks.contains(&visit.id);
            usage.largest = self.largest_object(&walk, usage.freed_if_dropped, is_shared);
            usage.weight += bytes;
            usage.shares_graphs = true;
            // All these blocks have the same sharers.
            *largest_shared_block = blocks.iter().next().copied();
        }
        self.candidates = candidates;
    }

    fn is_freed_by(&self, variable: ObjectId, object: ObjectId) -> bool {
        self.sole_holder[object.index()] == Some(variable)
    }

    /// Notes the blocks that a variable reaches, and returns the largest that it shares.
    fn note_blocks(
        &mut self,
        name: &'a str,
        variable: ObjectId,
        walk: &Walk<'_>,
    ) -> Option<ObjectId> {
        let mut largest_shared = None;
        let mut largest_shared_bytes = 0;
        for visit in &walk.visits {
            let Some((block, place)) = self.holdings.block(visit.id) else { continue };
            if place == Place::Device {
                self.reached.insert(block.serial);
            }
            if self.is_freed_by(variable, visit.id) {
                continue;
            }
            self.sharers.entry(visit.id).or_default().push(name);
            if !visit.is_in_graph {
                self.held_directly.insert(visit.id);
            }
            if block.size >= largest_shared_bytes {
                largest_shared = Some(visit.id);
                largest_shared_bytes = block.size;
            }
        }
        largest_shared
    }

    fn note_opaque_parts(&mut self, name: &str, walk: &Walk<'_>) {
        let limit = self.opaque.len() + OPAQUE_PARTS_PER_VARIABLE;
        for (position, visit) in walk.visits.iter().enumerate() {
            let ObjectKind::Opaque(type_name) = self.holdings.object(visit.id).kind else {
                continue;
            };
            let route = walk.route_to(position);
            self.opaque.push(OpaquePart { variable: name.to_owned(), route, type_name });
            if self.opaque.len() == limit {
                return;
            }
        }
    }

    fn sum(&self, objects: impl Iterator<Item = ObjectId>) -> BytesByPlace {
        let mut bytes = BytesByPlace::default();
        for id in objects {
            let object = self.holdings.object(id);
            bytes.host += object.heap;
            let ObjectKind::Block(block, place) = &object.kind else { continue };
            match place {
                Place::Device if block.serial >= self.made_before => {}
                Place::Device => bytes.device += block.size,
                Place::Host => bytes.host += block.size,
                Place::Elsewhere => bytes.elsewhere += block.size,
            }
        }
        bytes
    }

    /// The largest object among the main part's preferred visits, and among equals the nearest.
    fn largest_object(
        &self,
        walk: &Walk<'_>,
        freed_with_variable: u64,
        is_preferred: impl Fn(&Visit<'_>) -> bool,
    ) -> LargestObject {
        let is_in_main_part = walk.is_in_main_part();
        let rank = |&position: &usize| {
            let visit = &walk.visits[position];
            let object = self.holdings.object(visit.id);
            let bytes = match &object.kind {
                ObjectKind::Block(block, _) => block.size,
                _ => object.heap,
            };
            (is_in_main_part[position], is_preferred(visit), bytes, Reverse(position))
        };
        let position = (0..walk.visits.len()).max_by_key(rank).expect("a walk visits its start");
        let visit = &walk.visits[position];
        let frees_most = |part: ObjectId| {
            self.sum(self.holdings.freed_with(part).into_iter()).device >= freed_with_variable / 2
        };
        let reset = walk.reset_before(position).filter(|&(part, _)| frees_most(part));
        LargestObject {
            reset: reset.map(|(_, reset)| reset.clone()),
            route: walk.route_to(position),
            kind: visit.kind,
            origin: self.holdings.block(visit.id).map(|(block, _)| block.origin.clone()),
        }
    }

    fn finish(self) -> Survey {
        let mut holders = Vec::new();
        for Candidate { mut usage, largest_shared_block, .. } in self.candidates {
            if let Some(block) = largest_shared_block {
                let others = self.sharers[&block].iter().filter(|&&name| name != usage.variable);
                usage.shared_with = others.map(|&name| name.to_owned()).collect();
            }
            holders.push(usage);
        }
        holders.sort_by_key(|usage| {
            Reverse((blame(usage.weight, usage.host_freed_if_dropped), usage.freed_if_dropped))
        });
        Survey { holders, opaque: self.opaque, reached: self.reached }
    }
}

/// The parts of a variable that hold memory worth a word, the largest first.
fn parts_of(variable: &str, walk: &Walk<'_>) -> Vec<HolderPart> {
    let mut parts = Vec::new();
    // A survey does not tell new blocks from old ones, so all count as new.
    for part in walk.tally_parts(variable, 0) {
        let bytes = part.tally.bytes;
        let host_bytes = part.tally.host_tensor_bytes + part.tally.heap;
        if bytes > 0 || host_bytes >= LEAST_HOST_BYTES {
            parts.push(HolderPart { path: part.path, kind: part.kind, bytes, host_bytes });
        }
    }
    parts.sort_by_cached_key(|part| (Reverse(part.bytes + part.host_bytes), part.path.clone()));
    parts
}
