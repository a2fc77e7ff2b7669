//! Running a user's job on a fresh simulated card, under remedies that its code knows nothing of.
//!
//! A [`job`] runs with an [`observer`] and any [`remedies`] as its only interceptors. [`fit`]
//! varies its argument, and [`advise`] the remedies.

mod advise;
mod fit;
pub mod imported;
mod job;
mod observer;
mod remedies;

pub use advise::advise;
#[cfg(feature = "cells")]
pub(crate) use advise::advise_with;
pub use fit::fit;
