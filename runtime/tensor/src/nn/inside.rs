//! Finds the best way to see into a value of a known type: as a [`Holds`], as a [`Module`], as a
//! kept closure, or not at all. Method lookup tries the four traits in their order here, because of
//! the references that each is implemented for.

use std::marker::PhantomData;

use super::module::Module;
pub use crate::holds::traced;
use crate::holds::{Holds, show_captures};
use crate::tracer::Show;

/// The function that shows what the value behind a reference owns.
#[macro_export]
#[doc(hidden)]
macro_rules! __inside {
    ($reference:expr) => {{
        #[allow(unused_imports)]
        use $crate::inside::{AsClosure as _, AsHolds as _, AsModule as _, AsOpaque as _};
        (&&&&$crate::inside::probe($reference)).way_in()
    }};
}

/// Stands for a type in method lookup.
pub struct Probe<T: ?Sized>(PhantomData<T>);

pub fn probe<T: ?Sized>(_: &T) -> Probe<T> {
    Probe(PhantomData)
}

pub trait AsHolds<T: ?Sized> {
    fn way_in(&self) -> Show<T>;
}

impl<T: Holds + ?Sized> AsHolds<T> for &&&Probe<T> {
    fn way_in(&self) -> Show<T> {
        T::show_holdings
    }
}

pub trait AsModule<T: ?Sized> {
    fn way_in(&self) -> Show<T>;
}

impl<T: Module + ?Sized> AsModule<T> for &&Probe<T> {
    fn way_in(&self) -> Show<T> {
        T::show_module
    }
}

pub trait AsClosure<T> {
    fn way_in(&self) -> Show<T>;
}

impl<F: ?Sized> AsClosure<Box<F>> for &Probe<Box<F>> {
    fn way_in(&self) -> Show<Box<F>> {
        |boxed, tracer| {
            if !show_captures(&**boxed, tracer) {
                tracer.opaque::<Box<F>>();
            }
        }
    }
}

pub trait AsOpaque<T: ?Sized> {
    fn way_in(&self) -> Show<T>;
}

impl<T: ?Sized> AsOpaque<T> for Probe<T> {
    fn way_in(&self) -> Show<T> {
        |_, tracer| tracer.opaque::<T>()
    }
}
