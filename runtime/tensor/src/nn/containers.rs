//! The standard containers as modules. Lists and tuples name their parts by position, and maps by
//! key. Options and pointers add nothing to a name.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use super::{Convert, Module, Visitor};

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (index, part) in self.iter().enumerate() {
            visitor.part(index, part);
        }
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        if let Some(part) = self {
            visitor.part("", part);
        }
    }
}

impl<K: Display, M: Module> Module for BTreeMap<K, M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (name, part) in self {
            visitor.part(name, part);
        }
    }
}

impl<K: Display, M: Module, S> Module for HashMap<K, M, S> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        // Sorting gives the parameters the same order in every run.
        let sorted: BTreeMap<_, _> =
            self.iter().map(|(name, part)| (name.to_string(), part)).collect();
        for (name, part) in sorted {
            visitor.part(name, part);
        }
    }
}

impl<M: Module + ?Sized> Module for Box<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let owners = 1;
        visitor.pointee(self.as_ref(), owners);
    }
}

impl<M: Module + ?Sized> Module for Rc<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.pointee(self.as_ref(), Self::strong_count(self));
    }
}

impl<M: Module + ?Sized> Module for Arc<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.pointee(self.as_ref(), Self::strong_count(self));
    }
}

/// Implements [`Module`] for the tuple with these positions and types.
macro_rules! tuple_module {
    ($($index:tt: $type:ident),*) => {
        impl<$($type: Module),*> Convert for ($($type,)*) {}

        impl<$($type: Module),*> Module for ($($type,)*) {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                $(visitor.part($index, &self.$index);)*
            }
        }
    };
}

tuple_module!(0: A, 1: B);
tuple_module!(0: A, 1: B, 2: C);
tuple_module!(0: A, 1: B, 2: C, 3: D);
