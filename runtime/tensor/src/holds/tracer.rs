//! Copies the references between values into plain data.

use std::borrow::Cow;
use std::sync::Arc;

use oomph_diagnosis::{Holdings, Link, ObjectId, ObjectKind, Place};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Holds;
use super::inside::Show;
use crate::autograd::Node;
use crate::{Device, Tensor};

/// Values that nest deeper than this, such as a long linked list, are not followed further.
const MAX_DEPTH: usize = 256;

/// What a [`Holds`] shows its parts to.
pub struct Tracer {
    holdings: Holdings,
    device: Device,
    host: Device,
    /// The thing whose parts are being shown.
    current: ObjectId,
    depth: usize,
    variables: Vec<String>,
    /// Whatever has several owners, by its address.
    shared: FxHashMap<usize, ObjectId>,
    /// The addresses of the tensors that a leak check watches.
    watched: FxHashSet<usize>,
    /// False among the user's own values, which can show one tensor twice.
    is_catching_up: bool,
    /// A graph is too deep for recursion, so its tensors and nodes wait here.
    waiting: Vec<(ObjectId, Waiting)>,
}

enum Waiting {
    Tensor(Tensor),
    Node(Arc<Node>),
}

impl Tracer {
    /// What `show` leads to, as seen from a device.
    pub(crate) fn trace(device: &Device, show: impl FnOnce(&mut Self)) -> Holdings {
        let mut holdings = Holdings::default();
        let mut tracer = Self {
            current: holdings.add(ObjectKind::Value, 1),
            holdings,
            device: device.clone(),
            host: device.host(),
            depth: 0,
            variables: Vec::new(),
            shared: FxHashMap::default(),
            watched: FxHashSet::default(),
            is_catching_up: false,
            waiting: Vec::new(),
        };
        super::watched::for_each(|tensor| _ = tracer.watched.insert(tensor.identity()));
        show(&mut tracer);
        #[cfg(feature = "cells")]
        crate::cell::show_variables(&mut tracer);
        super::watched::for_each(|tensor| tracer.survivor(tensor));
        tracer.holdings
    }

    /// Shows a part that the value owns, under a name.
    pub fn part(&mut self, name: impl Into<String>, part: &(impl Holds + ?Sized)) {
        self.inside(Link::Field(name.into().into()), &mut |tracer| part.show_holdings(tracer));
    }

    /// Says that the value owns so many bytes of the host's heap.
    pub fn heap(&mut self, bytes: usize) {
        self.holdings.add_heap(self.current, bytes as u64);
    }

    /// Shows a variable, unless one of that name was shown already.
    #[doc(hidden)]
    pub fn variable<T: ?Sized>(&mut self, name: &str, value: &T, show: Show<T>) {
        self.named(name, &mut |tracer| show(value, tracer));
    }

    pub(crate) fn named(&mut self, name: &str, show: &mut dyn FnMut(&mut Self)) {
        if !self.variables.iter().any(|known| known == name) {
            let id = self.holdings.add(ObjectKind::Value, 1);
            self.variables.push(name.into());
            self.holdings.name(name, id);
            self.enter(id, show);
            self.catch_up();
        }
    }

    #[doc(hidden)]
    pub fn field<T: ?Sized>(&mut self, name: &'static str, value: &T, show: Show<T>) {
        if std::mem::needs_drop::<T>() {
            self.inside(Link::Field(Cow::Borrowed(name)), &mut |tracer| show(value, tracer));
        }
    }

    /// Says that the value is a `T` whose inside cannot be seen.
    #[doc(hidden)]
    pub fn opaque<T: ?Sized>(&mut self) {
        if std::mem::needs_drop::<T>() {
            self.hidden(std::any::type_name::<T>());
        }
    }

    fn hidden(&mut self, what: &'static str) {
        let id = self.holdings.add(ObjectKind::Opaque(what), 1);
        self.holdings.link(self.current, Link::Within, id);
    }

    fn enter(&mut self, id: ObjectId, show: &mut dyn FnMut(&mut Self)) {
        let outer = std::mem::replace(&mut self.current, id);
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            self.hidden("deeper values")
        } else {
            show(self)
        }
        self.depth -= 1;
        self.current = outer;
    }

    /// Shows a part that has no other owner.
    pub(crate) fn inside(&mut self, link: Link, show: &mut dyn FnMut(&mut Self)) {
        let id = self.holdings.add(ObjectKind::Value, 1);
        self.enter(id, show);
        self.catch_up();
        self.holdings.link_own(self.current, link, id);
    }

    /// Links to what is at an address, and returns it if it is new. `owners` has to be read before
    /// the tracer takes a reference of its own.
    fn meet(
        &mut self,
        link: Link,
        (address, owners): (usize, usize),
        what: impl FnOnce() -> ObjectKind,
    ) -> Option<ObjectId> {
        // What has one owner in a graph is met once, which spares most of it the table.
        let can_recur = owners > 1 || !self.is_catching_up || self.watched.contains(&address);
        let (id, new) = match can_recur.then(|| self.shared.get(&address)).flatten() {
            Some(&id) => (id, None),
            None => {
                let id = self.holdings.add(what(), owners);
                if can_recur {
                    self.shared.insert(address, id);
                }
                (id, Some(id))
            }
        };
        self.holdings.link(self.current, link, id);
        new
    }

    /// Shows what an `Rc` or an `Arc` points to, given its address and its count.
    pub(crate) fn shared(
        &mut self,
        link: Link,
        at: (usize, usize),
        show: &mut dyn FnMut(&mut Self),
    ) {
        if let Some(id) = self.meet(link, at, || ObjectKind::Value) {
            self.enter(id, show);
        }
    }

    pub(crate) fn tensor(&mut self, link: Link, tensor: &Tensor) {
        let what = || ObjectKind::Tensor(tensor.bytes_in_view() as u64);
        if let Some(id) = self.meet(link, (tensor.identity(), tensor.owners()), what) {
            self.waiting.push((id, Waiting::Tensor(tensor.clone())));
        }
    }

    pub(crate) fn node(&mut self, link: Link, node: &Arc<Node>) {
        if let Some(id) = self.meet(link, identity(node), || node.describe()) {
            self.waiting.push((id, Waiting::Node(node.clone())));
        }
    }

    /// Shows the storage of the tensor whose parts are being shown.
    pub(crate) fn storage(&mut self, at: (usize, usize), tensor: &Tensor) {
        let place = match tensor.device() {
            device if *device == self.device => Place::Device,
            device if *device == self.host => Place::Host,
            _ => Place::Elsewhere,
        };
        let what = || {
            tensor
                .buffer()
                .block()
                .map_or(ObjectKind::Value, |block| ObjectKind::Block(block, place))
        };
        self.meet(Link::Within, at, what);
    }

    /// Notes a tensor that is alive. One of its owners is the caller's.
    fn survivor(&mut self, tensor: Tensor) {
        let id = self.shared.get(&tensor.identity()).copied().unwrap_or_else(|| {
            let what = ObjectKind::Tensor(tensor.bytes_in_view() as u64);
            let id = self.holdings.add(what, tensor.owners() - 1);
            self.shared.insert(tensor.identity(), id);
            self.waiting.push((id, Waiting::Tensor(tensor)));
            id
        });
        self.holdings.note_survivor(id);
        self.catch_up();
    }

    fn catch_up(&mut self) {
        self.is_catching_up = true;
        while let Some((id, waiting)) = self.waiting.pop() {
            self.enter(id, &mut |tracer| match &waiting {
                Waiting::Tensor(tensor) => tensor.show_parts(tracer),
                Waiting::Node(node) => node.show_parts(tracer),
            });
        }
        self.is_catching_up = false;
    }
}

/// Where it points, and how many owners that has.
pub(crate) fn identity<T: ?Sized>(pointer: &Arc<T>) -> (usize, usize) {
    (Arc::as_ptr(pointer).addr(), Arc::strong_count(pointer))
}
