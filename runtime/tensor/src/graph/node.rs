//! The record of operations that backward follows.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use oomph_diagnosis::{Link, ObjectKind};
use oomph_kernels::{DType, Dims};
use oomph_memory::Site;

use super::hooks::Hooks;
use super::saved::Saved;
use crate::context;
use crate::dispatch::Op;
use crate::interceptor::{self, Event};
use crate::tensor::{Tensor, lock};
use crate::tracer::Tracer;

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

/// Where a gradient goes next.
#[derive(Clone)]
pub(crate) enum Edge {
    /// To the node's result at this position.
    Node(Arc<Node>, usize),
    Leaf(Tensor),
}

impl Edge {
    /// The same for all edges that lead to one node or leaf.
    pub(super) fn identity(&self) -> usize {
        match self {
            Self::Node(node, _) => Arc::as_ptr(node).addr(),
            Self::Leaf(tensor) => tensor.identity(),
        }
    }

    pub(super) fn result(&self) -> usize {
        match self {
            Self::Node(_, result) => *result,
            Self::Leaf(_) => 0,
        }
    }

    /// The hooks of type `H` on the node or the leaf.
    pub(super) fn hooks<H: Send + Sync + 'static>(&self) -> Vec<Arc<H>> {
        match self {
            Self::Node(node, _) => node.hooks.of_type(),
            Self::Leaf(tensor) => tensor.history().hooks.of_type(),
        }
    }

    pub(super) fn show(&self, tracer: &mut Tracer) {
        match self {
            Self::Node(node, _) => tracer.node(Link::Graph, node),
            Self::Leaf(tensor) => tracer.tensor(Link::Graph, tensor),
        }
    }

    /// Later operations run first, and a finished gradient is stored before anything else.
    pub(super) fn priority(&self) -> u64 {
        match self {
            Self::Node(node, _) => node.number,
            Self::Leaf(_) => u64::MAX,
        }
    }
}

/// What a node remembers of an input, which is not its values.
#[derive(Clone)]
pub(super) struct Input {
    pub(super) edge: Option<Edge>,
    pub(super) shape: Dims,
    pub(super) dtype: DType,
}

/// One recorded operation.
pub(crate) struct Node {
    pub(super) op: Arc<dyn Op>,
    /// A node that this one's backward runs, and whose saved tensors go with its own.
    pub(super) inner: Option<Arc<Node>>,
    pub(super) inputs: Vec<Input>,
    /// `None` once backward has freed them.
    pub(super) saved: Mutex<Option<Vec<Saved>>>,
    /// The hooks on the gradients of its results.
    pub(super) hooks: Hooks,
    /// Whether backward has been here and left the saved tensors.
    is_retained: AtomicBool,
    /// Counts the nodes of the process in the order of their making.
    number: u64,
    pub(super) module: Option<Arc<str>>,
    pub(super) site: Option<Site>,
}

impl Node {
    /// Records an operation, given each of its inputs with the edge that its gradient takes.
    pub(crate) fn new<'a>(
        op: Arc<dyn Op>,
        inputs: impl IntoIterator<Item = (&'a Tensor, Option<Edge>)>,
        saved: Vec<Saved>,
    ) -> Arc<Self> {
        for saved in &saved {
            saved.set_awaits_backward(true);
        }
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        interceptor::notify(Event::NodeRecorded(number));

        let inputs = inputs.into_iter().map(|(tensor, edge)| Input {
            edge,
            shape: tensor.shape().into(),
            dtype: tensor.dtype(),
        });
        Arc::new(Self {
            op,
            inner: None,
            inputs: inputs.collect(),
            saved: Mutex::new(Some(saved)),
            hooks: Hooks::default(),
            is_retained: AtomicBool::new(false),
            number,
            module: context::read(|context| context.module.clone()),
            site: context::site(),
        })
    }

    /// A node of `op` around `inner`, with the same inputs but for the first.
    pub(super) fn around(inner: Arc<Self>, op: Arc<dyn Op>, first_input: &Tensor) -> Arc<Self> {
        let mut outer = Self::new(op, [(first_input, first_input.edge())], Vec::new());
        let node = Arc::get_mut(&mut outer).expect("the node is new");
        node.inputs.extend_from_slice(&inner.inputs[1..]);
        node.inner = Some(inner);
        outer
    }

    pub(super) fn name(&self) -> &'static str {
        self.op.name()
    }

    pub(super) fn edges(&self) -> impl Iterator<Item = Option<&Edge>> {
        self.inputs.iter().map(|input| input.edge.as_ref())
    }

    /// Lets go of what it saved, or if the graph is retained only of what can be restored again.
    pub(super) fn release(&self, retain_graph: bool) {
        if let Some(inner) = &self.inner {
            inner.release(retain_graph);
        }
        for saved in lock(&self.saved).iter().flatten() {
            saved.set_awaits_backward(false);
        }
        interceptor::notify(Event::NodeDifferentiated(self.number));

        self.is_retained.store(retain_graph, Ordering::Relaxed);
        if retain_graph {
            lock(&self.saved).iter().flatten().for_each(Saved::release);
        } else {
            let freed = lock(&self.saved).take();
            drop(freed);
        }
    }

    pub(crate) fn describe(&self) -> ObjectKind {
        ObjectKind::Operation {
            name: self.name(),
            site: self.site.clone(),
            number: self.number,
            is_retained: self.is_retained.load(Ordering::Relaxed),
        }
    }

    pub(crate) fn show_parts(&self, tracer: &mut Tracer) {
        let saved = lock(&self.saved);
        let saved_bytes = saved.as_ref().map_or(0, Vec::capacity) * size_of::<Saved>();
        let input_bytes = self.inputs.capacity() * size_of::<Input>();
        tracer.heap(size_of::<Self>() + size_of_val(&*self.op) + saved_bytes + input_bytes);

        for saved in saved.iter().flatten() {
            saved.show(tracer);
        }
        for edge in self.edges().flatten() {
            edge.show(tracer);
        }
        if let Some(inner) = &self.inner {
            tracer.node(Link::Graph, inner);
        }
    }

    fn take_parents(&mut self) -> impl Iterator<Item = Arc<Node>> + use<> {
        std::mem::take(&mut self.inputs).into_iter().filter_map(|input| match input.edge? {
            Edge::Node(parent, _) => Some(parent),
            Edge::Leaf(_) => None,
        })
    }
}

impl Drop for Node {
    /// A loop that keeps its graph makes a chain too long to drop by recursion.
    fn drop(&mut self) {
        let mut orphans: Vec<_> = self.take_parents().collect();
        while let Some(node) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(node) {
                orphans.extend(node.take_parents());
            }
        }
    }
}

/// An operation and its line, for an error.
pub(crate) fn describe(operation: &str, site: Option<&Site>) -> String {
    match site {
        Some(site) => format!("`{operation}` at {site}"),
        None => format!("`{operation}`"),
    }
}
