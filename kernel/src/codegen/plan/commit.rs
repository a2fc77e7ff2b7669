//! Brings the kernel's items and variables up to date once a cell has run.

use oomph::cell::protocol::Progress;

use super::Plan;
use super::locals::{End, Local};
use crate::codegen::closures::Origin;
use crate::codegen::diagnostics::Diagnostics;
use crate::codegen::items::Items;
use crate::codegen::variables::{Fate, Variable, Variables, is_nameable};

/// What is known about a cell that has compiled and run.
pub struct Execution<'a> {
    pub succeeded: bool,
    pub progress: Option<Progress>,
    pub diagnostics: &'a Diagnostics,
    /// The variables that the cell process holds now.
    pub stored: &'a [String],
}

/// What a cell did to variables and items, other than make new ones.
#[derive(Default)]
pub struct Changes {
    /// The variables that were dropped because their types were redefined.
    pub stale: Vec<String>,
    /// The earlier functions and impls that no longer compile, and are gone.
    pub retired: Vec<String>,
    /// The variables that the cell had moved, and that its failure took along.
    pub lost: Vec<String>,
    /// The variables that the cell had made, and that its failure dropped.
    pub dropped: Vec<String>,
    /// The variables that the failure has left as they were before the cell.
    pub reverted: Vec<String>,
    /// The variables that the cell process holds although no later cell could use them.
    pub unreachable: Vec<String>,
}

impl Plan<'_> {
    /// Notes all that the cell has defined, made, moved and lost.
    pub fn commit(
        self,
        run: Execution<'_>,
        items: &mut Items,
        variables: &mut Variables,
    ) -> Changes {
        for name in &self.stale {
            variables.remove(name, Fate::TypeRedefined);
        }
        let mut tally = Tally { plan: &self, run: &run, variables, changes: Changes::default() };
        if let Some(Progress { statement, was_caught }) = run.progress {
            let mut locals = self.locals().all;
            locals.retain(|local| local.first <= statement);
            for local in latest_of_each_name(&locals) {
                if run.succeeded || was_caught {
                    let unkept = self.lessons.unkept.get(&local.id()).copied();
                    tally.note_stored(local, statement, unkept);
                } else {
                    tally.note_unwound(local, statement);
                }
            }
        }
        let mut changes = tally.changes;
        variables.remove_all_except(run.stored, Fate::LostInFailedCell);
        let unknown = run.stored.iter().filter(|name| variables.type_of(name).is_none());
        changes.unreachable = unknown.cloned().collect();

        let mut stale = self.stale;
        stale.retain(|name| !self.items.claims(name));
        *items = self.items.after;
        Changes { stale, retired: self.items.retired, ..changes }
    }
}

/// Notes what became of each of a cell's locals.
struct Tally<'a> {
    plan: &'a Plan<'a>,
    run: &'a Execution<'a>,
    variables: &'a mut Variables,
    changes: Changes,
}

impl Tally<'_> {
    /// The cell stopped at `statement`, and stored what it had and could.
    fn note_stored(&mut self, local: &Local, statement: usize, unkept: Option<Fate>) {
        let name = local.name();
        if local.end == End::MovedBy(statement) {
            return self.note_lost(name);
        }
        let own_type = self.run.diagnostics.type_of(&local.id());
        let nameable_type = own_type.filter(|name| is_nameable(name)).map(String::from);
        let type_name = self.plan.closure_type(local).or(nameable_type);
        match (unkept, type_name) {
            _ if !local.survives(statement) => self.variables.remove(name, Fate::Moved),
            (Some(Fate::Borrowed), _) if self.plan.origin(local) == Some(&Origin::Literal) => {
                self.variables.remove(name, Fate::BorrowingClosure);
            }
            (Some(fate), _) => self.variables.remove(name, fate),
            (None, None) => self.variables.remove(name, Fate::Unnameable),
            (None, Some(type_name)) => {
                let is_mutable = local.binding.is_mutable;
                let closure = self.plan.closure_facts(local, &type_name);
                self.variables.add(name, Variable { type_name, is_mutable, closure });
            }
        }
    }

    /// A failure at `statement` dropped all that the cell owned.
    fn note_unwound(&mut self, local: &Local, statement: usize) {
        let name = local.name();
        if local.is_input {
            return self.note_lost(name);
        }
        let mut fate = Fate::Moved;
        if local.is_alive_at(statement) {
            self.changes.dropped.push(name.to_owned());
            fate = Fate::DroppedByFailure;
        }
        if !self.note_if_reverted(name) {
            self.variables.remove(name, fate);
        }
    }

    fn note_lost(&mut self, name: &str) {
        if !self.note_if_reverted(name) {
            self.changes.lost.push(name.to_owned());
            self.variables.remove(name, Fate::LostInFailedCell);
        }
    }

    /// Whether the name of a value that is gone still stands for an earlier cell's.
    fn note_if_reverted(&mut self, name: &str) -> bool {
        let is_stored = self.run.stored.iter().any(|stored| stored == name);
        if is_stored {
            self.changes.reverted.push(name.to_owned());
        }
        is_stored
    }
}

fn latest_of_each_name(locals: &[Local]) -> Vec<&Local> {
    let mut latest: Vec<&Local> = Vec::new();
    for local in locals {
        latest.retain(|earlier| earlier.name() != local.name());
        latest.push(local);
    }
    latest
}
