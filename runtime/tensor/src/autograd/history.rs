//! A tensor's place in the graph, and how views and changes in place keep it right.

use std::sync::Arc;

use oomph_diagnosis::Link;
use oomph_kernels::Layout;
use smallvec::smallvec;

use super::{Backward, Edge, Grads, Node};
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;
use crate::holds::watched;
use crate::{Tensor, Tracer};

#[derive(Default)]
pub(crate) struct History {
    /// Whether it is a leaf that collects a gradient.
    pub(crate) requires_grad: bool,
    /// Whether it ever was, so that a frozen parameter stays one.
    pub(crate) is_parameter: bool,
    pub(crate) grad: Option<Tensor>,
    /// What made it.
    source: Option<Edge>,
    /// For a view: the tensor that it is part of, and how many of its rewrites `source` knows.
    base: Option<(Tensor, u64)>,
    /// The recorded changes in place, of it or of its views.
    rewrites: u64,
}

impl History {
    pub(crate) fn show_parts(&self, tracer: &mut Tracer) {
        self.grad.iter().for_each(|grad| tracer.tensor(Link::Gradient, grad));
        self.source.iter().for_each(|source| source.show(tracer));
        self.base.iter().for_each(|base| tracer.tensor(Link::Within, &base.0));
    }
}

impl Tensor {
    /// Where its gradient goes, if it needs one.
    pub(crate) fn edge(&self) -> Option<Edge> {
        let history = &mut *self.history();
        if history.requires_grad {
            return Some(Edge::Leaf(self.clone()));
        }
        if let Some((base, known)) = &mut history.base {
            let rewrites = base.history().rewrites;
            if std::mem::replace(known, rewrites) != rewrites {
                let part = Arc::new(ReadPart(Part::new(base, self)));
                history.source =
                    Some(Edge::Node(Node::new(part, [(&*base, base.edge())], Vec::new()), 0));
            }
        }
        history.source.clone()
    }

    pub(crate) fn set_history(&self, source: Edge) {
        self.history().source = Some(source);
    }

    pub(crate) fn become_view_of(&self, parent: &Self) {
        let base = parent.base().unwrap_or_else(|| parent.clone());
        let rewrites = base.history().rewrites;
        self.history().base = Some((base, rewrites));
    }

    /// Makes a view of a temporary count as a tensor of its own, as PyTorch's `_unsafe_view` does.
    pub(crate) fn without_base(self) -> Self {
        let _base = self.history().base.take();
        self
    }

    /// Whether it is a parameter, or a view of one.
    pub(crate) fn is_of_parameter(&self) -> bool {
        self.base().as_ref().unwrap_or(self).history().is_parameter
    }

    fn base(&self) -> Option<Self> {
        let history = self.history();
        history.base.as_ref().filter(|_| !history.requires_grad).map(|base| base.0.clone())
    }

    pub(crate) fn check_rewritable(&self, operation: &str) {
        if self.base().as_ref().unwrap_or(self).history().requires_grad {
            fail!(
                Autograd,
                operation,
                "cannot change a parameter, or a view of one, in place. Wrap it in `no_grad(|| …)`"
            );
        }
    }

    /// Records that `node` changed this tensor in place.
    pub(crate) fn rewrite_history(&self, node: Arc<Node>) {
        let (target, node) = match self.base() {
            None => (self.clone(), node),
            Some(base) => {
                let op = Arc::new(WritePart(Part::new(&base, self), node.clone()));
                let node = node.with_first_input(op, &base);
                (base, node)
            }
        };
        watched::note(&target);
        let mut history = target.history();
        history.source = Some(Edge::Node(node, 0));
        history.rewrites += 1;
    }
}

/// A view within its base, both counted from the base's first element.
#[derive(Clone)]
struct Part {
    whole: Layout,
    part: Layout,
}

impl Part {
    fn new(base: &Tensor, view: &Tensor) -> Self {
        let offset = view.layout().offset - base.layout().offset;
        Self {
            whole: Layout { offset: 0, ..base.layout().clone() },
            part: Layout { offset, ..view.layout().clone() },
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
        let (base, part) = (call.input(0), self.0.part.clone());
        base.alias(Layout { offset: part.offset + base.layout().offset, ..part })
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        let mut part = self.0.part.clone();
        for (size, _) in part.shape.iter_mut().zip(&part.strides).filter(|axis| *axis.1 == 0) {
            *size = (*size).min(1);
        }
        let whole = grad.new_zeros_as(self.0.whole.clone());
        let summed = grad.sum_to_shape(&part.shape);
        dispatch(Self(Part { part, ..self.0.clone() }), &[&whole]).copy_(summed);
        smallvec![Some(whole)]
    }
}

/// The base after a node changed one of its views. It runs that node itself, as PyTorch's does.
struct WritePart(Part, Arc<Node>);

impl Op for WritePart {
    fn name(&self) -> &'static str {
        "copy_slices"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        // The view's own operation has written into the base already.
        call.input(0).clone()
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let whole = grad.copy_as(self.name(), Some(self.0.whole.clone()), grad.dtype());
        let part = dispatch(ReadPart(self.0.clone()), &[&whole]);
        let of_part =
            part.copy_as(self.name(), Some(Layout::contiguous(part.shape())), part.dtype());
        let mut grads =
            back.run_inner(&self.1, Arc::new(ReadPart(self.0.clone())), &whole, of_part);
        grads[0] = grads[0].take().map(|of_view| {
            part.copy_(of_view);
            whole
        });
        grads
    }

    fn inner(&self) -> Option<&Arc<Node>> {
        Some(&self.1)
    }
}
