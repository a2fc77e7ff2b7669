//! The backward pass, in PyTorch's order and with its reuse of gradients.

use std::collections::{BinaryHeap, HashMap, HashSet};

use oomph_kernels::Layout;
use oomph_memory::{Phase, Role};
use smallvec::SmallVec;

use super::{Edge, Grads};
use crate::{Tensor, context};

/// What a pass is for.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    /// Adding to the gradient of every leaf.
    Accumulate { retain_graph: bool },
    /// Returning the gradients of these tensors, and computing no others.
    Return { targets: &'a [Edge], create_graph: bool },
}

/// A node or a leaf that gradients are on their way to.
struct Waiting {
    edge: Edge,
    senders: usize,
    /// The gradient so far of each of its results.
    sums: SmallVec<[Option<Tensor>; 1]>,
}

impl Waiting {
    fn receive(&mut self, result: usize, grad: Tensor) {
        self.sums.resize(self.sums.len().max(result + 1), None);
        self.sums[result] = Some(match self.sums[result].take() {
            Some(earlier) => add(earlier, &grad),
            None => grad,
        });
    }
}

/// Returns the gradient of each of the goal's targets that the root depends on.
pub(super) fn run(
    root: Edge,
    seed: impl FnOnce() -> Tensor,
    goal: Goal<'_>,
) -> Vec<Option<Tensor>> {
    let (targets, retain_graph, create_graph) = match goal {
        Goal::Accumulate { retain_graph } => (&[][..], retain_graph, false),
        Goal::Return { targets, create_graph } => (targets, create_graph, create_graph),
    };
    let _phase = context::set(|context| &mut context.phase, Phase::Backward);
    let _grad_mode = context::set(|context| &mut context.modes.no_grad, !create_graph);
    let _autocast = context::set(|context| &mut context.modes.autocast, None);
    let seed = seed();
    let mut ready = BinaryHeap::from([(root.priority(), 0, root.identity())]);
    let mut waiting = count_senders(root, seed.clone());
    let route = matches!(goal, Goal::Return { .. }).then(|| Route::new(&waiting, targets));
    let is_wanted = |edge: &Edge| route.as_ref().is_none_or(|route| route.wants(edge));
    let mut found = vec![None; targets.len()];
    // Among leaves, the first to be complete goes first, whatever its address.
    let mut arrivals = (0..).map(|count: i64| -count);
    while let Some((_, _, identity)) = ready.pop() {
        let Waiting { edge, sums, .. } = waiting.remove(&identity).expect("it was counted");
        for (target, found) in
            targets.iter().zip(&mut found).filter(|pair| pair.0.identity() == identity)
        {
            *found = sums.get(target.result()).cloned().flatten();
        }
        let node = match edge {
            _ if route.as_ref().is_some_and(|route| !route.passes.contains(&identity)) => continue,
            Edge::Node(node, _) => node,
            Edge::Leaf(leaf) => {
                sums.into_iter().flatten().for_each(|grad| accumulate(&leaf, grad));
                continue;
            }
        };
        let mut grads =
            if sums.is_empty() { Grads::new() } else { node.apply(&sums, &is_wanted) }.into_iter();
        drop(sums);
        node.release(retain_graph);
        for edge in node.edges() {
            let grad = grads.next().flatten();
            let Some(edge) = edge else { continue };
            let next = waiting.get_mut(&edge.identity()).expect("it was counted");
            grad.into_iter().for_each(|grad| next.receive(edge.result(), grad));
            next.senders -= 1;
            if next.senders == 0 {
                ready.push((edge.priority(), arrivals.next().unwrap_or(0), edge.identity()));
            }
        }
    }
    found
}

fn count_senders(root: Edge, seed: Tensor) -> HashMap<usize, Waiting> {
    let idle = |edge: &Edge| Waiting { edge: edge.clone(), senders: 0, sums: SmallVec::new() };
    let mut waiting = HashMap::new();
    waiting.entry(root.identity()).or_insert(idle(&root)).receive(root.result(), seed);
    let mut unvisited = vec![root];
    while let Some(edge) = unvisited.pop() {
        let Edge::Node(node, _) = edge else { continue };
        for edge in node.edges().flatten() {
            let next = waiting.entry(edge.identity()).or_insert_with(|| {
                unvisited.push(edge.clone());
                idle(edge)
            });
            next.senders += 1;
        }
    }
    waiting
}

/// The part of a graph that leads to some targets.
struct Route {
    targets: HashSet<(usize, usize)>,
    /// The nodes that have to run.
    passes: HashSet<usize>,
}

impl Route {
    fn new(graph: &HashMap<usize, Waiting>, targets: &[Edge]) -> Self {
        let targets = targets.iter().map(|target| (target.identity(), target.result())).collect();
        let mut route = Self { targets, passes: HashSet::new() };
        let mut oldest_first = Vec::from_iter(graph.values().map(|waiting| &waiting.edge));
        oldest_first.sort_by_key(|edge| edge.priority());
        for edge in oldest_first {
            if matches!(edge, Edge::Node(node, _) if node.edges().flatten().any(|next| route.wants(next)))
            {
                route.passes.insert(edge.identity());
            }
        }
        route
    }

    fn wants(&self, edge: &Edge) -> bool {
        self.passes.contains(&edge.identity())
            || self.targets.contains(&(edge.identity(), edge.result()))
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

/// A leaf's first gradient is taken over as it is, if it is free and laid out like the leaf.
fn accumulate(leaf: &Tensor, grad: Tensor) {
    if !leaf.history().requires_grad {
        return;
    }
    let layout = match leaf.layout() {
        layout if layout.is_dense() => Layout { offset: 0, ..layout.clone() },
        layout => Layout::contiguous(&layout.shape),
    };
    // The lock is held throughout, so that passes on several threads lose no gradient.
    let kept = &mut leaf.history().grad;
    match kept {
        Some(sum) => _ = sum.add_(grad),
        None if grad.is_sole_owner() && grad.layout().steps_like(&layout) => {
            grad.set_role(Role::Gradient);
            *kept = Some(grad);
        }
        None => *kept = Some(grad.copy_as("accumulate_grad", Some(layout), grad.dtype())),
    }
}
