//! Turns the Rust of a cell into what evcxr compiles, and the compiler's answers back into terms
//! of the cell. Nothing here starts a process.
//!
//! A stretch of [`Code`] is parsed into a [`Source`]. A [`Plan`] wraps that in code which hands it
//! its [`Variables`], and adapts to the compiler's [`Diagnostics`] until the cell compiles.

mod bindings;
mod closures;
mod code;
mod definitions;
mod diagnostics;
mod holds;
mod items;
mod plan;
mod renumber;
mod scan;
mod source;
mod tags;
mod variables;

pub use code::Code;
pub use diagnostics::{Diagnostics, MissingName};
pub use items::Items;
pub use plan::{Changes, Execution, Plan, ValueFormat};
pub use scan::{Balance, balance, has_word, is_in_name, words};
pub use source::{FinalSemicolon, SHOW_VARIABLES, Source, calls_only_known_macros};
pub use variables::{Fate, Variables};
