//! Reverse-mode differentiation. Most of it is methods of [`Tensor`], such as [`Tensor::backward`].

mod checkpoint;
mod engine;
mod graph;
mod history;
mod saved;

pub(crate) use checkpoint::Tape;
pub use checkpoint::checkpoint;
use engine::Goal;
pub(crate) use graph::{Backward, Edge, Grads, Node, describe};
pub(crate) use history::History;
use oomph_memory::{Mark, Role};
pub use saved::save_on_cpu;
pub(crate) use saved::{Saved, Slot};

use crate::error::fail;
use crate::{Tensor, context, trial};

/// The gradient of a single number for each of `inputs`. It leaves every [`Tensor::grad`] alone.
///
/// With `create_graph` the graph stays, and the gradients can be differentiated in turn, as a
/// gradient penalty needs.
#[track_caller]
pub fn grad(output: &Tensor, inputs: &[&Tensor], create_graph: bool) -> Vec<Tensor> {
    let (root, mut targets) = (output.root("grad", None), Vec::new());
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
    let grads =
        engine::run(root, || output.ones_like(), Goal::Return { targets: &targets, create_graph });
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
        let (mut inputs, create_graph) = (self.inputs(), context::is_grad_enabled());
        context::enable_grad(|| {
            let mut targets = Vec::new();
            for (_, input) in inputs.iter_mut().enumerate().filter(|input| self.needs(input.0)) {
                // A tensor of its own, so that no path through another input counts.
                *input = input.view(input.shape());
                input.history().requires_grad = !create_graph;
                targets.extend(input.edge());
            }
            let Some(root) = formula(&inputs).edge() else { return Grads::new() };
            let mut found = engine::run(
                root,
                || grad.clone(),
                Goal::Return { targets: &targets, create_graph },
            )
            .into_iter();
            (0..inputs.len())
                .map(|index| self.needs(index).then(|| found.next()?).flatten())
                .collect()
        })
    }
}

impl Tensor {
    /// Makes it a parameter whose gradient backward computes, or freezes it.
    #[track_caller]
    pub fn requires_grad_(&self, requires_grad: bool) -> Self {
        trial::check_own("requires_grad_", self);
        if requires_grad && !self.dtype().is_floating_point() {
            fail!(
                InvalidDType,
                "requires_grad_",
                "needs floating-point values, not {}",
                self.dtype()
            );
        }
        if self.is_leaf() {
            let mut history = self.history();
            history.requires_grad = requires_grad;
            history.is_parameter |= requires_grad;
            if requires_grad {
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
        trial::check_own("set_grad", self);
        if let Some(grad) = &grad {
            self.check_gradient("set_grad", grad);
            grad.set_role(Role::Gradient);
        }
        let _old = std::mem::replace(&mut self.history().grad, grad.map(|grad| grad.detach()));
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
        trial::before_backward();
        engine::run(
            root,
            || gradient.map_or_else(|| self.ones_like(), Self::detach),
            Goal::Accumulate { retain_graph },
        );
        self.device().memory().mark(Mark::Backward);
    }

    /// Where a pass that starts here enters the graph.
    #[track_caller]
    fn root(&self, operation: &str, gradient: Option<&Self>) -> Edge {
        context::note_caller();
        trial::check_own(operation, self);
        let Some(root) = self.edge() else {
            fail!(
                Autograd,
                operation,
                "found no graph: no input requires a gradient, or this was computed under `no_grad`"
            )
        };
        match gradient {
            Some(gradient) => self.check_gradient(operation, gradient),
            None if self.numel() == 1 => {}
            None => fail!(
                InvalidShape,
                operation,
                "needs a single number, not {:?}. Call `sum()` or `mean()` first",
                self.shape()
            ),
        }
        root
    }

    #[track_caller]
    fn check_gradient(&self, operation: &str, grad: &Self) {
        let describe = |t: &Self| format!("{} {:?} on {}", t.dtype(), t.shape(), t.device());
        if (grad.shape(), grad.dtype(), grad.device())
            != (self.shape(), self.dtype(), self.device())
        {
            fail!(
                Autograd,
                operation,
                "needs a gradient of {}, not {}",
                describe(self),
                describe(grad)
            );
        }
    }
}
