//! Users' hooks on the calls of modules.
//!
//! A module moves, and has no field for hooks. So they are attached to its first tensor, and end
//! with it. Those of a part without tensors are attached to the model, and found by the part's path.

use std::any::{Any, type_name};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use oomph_memory::nearest;

use super::module::{Module, Part, walk};
use crate::context::{self, Restore};
use crate::error::fail;
use crate::graph::{HookHandle, HookResult};
use crate::interceptor::{self, Interceptor, Reach, Stack};
use crate::tensor::Tensor;

/// How many hooks exist. While there is none, no call looks for one.
static HOOK_COUNT: AtomicUsize = AtomicUsize::new(0);

/// An input or an output that a hook can see: a tensor, a number, or options, vectors and tuples of
/// those.
pub trait Hookable: sealed::WithoutLifetime + Sized + 'static {}

impl<T: sealed::WithoutLifetime + 'static> Hookable for T {}

mod sealed {
    /// A type in which no lifetime occurs, not even `'static`. `typed` relies on that.
    pub trait WithoutLifetime {}

    impl WithoutLifetime for crate::tensor::Tensor {}
    impl WithoutLifetime for bool {}
    impl WithoutLifetime for usize {}
    impl WithoutLifetime for i64 {}
    impl WithoutLifetime for f64 {}
    impl<T: WithoutLifetime> WithoutLifetime for Option<T> {}
    impl<T: WithoutLifetime> WithoutLifetime for Vec<T> {}
    impl<T: WithoutLifetime, const N: usize> WithoutLifetime for [T; N] {}
    impl<A: WithoutLifetime, B: WithoutLifetime> WithoutLifetime for (A, B) {}
    impl<A, B, C> WithoutLifetime for (A, B, C) where ((A, B), C): WithoutLifetime {}
    impl<A, B, C, D> WithoutLifetime for (A, B, C, D) where ((A, B), (C, D)): WithoutLifetime {}
}

type ReplaceInput<Input> = dyn Fn(&Input) -> Option<Box<Input>> + Send + Sync;
type ReplaceOutput<Input, Output> = dyn Fn(&Input, &Output) -> Option<Output> + Send + Sync;

struct Before<Input: ?Sized>(Box<ReplaceInput<Input>>);
struct After<Input: ?Sized, Output>(Box<ReplaceOutput<Input, Output>>);

/// A hook's function, if it is a `T`. `Any` cannot tell, because a module's input may borrow.
#[expect(unsafe_code, reason = "safe Rust downcasts only to types that are known to be 'static")]
fn typed<T>(hook: &Hook) -> Option<&T> {
    let function: &dyn Any = &*hook.function;
    // SAFETY: equal ids mean equal types, apart from lifetimes. The function is a `Before` or an
    // `After` of `Hookable` types, in which no lifetime occurs.
    (function.type_id() == typeid::of::<T>())
        .then(|| unsafe { &*std::ptr::from_ref(function).cast() })
}

/// Tells a module from the others that have the same first tensor.
#[derive(Clone, PartialEq)]
struct Owner {
    type_name: &'static str,
    path_of_tensor: String,
}

/// A part without tensors, within the owner.
#[derive(Clone)]
struct Within {
    type_name: &'static str,
    /// The path under which it runs, relative to the owner's.
    path: String,
}

/// Where a hook is attached, and which calls it is for.
#[derive(Clone)]
pub(super) struct Target {
    first_tensor: Tensor,
    owner: Owner,
    within: Option<Within>,
    /// The name of a submodule, for which the compiler cannot check the hook's types.
    name: Option<String>,
}

struct Hook {
    owner: Owner,
    within: Option<Within>,
    name: Option<String>,
    is_before: bool,
    function: Box<dyn Any + Send + Sync>,
}

impl Drop for Hook {
    fn drop(&mut self) {
        HOOK_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A module's first tensor, and how it owns that.
fn first_tensor(module: &(impl Module + ?Sized)) -> Option<(Tensor, Owner)> {
    let mut first = None;
    walk(module, &mut |path, part| {
        if let (None, Part::Tensor(tensor)) = (&first, part) {
            first = Some((tensor.clone(), path.to_owned()));
        }
    });
    let type_name = module.module_identity().type_name;
    first.map(|(tensor, path_of_tensor)| (tensor, Owner { type_name, path_of_tensor }))
}

impl Target {
    #[track_caller]
    pub(super) fn of(module: &(impl Module + ?Sized)) -> Self {
        let Some((first_tensor, owner)) = first_tensor(module) else {
            fail!(
                InvalidInput,
                module.module_identity().type_name,
                "has no tensor to attach a hook to. Reach it from its model, with `nn::Submodule::of(&model, \"name\")`"
            )
        };
        Self { first_tensor, owner, within: None, name: None }
    }

    pub(super) fn before<Input: Hookable, R: HookResult<Input>>(
        &self,
        hook: impl Fn(&Input) -> R + Send + Sync + 'static,
    ) -> HookHandle {
        let function =
            Before(Box::new(move |input: &Input| hook(input).replacement().map(Box::new)));
        let is_before = true;
        self.attach(is_before, Box::new(function))
    }

    pub(super) fn after<Input: Hookable, Output: Hookable, R: HookResult<Output>>(
        &self,
        hook: impl Fn(&Input, &Output) -> R + Send + Sync + 'static,
    ) -> HookHandle {
        let function = After(Box::new(move |input: &Input, output: &Output| {
            hook(input, output).replacement()
        }));
        let is_before = false;
        self.attach(is_before, Box::new(function))
    }

    fn attach(&self, is_before: bool, function: Box<dyn Any + Send + Sync>) -> HookHandle {
        HOOK_COUNT.fetch_add(1, Ordering::Relaxed);
        let Self { first_tensor, owner, within, name } = self.clone();
        let hook = Hook { owner, within, name, is_before, function };
        first_tensor.history().hooks.add(Arc::new(hook))
    }
}

/// A part of a model by its name, to attach hooks to: PyTorch's `model.get_submodule("layer1.0")`.
///
/// A hook has to name its types, as in `|input: &Tensor, output: &Tensor|`. On a part without
/// tensors, such as a `ReLU`, it runs within the calls of the model.
#[derive(Clone)]
pub struct Submodule(Target);

/// A module within a model, as a walk finds it.
struct Found {
    path: String,
    type_name: &'static str,
    is_fieldless: bool,
}

impl Submodule {
    /// The part that has this name in the model's [`state_dict`](Module::state_dict), or would have.
    #[track_caller]
    pub fn of(model: &(impl Module + ?Sized), name: &str) -> Self {
        let prefix = format!("{name}.");
        let mut modules: Vec<Found> = Vec::new();
        let mut own_tensor = None;
        walk(model, &mut |path, part| {
            let (type_name, is_fieldless) = match part {
                Part::Module(identity) => (identity.type_name, false),
                Part::Fieldless(type_name) => (type_name, true),
                Part::Tensor(_) | Part::Mode(_) => {
                    modules.pop_if(|last| last.path == path && is_leaf_type(last.type_name));
                    if let (None, Part::Tensor(tensor)) = (&own_tensor, part)
                        && let Some(rest) = path.strip_prefix(&prefix)
                    {
                        own_tensor = Some((tensor.clone(), rest.to_owned()));
                    }
                    return;
                }
            };
            // Of a box and its contents, which have one path, the contents are what is called.
            modules.pop_if(|last| last.path == path && is_wrapper(last.type_name));
            modules.push(Found { path: path.to_owned(), type_name, is_fieldless });
        });

        let Some(part) = modules.iter().find(|module| module.path == name) else {
            let similar = nearest(name, modules.iter().map(|module| module.path.as_str()));
            let hint = similar.map(|path| format!(". The nearest is `{path}`")).unwrap_or_default();
            fail!(InvalidInput, "Submodule", "found no module `{name}` in the model{hint}")
        };
        let type_name = part.type_name;
        let name = Some(name.to_owned());
        if let Some((first_tensor, path_of_tensor)) = own_tensor {
            let owner = Owner { type_name, path_of_tensor };
            return Self(Target { first_tensor, owner, within: None, name });
        }
        let within = Within { type_name, path: part.running_path(&modules).to_owned() };
        Self(Target { within: Some(within), name, ..Target::of(model) })
    }

    /// See [`Forward::register_forward_pre_hook`](super::Forward::register_forward_pre_hook).
    pub fn register_forward_pre_hook<Input: Hookable, R: HookResult<Input>>(
        &self,
        hook: impl Fn(&Input) -> R + Send + Sync + 'static,
    ) -> HookHandle {
        self.0.before(hook)
    }

    /// See [`Forward::register_forward_hook`](super::Forward::register_forward_hook).
    pub fn register_forward_hook<Input: Hookable, Output: Hookable, R: HookResult<Output>>(
        &self,
        hook: impl Fn(&Input, &Output) -> R + Send + Sync + 'static,
    ) -> HookHandle {
        self.0.after(hook)
    }
}

fn is_leaf_type(name: &str) -> bool {
    name == type_name::<Tensor>() || name == type_name::<super::module::Mode>()
}

/// Whether a type is an option or a pointer of the standard library.
fn is_wrapper(type_name: &str) -> bool {
    type_name.starts_with("alloc::") || type_name.starts_with("core::")
}

impl Found {
    /// A field that takes up no room runs under its parent's path. A `Sequential` names its layers.
    #[track_caller]
    fn running_path<'a>(&'a self, modules: &[Self]) -> &'a str {
        let (parent, own_name) = split_last(&self.path);
        if !self.is_fieldless || own_name.parse::<usize>().is_ok() {
            return &self.path;
        }
        let twin = modules.iter().find(|other| {
            other.path != self.path
                && other.type_name == self.type_name
                && split_last(&other.path).0 == parent
        });
        if let Some(twin) = twin {
            fail!(
                InvalidInput,
                "Submodule",
                "cannot tell the calls of `{}` from those of `{}`, since neither has fields. Hook a layer next to it",
                self.path,
                twin.path
            );
        }
        parent
    }
}

fn split_last(path: &str) -> (&str, &str) {
    path.rsplit_once('.').unwrap_or(("", path))
}

/// The hooks on parts without tensors of the models that are running, with the parts' whole paths.
#[derive(Clone, Default)]
struct PartHooks(Vec<(String, Arc<Hook>)>);

impl Interceptor for PartHooks {
    fn reach(&self) -> Reach {
        Reach::Forward
    }
}

/// The hooks of one call.
pub(super) struct CallHooks {
    hooks: Vec<Arc<Hook>>,
    _parts: Option<Restore<Stack>>,
}

/// The hooks of the module that has just begun to run, unless no module has any.
pub(super) fn of_call(module: &(impl Module + ?Sized)) -> Option<CallHooks> {
    if HOOK_COUNT.load(Ordering::Relaxed) == 0 {
        return None;
    }
    Some(CallHooks::new(module.module_identity().type_name, first_tensor(module)))
}

impl CallHooks {
    fn new(type_name: &str, first_tensor: Option<(Tensor, Owner)>) -> Self {
        let path = context::read(|context| context.module.clone()).unwrap_or_default();
        let mut parts = interceptor::find::<PartHooks>().as_deref().cloned().unwrap_or_default();
        let mut hooks = Vec::new();
        let Some((tensor, owner)) = first_tensor else {
            for (part_path, hook) in parts.0 {
                let is_of_type =
                    hook.within.as_ref().is_some_and(|part| part.type_name == type_name);
                if is_of_type && part_path == *path {
                    hooks.push(hook);
                }
            }
            return Self { hooks, _parts: None };
        };

        let outer_parts = parts.0.len();
        let attached = tensor.history().hooks.of_type::<Hook>();
        for hook in attached.into_iter().filter(|hook| hook.owner == owner) {
            match &hook.within {
                None => hooks.push(hook),
                Some(part) if part.path.is_empty() => parts.0.push((path.to_string(), hook)),
                Some(part) => parts.0.push((format!("{path}.{}", part.path), hook)),
            }
        }
        let has_own_parts = parts.0.len() > outer_parts;
        Self { hooks, _parts: has_own_parts.then(|| interceptor::install(Rc::new(parts))) }
    }

    /// Computes between the hooks before and the hooks after.
    pub(super) fn around<Input: ?Sized, Output>(
        &self,
        input: &Input,
        compute: &dyn Fn(&Input) -> Output,
    ) -> Output {
        let mut replaced: Option<Box<Input>> = None;
        for hook in self.hooks.iter().filter(|hook| hook.is_before) {
            match typed::<Before<Input>>(hook) {
                Some(Before(run)) => {
                    replaced = run(replaced.as_deref().unwrap_or(input)).or(replaced)
                }
                None => hook.refuse_types(type_name::<Input>(), type_name::<Output>()),
            }
        }

        let input = replaced.as_deref().unwrap_or(input);
        let mut output = compute(input);
        for hook in self.hooks.iter().filter(|hook| !hook.is_before) {
            match typed::<After<Input, Output>>(hook) {
                Some(After(run)) => output = run(input, &output).unwrap_or(output),
                None => hook.refuse_types(type_name::<Input>(), type_name::<Output>()),
            }
        }
        output
    }
}

impl Hook {
    /// Fails for a submodule. Any other hook is for another of its module's ways to be called.
    fn refuse_types(&self, input: &str, output: &str) {
        if let Some(name) = &self.name {
            fail!(
                InvalidInput,
                name,
                "takes `{input}` and gives `{output}`, and its hook was written for other types"
            );
        }
    }
}
