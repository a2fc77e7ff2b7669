//! How `who!` and leak checks see from a variable to its tensors.

mod standard;
mod tracer;
pub(crate) mod watched;

pub use tracer::Tracer;
pub(crate) use tracer::identity;

/// A value that can show what it owns.
///
/// Tensors, modules, optimizers and the standard containers have it, and so has every struct and
/// enum that a cell defines. In a Cargo project, write `#[derive(oomph::Holds)]`.
pub trait Holds {
    /// Shows each part that it owns, once. What it only borrows is not its to show.
    fn show_holdings(&self, tracer: &mut Tracer);

    /// What stands for it in a path, as the key of a map.
    #[doc(hidden)]
    fn as_key(&self) -> Option<String> {
        None
    }
}

/// Finds the best way to see into a value of a known type. Method lookup tries the three traits in
/// their order here, because of the references that each is implemented for.
#[doc(hidden)]
pub mod inside {
    use std::marker::PhantomData;

    use super::{Holds, Tracer};
    use crate::nn::Module;

    pub type Show<T> = fn(&T, &mut Tracer);

    pub struct Probe<T: ?Sized>(PhantomData<T>);

    pub fn probe<T: ?Sized>(_: &T) -> Probe<T> {
        Probe(PhantomData)
    }

    pub trait AsHolds<T: ?Sized> {
        fn way_in(&self) -> Show<T>;
    }

    impl<T: Holds + ?Sized> AsHolds<T> for &&Probe<T> {
        fn way_in(&self) -> Show<T> {
            T::show_holdings
        }
    }

    pub trait AsModule<T: ?Sized> {
        fn way_in(&self) -> Show<T>;
    }

    impl<T: Module + ?Sized> AsModule<T> for &Probe<T> {
        fn way_in(&self) -> Show<T> {
            T::show_module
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
}

/// The function that shows what the value behind a reference owns.
#[macro_export]
#[doc(hidden)]
macro_rules! __inside {
    ($reference:expr) => {{
        #[allow(unused_imports)]
        use $crate::inside::{AsHolds as _, AsModule as _, AsOpaque as _};
        (&&&$crate::inside::probe($reference)).way_in()
    }};
}

/// What these variables hold on the current device, and what dropping each would free, as a
/// [`Who`](crate::report::Who). In a cell, it also covers the variables that the cell does not name.
///
/// ```
/// use oomph::prelude::*;
///
/// Device::new("sim t4").unwrap().scope(|| {
///     let first_row = Tensor::zeros([1024, 1024]).select(0, 0);
///     assert_eq!(who!(first_row).holders[0].freed_if_dropped, 4 * MIB);
/// });
/// ```
#[macro_export]
macro_rules! who {
    ($($variable:expr),* $(,)?) => {
        $crate::who_among(|_tracer| {
            $(_tracer.variable(::std::stringify!($variable), &$variable, $crate::__inside!(&$variable));)*
        })
    };
}
