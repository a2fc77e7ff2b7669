//! The objects of a program, and the references between them.
//!
//! Each object knows how many references to it exist in the whole program. So dropping a variable
//! can be played through, and an owner that nobody has shown still keeps its share alive.

use std::borrow::Cow;

use oomph_memory::{Block, Site};
use rustc_hash::FxHashMap;

use crate::analysis::language::Language;

/// A part with less heap than this, and nothing else in it, is counted with its owner.
const SMALL_PART_BYTES: u64 = 4096;

/// Names an object in [`Holdings`].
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
    /// On that device.
    Device,
    /// On its host.
    Host,
    /// On any other device.
    Elsewhere,
}

/// The kinds of objects.
#[derive(Debug, Clone)]
pub enum ObjectKind {
    /// A struct, a container or any other value that only holds other objects.
    Value,
    /// A value of this type, whose inside cannot be seen.
    Opaque(&'static str),
    /// A tensor whose elements have this many bytes.
    Tensor(u64),
    /// A node of an autograd graph.
    Operation {
        /// The operation's name.
        name: &'static str,
        /// The line that ran it.
        site: Option<Site>,
        /// Later operations have higher numbers.
        number: u64,
        /// Whether a backward pass went through the node and left its saved tensors in place.
        is_retained: bool,
    },
    /// A tensor's storage.
    Block(Block, Place),
}

/// How one object holds another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Link {
    /// As a pointer or a wrapper does, with no name.
    Within,
    /// As a field.
    Field(Cow<'static, str>),
    /// As a part whose text in a path is given in full, such as `.weight` or `["loss"]`.
    Named(String),
    /// As an element.
    Index(usize),
    /// As a map's value, under a key as Rust would write it.
    Key(String),
    /// As a tensor's gradient.
    Gradient,
    /// As the operation that made a tensor, or as an operation before that.
    Graph,
    /// As a tensor that an operation saved for backward.
    Saved,
}

/// How full a container with a limit is, in elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bound {
    /// How many it has.
    pub length: u64,
    /// How many it can have.
    pub limit: u64,
}

/// A statement that makes a variable or a field let go of its memory, and keeps the variable.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reset {
    /// Such as `log.losses.clear();`.
    pub code: String,
    /// Whether it compiles only for a mutable variable.
    pub needs_mut: bool,
    /// Whether it keeps a tensor, and frees only that tensor's graph.
    pub only_cuts_graph: bool,
}

/// One object in [`Holdings`].
#[derive(Debug, Clone)]
pub(crate) struct Object {
    pub kind: ObjectKind,
    /// The bytes that the object takes on the host's heap.
    pub heap: u64,
    /// The number of references to the object in the whole program.
    pub(super) owners: usize,
    /// The object's own references to others, if it has any.
    references: Option<Chain>,
}

/// The ends of one owner's references, as positions in the list of all references.
#[derive(Debug, Clone, Copy)]
struct Chain {
    first: u32,
    last: u32,
}

#[derive(Debug, Clone)]
pub(super) struct Reference {
    pub link: Link,
    pub part: ObjectId,
    /// The position of the same owner's next reference.
    next: Option<u32>,
}

/// An object that the user's code has a name for.
#[derive(Debug, Clone)]
pub(crate) struct Variable {
    pub name: String,
    pub id: ObjectId,
}

/// Objects, and the references between them.
#[derive(Debug, Clone, Default)]
pub struct Holdings {
    objects: Vec<Object>,
    /// One list serves all owners, since a vector for each of a million objects would be slow.
    references: Vec<Reference>,
    variables: Vec<Variable>,
    /// Tensors that are alive, whoever holds them.
    survivors: Vec<ObjectId>,
    pub(crate) language: Language,
    /// Whether a Python user can still drop these variables, and so needs all that share a graph.
    pub(crate) is_of_a_notebook: bool,
    /// The containers that cannot grow past a limit.
    pub(super) bounds: FxHashMap<ObjectId, Bound>,
    /// The objects that code can name and empty.
    pub(super) resets: FxHashMap<ObjectId, Reset>,
}

impl Holdings {
    /// Starts the holdings of a program in this language.
    pub fn new(language: Language) -> Self {
        Self { language, ..Self::default() }
    }

    /// The same holdings, of a Python notebook that is still running.
    pub fn of_a_notebook(self) -> Self {
        Self { is_of_a_notebook: true, ..self }
    }

    /// Takes the host for the device, as is right where there is no other. Returns its tensors' bytes.
    pub(crate) fn take_host_for_device(&mut self) -> u64 {
        let mut bytes = 0;
        for (serial, object) in (0..).zip(&mut self.objects) {
            if let ObjectKind::Block(block, place @ Place::Host) = &mut object.kind {
                *place = Place::Device;
                block.serial = serial;
                bytes += block.size;
            }
        }
        bytes
    }

    /// Adds an object to which `owners` references exist.
    pub fn add(&mut self, kind: ObjectKind, owners: usize) -> ObjectId {
        let id = ObjectId(self.objects.len() as u32);
        self.objects.push(Object { kind, heap: 0, owners, references: None });
        id
    }

    /// Adds to the heap that an object takes.
    pub fn add_heap(&mut self, id: ObjectId, bytes: u64) {
        self.objects[id.index()].heap += bytes;
    }

    /// Records one reference.
    pub fn link(&mut self, owner: ObjectId, link: Link, part: ObjectId) {
        let position = self.references.len() as u32;
        self.references.push(Reference { link, part, next: None });

        let owner = &mut self.objects[owner.index()];
        if let Some(chain) = &mut owner.references {
            self.references[chain.last as usize].next = Some(position);
            chain.last = position;
        } else {
            owner.references = Some(Chain { first: position, last: position });
        }
    }

    /// Records a finished part that has no other owner. A small one is merged into its owner, so
    /// that a million short strings take no room here.
    pub fn link_own(&mut self, owner: ObjectId, link: Link, part: ObjectId) {
        let object = &self.objects[part.index()];
        let heap = object.heap;
        let is_small = matches!(object.kind, ObjectKind::Value)
            && object.references.is_none()
            && heap < SMALL_PART_BYTES;
        // Removing any object but the newest would change the ids of others.
        let is_newest = part.index() + 1 == self.objects.len();
        if is_small && is_newest {
            self.objects.pop();
            self.resets.remove(&part);
            self.add_heap(owner, heap);
        } else {
            self.link(owner, link, part);
        }
    }

    /// Forgets the device's blocks that were made from this time on.
    pub(crate) fn forget_blocks_from(&mut self, time: u64) {
        for object in &mut self.objects {
            if matches!(&object.kind, ObjectKind::Block(block, Place::Device) if block.serial >= time)
            {
                object.kind = ObjectKind::Value;
            }
        }
    }

    /// Says that an object is a variable.
    pub fn name(&mut self, name: impl Into<String>, id: ObjectId) {
        self.variables.push(Variable { name: name.into(), id });
    }

    /// Says that a tensor is alive, although no variable may lead to it.
    pub fn note_survivor(&mut self, id: ObjectId) {
        self.survivors.push(id);
    }

    /// Says that a container cannot grow past a limit.
    pub fn note_bound(&mut self, container: ObjectId, bound: Bound) {
        self.bounds.insert(container, bound);
    }

    /// Says how code can make an object let go of its memory.
    #[doc(hidden)]
    pub fn note_reset(&mut self, id: ObjectId, reset: Reset) {
        self.resets.insert(id, reset);
    }

    pub(crate) fn object(&self, id: ObjectId) -> &Object {
        &self.objects[id.index()]
    }

    pub(crate) fn object_count(&self) -> usize {
        self.objects.len()
    }

    pub(crate) fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The references that an object holds, in the order in which they were recorded.
    pub(super) fn references_of(&self, owner: ObjectId) -> impl Iterator<Item = &Reference> {
        let mut next = self.object(owner).references.map(|chain| chain.first);
        std::iter::from_fn(move || {
            let reference = &self.references[next? as usize];
            next = reference.next;
            Some(reference)
        })
    }

    /// The block that an object stands for, if it is a storage.
    pub(crate) fn block(&self, id: ObjectId) -> Option<(&Block, Place)> {
        match &self.object(id).kind {
            ObjectKind::Block(block, place) => Some((block, *place)),
            _ => None,
        }
    }

    /// The operation that made a tensor, if the tensor has a graph.
    pub(super) fn graph_of(&self, tensor: ObjectId) -> Option<ObjectId> {
        let reference =
            self.references_of(tensor).find(|reference| reference.link == Link::Graph)?;
        Some(reference.part)
    }

    pub(super) fn storage_of(&self, tensor: ObjectId) -> Option<ObjectId> {
        let mut parts = self.references_of(tensor).map(|reference| reference.part);
        parts.find(|&part| self.block(part).is_some())
    }

    /// The line that made a tensor. A tensor with no graph takes the line of its storage.
    pub(super) fn site_of(&self, tensor: ObjectId) -> Option<&Site> {
        let maker = self.graph_of(tensor).or_else(|| self.storage_of(tensor))?;
        match &self.object(maker).kind {
            ObjectKind::Operation { site, .. } => site.as_ref(),
            ObjectKind::Block(block, _) => block.origin.site.as_ref(),
            _ => None,
        }
    }

    /// The survivors that have an owner of which nothing is known.
    pub(super) fn strays(&self) -> Vec<ObjectId> {
        if self.survivors.is_empty() {
            return Vec::new();
        }
        let mut known_owners = vec![0; self.objects.len()];
        for reference in &self.references {
            known_owners[reference.part.index()] += 1;
        }
        let is_stray = |&id: &ObjectId| self.object(id).owners > known_owners[id.index()];
        self.survivors.iter().copied().filter(is_stray).collect()
    }
}
