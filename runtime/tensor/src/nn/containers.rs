//! The standard containers as modules.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use super::{Module, Visitor};

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().enumerate().for_each(|(index, part)| visitor.part(index, part));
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
        self.iter().for_each(|part| visitor.part("", part));
    }
}

impl<K: Display, M: Module> Module for BTreeMap<K, M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|(name, part)| visitor.part(name, part));
    }
}

impl<K: Display, M: Module, S> Module for std::collections::HashMap<K, M, S> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let in_order: BTreeMap<_, _> =
            self.iter().map(|(name, part)| (name.to_string(), part)).collect();
        in_order.into_iter().for_each(|(name, part)| visitor.part(name, part));
    }
}

macro_rules! pointers {
    ($($pointer:ident $owners:expr),*) => {$(
        impl<M: Module + ?Sized> Module for $pointer<M> {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                visitor.pointee(&**self, $owners(self));
            }
        }
    )*};
}

pointers!(Box |_| 1, Rc Rc::strong_count, Arc Arc::strong_count);

macro_rules! tuples {
    ($(($($index:tt $type:ident),*))*) => {$(
        impl<$($type: Module),*> Module for ($($type,)*) {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                $(visitor.part($index, &self.$index);)*
            }
        }
    )*};
}

tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));
