//! The record of operations that backward follows.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use oomph_diagnosis::{Link, ObjectKind};
use oomph_kernels::{DType, Dims};
use oomph_memory::Site;
use smallvec::SmallVec;

use super::{Saved, Slot};
use crate::dispatch::Op;
use crate::error::fail;
use crate::tensor::lock;
use crate::{Tensor, Tracer, context, trial};

static SEQUENCE: AtomicU64 = AtomicU64::new(0);

/// A gradient, or none, for each input of an operation.
pub(crate) type Grads = SmallVec<[Option<Tensor>; 3]>;

/// Where a gradient goes next.
#[derive(Clone)]
pub(crate) enum Edge {
    /// To one of a node's results.
    Node(Arc<Node>, usize),
    Leaf(Tensor),
}

impl Edge {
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

    pub(super) fn show(&self, tracer: &mut Tracer) {
        match self {
            Self::Node(node, _) => tracer.node(Link::Graph, node),
            Self::Leaf(tensor) => tracer.tensor(Link::Graph, tensor),
        }
    }

    /// Later operations run first, and a finished gradient is stored before anything else.
    pub(super) fn priority(&self) -> u64 {
        match self {
            Self::Node(node, _) => node.sequence,
            Self::Leaf(_) => u64::MAX,
        }
    }
}

/// What a node remembers of an input, which is not its values.
#[derive(Clone)]
struct Input {
    edge: Option<Edge>,
    shape: Dims,
    dtype: DType,
}

/// One recorded operation.
pub(crate) struct Node {
    op: Arc<dyn Op>,
    inputs: Vec<Input>,
    /// `None` once backward has freed them.
    saved: Mutex<Option<Vec<Saved>>>,
    /// Whether backward has been here and left them.
    is_retained: AtomicBool,
    sequence: u64,
    module: Option<Arc<str>>,
    site: Option<Site>,
}

impl Node {
    pub(crate) fn new<'a>(
        op: Arc<dyn Op>,
        inputs: impl IntoIterator<Item = (&'a Tensor, Option<Edge>)>,
        saved: Vec<Saved>,
    ) -> Arc<Self> {
        let input = |(tensor, edge): (&Tensor, _)| Input {
            edge,
            shape: tensor.shape().into(),
            dtype: tensor.dtype(),
        };
        let (module, site) =
            context::read(|context| (context.module.clone(), context.site.clone()));
        saved.iter().for_each(|saved| saved.set_awaits_backward(true));
        let sequence = SEQUENCE.fetch_add(1, Ordering::Relaxed);
        trial::note_node(sequence);
        Arc::new(Self {
            op,
            is_retained: AtomicBool::new(false),
            inputs: inputs.into_iter().map(input).collect(),
            saved: Mutex::new(Some(saved)),
            sequence,
            module,
            site,
        })
    }

    /// A node of another operation with the same inputs, but for the first.
    pub(super) fn with_first_input(&self, op: Arc<dyn Op>, first: &Tensor) -> Arc<Self> {
        let mut node = Self::new(op, [(first, first.edge())], Vec::new());
        Arc::get_mut(&mut node).expect("it is new").inputs.extend_from_slice(&self.inputs[1..]);
        node
    }

    pub(super) fn name(&self) -> &'static str {
        self.op.name()
    }

    pub(super) fn edges(&self) -> impl Iterator<Item = Option<&Edge>> {
        self.inputs.iter().map(|input| input.edge.as_ref())
    }

    /// The gradients of the inputs, each in its input's shape and type.
    pub(super) fn apply(
        self: &Arc<Self>,
        of_results: &[Option<Tensor>],
        is_wanted: &dyn Fn(&Edge) -> bool,
    ) -> Grads {
        Backward { node: self, result: Edge::Node(self.clone(), 0), is_wanted }.run(of_results)
    }

    /// Lets go of what it saved, or if the graph is retained only of what can be computed again.
    pub(super) fn release(&self, retain_graph: bool) {
        self.op.inner().iter().for_each(|inner| inner.release(retain_graph));
        lock(&self.saved).iter().flatten().for_each(|saved| saved.set_awaits_backward(false));
        trial::note_differentiated(self.sequence);
        self.is_retained.store(retain_graph, Ordering::Relaxed);
        if retain_graph {
            lock(&self.saved).iter().flatten().for_each(Saved::forget_recomputed);
        } else {
            let _freed = lock(&self.saved).take();
        }
    }

    pub(crate) fn describe(&self) -> ObjectKind {
        ObjectKind::Operation {
            name: self.name(),
            site: self.site.clone(),
            number: self.sequence,
            is_retained: self.is_retained.load(Ordering::Relaxed),
        }
    }

    pub(crate) fn show_parts(&self, tracer: &mut Tracer) {
        let saved = lock(&self.saved);
        let saved_room = saved.as_ref().map_or(0, Vec::capacity) * size_of::<Saved>();
        let inputs_room = self.inputs.capacity() * size_of::<Input>();
        tracer.heap(size_of::<Self>() + size_of_val(&*self.op) + saved_room + inputs_room);
        saved.iter().flatten().for_each(|saved| saved.show(tracer));
        self.edges().flatten().for_each(|edge| edge.show(tracer));
        self.op.inner().iter().for_each(|inner| tracer.node(Link::Graph, inner));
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

/// What an operation's backward may know.
pub(crate) struct Backward<'a> {
    node: &'a Node,
    /// The place of its result in the graph.
    result: Edge,
    is_wanted: &'a dyn Fn(&Edge) -> bool,
}

impl Backward<'_> {
    fn run(&self, of_results: &[Option<Tensor>]) -> Grads {
        let _module = context::set(|context| &mut context.module, self.node.module.clone());
        let mut grads = self.node.op.backward_of_all(of_results, self);
        for (grad, input) in grads.iter_mut().zip(&self.node.inputs) {
            *grad = grad.take().filter(|_| input.edge.as_ref().is_some_and(self.is_wanted));
            if let Some(grad) = grad {
                *grad = grad.sum_to_shape(&input.shape);
                *grad = grad.to_dtype(input.dtype);
            }
        }
        grads
    }

    pub(crate) fn input_count(&self) -> usize {
        self.node.inputs.len()
    }

    /// Whether this pass needs an input's gradient.
    pub(crate) fn needs(&self, index: usize) -> bool {
        self.node
            .inputs
            .get(index)
            .and_then(|input| input.edge.as_ref())
            .is_some_and(self.is_wanted)
    }

    /// Runs a node whose first input stands for this one's, and whose others are the same. Its
    /// result is what `part` takes from this one's.
    pub(super) fn run_inner(
        &self,
        inner: &Node,
        part: Arc<dyn Op>,
        whole: &Tensor,
        grad: Tensor,
    ) -> Grads {
        let is_first = |edge: &Edge| {
            inner.inputs[0].edge.as_ref().is_some_and(|first| std::ptr::eq(first, edge))
        };
        let is_wanted =
            &|edge: &Edge| if is_first(edge) { self.needs(0) } else { (self.is_wanted)(edge) };
        let result =
            Edge::Node(Node::new(part, [(whole, Some(self.result.clone()))], Vec::new()), 0);
        Backward { node: inner, result, is_wanted }.run(&[Some(grad)])
    }

    /// Computes an input's gradient only if it is needed.
    pub(crate) fn grad_of(&self, index: usize, grad: impl FnOnce() -> Tensor) -> Option<Tensor> {
        self.needs(index).then(grad)
    }

    pub(crate) fn shape(&self, index: usize) -> &[usize] {
        &self.node.inputs[index].shape
    }

    pub(crate) fn dtype(&self, index: usize) -> DType {
        self.node.inputs[index].dtype
    }

    pub(crate) fn input(&self, index: usize) -> Tensor {
        self.saved(Slot::Input(index), || self.node.inputs[index].edge.clone())
    }

    pub(crate) fn inputs(&self) -> Vec<Tensor> {
        (0..self.input_count()).map(|index| self.input(index)).collect()
    }

    pub(crate) fn output(&self) -> Tensor {
        self.saved(Slot::Output, || Some(self.result.clone()))
    }

    pub(crate) fn extra(&self, index: usize) -> Tensor {
        self.saved(Slot::Extra(index), || None)
    }

    /// Where backward is itself recorded, the tensor gets its place in the graph back.
    fn saved(&self, slot: Slot, place: impl FnOnce() -> Option<Edge>) -> Tensor {
        let owner = || describe(self.node.name(), self.node.site.as_ref());
        let find = |all: &Vec<Saved>| all.iter().find(|saved| saved.slot == slot).cloned();
        let Some(saved) = lock(&self.node.saved).as_ref().map(find) else {
            fail!(
                Autograd,
                "backward",
                "needs what {} saved, which an earlier backward freed. If a tensor is carried over from an earlier step, `detach()` it. To go through one graph twice, call `backward_with(None, true)` first",
                owner()
            )
        };
        let values = saved.expect("forward saved what backward reads").values(owner);
        let Some(edge) = context::is_grad_enabled().then(place).flatten() else { return values };
        let linked = values.detach();
        linked.set_history(edge);
        linked
    }
}

/// An operation and its line, for an error.
pub(crate) fn describe(operation: &str, site: Option<&Site>) -> String {
    match site {
        Some(site) => format!("`{operation}` at {site}"),
        None => format!("`{operation}`"),
    }
}
