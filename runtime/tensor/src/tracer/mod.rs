//! Copies the references between values, tensors and the graph into plain data.

mod reset;

use std::borrow::Cow;
use std::sync::Arc;

use oomph_diagnosis::{Holdings, Link, ObjectId, ObjectKind, Place};
use oomph_kernels::Buffer;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::device::Device;
use crate::graph::Node;
use crate::tensor::Tensor;
use crate::tracer::reset::Nameable;

/// Values that nest deeper than this, such as a long linked list, are not followed further.
const MAX_DEPTH: usize = 256;

/// A function that shows what a `T` owns.
pub type Show<T> = fn(&T, &mut Tracer);

/// A pointer to a value that can have several owners.
#[derive(Clone, Copy)]
pub(crate) struct SharedPointer {
    pub(crate) address: usize,
    /// The reference count. It has to be read before the tracer takes a reference of its own.
    pub(crate) owners: usize,
}

impl SharedPointer {
    pub(crate) fn of<T: ?Sized>(pointer: &Arc<T>) -> Self {
        Self { address: Arc::as_ptr(pointer).addr(), owners: Arc::strong_count(pointer) }
    }
}

/// What a [`Holds`](crate::Holds) shows its parts to.
pub struct Tracer {
    holdings: Holdings,
    device: Device,
    host: Device,
    /// The object whose parts are being shown.
    current: ObjectId,
    depth: usize,
    /// The innermost value being shown that code can name.
    nameable: Option<Nameable>,
    /// The names of the variables that were shown.
    variables: Vec<String>,
    /// The objects that can be met more than once, by their address.
    known: FxHashMap<usize, ObjectId>,
    /// The addresses of the tensors that will be shown as survivors.
    watched: FxHashSet<usize>,
    /// Whether the graph is being walked, rather than the user's own values.
    is_in_graph: bool,
    /// A graph is too deep for recursion, so its tensors and nodes wait here.
    pending: Vec<(ObjectId, GraphPart)>,
}

enum GraphPart {
    Tensor(Tensor),
    Node(Arc<Node>),
}

impl Tracer {
    /// Starts a copy of the references, as seen from a device.
    pub(crate) fn new(device: &Device) -> Self {
        let mut holdings = Holdings::default();
        Self {
            current: holdings.add(ObjectKind::Value, 1),
            holdings,
            device: device.clone(),
            host: device.host(),
            depth: 0,
            nameable: None,
            variables: Vec::new(),
            known: FxHashMap::default(),
            watched: FxHashSet::default(),
            is_in_graph: false,
            pending: Vec::new(),
        }
    }

    pub(crate) fn finish(self) -> Holdings {
        self.holdings
    }

    /// Says that the value owns so many bytes of the host's heap.
    pub fn heap(&mut self, bytes: usize) {
        self.holdings.add_heap(self.current, bytes as u64);
    }

    /// Shows a variable, unless one of that name was shown already.
    #[doc(hidden)]
    pub fn variable<T: ?Sized>(&mut self, name: &str, value: &T, show: Show<T>) {
        self.named(name, &mut |tracer| tracer.typed(value, show));
    }

    pub(crate) fn named(&mut self, name: &str, show: &mut dyn FnMut(&mut Self)) {
        if self.variables.iter().any(|known| known == name) {
            return;
        }
        self.variables.push(name.into());
        let id = self.holdings.add(ObjectKind::Value, 1);
        self.holdings.name(name, id);
        self.nameable = Some(Nameable::new(id, name.into()));
        self.enter(id, show);
        self.show_pending();
    }

    /// Shows a whole variable or field, and notes how code could make it let go of its memory.
    pub(crate) fn typed<T: ?Sized>(&mut self, value: &T, show: Show<T>) {
        self.note_type(std::any::type_name::<T>());
        show(value, self);
    }

    fn note_type(&mut self, type_name: &'static str) {
        let Some(nameable) = self.current_nameable() else { return };
        nameable.type_name = Some(type_name);
        if let Some(reset) = nameable.reset() {
            self.holdings.note_reset(self.current, reset);
        }
    }

    fn current_nameable(&mut self) -> Option<&mut Nameable> {
        self.nameable.as_mut().filter(|nameable| nameable.id == self.current)
    }

    /// Says that the fields which follow are those of the struct `T`.
    #[doc(hidden)]
    pub fn struct_of<T: ?Sized>(&mut self) {
        if let Some(nameable) = self.current_nameable() {
            nameable.note_struct(std::any::type_name::<T>());
        }
    }

    fn named_field(&mut self, name: &'static str, show: &mut dyn FnMut(&mut Self)) {
        let owner = self.current_nameable().filter(|owner| owner.has_open_fields);
        let mut path = owner.map(|owner| format!("{}.{name}", owner.path));
        let outer = self.nameable.take();
        self.inside(Link::Field(Cow::Borrowed(name)), &mut |tracer| {
            tracer.nameable = path.take().map(|path| Nameable::new(tracer.current, path));
            show(tracer);
        });
        self.nameable = outer;
    }

    /// Shows a field of a struct or an enum, unless its type can own nothing.
    #[doc(hidden)]
    pub fn field<T: ?Sized>(&mut self, name: &'static str, value: &T, show: Show<T>) {
        if std::mem::needs_drop::<T>() {
            self.named_field(name, &mut |tracer| tracer.typed(value, show));
        }
    }

    /// Says that the value is a `T` whose inside cannot be seen.
    #[doc(hidden)]
    pub fn opaque<T: ?Sized>(&mut self) {
        if std::mem::needs_drop::<T>() {
            self.hidden(std::any::type_name::<T>());
        }
    }

    fn hidden(&mut self, description: &'static str) {
        let id = self.holdings.add(ObjectKind::Opaque(description), 1);
        self.holdings.link(self.current, Link::Within, id);
    }

    /// Has `show` show the parts of an object.
    fn enter(&mut self, id: ObjectId, show: &mut dyn FnMut(&mut Self)) {
        let outer = std::mem::replace(&mut self.current, id);
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            self.hidden("deeper values");
        } else {
            show(self);
        }
        self.depth -= 1;
        self.current = outer;
    }

    /// Shows a part that has no other owner.
    pub(crate) fn inside(&mut self, link: Link, show: &mut dyn FnMut(&mut Self)) {
        let id = self.holdings.add(ObjectKind::Value, 1);
        self.enter(id, show);
        self.show_pending();
        self.holdings.link_own(self.current, link, id);
    }

    /// Links to the object behind a pointer, and returns it if it is new.
    fn meet(
        &mut self,
        link: Link,
        pointer: SharedPointer,
        kind: impl FnOnce() -> ObjectKind,
    ) -> Option<ObjectId> {
        // An object with one owner in a graph is met once, which spares most of a graph the table.
        // The user's own values can show one tensor twice.
        let can_recur =
            pointer.owners > 1 || !self.is_in_graph || self.watched.contains(&pointer.address);
        if can_recur && let Some(&id) = self.known.get(&pointer.address) {
            self.holdings.link(self.current, link, id);
            return None;
        }

        let id = self.holdings.add(kind(), pointer.owners);
        if can_recur {
            self.known.insert(pointer.address, id);
        }
        self.holdings.link(self.current, link, id);
        Some(id)
    }

    /// Shows what an `Rc` or an `Arc` points to.
    pub(crate) fn shared(
        &mut self,
        link: Link,
        pointer: SharedPointer,
        show: &mut dyn FnMut(&mut Self),
    ) {
        if let Some(id) = self.meet(link, pointer, || ObjectKind::Value) {
            self.enter(id, show);
        }
    }

    pub(crate) fn tensor(&mut self, link: Link, tensor: &Tensor) {
        let pointer = SharedPointer { address: tensor.identity(), owners: tensor.owners() };
        if let Some(id) = self.meet(link, pointer, || kind_of(tensor)) {
            self.pending.push((id, GraphPart::Tensor(tensor.clone())));
        }
    }

    pub(crate) fn node(&mut self, link: Link, node: &Arc<Node>) {
        if let Some(id) = self.meet(link, SharedPointer::of(node), || node.describe()) {
            self.pending.push((id, GraphPart::Node(node.clone())));
        }
    }

    /// Shows a block that the tensor whose parts are being shown keeps in memory.
    pub(crate) fn block(
        &mut self,
        link: Link,
        pointer: SharedPointer,
        device: &Device,
        buffer: &Buffer,
    ) {
        let place = match device {
            device if *device == self.device => Place::Device,
            device if *device == self.host => Place::Host,
            _ => Place::Elsewhere,
        };
        self.meet(link, pointer, || match buffer.block() {
            Some(block) => ObjectKind::Block(block, place),
            None => ObjectKind::Value,
        });
    }

    /// Announces a tensor that will be given to [`Self::survivor`], before anything is shown.
    pub(crate) fn expect_survivor(&mut self, tensor: &Tensor) {
        self.watched.insert(tensor.identity());
    }

    /// Notes a tensor that is alive, whoever holds it. The handle given here does not count.
    pub(crate) fn survivor(&mut self, tensor: Tensor) {
        let id = match self.known.get(&tensor.identity()) {
            Some(&id) => {
                drop(tensor);
                id
            }
            None => {
                let id = self.holdings.add(kind_of(&tensor), tensor.owners() - 1);
                self.known.insert(tensor.identity(), id);
                self.pending.push((id, GraphPart::Tensor(tensor)));
                id
            }
        };
        self.holdings.note_survivor(id);
        self.show_pending();
    }

    fn show_pending(&mut self) {
        self.is_in_graph = true;
        while let Some((id, part)) = self.pending.pop() {
            self.enter(id, &mut |tracer| match &part {
                GraphPart::Tensor(tensor) => tensor.show_parts(tracer),
                GraphPart::Node(node) => node.show_parts(tracer),
            });
        }
        self.is_in_graph = false;
    }
}

fn kind_of(tensor: &Tensor) -> ObjectKind {
    ObjectKind::Tensor(tensor.bytes_in_view() as u64)
}
