//! Closures that outlive their cell. No later cell could name a closure's own type, so it is kept as
//! a function pointer or a `dyn Fn` with the same abilities.
//!
//! `syntax` finds the variables that may be closures, `form` writes the type in which one is kept,
//! and `captures` rewrites one so that reports can see into it.

mod captures;
mod form;
mod syntax;

pub(super) use captures::Literal;
pub(super) use form::{Ability, Form};
pub(super) use syntax::{Origin, Suspect, returns_closure, suspects};
