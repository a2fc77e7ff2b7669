//! The graph of recorded operations, and the passes that differentiate it.

mod backward;
mod engine;
mod history;
mod hooks;
mod node;
mod saved;

pub use backward::{Backward, Grads};
use engine::Goal;
pub(crate) use history::History;
pub use hooks::{HookHandle, HookResult};
pub(crate) use node::{Edge, Node, describe};
use oomph_memory::{Mark, Role};
pub(crate) use saved::{Saved, Slot, StandIn};

use crate::context;
use crate::error::fail;
use crate::interceptor::{self, Event};
use crate::tensor::Tensor;

/// The gradient of a single number for each of `inputs`. It leaves every [`Tensor::grad`] alone.
///
/// With `create_graph` the graph stays, and the gradients can be differentiated in turn, as a
/// gradient penalty needs.
#[track_caller]
pub fn grad(output: &Tensor, inputs: &[&Tensor], create_graph: bool) -> Vec<Tensor> {
    let root = output.root("grad", None);
    let mut targets = Vec::new();
    for (position, input) in inputs.iter().enumerate() {
        let Some(edge) = input.edge() else {
            fail!(
                Autograd,
                "grad",
                "needs input {position} to require a gradient before the result is computed"
            )
        };
        targets.push(edge);
    }

    let goal = Goal::Return { targets: &targets, create_graph };
    let grads = engine::run(root, || output.ones_like(), goal);
    if let Some(position) = grads.iter().position(Option::is_none) {
        fail!(Autograd, "grad", "found that the result does not depend on input {position}");
    }
    grads.into_iter().flatten().collect()
}

impl Backward<'_> {
    /// The gradients of a fused operation that saved all its inputs, from the same `formula` in
    /// plain operations.
    pub(crate) fn through(
        &self,
        grad: &Tensor,
        formula: impl FnOnce(&[Tensor]) -> Tensor,
    ) -> Grads {
        let mut inputs = self.inputs();
        let create_graph = context::is_grad_enabled();
        let _grad_mode = context::set(|context| &mut context.modes.no_grad, false);

        let mut targets = Vec::new();
        for (index, input) in inputs.iter_mut().enumerate() {
            if !self.needs(index) {
                continue;
            }
            // A tensor of its own, so that no path through another input counts.
            *input = input.view(input.shape());
            input.history().requires_grad = !create_graph;
            if let Some(edge) = input.edge() {
                targets.push(edge);
            }
        }

        let Some(root) = formula(&inputs).edge() else { return Grads::new() };
        let goal = Goal::Return { targets: &targets, create_graph };
        let mut found = engine::run(root, || grad.clone(), goal).into_iter();
        let grad_of_input = |index| if self.needs(index) { found.next().flatten() } else { None };
        (0..inputs.len()).map(grad_of_input).collect()
    }
}

impl Tensor {
    /// Makes it a parameter whose gradient backward computes, or freezes it.
    #[track_caller]
    pub fn requires_grad_(&self, requires_grad: bool) -> Self {
        interceptor::notify(Event::Using { method: "requires_grad_", tensor: self });
        let dtype = self.dtype();
        if requires_grad && !dtype.is_floating_point() {
            fail!(InvalidDType, "requires_grad_", "needs floating-point values, not {dtype}");
        }

        if self.is_leaf() {
            let mut history = self.history();
            history.requires_grad = requires_grad;
            if requires_grad {
                history.is_parameter = true;
                self.set_role(Role::Parameter);
            }
        } else if !requires_grad {
            fail!(
                Autograd,
                "requires_grad_",
                "cannot cut a computed tensor from its graph. Use `detach()`"
            );
        }
        self.clone()
    }

    /// Whether backward reaches it.
    pub fn requires_grad(&self) -> bool {
        self.edge().is_some()
    }

    /// Whether no recorded operation made it. Only such tensors collect a [`Tensor::grad`].
    pub fn is_leaf(&self) -> bool {
        self.grad_fn().is_none()
    }

    /// The recorded operation that made it.
    pub fn grad_fn(&self) -> Option<&'static str> {
        match self.edge()? {
            Edge::Node(node, _) => Some(node.name()),
            Edge::Leaf(_) => None,
        }
    }

    /// The sum of the gradients that reached it since that was last cleared.
    pub fn grad(&self) -> Option<Self> {
        self.history().grad.clone()
    }

    /// Replaces its gradient. `None` frees it.
    #[track_caller]
    pub fn set_grad(&self, grad: Option<Self>) {
        interceptor::notify(Event::Using { method: "set_grad", tensor: self });
        if let Some(grad) = &grad {
            self.check_gradient("set_grad", grad);
            grad.set_role(Role::Gradient);
        }
        let detached = grad.map(|grad| grad.detach());
        let earlier = std::mem::replace(&mut self.history().grad, detached);
        drop(earlier);
    }

    /// The same values without their graph, which can then be freed.
    pub fn detach(&self) -> Self {
        self.alias(self.layout().clone())
    }

    /// Adds the gradient of this single number to each parameter that it depends on. What the
    /// graph saved is freed along the way.
    #[track_caller]
    pub fn backward(&self) {
        self.backward_with(None, false);
    }

    /// Like [`Tensor::backward`], with the gradient of this tensor, which more than one element
    /// needs. With `retain_graph`, the saved tensors stay for another pass.
    #[track_caller]
    pub fn backward_with(&self, gradient: Option<&Self>, retain_graph: bool) {
        let root = self.root("backward", gradient);
        interceptor::notify(Event::BackwardStarting);
        let seed = || gradient.map_or_else(|| self.ones_like(), Self::detach);
        engine::run(root, seed, Goal::Accumulate { retain_graph });
        self.device().memory().mark(Mark::Backward);
    }

    /// Where a pass that starts here enters the graph.
    #[track_caller]
    fn root(&self, method: &str, gradient: Option<&Self>) -> Edge {
        context::note_caller();
        interceptor::notify(Event::Using { method, tensor: self });
        let Some(root) = self.edge() else {
            fail!(
                Autograd,
                method,
                "found no graph: no input requires a gradient, or this was computed under `no_grad`"
            )
        };
        if let Some(gradient) = gradient {
            self.check_gradient(method, gradient);
        } else if self.numel() != 1 {
            fail!(
                InvalidShape,
                method,
                "needs a single number, not {:?}. Call `sum()` or `mean()` first",
                self.shape()
            );
        }
        root
    }

    #[track_caller]
    fn check_gradient(&self, method: &str, grad: &Self) {
        let matches = grad.shape() == self.shape()
            && grad.dtype() == self.dtype()
            && grad.device() == self.device();
        if !matches {
            fail!(Autograd, method, "needs a gradient of {}, not {}", self.kind(), grad.kind());
        }
    }
}
