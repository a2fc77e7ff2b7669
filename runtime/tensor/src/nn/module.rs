//! What a module holds, and the names of its parts.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use oomph_diagnosis::Link;

use super::weights::{self, LoadReport, StateDict};
use crate::{Tensor, Tracer};

/// Something that holds parameters. Derive it; tensors and standard containers have it already.
pub trait Module {
    /// Shows each of its parts to the visitor.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Its parameters under PyTorch's names, such as `filters.0.weight`. A tensor counts once
    /// [`Tensor::requires_grad_`] has made it a parameter, and a shared one counts once.
    fn named_parameters(&self) -> Vec<(String, Tensor)> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        walk(self, &mut |path, part| {
            if let Part::Tensor(tensor) = part
                && tensor.history().is_parameter
                && seen.insert(tensor.identity())
            {
                found.push((path.to_owned(), tensor.clone()));
            }
        });
        found
    }

    /// Its parameters, for an optimizer.
    fn parameters(&self) -> Vec<Tensor> {
        self.named_parameters().into_iter().map(|named| named.1).collect()
    }

    /// The number of elements in its parameters.
    fn num_parameters(&self) -> usize {
        self.parameters().iter().map(Tensor::numel).sum()
    }

    /// All its tensors under PyTorch's names: its parameters, and buffers such as running
    /// statistics. They share its memory.
    fn state_dict(&self) -> StateDict {
        let mut state = StateDict::new();
        walk(self, &mut |path, part| {
            if let Part::Tensor(tensor) = part {
                state.insert(path.to_owned(), tensor.detach());
            }
        });
        state
    }

    /// Copies values into its tensors, from any device and type. Names and shapes have to match, or
    /// nothing is changed.
    #[track_caller]
    fn load_state_dict(&self, state: &StateDict) {
        weights::copy_into(&self.state_dict(), state);
    }

    /// Writes its [`Module::state_dict`] as a safetensors file.
    #[track_caller]
    fn save_weights(&self, path: impl AsRef<Path>)
    where
        Self: Sized,
    {
        weights::save(&self.state_dict(), path);
    }

    /// Like [`Module::load_state_dict`] from a safetensors file, which is read one tensor at a time.
    #[track_caller]
    fn load_weights(&self, path: impl AsRef<Path>)
    where
        Self: Sized,
    {
        weights::read_into(&self.state_dict(), path.as_ref(), true);
    }

    /// PyTorch's `strict=False`: loads the tensors whose names match, and lists the others.
    #[track_caller]
    fn load_matching_weights(&self, path: impl AsRef<Path>) -> LoadReport
    where
        Self: Sized,
    {
        weights::read_into(&self.state_dict(), path.as_ref(), false)
    }

    /// Freezes all its parameters, or thaws them. Frozen ones get no gradient.
    #[track_caller]
    fn requires_grad_(&self, requires_grad: bool) {
        self.parameters().iter().for_each(|parameter| _ = parameter.requires_grad_(requires_grad));
    }

    /// Switches dropout and batch statistics on, as they are at first.
    fn train(&self) {
        set_training(self, true);
    }

    /// Switches both off. It does not stop the graph from being recorded; `no_grad` does.
    fn eval(&self) {
        set_training(self, false);
    }

    /// Shows all that it owns. The derive adds the fields that are no parts of it, such as a cache.
    #[doc(hidden)]
    fn show_module(&self, tracer: &mut Tracer) {
        self.visit(&mut Visitor { path: String::new(), goal: Goal::Holdings(tracer) });
    }

    /// Tells it from other modules while it stays in place. A struct can start where its first
    /// field does, so the address alone would not do.
    #[doc(hidden)]
    fn module_identity(&self) -> (usize, &'static str) {
        (std::ptr::from_ref(self).addr(), std::any::type_name::<Self>())
    }
}

/// Whether a module is training. As a field, it follows [`Module::train`] and [`Module::eval`].
#[derive(Debug, Default)]
pub struct Mode {
    is_evaluating: AtomicBool,
}

impl Mode {
    /// PyTorch's `self.training`, which is true at first.
    pub fn is_training(&self) -> bool {
        !self.is_evaluating.load(Ordering::Relaxed)
    }
}

impl Clone for Mode {
    fn clone(&self) -> Self {
        Self { is_evaluating: AtomicBool::new(!self.is_training()) }
    }
}

impl Module for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.report(Part::Mode(self));
    }
}

fn set_training(module: &(impl Module + ?Sized), training: bool) {
    walk(module, &mut |_, part| {
        if let Part::Mode(mode) = part {
            mode.is_evaluating.store(!training, Ordering::Relaxed);
        }
    });
}

pub(super) enum Part<'a> {
    Tensor(&'a Tensor),
    Mode(&'a Mode),
    /// A module that takes up room, so that its identity is its own.
    Module((usize, &'static str)),
}

/// Walks over the parts of a module, keeping track of their names.
pub struct Visitor<'a> {
    path: String,
    goal: Goal<'a>,
}

enum Goal<'a> {
    Parts(&'a mut dyn FnMut(&str, Part<'_>)),
    Holdings(&'a mut Tracer),
}

pub(super) fn walk(module: &(impl Module + ?Sized), found: &mut dyn FnMut(&str, Part<'_>)) {
    module.visit(&mut Visitor { path: String::new(), goal: Goal::Parts(found) });
}

impl Visitor<'_> {
    /// Visits a tensor or a module under a name. An empty name adds nothing to the path.
    pub fn part(&mut self, name: impl Display, part: &(impl Module + ?Sized)) {
        let (length, name) = (self.path.len(), name.to_string());
        if let Goal::Holdings(tracer) = &mut self.goal {
            let link = match name.parse() {
                _ if name.is_empty() => Link::Within,
                Ok(index) => Link::Index(index),
                Err(_) => Link::Field(name.into()),
            };
            return tracer.inside(link, &mut |tracer| part.show_module(tracer));
        }
        if length > 0 && !name.is_empty() {
            self.path.push('.');
        }
        self.path += &name;
        if size_of_val(part) > 0 {
            self.report(Part::Module(part.module_identity()));
        }
        part.visit(self);
        self.path.truncate(length);
    }

    /// Visits what a pointer leads to, which has so many owners.
    pub(super) fn pointee<M: Module + ?Sized>(&mut self, part: &M, owners: usize) {
        match &mut self.goal {
            Goal::Holdings(tracer) if owners > 1 => {
                let at = (std::ptr::from_ref(part).addr(), owners);
                tracer.shared(Link::Within, at, &mut |tracer| part.show_module(tracer));
            }
            _ => self.part("", part),
        }
    }

    fn report(&mut self, part: Part<'_>) {
        match (&mut self.goal, part) {
            (Goal::Parts(found), part) => found(&self.path, part),
            (Goal::Holdings(tracer), Part::Tensor(tensor)) => tracer.tensor(Link::Within, tensor),
            (Goal::Holdings(_), _) => {}
        }
    }
}

impl Module for Tensor {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.report(Part::Tensor(self));
    }
}

/// Lets the derive skip fields that are no modules: method lookup finds the second trait only
/// where the first does not apply.
pub mod derive {
    use super::{Module, Visitor};

    /// A field of a struct.
    pub struct Field<'a, T: ?Sized>(pub &'a T);

    /// A field that is visited.
    pub trait ModuleField {
        /// Visits it.
        fn visit_field(&self, name: &str, visitor: &mut Visitor<'_>);
    }

    impl<T: Module + ?Sized> ModuleField for Field<'_, T> {
        fn visit_field(&self, name: &str, visitor: &mut Visitor<'_>) {
            visitor.part(name, self.0);
        }
    }

    /// A field that is skipped.
    pub trait PlainField {
        /// Does nothing.
        fn visit_field(&self, _: &str, _: &mut Visitor<'_>) {}
    }

    impl<T: ?Sized> PlainField for &Field<'_, T> {}
}
