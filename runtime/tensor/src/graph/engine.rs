//! The backward pass, in PyTorch's order and with its reuse of gradients.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::Arc;

use oomph_kernels::Layout;
use oomph_memory::{Phase, Role};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::backward::{Backward, Grads};
use super::hooks;
use super::node::{Edge, Node};
use crate::context;
use crate::interceptor::{self, Reach};
use crate::tensor::Tensor;

/// What a pass is for.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    /// Adding to the gradient of every leaf.
    Accumulate { retain_graph: bool },
    /// Returning the gradients of these tensors, and computing no others.
    Return { targets: &'a [Edge], create_graph: bool },
}

impl<'a> Goal<'a> {
    fn targets(self) -> &'a [Edge] {
        match self {
            Self::Accumulate { .. } => &[],
            Self::Return { targets, .. } => targets,
        }
    }

    fn creates_graph(self) -> bool {
        matches!(self, Self::Return { create_graph: true, .. })
    }

    fn retains_graph(self) -> bool {
        self.creates_graph() || matches!(self, Self::Accumulate { retain_graph: true })
    }
}

/// Sends the gradient that `seed` makes back from `root`. Returns the gradient of each of the
/// goal's targets, or `None` for one that the root does not depend on.
pub(super) fn run(root: Edge, seed: impl FnOnce() -> Tensor, goal: Goal<'_>) -> Grads {
    let _phase = context::set(|context| &mut context.phase, Phase::Backward);
    let _grad_mode = context::set(|context| &mut context.modes.no_grad, !goal.creates_graph());
    let _interceptors = interceptor::keep_reaching(Reach::ForwardAndBackward);

    // As in PyTorch, the seed lives until the pass ends.
    let seed = seed();
    let mut schedule = Schedule::new(root, seed.clone());
    let route = match goal {
        Goal::Accumulate { .. } => Route::Everywhere,
        Goal::Return { targets, .. } => Route::to(targets, &schedule),
    };

    let mut found = vec![None; goal.targets().len()];
    while let Some(Waiting { edge, mut sums, .. }) = schedule.next_ready() {
        hooks::on_gradients(&edge, &mut sums, &|result| route.wants_result(&edge, result));
        for (target, found) in goal.targets().iter().zip(&mut found) {
            if target.identity() == edge.identity() {
                *found = sums.get(target.result()).cloned().flatten();
            }
        }
        if !route.passes(&edge) {
            continue;
        }
        match edge {
            Edge::Leaf(leaf) => {
                for grad in sums.into_iter().flatten() {
                    // The leaf may have got another device or type since the graph was recorded.
                    let grad = like(&leaf, grad);
                    accumulate(&leaf, grad);
                    hooks::after_accumulation(&leaf);
                }
            }
            Edge::Node(node, _) => {
                let grads = differentiate(&node, sums, &route);
                node.release(goal.retains_graph());
                schedule.send(&node, grads);
            }
        }
    }
    found
}

/// The gradient so far of each result of a node.
type Sums = SmallVec<[Option<Tensor>; 1]>;

/// The gradients of a node's inputs. Those of its results are freed on return.
fn differentiate(node: &Arc<Node>, sums: Sums, route: &Route) -> Grads {
    if sums.is_empty() {
        return Grads::new();
    }
    Backward::of(node, &|edge| route.wants(edge)).run(&sums)
}

/// A node or a leaf that gradients are on their way to.
struct Waiting {
    edge: Edge,
    /// How many edges to it have yet to deliver.
    senders: usize,
    sums: Sums,
}

impl Waiting {
    fn new(edge: &Edge) -> Self {
        Self { edge: edge.clone(), senders: 0, sums: Sums::new() }
    }

    fn receive(&mut self, result: usize, grad: Tensor) {
        if self.sums.len() <= result {
            self.sums.resize(result + 1, None);
        }
        self.sums[result] = Some(match self.sums[result].take() {
            Some(earlier) => add(earlier, &grad),
            None => grad,
        });
    }
}

/// A node or a leaf that has all its gradients. The greatest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ready {
    priority: u64,
    /// Among leaves, the first to be complete goes first, whatever its address.
    arrival: Reverse<u64>,
    identity: usize,
}

/// The order in which a pass visits the graph.
struct Schedule {
    waiting: FxHashMap<usize, Waiting>,
    ready: BinaryHeap<Ready>,
    arrivals: u64,
}

impl Schedule {
    /// Counts the senders of everything that `root` leads to.
    fn new(root: Edge, seed: Tensor) -> Self {
        let mut schedule =
            Self { waiting: FxHashMap::default(), ready: BinaryHeap::new(), arrivals: 0 };
        let mut start = Waiting::new(&root);
        start.receive(root.result(), seed);
        schedule.waiting.insert(root.identity(), start);
        schedule.make_ready(&root);

        let mut unvisited = vec![root];
        while let Some(edge) = unvisited.pop() {
            let Edge::Node(node, _) = edge else { continue };
            for edge in node.edges().flatten() {
                let receiver = schedule.waiting.entry(edge.identity()).or_insert_with(|| {
                    unvisited.push(edge.clone());
                    Waiting::new(edge)
                });
                receiver.senders += 1;
            }
        }
        schedule
    }

    fn make_ready(&mut self, edge: &Edge) {
        let arrival = Reverse(self.arrivals);
        self.ready.push(Ready { priority: edge.priority(), arrival, identity: edge.identity() });
        self.arrivals += 1;
    }

    fn next_ready(&mut self) -> Option<Waiting> {
        let ready = self.ready.pop()?;
        Some(self.waiting.remove(&ready.identity).expect("all receivers were counted"))
    }

    /// Delivers the gradients of a node's inputs.
    fn send(&mut self, node: &Node, grads: Grads) {
        let mut grads = grads.into_iter();
        for edge in node.edges() {
            let grad = grads.next().flatten();
            let Some(edge) = edge else { continue };
            let receiver =
                self.waiting.get_mut(&edge.identity()).expect("all receivers were counted");
            if let Some(grad) = grad {
                receiver.receive(edge.result(), grad);
            }
            receiver.senders -= 1;
            if receiver.senders == 0 {
                self.make_ready(edge);
            }
        }
    }
}

/// The part of a graph that a pass has to go through.
enum Route {
    Everywhere,
    ToTargets {
        /// The identity of each target's node or leaf, and the position of its result.
        targets: HashSet<(usize, usize)>,
        /// The identities of the nodes that lead to a target.
        nodes: HashSet<usize>,
    },
}

impl Route {
    fn to(targets: &[Edge], schedule: &Schedule) -> Self {
        let targets: HashSet<_> =
            targets.iter().map(|target| (target.identity(), target.result())).collect();
        let mut oldest_first: Vec<&Edge> =
            schedule.waiting.values().map(|waiting| &waiting.edge).collect();
        oldest_first.sort_by_key(|edge| edge.priority());

        let mut nodes = HashSet::new();
        for edge in oldest_first {
            let Edge::Node(node, _) = edge else { continue };
            let leads_to_target = node.edges().flatten().any(|next| {
                nodes.contains(&next.identity())
                    || targets.contains(&(next.identity(), next.result()))
            });
            if leads_to_target {
                nodes.insert(edge.identity());
            }
        }
        Self::ToTargets { targets, nodes }
    }

    /// Whether the node has to run, or the leaf to accumulate, that an edge leads to.
    fn passes(&self, edge: &Edge) -> bool {
        match self {
            Self::Everywhere => true,
            Self::ToTargets { nodes, .. } => nodes.contains(&edge.identity()),
        }
    }

    /// Whether the gradient that goes along an edge is of any use.
    fn wants(&self, edge: &Edge) -> bool {
        self.wants_result(edge, edge.result())
    }

    /// The same for any result of the node that an edge leads to.
    fn wants_result(&self, edge: &Edge, result: usize) -> bool {
        match self {
            Self::Everywhere => true,
            Self::ToTargets { targets, .. } => {
                self.passes(edge) || targets.contains(&(edge.identity(), result))
            }
        }
    }
}

/// Sums in place where nothing else can see the earlier gradient.
fn add(earlier: Tensor, grad: &Tensor) -> Tensor {
    if earlier.is_sole_owner() && !earlier.is_view() && !context::is_grad_enabled() {
        earlier.add_(grad)
    } else {
        earlier.add(grad)
    }
}

fn like(leaf: &Tensor, grad: Tensor) -> Tensor {
    grad.to_dtype(leaf.dtype()).to(leaf.device())
}

/// A leaf's first gradient is taken over as it is, if it is free and laid out like the leaf.
fn accumulate(leaf: &Tensor, grad: Tensor) {
    // The lock is held throughout, so that passes on several threads lose no gradient.
    let mut history = leaf.history();
    if !history.requires_grad {
        return;
    }
    history.version_at_grad = Some(leaf.version());
    if let Some(sum) = &history.grad {
        sum.add_(grad);
        return;
    }

    let layout = if leaf.layout().is_dense() {
        Layout { offset: 0, ..leaf.layout().clone() }
    } else {
        Layout::contiguous(leaf.shape())
    };
    if grad.is_sole_owner() && grad.layout().steps_like(&layout) {
        grad.set_role(Role::Gradient);
        history.grad = Some(grad);
    } else {
        history.grad = Some(grad.copy_as("accumulate_grad", Some(layout), grad.dtype()));
    }
}
