//! The hook that every call of a module passes.

use std::sync::Arc;

use super::hooks::{self, Hookable};
use super::module::{Module, Part, walk};
use crate::context::{self, Restore};
use crate::graph::{HookHandle, HookResult};
use crate::holds::Holds;
use crate::interceptor::{self, Guards};
use crate::tensor::Tensor;
use crate::tracer::Tracer;

/// A module that can be called. `Input` can be a tuple, for a module of several arguments.
pub trait Forward<Input: ?Sized = Tensor, Output = Tensor>: Module {
    /// The computation itself: what `forward` is in a PyTorch module. Callers use
    /// [`Forward::forward`].
    fn compute(&self, input: &Input) -> Output;

    /// Runs the module, with its memory booked under its name.
    #[track_caller]
    fn forward(&self, input: &Input) -> Output {
        context::note_caller();
        call_module(path_of(self), ModuleKind::of(self), || match hooks::of_call(self) {
            None => self.compute(input),
            Some(hooks) => hooks.around(input, &|input| self.compute(input)),
        })
    }

    /// Calls `hook` with the input before each call of this module. It can return another input.
    ///
    /// A module is known by its first tensor, so its clones share its hooks. For one without
    /// tensors, use [`Submodule`](super::Submodule).
    #[track_caller]
    fn register_forward_pre_hook<R: HookResult<Input>>(
        &self,
        hook: impl Fn(&Input) -> R + Send + Sync + 'static,
    ) -> HookHandle
    where
        Self: Sized,
        Input: Hookable,
    {
        hooks::Target::of(self).before(hook)
    }

    /// Calls `hook` with the input and the output after each call of this module. It can return
    /// another output. An output that it keeps holds its graph, unless it is detached.
    #[track_caller]
    fn register_forward_hook<R: HookResult<Output>>(
        &self,
        hook: impl Fn(&Input, &Output) -> R + Send + Sync + 'static,
    ) -> HookHandle
    where
        Self: Sized,
        Input: Hookable,
        Output: Hookable,
    {
        hooks::Target::of(self).after(hook)
    }
}

impl<Input: ?Sized, Output> Holds for dyn Forward<Input, Output> {
    fn show_holdings(&self, tracer: &mut Tracer) {
        self.show_module(tracer);
    }
}

impl<Input: ?Sized, Output> Holds for dyn Forward<Input, Output> + Send + Sync {
    fn show_holdings(&self, tracer: &mut Tracer) {
        self.show_module(tracer);
    }
}

/// Whose code a module runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ModuleKind {
    /// This library's [`Sequential`](super::Sequential).
    Sequential,
    /// Any other of this library's.
    Library,
    /// The user's.
    Custom,
}

impl ModuleKind {
    fn of(module: &(impl Module + ?Sized)) -> Self {
        // All modules share one derive, so only the path of a type tells which crate it is from.
        const LIBRARY_PREFIX: &str = concat!(env!("CARGO_CRATE_NAME"), "::");
        if module.is_sequential() {
            Self::Sequential
        } else if module.module_identity().type_name.starts_with(LIBRARY_PREFIX) {
            Self::Library
        } else {
            Self::Custom
        }
    }
}

/// The call of a module, as [`Interceptor::enter`](crate::interceptor::Interceptor::enter) gets it.
#[derive(Clone)]
pub(crate) struct ModuleCall {
    pub(crate) path: Arc<str>,
    pub(crate) kind: ModuleKind,
    /// How many modules it runs within.
    pub(crate) depth: usize,
}

/// Runs `body` as the module at `path`.
pub(crate) fn call_module<T>(path: Arc<str>, kind: ModuleKind, body: impl FnOnce() -> T) -> T {
    let _running = RunningModule::enter(path, kind);
    body()
}

/// Runs `body` as `module`, for a method of it other than [`Forward::forward`].
pub(crate) fn call_as_module<T>(module: &impl Module, body: impl FnOnce() -> T) -> T {
    call_module(path_of(module), ModuleKind::of(module), body)
}

/// What is in force while a module runs. It is not generic, so that no cell compiles it again.
struct RunningModule {
    _interceptors: Guards,
    _module: Restore<Option<Arc<str>>>,
    /// What a container runs next belongs to its caller's line, not to this module's last.
    _site: Restore<Option<oomph_memory::Site>>,
    _depth: Restore<usize>,
    _is_in_library: Restore<bool>,
}

impl RunningModule {
    fn enter(path: Arc<str>, kind: ModuleKind) -> Self {
        let depth = context::read(|context| context.depth);
        if depth == 0 {
            context::update(|context| context.last_memory_in_call = None);
        }
        let mut call = ModuleCall { path, kind, depth };
        let is_in_library = kind != ModuleKind::Custom;
        Self {
            _interceptors: interceptor::enter(&mut call),
            _module: context::set(|context| &mut context.module, Some(call.path)),
            _site: context::set(|context| &mut context.site, context::site()),
            _depth: context::set(|context| &mut context.depth, depth + 1),
            _is_in_library: context::set(|context| &mut context.is_in_library, is_in_library),
        }
    }
}

/// The path of a module that is about to run. One that is no part of the outermost module keeps the
/// path of its caller.
fn path_of(module: &(impl Module + ?Sized)) -> Arc<str> {
    let identity = module.module_identity();
    let path_within_outermost = context::read(|context| {
        let caller = context.module.as_ref()?;
        Some(context.paths.get(&identity).unwrap_or(caller).clone())
    });
    path_within_outermost.unwrap_or_else(|| name_parts(module))
}

/// Gives the context the paths within an outermost module, and returns that module's own name.
fn name_parts(outermost: &(impl Module + ?Sized)) -> Arc<str> {
    let name = short_type_name(outermost.module_identity().type_name);
    // The outermost module is usually the one of the last call, so its table has the right size.
    let mut paths = context::update(|context| std::mem::take(&mut context.paths));
    paths.clear();
    walk(outermost, &mut |path, part| {
        if let Part::Module(identity) = part {
            paths.entry(identity).or_insert_with(|| [name, ".", path].concat().into());
        }
    });
    context::update(|context| context.paths = paths);
    name.into()
}

/// The name of a type without its path and its generic arguments.
fn short_type_name(type_name: &str) -> &str {
    let path = type_name.split_once('<').map_or(type_name, |(path, _)| path);
    path.rsplit_once("::").map_or(path, |(_, name)| name)
}
