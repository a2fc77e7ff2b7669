//! A tensor's place in the graph, and how views and changes in place keep it right.

use std::sync::Arc;

use oomph_diagnosis::Link;
use oomph_kernels::Layout;

use super::backward::{Backward, Grads};
use super::hooks::Hooks;
use super::node::{Edge, Node};
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::interceptor::{self, Event};
use crate::tensor::Tensor;
use crate::tracer::Tracer;

/// What autograd knows of one tensor.
#[derive(Default)]
pub(crate) struct History {
    /// Whether the tensor is a leaf that collects a gradient.
    pub(crate) requires_grad: bool,
    /// Whether it ever was, so that a frozen parameter stays one.
    pub(crate) is_parameter: bool,
    /// Whether it is a parameter of a model in eval mode, or has such a one in its graph.
    pub(crate) is_of_evaluation: bool,
    pub(crate) grad: Option<Tensor>,
    /// The tensor's version when backward last added to `grad`, until that gradient is used up.
    pub(crate) version_at_grad: Option<u64>,
    /// What users have attached to it.
    pub(crate) hooks: Hooks,
    /// The operation that made the tensor.
    source: Option<Edge>,
    /// For a view, the tensor that it is part of.
    base: Option<Base>,
    /// How many changes in place were recorded, of the tensor or of its views.
    rewrites: u64,
}

struct Base {
    tensor: Tensor,
    /// How many of the base's rewrites the view's `source` accounts for.
    known_rewrites: u64,
}

impl History {
    pub(crate) fn show_parts(&self, tracer: &mut Tracer) {
        if let Some(grad) = &self.grad {
            tracer.tensor(Link::Gradient, grad);
        }
        if let Some(source) = &self.source {
            source.show(tracer);
        }
        if let Some(base) = &self.base {
            tracer.tensor(Link::Within, &base.tensor);
        }
    }
}

impl Tensor {
    /// Where its gradient goes, if it needs one.
    pub(crate) fn edge(&self) -> Option<Edge> {
        let history = &mut *self.history();
        if history.requires_grad {
            return Some(Edge::Leaf(self.clone()));
        }
        // A view's history is out of date once its base was changed in place.
        if let Some(Base { tensor: base, known_rewrites }) = &mut history.base {
            let rewrites = base.history().rewrites;
            if *known_rewrites != rewrites {
                *known_rewrites = rewrites;
                let op = Arc::new(ReadPart(Part::new(base, self)));
                let node = Node::new(op, [(&*base, base.edge())], Vec::new());
                history.source = Some(Edge::Node(node, 0));
            }
        }
        history.source.clone()
    }

    pub(crate) fn set_history(&self, source: Edge) {
        self.history().source = Some(source);
    }

    /// Takes over the place in the graph of the copy whose memory it has taken.
    pub(crate) fn take_place_of(&self, copy: &Self, old_version: u64) {
        let source = copy.history().source.take();
        let mut history = self.history();
        let earlier = (std::mem::replace(&mut history.source, source), history.base.take());
        // The move is no step of an optimizer.
        if history.version_at_grad == Some(old_version) {
            history.version_at_grad = Some(self.version());
        }
        drop(history);
        drop(earlier);
    }

    pub(crate) fn become_view_of(&self, parent: &Self) {
        let tensor = parent.base_or_self();
        let known_rewrites = tensor.history().rewrites;
        self.history().base = Some(Base { tensor, known_rewrites });
    }

    /// Makes a view of a temporary count as a tensor of its own, as PyTorch's `_unsafe_view` does.
    pub(crate) fn without_base(self) -> Self {
        let base = self.history().base.take();
        drop(base);
        self
    }

    /// Whether it is a parameter, or a view of one.
    pub(crate) fn is_of_parameter(&self) -> bool {
        self.base_or_self().history().is_parameter
    }

    /// Whether it was changed in place since backward last gave it a gradient that is still unused.
    pub(crate) fn has_changed_since_backward(&self) -> bool {
        self.history().version_at_grad.is_some_and(|version| version != self.version())
    }

    /// The tensor that it is a view of. A view that was made a leaf has none.
    fn base(&self) -> Option<Self> {
        let history = self.history();
        if history.requires_grad {
            return None;
        }
        history.base.as_ref().map(|base| base.tensor.clone())
    }

    fn base_or_self(&self) -> Self {
        self.base().unwrap_or_else(|| self.clone())
    }

    /// Fails if a recorded operation may not change it in place.
    pub(crate) fn check_rewritable(&self, operation: &str) {
        if self.base_or_self().history().requires_grad {
            fail!(
                Autograd,
                operation,
                "cannot change a parameter, or a view of one, in place. Wrap it in `no_grad(|| …)`"
            );
        }
    }

    /// Records that `node` changed this tensor in place.
    pub(crate) fn rewrite_history(&self, node: Arc<Node>) {
        match self.base() {
            None => self.replace_source(node),
            Some(base) => {
                let op = Arc::new(WritePart(Part::new(&base, self)));
                base.replace_source(Node::around(node, op, &base));
            }
        }
    }

    fn replace_source(&self, node: Arc<Node>) {
        interceptor::notify(Event::TensorMade(self));
        let mut history = self.history();
        history.source = Some(Edge::Node(node, 0));
        history.rewrites += 1;
    }
}

/// A view within its base, both counted from the base's first element.
#[derive(Clone)]
struct Part {
    whole: Layout,
    view: Layout,
}

impl Part {
    fn new(base: &Tensor, view: &Tensor) -> Self {
        let offset = view.layout().offset - base.layout().offset;
        Self {
            whole: Layout { offset: 0, ..base.layout().clone() },
            view: Layout { offset, ..view.layout().clone() },
        }
    }
}

/// Stands for any chain of views, once the base has a new history.
struct ReadPart(Part);

impl Op for ReadPart {
    fn name(&self) -> &'static str {
        "as_strided"
    }

    fn effect(&self) -> Effect {
        Effect::View
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let Self(part) = self;
        let base = call.input(0);
        let offset = part.view.offset + base.layout().offset;
        base.alias(Layout { offset, ..part.view.clone() })
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        // An expanded dimension shows one element many times, so their gradients are summed.
        let mut part = self.0.clone();
        for (size, &stride) in part.view.shape.iter_mut().zip(&part.view.strides) {
            if stride == 0 {
                *size = (*size).min(1);
            }
        }
        let whole = grad.new_zeros_as(part.whole.clone());
        let summed = grad.sum_to_shape(&part.view.shape);
        dispatch(Self(part), &[&whole]).copy_(summed);
        vec![Some(whole)]
    }
}

/// The base after a node changed one of its views. It runs that node itself, as PyTorch's does.
struct WritePart(Part);

impl Op for WritePart {
    fn name(&self) -> &'static str {
        "copy_slices"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        // The view's own operation has written into the base already.
        call.input(0).clone()
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let Self(part) = self;
        let whole = grad.copy_as(self.name(), Some(part.whole.clone()), grad.dtype());
        let view = dispatch(ReadPart(part.clone()), &[&whole]);
        let grad_after_change =
            view.copy_as(self.name(), Some(Layout::contiguous(view.shape())), view.dtype());

        let mut grads = back.run_inner(Arc::new(ReadPart(part.clone())), &whole, grad_after_change);
        if let Some(grad_before_change) = grads[0].take() {
            view.copy_(grad_before_change);
            grads[0] = Some(whole);
        }
        grads
    }
}
