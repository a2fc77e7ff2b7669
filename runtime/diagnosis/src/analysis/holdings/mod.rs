//! Who holds what: a copy of the references that lead from variables to blocks.
//!
//! Each thing in it knows how many references to it exist in the whole program. So dropping a
//! variable can be played through, and a holder that nobody has shown still keeps its share alive.

mod tally;
mod walk;

use std::borrow::Cow;

pub(crate) use tally::{Tally, TallyKey};
pub(crate) use walk::Walker;

use oomph_memory::{Block, Site};

/// Names a thing in [`Holdings`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ObjectId(u32);

impl ObjectId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Which memory a block is in, as seen from the device that a report is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// That device's.
    Device,
    /// Its host's.
    Host,
    /// Any other device's.
    Elsewhere,
}

/// What a thing is.
#[derive(Debug, Clone)]
pub enum ObjectKind {
    /// A struct, a container or anything else that only holds other things.
    Value,
    /// A value of this type, whose inside cannot be seen.
    Opaque(&'static str),
    /// A tensor whose elements have this many bytes.
    Tensor(u64),
    /// A node of a graph.
    Operation {
        /// Its name.
        name: &'static str,
        /// The line that ran it.
        site: Option<Site>,
        /// Later operations have higher numbers.
        number: u64,
        /// Whether a backward pass went through it and left what it saved.
        is_retained: bool,
    },
    /// A tensor's storage.
    Block(Block, Place),
}

/// How one thing holds another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Link {
    /// As a pointer or a wrapper does, with no name.
    Within,
    /// As a field.
    Field(Cow<'static, str>),
    /// As an element.
    Index(usize),
    /// As a map's value, under a key as Rust would write it.
    Key(String),
    /// As a tensor's gradient.
    Gradient,
    /// As the operation that made a tensor, or as one before that.
    Graph,
    /// As what an operation saved for backward.
    Saved,
}

/// One thing in [`Holdings`].
#[derive(Debug, Clone)]
pub struct Object {
    pub(crate) what: ObjectKind,
    /// The references to it in the whole program.
    owners: usize,
    /// What it takes on the host's heap.
    pub(crate) heap: u64,
    /// Its first and its last reference to another thing.
    references: Option<[u32; 2]>,
}

/// All references lie in one list, since a vector for each of a million things would be slow.
#[derive(Debug, Clone)]
struct Reference {
    link: Link,
    part: ObjectId,
    /// The same owner's next one.
    next: Option<u32>,
}

/// Things, and the references between them.
#[derive(Debug, Clone, Default)]
pub struct Holdings {
    things: Vec<Object>,
    references: Vec<Reference>,
    pub(crate) variables: Vec<(String, ObjectId)>,
    /// Tensors that are alive, whoever holds them.
    survivors: Vec<ObjectId>,
}

/// A part that holds less heap than this, and nothing else, counts as its owner's.
const SMALL_PART: u64 = 4096;

impl Holdings {
    /// Adds a thing to which `owners` references exist.
    pub fn add(&mut self, what: ObjectKind, owners: usize) -> ObjectId {
        self.things.push(Object { what, owners, heap: 0, references: None });
        ObjectId(self.things.len() as u32 - 1)
    }

    /// Adds to the heap that a thing takes.
    pub fn add_heap(&mut self, id: ObjectId, bytes: u64) {
        self.things[id.index()].heap += bytes;
    }

    /// Records one reference.
    pub fn link(&mut self, owner: ObjectId, link: Link, part: ObjectId) {
        let new = self.references.len() as u32;
        self.references.push(Reference { link, part, next: None });
        match &mut self.things[owner.index()].references {
            Some([_, last]) => {
                self.references[std::mem::replace(last, new) as usize].next = Some(new)
            }
            none => *none = Some([new; 2]),
        }
    }

    /// What a thing holds, and how.
    fn parts(&self, id: ObjectId) -> impl Iterator<Item = (&Link, ObjectId)> {
        let at = |index: u32| &self.references[index as usize];
        let first = self[id].references.map(|[first, _]| at(first));
        std::iter::successors(first, move |last| last.next.map(at)).map(|it| (&it.link, it.part))
    }

    /// Records a finished part that has no other owner. A million small strings take no room here.
    pub fn link_own(&mut self, owner: ObjectId, link: Link, part: ObjectId) {
        let is_last = part.index() + 1 == self.things.len();
        let is_small = |thing: &mut Object| {
            is_last
                && matches!(thing.what, ObjectKind::Value)
                && thing.references.is_none()
                && thing.heap < SMALL_PART
        };
        match self.things.pop_if(is_small) {
            Some(small) => self.add_heap(owner, small.heap),
            None => self.link(owner, link, part),
        }
    }

    /// Says that a thing is a variable.
    pub fn name(&mut self, name: impl Into<String>, id: ObjectId) {
        self.variables.push((name.into(), id));
    }

    /// Says that a tensor is alive, although no variable may lead to it.
    pub fn note_survivor(&mut self, id: ObjectId) {
        self.survivors.push(id);
    }

    pub(crate) fn count(&self) -> usize {
        self.things.len()
    }

    /// The survivors that have an owner of which nothing is known.
    fn strays(&self) -> Vec<ObjectId> {
        if self.survivors.is_empty() {
            return Vec::new();
        }
        let mut known = vec![0; self.things.len()];
        self.references.iter().for_each(|reference| known[reference.part.index()] += 1);
        let is_stray = |id: &ObjectId| self[*id].owners > known[id.index()];
        self.survivors.iter().copied().filter(is_stray).collect()
    }

    /// All that goes when a variable is dropped.
    pub(crate) fn freed_with(&self, variable: ObjectId) -> Vec<ObjectId> {
        let mut dropped_references = rustc_hash::FxHashMap::default();
        let (mut freed, mut done) = (vec![variable], 0);
        while let Some(&id) = freed.get(done) {
            done += 1;
            for (_, part) in self.parts(id) {
                let owners = self[part].owners;
                let count = match owners {
                    1 => 1,
                    _ => {
                        *dropped_references.entry(part).and_modify(|count| *count += 1).or_insert(1)
                    }
                };
                freed.extend((count == owners).then_some(part));
            }
        }
        freed
    }

    pub(crate) fn block(&self, id: ObjectId) -> Option<(&Block, Place)> {
        match &self[id].what {
            ObjectKind::Block(block, place) => Some((block, *place)),
            _ => None,
        }
    }

    fn part(&self, id: ObjectId, wanted: &Link) -> Option<ObjectId> {
        self.parts(id).find(|part| part.0 == wanted).map(|part| part.1)
    }

    /// A tensor's storage.
    fn storage(&self, tensor: ObjectId) -> Option<ObjectId> {
        self.parts(tensor).map(|part| part.1).find(|&part| self.block(part).is_some())
    }
}

impl std::ops::Index<ObjectId> for Holdings {
    type Output = Object;

    fn index(&self, id: ObjectId) -> &Object {
        &self.things[id.index()]
    }
}
