//! The hook that every call of a module passes.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::Module;
use super::module::{Part, walk};
use crate::{Tensor, checkpoint, context, trial};

/// A module that can be called. `Input` can be a tuple, for a module of several arguments.
pub trait Forward<Input: ?Sized = Tensor, Output = Tensor>: Module {
    /// The computation itself: what `forward` is in a PyTorch module. Callers use
    /// [`Forward::forward`].
    fn compute(&self, input: &Input) -> Output;

    /// Runs the module, with its memory booked under its name.
    #[track_caller]
    fn forward(&self, input: &Input) -> Output {
        context::note_caller();
        let identity = self.module_identity();
        let path = match context::read(|context| context.module.clone()) {
            Some(outer) => {
                PATHS.with_borrow(|paths| paths.get(&identity).cloned()).unwrap_or(outer)
            }
            None => name_parts(self),
        };
        call_module(path, identity.1, || self.compute(input))
    }
}

/// Runs `body` as the module at `path`.
pub(crate) fn call_module<T>(path: Arc<str>, type_name: &str, body: impl FnOnce() -> T) -> T {
    let call = ModuleCall::enter(path, type_name);
    if call.remedy.checkpoints { checkpoint(body) } else { body() }
}

/// What is in force while a module runs.
struct ModuleCall {
    remedy: trial::ModuleRemedy,
    _module: context::Restore<Option<Arc<str>>>,
    /// What a container runs next belongs to its caller's line, not to this module's last.
    _site: context::Restore<Option<crate::Site>>,
    _depth: context::Restore<usize>,
    was_in_library: bool,
}

impl ModuleCall {
    fn enter(path: Arc<str>, type_name: &str) -> Self {
        let (site, depth) = context::read(|context| (context.site.clone(), context.depth));
        Self {
            remedy: trial::enter_module(depth, &path, type_name),
            _module: context::set(|context| &mut context.module, Some(path)),
            _site: context::set(|context| &mut context.site, site),
            _depth: context::set(|context| &mut context.depth, depth + 1),
            was_in_library: IN_LIBRARY.replace(type_name.starts_with("oomph::")),
        }
    }
}

impl Drop for ModuleCall {
    fn drop(&mut self) {
        IN_LIBRARY.set(self.was_in_library);
    }
}

/// Whether the innermost module that is running is one of this library's.
pub(crate) fn is_in_library_module() -> bool {
    IN_LIBRARY.get()
}

thread_local! {
    static IN_LIBRARY: Cell<bool> = const { Cell::new(false) };
    /// The path of each module within the outermost one that is running.
    static PATHS: RefCell<HashMap<(usize, &'static str), Arc<str>>> = RefCell::default();
}

/// Fills [`PATHS`] for an outermost module, and returns its own name.
fn name_parts(root: &(impl Module + ?Sized)) -> Arc<str> {
    let type_name = root.module_identity().1;
    let name =
        type_name.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or(type_name);
    let mut paths = HashMap::new();
    walk(root, &mut |path, part| {
        if let Part::Module(identity) = part {
            paths.entry(identity).or_insert_with(|| format!("{name}.{path}").into());
        }
    });
    PATHS.set(paths);
    name.into()
}
