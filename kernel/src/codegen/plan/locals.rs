//! The variables that a cell owns, and from which statement to which.

use super::{Access, Plan};
use crate::codegen::bindings::Binding;
use crate::codegen::source::{Form, Statement};

/// How a statement gets a variable that it moves. Each is tried only if those before it fail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Handover {
    /// It is a tensor, and `x = f(x)` or `let x = f(x)` moves a second handle. So the statement
    /// merely borrows it.
    Shared,
    /// The statement assigns it again, and hands it back at its end.
    Returned,
    GivenAway,
}

/// One value that the cell owns under a name. Shadowing makes another.
#[derive(Clone)]
pub(super) struct Local {
    pub binding: Binding,
    /// The index of the first statement that starts with this value there.
    pub first: usize,
    pub end: End,
    /// Whether the variable is an earlier cell's, which this one has taken in order to move it.
    pub is_input: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Lasts,
    MovedBy(usize),
    ShadowedBy(usize),
}

impl Local {
    pub fn name(&self) -> &str {
        &self.binding.name
    }

    /// What tells it from others of its name, in tags and in the plan.
    pub fn id(&self) -> String {
        format!("{}@{}", self.name(), self.first)
    }

    /// Whether the cell has it when a statement starts.
    pub fn is_alive_at(&self, statement: usize) -> bool {
        let has_ended = match self.end {
            End::Lasts => false,
            End::MovedBy(last) | End::ShadowedBy(last) => last < statement,
        };
        self.first <= statement && !has_ended
    }

    /// Whether the cell still has it when a statement has failed.
    pub fn survives(&self, statement: usize) -> bool {
        self.is_alive_at(statement) && self.end != End::MovedBy(statement)
    }
}

/// The locals of a cell.
#[derive(Default)]
pub(super) struct Locals {
    /// In the order in which they get their values.
    pub all: Vec<Local>,
    /// The variables that are declared, and are without a value after the statements so far.
    empty: Vec<Local>,
    /// The statements that give such a variable a value, which no closure can do.
    filling: Vec<usize>,
}

impl Locals {
    fn start(&mut self, local: Local, first: usize) {
        self.all.push(Local { first, end: End::Lasts, ..local });
    }

    /// Ends the current value of a name, if it has one.
    fn end(&mut self, name: &str, end: End) -> Option<Local> {
        let mut lasting = self.all.iter_mut().filter(|local| local.end == End::Lasts);
        let local = lasting.find(|local| local.name() == name)?;
        local.end = end;
        Some(local.clone())
    }

    fn fill(&mut self, index: usize, statement: &Statement) {
        let filled: Vec<_> =
            self.empty.extract_if(.., |local| statement.assigns(local.name())).collect();
        for local in filled {
            self.filling.push(index);
            self.start(local, index + 1);
        }
    }

    fn bind(&mut self, index: usize, statement: &Statement) {
        for binding in &statement.bound {
            self.end(&binding.name, End::ShadowedBy(index));
            self.empty.retain(|local| local.name() != binding.name);
            // A statement can assign a variable and then shadow it, and only the latter is ever seen.
            self.all.retain(|local| local.first <= index || local.name() != binding.name);
            let local = Local {
                binding: binding.clone(),
                first: index + 1,
                end: End::Lasts,
                is_input: false,
            };
            if statement.form == Form::Declaration {
                self.empty.push(local);
            } else {
                self.all.push(local);
            }
        }
    }
}

impl Plan<'_> {
    /// Follows the variables through the statements, with what is known about their moves.
    pub(super) fn locals(&self) -> Locals {
        let mut locals = Locals::default();
        for (index, statement) in self.statements.iter().enumerate() {
            for name in self.taken_at(index) {
                let is_mutable = self.inputs[name].variable.is_mutable;
                let binding = Binding { name: name.to_owned(), is_mutable };
                locals.all.push(Local { binding, first: index, end: End::Lasts, is_input: true });
            }
            locals.fill(index, statement);
            for name in self.moved_by(index, Handover::Returned) {
                if let Some(local) = locals.end(name, End::MovedBy(index)) {
                    locals.start(local, index + 1);
                }
            }
            for name in self.moved_by(index, Handover::GivenAway) {
                let moved = locals.end(name, End::MovedBy(index));
                locals.empty.extend(moved);
            }
            locals.bind(index, statement);
        }
        locals
    }

    /// The inputs that the cell moves, and that this statement is the first to name. Taken at the
    /// last moment, they survive any failure before that.
    pub(super) fn taken_at(&self, index: usize) -> impl Iterator<Item = &str> {
        let statements = &self.statements;
        self.inputs_with(Access::Moved).filter(move |name| {
            statements.iter().position(|statement| statement.mentions(name)) == Some(index)
        })
    }

    /// The variables that a statement moves in this way.
    pub(super) fn moved_by(&self, statement: usize, way: Handover) -> Vec<&str> {
        let moves = self.lessons.moves.iter();
        let chosen =
            moves.filter(|((index, _), handover)| *index == statement && **handover == way);
        chosen.map(|((_, name), _)| name.as_str()).collect()
    }

    /// Whether a statement runs in a closure that catches its failure. That takes variables to save,
    /// and a statement that means the same in there. The end of the cell counts as a last statement.
    pub(super) fn catches(&self, index: usize, locals: &Locals) -> bool {
        let statement = self.statements.get(index);
        self.is_guarded
            && locals.all.iter().any(|local| local.is_alive_at(index))
            && statement.is_none_or(|statement| statement.form == Form::Closed)
            && !locals.filling.contains(&index)
            && !self.lessons.outside_closures.contains(&index)
    }
}
