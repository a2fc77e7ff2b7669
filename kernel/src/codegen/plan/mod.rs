//! The code around a cell, which hands it the variables that it names and keeps its new ones.
//!
//! The first attempt suits an ordinary cell: it borrows old variables, so that they survive any
//! failure, and keeps the new ones of every statement that finishes. `locals` says which variables
//! the cell owns at each statement, and `generate` writes the code. `adapt` reads from the
//! compiler's errors where a cell needs otherwise, `closures` finds out how to keep those, and
//! `commit` notes what a run has left.

mod adapt;
mod closures;
mod commit;
mod generate;
mod locals;
mod reassignments;

use std::collections::{BTreeMap, BTreeSet};

use closures::Closures;
pub use commit::{Changes, Execution};
use locals::Handover;

use super::diagnostics::MissingName;
use super::items::{Items, Update};
use super::scan::is_in_name;
use super::source::{Source, Statement};
use super::variables::{Fate, Variable, Variables};

/// One way to compile a cell.
pub struct Plan<'a> {
    /// The cell's statements, less those that a `cfg` attribute is known to turn off.
    statements: Vec<&'a Statement>,
    items: Update,
    /// The variables whose types the cell redefines, and the closures whose names it takes.
    stale: Vec<String>,
    /// The variables of earlier cells that this one names.
    inputs: BTreeMap<String, Input>,
    /// The new variables that reports cannot see into, by their ids.
    opaque: BTreeSet<String>,
    /// Whether failures are caught, and the statements get the guards of [`reassignments`]. Without
    /// that, the compiler sees the statements just as the user wrote them.
    is_guarded: bool,
    lessons: Lessons,
    closures: Closures,
}

/// What the compiler's errors have shown about the statements, in their guarded or their bare form.
#[derive(Default)]
struct Lessons {
    /// The variables that a statement moves, by its index and their names.
    moves: BTreeMap<(usize, String), Handover>,
    /// The statements that are valid only outside a closure, such as `let x = &f();`.
    outside_closures: BTreeSet<usize>,
    /// The variables that the cell cannot store, by their ids.
    unkept: BTreeMap<String, Fate>,
    search: BorrowSearch,
}

/// A variable of an earlier cell, and how this cell gets it.
struct Input {
    variable: Variable,
    access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Borrowed,
    Moved,
    /// Its type cannot be written down, so the cell goes without it.
    Unusable,
}

/// The search for new variables that borrow, where the compiler's errors do not name them.
#[derive(Default)]
enum BorrowSearch {
    #[default]
    NotNeeded,
    /// A trial that keeps nothing, to learn the types and whether the cell itself is right.
    LearningTypes,
    /// Trials that each keep only the last suspect.
    Trying {
        suspects: Vec<String>,
    },
    Done,
}

/// How a final expression is shown.
pub struct ValueFormat {
    /// A format string, such as `{:?}`.
    pub pattern: String,
    pub with_type: bool,
}

impl Default for ValueFormat {
    fn default() -> Self {
        Self { pattern: "{:?}".into(), with_type: false }
    }
}

impl<'a> Plan<'a> {
    /// The plan for an ordinary cell.
    pub fn new(source: &'a Source, items: &Items, variables: &Variables) -> Self {
        let items = items.update(source);
        let mut stale = Vec::new();
        let mut inputs = BTreeMap::new();
        for (name, variable) in &variables.alive {
            if is_stale(name, variable, &items) {
                stale.push(name.clone());
            } else if source.may_use(name) {
                let input = Input { variable: variable.clone(), access: Access::Borrowed };
                inputs.insert(name.clone(), input);
            }
        }
        Self {
            statements: source.statements.iter().collect(),
            items,
            stale,
            inputs,
            opaque: BTreeSet::new(),
            is_guarded: true,
            lessons: Lessons::default(),
            closures: Closures::default(),
        }
    }

    fn searches_for_borrowers(&self) -> bool {
        matches!(self.lessons.search, BorrowSearch::LearningTypes | BorrowSearch::Trying { .. })
    }

    /// Why the cell could not see a variable that exists.
    pub fn why_hidden(&self, missing: &MissingName<'_>, variables: &Variables) -> Option<String> {
        let MissingName { name, is_in_item } = *missing;
        let is_new = self.statements.iter().any(|statement| statement.binds(name));
        if is_in_item && (is_new || variables.type_of(name).is_some()) {
            return Some(format!(
                "A `fn` cannot see the cells' variables, and nor can any other item. \
                 It has to make its own `{name}`, or take it as an argument."
            ));
        }
        if self.stale.iter().any(|stale| stale == name) {
            return Some(format!(
                "This cell redefines the type of `{name}`, so `{name}` has to be made again."
            ));
        }
        let input = self.inputs.get(name).filter(|input| input.access == Access::Unusable)?;
        Some(format!(
            "`{name}` has the type `{}`, which a cell cannot name. \
             Make it again with a type written out.",
            input.variable.type_name
        ))
    }
}

/// Whether a cell's items end a variable. A closure gives way to a function that would otherwise
/// stay hidden behind it.
fn is_stale(name: &str, variable: &Variable, items: &Update) -> bool {
    let has_changed = |type_name: &str| items.changed.contains(type_name);
    first_segments(&variable.type_name).any(has_changed)
        || variable.closure.as_ref().is_some_and(|closure| {
            items.claims(name) || closure.types.iter().any(|used| has_changed(used))
        })
}

/// The name with which each path in a type starts.
fn first_segments(type_name: &str) -> impl Iterator<Item = &str> {
    let paths = type_name.split(|character| !is_in_name(character) && character != ':');
    paths.filter_map(|path| path.split("::").next())
}
