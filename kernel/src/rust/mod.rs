//! Turns the Rust of a cell into what evcxr compiles, and the compiler's answers back into terms
//! of the cell. Nothing here starts a process.

mod diagnostics;
mod holds;
mod items;
mod plan;
mod scan;
mod source;
mod variables;

pub use diagnostics::Diagnostics;
pub use items::Items;
pub use plan::{Plan, ValueFormat};
pub use scan::{Balance, balance, is_in_name, words};
pub use source::{Code, SHOW_VARIABLES, Source};
pub use variables::Variables;
