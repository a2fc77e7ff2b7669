//! Changes a plan where the compiler's errors are the plan's fault. Each step returns whether it
//! changed anything, and so whether compiling again is worth while.

use std::collections::{BTreeMap, BTreeSet};

use super::locals::{Handover, Local};
use super::{Access, BorrowSearch, Lessons, Plan, reassignments};
use crate::codegen::diagnostics::{Diagnostic, Diagnostics, Move};
use crate::codegen::scan::has_word;
use crate::codegen::tags::Role;
use crate::codegen::variables::{Fate, TENSOR};

impl Plan<'_> {
    /// Adapts to the errors in the `compiled` text. Returns false if they are the cell's own.
    pub fn adapt(&mut self, diagnostics: &Diagnostics, compiled: &str) -> bool {
        self.adapt_to_closures(diagnostics, compiled)
            || self.leave_out_statements_turned_off(diagnostics)
            || self.leave_out_unusable_inputs(diagnostics)
            || self.retire_broken_items(diagnostics, compiled)
            || self.keep_unseen(diagnostics)
            || self.leave_temporaries_outside(diagnostics)
            || self.adapt_to_moves(diagnostics, compiled)
            || self.adapt_to_borrows(diagnostics)
            || self.leave_blamed_statements_outside(diagnostics)
            || self.leave_out_guards(compiled)
    }

    /// Only the compiler knows whether a `cfg` holds. It says so before it checks anything else, so
    /// no lesson has the index of a statement yet.
    fn leave_out_statements_turned_off(&mut self, diagnostics: &Diagnostics) -> bool {
        let turned_off = diagnostics.statements_turned_off();
        for index in turned_off.iter().rev() {
            self.statements.remove(*index);
        }
        !turned_off.is_empty()
    }

    /// A closure takes all its variables at its start, which is too early for `v.push(*first)` if
    /// `first` borrows from `v`. Such a statement does without one, and the others keep theirs.
    fn leave_blamed_statements_outside(&mut self, diagnostics: &Diagnostics) -> bool {
        let mut outside_closures = self.lessons.outside_closures.clone();
        outside_closures.extend(diagnostics.statements_with_blamed_closures());
        let has_changed = outside_closures != self.lessons.outside_closures;
        if has_changed {
            // Those closures may have caused the errors from which the rest was learned.
            self.lessons = Lessons { outside_closures, ..Lessons::default() };
        }
        has_changed
    }

    /// The compiler quotes the lines of its errors, and those have to be the user's own. This is
    /// also the last way out for valid Rust that the guards do not suit.
    fn leave_out_guards(&mut self, compiled: &str) -> bool {
        let catches = compiled.lines().any(|line| Role::Yield.subject_of(line).is_some());
        let had_guards = self.is_guarded && (catches || compiled.contains(reassignments::GUARD));
        self.is_guarded = false;
        if had_guards {
            self.lessons = Lessons::default();
        }
        had_guards
    }

    /// An error in nothing but the line that takes a variable means that its type cannot be named.
    fn leave_out_unusable_inputs(&mut self, diagnostics: &Diagnostics) -> bool {
        let mut has_changed = false;
        for mention in diagnostics.errors_at(Role::Take) {
            if mention.diagnostic.is_all_generated()
                && let Some(input) = self.inputs.get_mut(mention.variable)
                && input.access != Access::Unusable
            {
                input.access = Access::Unusable;
                has_changed = true;
            }
        }
        has_changed
    }

    fn retire_broken_items(&mut self, diagnostics: &Diagnostics, compiled: &str) -> bool {
        let mut has_changed = false;
        for position in diagnostics.error_positions(compiled) {
            has_changed |= self.items.retire(position);
        }
        has_changed
    }

    /// A variable that cannot be looked into is kept all the same.
    fn keep_unseen(&mut self, diagnostics: &Diagnostics) -> bool {
        let known = self.opaque.len();
        self.opaque.extend(diagnostics.variables_without_holds().map(String::from));
        self.opaque.len() > known
    }

    /// The temporary of `let x = &f();` has to outlive its statement, and so any closure around it.
    fn leave_temporaries_outside(&mut self, diagnostics: &Diagnostics) -> bool {
        let mut has_changed = false;
        for mention in diagnostics.errors_at(Role::Yield) {
            if mention.diagnostic.is_about_a_temporary()
                && let Ok(statement) = mention.variable.parse()
            {
                has_changed |= self.lessons.outside_closures.insert(statement);
            }
        }
        has_changed
    }

    /// A variable that the cell moves can be neither stored nor given back.
    fn adapt_to_moves(&mut self, diagnostics: &Diagnostics, compiled: &str) -> bool {
        let mut has_changed = false;
        for name in moved_before(Role::Restore, diagnostics) {
            if let Some(input) = self.inputs.get_mut(name) {
                input.access = Access::Moved;
                has_changed = true;
            }
        }

        // Several errors can blame one move, and all are judged by what was known before them.
        let mut learned = BTreeMap::new();
        for found in diagnostics.moves(compiled) {
            let key = (found.statement, found.variable.to_owned());
            let tried = self.lessons.moves.get(&key).copied();
            if let Some(handover) = self.next_handover(&found, tried) {
                learned.entry(key).or_insert(handover);
            }
        }
        if has_changed || !learned.is_empty() {
            self.lessons.moves.extend(learned);
            return true;
        }

        // What is left has a value on some paths only.
        for id in moved_before(Role::Keep, diagnostics) {
            has_changed |=
                self.lessons.unkept.insert(id.to_owned(), Fate::Moved) != Some(Fate::Moved);
        }
        has_changed
    }

    /// The best way for a statement to get a variable, of those after the one that was `tried`.
    fn next_handover(&self, found: &Move<'_>, tried: Option<Handover>) -> Option<Handover> {
        let Move { statement: index, variable: name, .. } = *found;
        let from_here = self.statements.get(index..)?;
        let statement = from_here.first()?;
        let locals = self.locals();
        locals.all.iter().find(|local| local.name() == name && local.is_alive_at(index))?;

        let can_share = found.type_name == Some(TENSOR) && self.catches(index, &locals);
        let suits = |handover: &Handover| match handover {
            Handover::Shared => can_share && (statement.assigns(name) || statement.binds(name)),
            Handover::Returned => statement.assigns(name) && !statement.binds(name),
            // Otherwise the error is the cell's own.
            Handover::GivenAway => {
                !found.is_used_by_cell || from_here.iter().any(|later| later.assigns(name))
            }
        };
        let ways = [Handover::Shared, Handover::Returned, Handover::GivenAway];
        ways.into_iter().filter(|handover| Some(*handover) > tried).find(suits)
    }

    /// A variable that borrows from another cannot be stored.
    fn adapt_to_borrows(&mut self, diagnostics: &Diagnostics) -> bool {
        // A trial that is otherwise right fails at its last line.
        let trial_passed = diagnostics.errors_at(Role::Trial).next().is_some();
        match std::mem::replace(&mut self.lessons.search, BorrowSearch::Done) {
            BorrowSearch::NotNeeded => {
                if self.give_up_named_borrowers(diagnostics) {
                    self.lessons.search = BorrowSearch::NotNeeded;
                    return true;
                }
                self.lessons.search = BorrowSearch::LearningTypes;
                !self.kept().is_empty() && diagnostics.errors().all(Diagnostic::is_about_lifetimes)
            }
            BorrowSearch::LearningTypes if trial_passed => {
                let mut suspects = self.kept();
                suspects.retain(|id| diagnostics.type_of(id).is_some_and(can_borrow));
                self.lessons.search = BorrowSearch::Trying { suspects };
                true
            }
            BorrowSearch::Trying { mut suspects } => {
                if let Some(tried) = suspects.pop()
                    && !trial_passed
                {
                    self.give_up(&tried);
                }
                if !suspects.is_empty() {
                    self.lessons.search = BorrowSearch::Trying { suspects };
                }
                true
            }
            BorrowSearch::LearningTypes | BorrowSearch::Done => false,
        }
    }

    /// Gives up the variables of which the compiler says that they would have to be `'static`.
    fn give_up_named_borrowers(&mut self, diagnostics: &Diagnostics) -> bool {
        let mut has_changed = false;
        for mention in diagnostics.errors_at(Role::Keep) {
            if mention.label.contains("'static") {
                has_changed |= self.give_up(mention.variable);
            }
        }
        has_changed
    }

    /// The ids of the variables that the cell may store.
    fn kept(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.locals().all.iter().map(Local::id).collect();
        ids.retain(|id| !self.lessons.unkept.contains_key(id));
        ids
    }

    /// Stops keeping a variable that borrows. Returns false if it was not kept.
    fn give_up(&mut self, id: &str) -> bool {
        self.lessons.unkept.insert(id.to_owned(), Fate::Borrowed).is_none()
    }
}

/// The variables that are gone by the time that a generated line of this role needs them.
fn moved_before(role: Role, diagnostics: &Diagnostics) -> BTreeSet<&str> {
    let moves = diagnostics.errors_at(role).filter(|mention| mention.diagnostic.is_about_a_move());
    moves.map(|mention| mention.variable).collect()
}

/// Whether a type shows a reference or a lifetime, or could hide one.
fn can_borrow(type_name: &str) -> bool {
    type_name.contains(['&', '\'', '{'])
        || has_word(type_name, "dyn")
        || has_word(type_name, "impl")
}
