//! What variables hold, summed by the part that holds it and by the way in which it is kept.

use std::collections::BTreeMap;

use oomph_memory::{Block, DeviceState, Site};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::holdings::walk::{Visit, Walk, Walker};
use crate::analysis::holdings::{Holdings, Link, ObjectId, ObjectKind, Place};
use crate::analysis::leak_kind::LeakKind;

/// A part such as `trainer.history[..].loss`, if a variable has it, and how it keeps things.
pub(crate) type TallyKey = (Option<String>, LeakKind);

/// What one part holds.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tally {
    /// On the device, with padding.
    pub(crate) bytes: u64,
    /// On the device, without.
    pub(crate) requested: u64,
    pub(crate) host_tensor_bytes: u64,
    pub(crate) heap: u64,
    pub(crate) blocks: u64,
    /// The number of each operation in its graphs.
    pub(crate) operations: Vec<u64>,
    pub(crate) is_retained: bool,
    /// How many tensors it holds itself.
    pub(crate) tensors: u64,
    last_tensor: Option<ObjectId>,
    /// The line that made the last of those.
    pub(crate) site: Option<Site>,
    /// Its largest block, where one that is new counts before any other.
    pub(crate) largest: Option<Block>,
}

impl Tally {
    fn count_block(&mut self, block: &Block, place: Place, new_from: u64) {
        match place {
            Place::Device => {
                self.bytes += block.size;
                self.requested += block.requested_size;
            }
            Place::Host => self.host_tensor_bytes += block.requested_size,
            Place::Elsewhere => return,
        }
        self.blocks += 1;
        let rank = |block: &Block| (block.serial >= new_from, block.requested_size);
        if self.largest.as_ref().is_none_or(|largest| rank(largest) < rank(block)) {
            self.largest = Some(block.clone());
        }
    }

    fn count(&mut self, holdings: &Holdings, visit: &Visit<'_>, new_from: u64) {
        self.heap += holdings[visit.id].heap;
        match &holdings[visit.id].what {
            ObjectKind::Block(block, place) => self.count_block(block, *place, new_from),
            ObjectKind::Operation { number, is_retained, .. } => {
                self.operations.push(*number);
                self.is_retained |= is_retained;
            }
            ObjectKind::Tensor(_) if visit.held == Some(visit.id) => {
                self.tensors += 1;
                self.last_tensor = Some(visit.id);
            }
            _ => {}
        }
    }
}

const ELEMENT: &str = "[..]";

/// A field of a variable, or all elements of a container in it.
struct Part<'a> {
    path: String,
    name: &'a str,
    owner: Option<usize>,
    /// Elements go by their container's name.
    counts_as: usize,
}

impl<'a> Part<'a> {
    /// The position of an owner's part. In a list or a tree, a field that comes again is the same part.
    fn find(parts: &mut Vec<Self>, owner: usize, name: &'a str) -> usize {
        let mut owners = std::iter::successors(Some(owner), |&at| parts[at].owner);
        let is_word = name.starts_with(char::is_alphabetic);
        if let Some(again) = owners.find(|&at| is_word && parts[at].name == name) {
            return again;
        }
        let (path, counts_as) = match name {
            ELEMENT => (parts[owner].path.clone() + name, parts[owner].counts_as),
            _ => (format!("{}.{name}", parts[owner].path), parts.len()),
        };
        parts.push(Self { path, name, owner: Some(owner), counts_as });
        parts.len() - 1
    }
}

impl Holdings {
    /// The line that made a tensor, or for a view with no graph its storage.
    fn site_of(&self, tensor: ObjectId) -> Option<&Site> {
        match &self[self.part(tensor, &Link::Graph).or_else(|| self.storage(tensor))?].what {
            ObjectKind::Operation { site, .. } => site.as_ref(),
            ObjectKind::Block(block, _) => block.origin.site.as_ref(),
            _ => None,
        }
    }

    /// Sums up each part of each variable, and all that no variable reaches. Blocks count as new
    /// from the serial number `new_from`.
    pub(crate) fn tally(&self, state: &DeviceState, new_from: u64) -> BTreeMap<TallyKey, Tally> {
        let (mut tallies, mut walker) = (BTreeMap::<TallyKey, Tally>::new(), Walker::new(self));
        let mut reached = FxHashSet::default();
        let mut note = |visit: &Visit<'_>| match self.block(visit.id) {
            Some((block, Place::Device)) => reached.insert(block.serial),
            _ => true,
        };
        for (name, id) in &self.variables {
            let walk = walker.walk(&[*id]);
            walk.visits.iter().for_each(|visit| _ = note(visit));
            tallies.extend(self.tally_parts(name, &walk, new_from));
        }
        let walk = walker.walk(&self.strays());
        for visit in walk.visits.iter().filter(|visit| note(visit)) {
            tallies.entry((None, visit.kind)).or_default().count(self, visit, new_from);
        }
        for block in state.live_blocks().filter(|block| !reached.contains(&block.serial)) {
            let tally = tallies.entry((None, LeakKind::Unreachable)).or_default();
            tally.count_block(block, Place::Device, new_from);
        }
        for tally in tallies.values_mut() {
            tally.site = tally.last_tensor.and_then(|tensor| self.site_of(tensor)).cloned();
        }
        tallies
    }

    /// Sums up each part of one variable. All elements of a container are one part.
    pub(crate) fn tally_parts(
        &self,
        variable: &str,
        walk: &Walk<'_>,
        new_from: u64,
    ) -> impl Iterator<Item = (TallyKey, Tally)> + use<> {
        let whole = Part { path: variable.to_owned(), name: "", owner: None, counts_as: 0 };
        let (mut parts, mut known) = (vec![whole], FxHashMap::default());
        let (mut part_of, mut tallies) = (Vec::new(), FxHashMap::<_, Tally>::default());
        for visit in &walk.visits {
            let owner = visit.from.map_or(0, |from| part_of[from.0]);
            let step = match visit.from.filter(|from| walk.visits[from.0].held.is_none()) {
                Some((_, Link::Field(name))) => Some(&**name),
                Some((_, Link::Index(_) | Link::Key(_))) => Some(ELEMENT),
                _ => None,
            };
            let part = step.map_or(owner, |name| {
                *known.entry((owner, name)).or_insert_with(|| Part::find(&mut parts, owner, name))
            });
            part_of.push(part);
            let key = (parts[part].counts_as, visit.kind);
            tallies.entry(key).or_default().count(self, visit, new_from);
        }
        let paths = Vec::from_iter(parts.into_iter().map(|part| part.path));
        tallies.into_iter().map(move |((part, kind), sum)| ((Some(paths[part].clone()), kind), sum))
    }
}
