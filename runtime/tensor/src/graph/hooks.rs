//! Functions that users attach to tensors, and those of them that backward calls.
//!
//! A hook lasts as long as what it is attached to, and applies on every thread. So it is kept there,
//! and not on the stack of interceptors.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::node::Edge;
use crate::error::fail;
use crate::tensor::{Tensor, lock};

type Hook = dyn Any + Send + Sync;
type HookList = Mutex<Vec<Arc<Hook>>>;

/// The hooks in one place, of any type, in the order of their registration.
#[derive(Default)]
pub(crate) struct Hooks(OnceLock<Arc<HookList>>);

impl Hooks {
    pub(crate) fn add(&self, hook: Arc<Hook>) -> HookHandle {
        let list = self.0.get_or_init(Arc::default);
        let handle = HookHandle { list: Arc::downgrade(list), hook: Arc::downgrade(&hook) };
        lock(list).push(hook);
        handle
    }

    /// A copy of those of one type, so that a hook may add and remove others.
    pub(crate) fn of_type<H: Any + Send + Sync>(&self) -> Vec<Arc<H>> {
        let Some(list) = self.0.get() else { return Vec::new() };
        lock(list).iter().filter_map(|hook| hook.clone().downcast().ok()).collect()
    }
}

/// Removes a hook. As in PyTorch, dropping the handle leaves the hook in place.
#[derive(Clone)]
pub struct HookHandle {
    list: Weak<HookList>,
    hook: Weak<Hook>,
}

impl HookHandle {
    /// Removes the hook, and frees what it has captured. A second call does nothing.
    pub fn remove(&self) {
        if let Some(hook) = self.hook.upgrade()
            && let Some(list) = self.list.upgrade()
        {
            lock(&list).retain(|other| !Arc::ptr_eq(other, &hook));
        }
    }
}

impl fmt::Debug for HookHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HookHandle")
    }
}

/// What a hook may return: nothing if it only looks, or an `Option` of a replacement. A tensor
/// needs no `Some`.
pub trait HookResult<T> {
    /// The value that takes the place of the one that the hook has seen.
    fn replacement(self) -> Option<T>;
}

impl<T> HookResult<T> for () {
    fn replacement(self) -> Option<T> {
        None
    }
}

impl<T> HookResult<T> for Option<T> {
    fn replacement(self) -> Self {
        self
    }
}

impl HookResult<Self> for Tensor {
    fn replacement(self) -> Option<Self> {
        Some(self)
    }
}

type Replace = dyn Fn(&Tensor) -> Option<Tensor> + Send + Sync;

struct OnGradient {
    /// Which of its node's results the tensor is.
    result: usize,
    run: Box<Replace>,
}

struct AfterAccumulation(Box<dyn Fn(&Tensor) + Send + Sync>);

impl Tensor {
    /// Has backward call `hook` with this tensor's whole gradient, before it is used. The hook can
    /// return another gradient, and must not change the given one in place.
    #[track_caller]
    pub fn register_hook<R: HookResult<Self>>(
        &self,
        hook: impl Fn(&Self) -> R + Send + Sync + 'static,
    ) -> HookHandle {
        self.hook_gradient(Box::new(move |grad| hook(grad).replacement()))
    }

    #[track_caller]
    fn hook_gradient(&self, run: Box<Replace>) -> HookHandle {
        let Some(edge) = self.edge() else {
            fail!(Autograd, "register_hook", "needs a tensor that requires a gradient")
        };
        let hook = Arc::new(OnGradient { result: edge.result(), run });
        match edge {
            Edge::Node(node, _) => node.hooks.add(hook),
            Edge::Leaf(leaf) => leaf.history().hooks.add(hook),
        }
    }

    /// Has backward call `hook` with this parameter, as soon as its [`Tensor::grad`] is complete.
    /// A hook that updates the parameter and frees the gradient spares most gradients' memory.
    #[track_caller]
    pub fn register_post_accumulate_grad_hook(
        &self,
        hook: impl Fn(&Self) + Send + Sync + 'static,
    ) -> HookHandle {
        if !self.history().requires_grad {
            fail!(
                Autograd,
                "register_post_accumulate_grad_hook",
                "needs a parameter that requires a gradient. For a computed tensor, use `register_hook`"
            );
        }
        self.history().hooks.add(Arc::new(AfterAccumulation(Box::new(hook))))
    }
}

/// Shows the hooks of a node or a leaf the gradient of each result that the pass wants.
pub(super) fn on_gradients(
    edge: &Edge,
    sums: &mut [Option<Tensor>],
    is_wanted: &dyn Fn(usize) -> bool,
) {
    for hook in edge.hooks::<OnGradient>() {
        if let Some(Some(grad)) = sums.get_mut(hook.result)
            && is_wanted(hook.result)
            && let Some(replacement) = (hook.run)(grad)
        {
            grad.check_gradient("register_hook", &replacement);
            *grad = replacement;
        }
    }
}

pub(super) fn after_accumulation(leaf: &Tensor) {
    let hooks = leaf.history().hooks.of_type::<AfterAccumulation>();
    for hook in hooks {
        (hook.0)(leaf);
    }
}
