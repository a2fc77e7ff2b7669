//! What a module holds, and the names of its parts.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use oomph_diagnosis::Link;

use super::weights::{self, LoadReport, Names, StateDict};
use crate::context::{self, TypedAddress};
use crate::holds::Holds;
use crate::tensor::Tensor;
use crate::tracer::{SharedPointer, Tracer};

/// Something that holds parameters. Derive it; tensors and standard containers have it already.
pub trait Module {
    /// Shows each of its parts to the visitor.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Its parameters under PyTorch's names, such as `filters.0.weight`. A tensor counts once
    /// [`Tensor::requires_grad_`] has made it a parameter, and a shared one counts once.
    fn named_parameters(&self) -> Vec<(String, Tensor)> {
        let mut found = Vec::new();
        let mut seen = HashSet::new();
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
        self.named_parameters().into_iter().map(|(_, parameter)| parameter).collect()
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

    /// Like [`Module::load_state_dict`] from a safetensors file,
    /// which is read one tensor at a time.
    #[track_caller]
    fn load_weights(&self, path: impl AsRef<Path>)
    where
        Self: Sized,
    {
        weights::read_into(&self.state_dict(), path.as_ref(), Names::All);
    }

    /// PyTorch's `strict=False`: loads the tensors whose names match, and lists the others.
    #[track_caller]
    fn load_matching_weights(&self, path: impl AsRef<Path>) -> LoadReport
    where
        Self: Sized,
    {
        weights::read_into(&self.state_dict(), path.as_ref(), Names::Matching)
    }

    /// Freezes all its parameters, or thaws them. Frozen ones get no gradient.
    #[track_caller]
    fn requires_grad_(&self, requires_grad: bool) {
        for parameter in self.parameters() {
            parameter.requires_grad_(requires_grad);
        }
    }

    /// Switches dropout and batch statistics on, as they are at first.
    fn train(&self) {
        set_evaluating(self, false);
    }

    /// Switches both off. It does not stop the graph from being recorded; `no_grad` does.
    fn eval(&self) {
        set_evaluating(self, true);
    }

    /// Shows all that it owns. The derive adds the fields that are no parts of it, such as a cache.
    #[doc(hidden)]
    fn show_module(&self, tracer: &mut Tracer) {
        self.visit(&mut Visitor { path: String::new(), goal: Goal::Holdings(tracer) });
    }

    /// Tells it from other modules while it stays in place.
    #[doc(hidden)]
    fn module_identity(&self) -> TypedAddress {
        let address = std::ptr::from_ref(self).addr();
        TypedAddress { address, type_name: std::any::type_name::<Self>() }
    }

    /// Whether it is a [`Sequential`](super::Sequential).
    #[doc(hidden)]
    fn is_sequential(&self) -> bool {
        false
    }
}

impl Holds for dyn Module {
    fn show_holdings(&self, tracer: &mut Tracer) {
        self.show_module(tracer);
    }
}

impl Holds for dyn Module + Send + Sync {
    fn show_holdings(&self, tracer: &mut Tracer) {
        self.show_module(tracer);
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

impl Holds for Mode {
    fn show_holdings(&self, _: &mut Tracer) {}
}

fn set_evaluating(module: &(impl Module + ?Sized), is_evaluating: bool) {
    walk(module, &mut |_, part| match part {
        Part::Mode(mode) => mode.is_evaluating.store(is_evaluating, Ordering::Relaxed),
        // Many models have no mode, so their tensors remember it for the diagnosis.
        Part::Tensor(tensor) => tensor.history().is_of_evaluation = is_evaluating,
        Part::Module(_) | Part::Fieldless(_) => {}
    });
}

/// Calls `change` with each tensor, skipped ones too, and with whether it has to keep its type.
#[track_caller]
pub(super) fn convert(module: &(impl Module + ?Sized), change: &dyn Fn(&Tensor, bool)) {
    context::note_caller();
    let _plain = context::plain();
    let goal = Goal::Conversion { change, keeps_dtype: false };
    module.visit(&mut Visitor { path: String::new(), goal });
}

/// What a walk over a module finds.
pub(super) enum Part<'a> {
    Tensor(&'a Tensor),
    Mode(&'a Mode),
    /// A module that takes up room, so that its identity is its own.
    Module(TypedAddress),
    /// Any other module, such as a `ReLU`, with the name of its type.
    Fieldless(&'static str),
}

/// Walks over the parts of a module, keeping track of their names.
pub struct Visitor<'a> {
    path: String,
    goal: Goal<'a>,
}

enum Goal<'a> {
    /// Calling a function with each part and its path.
    Parts(&'a mut dyn FnMut(&str, Part<'_>)),
    /// Showing what the module owns.
    Holdings(&'a mut Tracer),
    /// Giving its tensors another device or type.
    Conversion { change: &'a dyn Fn(&Tensor, bool), keeps_dtype: bool },
}

pub(super) fn walk(module: &(impl Module + ?Sized), found: &mut dyn FnMut(&str, Part<'_>)) {
    module.visit(&mut Visitor { path: String::new(), goal: Goal::Parts(found) });
}

impl Visitor<'_> {
    /// Visits a tensor or a module under a name. An empty name adds nothing to the path.
    pub fn part(&mut self, name: impl Display, part: &(impl Module + ?Sized)) {
        let name = name.to_string();
        if let Goal::Holdings(tracer) = &mut self.goal {
            return tracer.inside(link_to(name), &mut |tracer| part.show_module(tracer));
        }

        let outer_length = self.path.len();
        if outer_length > 0 && !name.is_empty() {
            self.path.push('.');
        }
        self.path += &name;
        let identity = part.module_identity();
        self.report(if size_of_val(part) > 0 {
            Part::Module(identity)
        } else {
            Part::Fieldless(identity.type_name)
        });
        part.visit(self);
        self.path.truncate(outer_length);
    }

    /// Has `visit` visit a field that has options of the derive.
    #[doc(hidden)]
    pub fn special_field(
        &mut self,
        is_skipped: bool,
        keeps_dtype: bool,
        visit: &mut dyn FnMut(&mut Visitor<'_>),
    ) {
        if let Goal::Conversion { change, keeps_dtype: is_within_kept } = self.goal {
            let goal = Goal::Conversion { change, keeps_dtype: keeps_dtype || is_within_kept };
            visit(&mut Visitor { path: String::new(), goal });
        } else if !is_skipped {
            visit(self);
        }
    }

    /// Visits what a pointer leads to, which has so many owners.
    pub(super) fn pointee<M: Module + ?Sized>(&mut self, part: &M, owners: usize) {
        match &mut self.goal {
            Goal::Holdings(tracer) if owners > 1 => {
                let pointer = SharedPointer { address: std::ptr::from_ref(part).addr(), owners };
                tracer.shared(Link::Within, pointer, &mut |tracer| part.show_module(tracer));
            }
            _ => self.part("", part),
        }
    }

    fn report(&mut self, part: Part<'_>) {
        match (&mut self.goal, part) {
            (Goal::Parts(found), part) => found(&self.path, part),
            (Goal::Holdings(tracer), Part::Tensor(tensor)) => tracer.tensor(Link::Within, tensor),
            (Goal::Conversion { change, keeps_dtype }, Part::Tensor(tensor)) => {
                change(tensor, *keeps_dtype);
            }
            (Goal::Holdings(_) | Goal::Conversion { .. }, _) => {}
        }
    }
}

/// How a holder's path leads to the part of this name.
fn link_to(name: String) -> Link {
    if name.is_empty() {
        return Link::Within;
    }
    match name.parse() {
        Ok(index) => Link::Index(index),
        Err(_) => Link::Field(name.into()),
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
