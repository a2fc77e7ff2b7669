//! Running a user's job on a fresh simulated card, under remedies that its code knows nothing of.
//!
//! A [`job`] runs with an [`observer`] and any [`remedies`] as its only interceptors. A [`search`]
//! varies its argument. [`fit`] reports one search, and [`advise`] one for each remedy.

mod advise;
mod budgets;
mod call_tree;
mod caveats;
mod checkpoints;
mod combine;
mod fit;
pub mod imported;
mod job;
mod observer;
mod passes;
mod remedies;
mod search;

pub use advise::advise;
#[cfg(feature = "cells")]
pub(crate) use advise::advise_with;
pub use fit::fit;
