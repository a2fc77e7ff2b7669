//! What an operation's backward works with.

use std::sync::Arc;

use oomph_kernels::DType;

use super::node::{Edge, Node, describe};
use super::saved::{Saved, Slot};
use crate::context;
use crate::dispatch::Op;
use crate::error::fail;
use crate::tensor::{Tensor, lock};

/// A gradient, or `None`, for each input of an operation.
pub type Grads = Vec<Option<Tensor>>;

/// One run of [`Op::backward`]: the tensors that forward saved, and which gradients are needed.
pub struct Backward<'a> {
    node: &'a Node,
    /// The place of the operation's result in the graph.
    result: Edge,
    /// Whether this pass needs the gradient that goes along an edge.
    is_wanted: &'a dyn Fn(&Edge) -> bool,
}

impl<'a> Backward<'a> {
    pub(super) fn of(node: &'a Arc<Node>, is_wanted: &'a dyn Fn(&Edge) -> bool) -> Self {
        Self { node, result: Edge::Node(node.clone(), 0), is_wanted }
    }

    /// The wanted gradients of the inputs, each in its input's shape and type.
    pub(super) fn run(&self, result_grads: &[Option<Tensor>]) -> Grads {
        let _module = context::set(|context| &mut context.module, self.node.module.clone());
        let mut grads = self.node.op.backward_of_all(result_grads, self);
        for (index, (grad, input)) in grads.iter_mut().zip(&self.node.inputs).enumerate() {
            if !self.needs(index) {
                *grad = None;
            }
            // Two assignments, so that the unsummed gradient is freed before the conversion.
            if let Some(grad) = grad {
                *grad = grad.sum_to_shape(&input.shape);
                *grad = grad.to_dtype(input.dtype);
            }
        }
        grads
    }

    /// Runs the inner node, which changed a view of this node's first input and has the same other
    /// inputs. `view` takes its result from `whole`, which is shaped like this node's result.
    pub(super) fn run_inner(&self, view: Arc<dyn Op>, whole: &Tensor, grad: Tensor) -> Grads {
        let inner = self.node.inner.as_ref().expect("the node was made around another");
        let edge_of_view = inner.inputs[0].edge.as_ref();
        let is_wanted = |edge: &Edge| {
            let is_of_view = edge_of_view.is_some_and(|of_view| std::ptr::eq(of_view, edge));
            if is_of_view { self.needs(0) } else { (self.is_wanted)(edge) }
        };
        let view_of_result = Node::new(view, [(whole, Some(self.result.clone()))], Vec::new());
        let result = Edge::Node(view_of_result, 0);
        Backward { node: inner, result, is_wanted: &is_wanted }.run(&[Some(grad)])
    }

    /// Whether this pass needs the gradient of the input at this position.
    pub fn needs(&self, index: usize) -> bool {
        let edge = self.node.inputs.get(index).and_then(|input| input.edge.as_ref());
        edge.is_some_and(self.is_wanted)
    }

    /// The shape of an input. It is known without saving the input.
    pub fn shape(&self, index: usize) -> &[usize] {
        &self.node.inputs[index].shape
    }

    /// The input that [`Call::save`](crate::autograd::Call::save) kept.
    pub fn input(&self, index: usize) -> Tensor {
        self.saved(Slot::Input(index))
    }

    /// The result that [`Call::save_output`](crate::autograd::Call::save_output) kept.
    pub fn output(&self) -> Tensor {
        self.saved(Slot::Output)
    }

    /// A tensor that [`Call::save_extra`](crate::autograd::Call::save_extra) kept. A second
    /// derivative takes it as a constant.
    pub fn extra(&self, index: usize) -> Tensor {
        self.saved(Slot::Extra(index))
    }

    pub(crate) fn input_count(&self) -> usize {
        self.node.inputs.len()
    }

    pub(crate) fn inputs(&self) -> Vec<Tensor> {
        (0..self.input_count()).map(|index| self.input(index)).collect()
    }

    pub(crate) fn dtype(&self, index: usize) -> DType {
        self.node.inputs[index].dtype
    }

    /// Computes an input's gradient only if it is needed.
    pub(crate) fn grad_of(&self, index: usize, grad: impl FnOnce() -> Tensor) -> Option<Tensor> {
        self.needs(index).then(grad)
    }

    /// Where backward is itself recorded, the tensor gets its place in the graph back.
    fn saved(&self, slot: Slot) -> Tensor {
        let values = self.find_saved(slot).values(|| self.owner());
        if !context::is_grad_enabled() {
            return values;
        }
        let place = match slot {
            Slot::Input(index) => self.node.inputs[index].edge.clone(),
            Slot::Output => Some(self.result.clone()),
            Slot::Extra(_) => None,
        };
        let Some(edge) = place else { return values };
        let linked = values.detach();
        linked.set_history(edge);
        linked
    }

    fn find_saved(&self, slot: Slot) -> Saved {
        let all_saved = lock(&self.node.saved);
        let Some(all_saved) = &*all_saved else {
            fail!(
                Autograd,
                "backward",
                "needs what {} saved, which an earlier backward freed. If a tensor is carried over from an earlier step, `detach()` it. To go through one graph twice, call `backward_with(None, true)` first",
                self.owner()
            )
        };
        if let Some(saved) = all_saved.iter().find(|saved| saved.slot == slot) {
            return saved.clone();
        }
        let missing_call = match slot {
            Slot::Input(index) => format!("save({index})"),
            Slot::Output => "save_output()".to_owned(),
            Slot::Extra(_) => "save_extra(…)".to_owned(),
        };
        fail!(
            Autograd,
            "backward",
            "needs a tensor that {} did not save. Add `call.{missing_call}` to its forward",
            self.owner()
        )
    }

    fn owner(&self) -> String {
        describe(self.node.name(), self.node.site.as_ref())
    }
}
