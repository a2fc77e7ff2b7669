//! What the kernel knows about the variables that live in the cell process.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::scan::has_word;

/// A variable that outlives its cell.
#[derive(Clone)]
pub(super) struct Variable {
    pub type_name: String,
    pub is_mutable: bool,
    pub closure: Option<ClosureFacts>,
}

/// What the type in which a closure is kept does not tell.
#[derive(Clone)]
pub(super) struct ClosureFacts {
    /// Such as `impl Fn(f64) -> f64`.
    pub description: String,
    /// The cells' types that it captures or uses.
    pub types: BTreeSet<String>,
}

/// The compiler writes a closure's type in braces, and an opaque one with `impl`.
pub(super) fn is_nameable(type_name: &str) -> bool {
    !type_name.contains('{') && !has_word(type_name, "impl")
}

/// The type of a tensor, as the compiler prints it.
pub(super) const TENSOR: &str = "oomph::Tensor";

impl Variable {
    /// Its type as a cell can write it. The compiler prints `!`, and does not accept it.
    pub fn written_type(&self) -> String {
        self.type_name.replace('!', "::oomph::Never")
    }

    /// Its type as users are told it.
    fn shown_type(&self) -> &str {
        self.closure.as_ref().map_or(&self.type_name, |closure| &closure.description)
    }
}

/// Why a variable is gone. Its text completes a sentence that starts with the variable's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Moved,
    /// It borrowed from another variable, and so could not be stored.
    Borrowed,
    /// It was a closure that borrowed.
    BorrowingClosure,
    /// No later cell could have written its type.
    Unnameable,
    TypeRedefined,
    LostInFailedCell,
    /// Its cell failed, and dropped all the variables that it had made.
    DroppedByFailure,
    LostWithProcess,
    /// The command of this name dropped it.
    DroppedBy(&'static str),
}

impl fmt::Display for Fate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Moved => "was moved",
            Self::Borrowed => {
                "ended with its cell, because it borrows from another variable. \
                 Keep an owned copy instead"
            }
            Self::BorrowingClosure => {
                "ended with its cell, because it borrows from another variable. \
                 A `move` closure lasts, unless what it takes is itself a reference. \
                 To go on using a tensor, move a clone of it"
            }
            Self::Unnameable => {
                "ended with its cell, because a later cell could not name its type. \
                 An iterator, or a closure within another value, lasts if it is boxed, as in \
                 `let f: Box<dyn Fn(f64) -> f64> = Box::new(…)`"
            }
            Self::TypeRedefined => "was dropped when its type was redefined",
            Self::LostInFailedCell => "was lost when a cell that had moved it failed",
            Self::DroppedByFailure => "was dropped when the cell that made it failed",
            Self::LostWithProcess => "was lost when the cell process ended",
            Self::DroppedBy(command) => return write!(formatter, "was dropped by `{command}`"),
        };
        formatter.write_str(text)
    }
}

/// The variables, and why some that users may look for are gone.
#[derive(Default)]
pub struct Variables {
    pub(super) alive: BTreeMap<String, Variable>,
    gone: BTreeMap<String, Fate>,
}

impl Variables {
    /// The names, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.alive.keys().map(String::as_str)
    }

    /// Each name with its type.
    pub fn types(&self) -> impl Iterator<Item = (&str, &str)> {
        self.alive.iter().map(|(name, variable)| (name.as_str(), variable.shown_type()))
    }

    /// Whether there is no variable.
    pub fn is_empty(&self) -> bool {
        self.alive.is_empty()
    }

    /// The type of a variable.
    pub fn type_of(&self, name: &str) -> Option<&str> {
        self.alive.get(name).map(Variable::shown_type)
    }

    /// Why there is no variable of this name, if there once was one.
    pub fn why_gone(&self, name: &str) -> Option<String> {
        self.gone.get(name).map(|fate| format!("`{name}` {fate}."))
    }

    pub(super) fn add(&mut self, name: &str, variable: Variable) {
        self.gone.remove(name);
        self.alive.insert(name.to_owned(), variable);
    }

    /// Notes that a variable is gone.
    pub fn remove(&mut self, name: &str, fate: Fate) {
        self.alive.remove(name);
        self.gone.insert(name.to_owned(), fate);
    }

    /// Removes all variables, and returns their names.
    pub fn remove_all(&mut self, fate: Fate) -> Vec<String> {
        self.remove_all_except(&[], fate)
    }

    /// Removes all but the `kept` variables, and returns the names of the removed ones.
    pub(super) fn remove_all_except(&mut self, kept: &[String], fate: Fate) -> Vec<String> {
        let lost: Vec<_> = self.alive.keys().filter(|name| !kept.contains(name)).cloned().collect();
        for name in &lost {
            self.remove(name, fate);
        }
        lost
    }

    /// Statements that make the variables known to completion.
    pub fn declarations(&self) -> String {
        let declare = |(name, variable): (&String, &Variable)| {
            format!("let mut {name}: {} = loop {{}};\n", variable.type_name)
        };
        self.alive.iter().map(declare).collect()
    }
}
