//! Learns from the compiler how to keep a cell's closures, once all else about the cell is settled.
//!
//! A trial names each closure's signature. The next attempt claims every ability for it, and the
//! errors tell which it lacks. For one that owns something, a last trial names its captures.

use std::collections::{BTreeMap, BTreeSet};

use super::locals::{End, Local};
use super::{Access, Plan};
use crate::codegen::closures::{Ability, Form, Literal, Origin};
use crate::codegen::diagnostics::{Diagnostic, Diagnostics};
use crate::codegen::scan::words;
use crate::codegen::tags::Role;
use crate::codegen::variables::{ClosureFacts, is_nameable};

/// What is known about a cell's closures, by the ids of their variables.
#[derive(Default)]
pub(super) struct Closures {
    /// The suspects that are no closures.
    cleared: BTreeSet<String>,
    /// The closures that the cell keeps. `None` until the first trial has passed.
    kept: Option<BTreeMap<String, Closure>>,
}

struct Closure {
    /// The index of the statement that binds it.
    statement: usize,
    /// The compiler's name for its type, which variables that hold the same closure share.
    identity: String,
    form: Form,
    /// `None` if reports will not see into it.
    literal: Option<Literal>,
    /// The variables and fields that it owns. `None` until the compiler has named them.
    captures: Option<Vec<String>>,
}

impl Closure {
    /// One that the user has made a `Box<dyn Fn>` keeps that type.
    fn is_converted(&self) -> bool {
        !is_nameable(&self.identity)
    }

    /// One that is `Copy` owns nothing.
    fn is_probed(&self) -> bool {
        self.literal.is_some() && self.captures.is_none() && !self.form.can(Ability::Copy)
    }

    fn is_traced(&self) -> bool {
        self.literal.is_some() && self.captures.is_some()
    }

    fn trace(&mut self, captures: Vec<String>) {
        // The captures of an `FnOnce` are bound again by name, which a field cannot be.
        let has_fields = captures.iter().any(|place| place.contains('.'));
        // Those of an `Fn` are shared without a lock, and so can only be sent if they are `Sync`.
        if self.form.can(Ability::Fn) && !self.form.can(Ability::Sync) {
            self.form.abilities.remove(&Ability::Send);
        }
        if captures.is_empty() || (has_fields && !self.form.can(Ability::FnMut)) {
            self.literal = None;
        }
        self.captures = Some(captures);
    }
}

impl Closures {
    fn all(&self) -> impl Iterator<Item = &Closure> {
        self.kept.iter().flat_map(BTreeMap::values)
    }

    fn get(&self, id: &str) -> Option<&Closure> {
        self.kept.as_ref()?.get(id)
    }

    /// The text of a statement, with what its closure needs.
    pub fn rewritten(&self, statement: usize) -> Option<String> {
        let closure = self.all().find(|closure| closure.statement == statement)?;
        let literal = closure.literal.as_ref()?;
        match &closure.captures {
            Some(captures) => Some(literal.traced(&closure.form, captures)),
            None => closure.is_probed().then(|| literal.with_probes(&closure.form)),
        }
    }

    /// Adapts to the errors of an attempt after the first trial. They are all the closures' fault.
    fn adapt(&mut self, diagnostics: &Diagnostics, compiled: &str) -> bool {
        let Some(kept) = self.kept.as_mut().filter(|kept| !kept.is_empty()) else { return false };
        let blamed = diagnostics.statements_with_errors(compiled);
        let unstored: BTreeSet<_> =
            diagnostics.errors_at(Role::Keep).map(|it| it.variable).collect();
        let has_adapted = stop_tracing(kept, &blamed)
            || drop_refused_abilities(kept, diagnostics)
            || try_other_signatures(kept, |id, _| unstored.contains(id))
            || note_captures(kept, diagnostics, compiled)
            || try_other_signatures(kept, |_, closure| blamed.contains(&closure.statement));
        if !has_adapted {
            kept.clear();
        }
        true
    }
}

/// A cell may need its closure as it was written, as in order to clone it.
fn stop_tracing(kept: &mut BTreeMap<String, Closure>, blamed: &BTreeSet<usize>) -> bool {
    let mut traced: Vec<_> = kept.values_mut().filter(|closure| closure.is_traced()).collect();
    if traced.iter().any(|closure| blamed.contains(&closure.statement)) {
        traced.retain(|closure| blamed.contains(&closure.statement));
    }
    for closure in &mut traced {
        closure.literal = None;
    }
    !traced.is_empty()
}

fn drop_refused_abilities(kept: &mut BTreeMap<String, Closure>, diagnostics: &Diagnostics) -> bool {
    let refused: BTreeSet<_> = diagnostics.errors_at(Role::Ask).map(|it| it.variable).collect();
    let mut has_changed = false;
    for (id, closure) in kept {
        closure.form.abilities.retain(|ability| {
            let is_refused = refused.contains(question_id(id, *ability).as_str());
            has_changed |= is_refused;
            !is_refused
        });
    }
    has_changed
}

/// A closure whose last signature is refused ends with its cell.
fn try_other_signatures(
    kept: &mut BTreeMap<String, Closure>,
    is_refused: impl Fn(&str, &Closure) -> bool,
) -> bool {
    let has_changed = kept.iter().any(|(id, closure)| is_refused(id, closure));
    kept.retain(|id, closure| !is_refused(id, closure) || closure.form.try_next_signature());
    has_changed
}

fn note_captures(
    kept: &mut BTreeMap<String, Closure>,
    diagnostics: &Diagnostics,
    compiled: &str,
) -> bool {
    // A closure may still turn out to borrow, and tracing would make it copy instead.
    if diagnostics.errors().any(Diagnostic::is_about_lifetimes) {
        return false;
    }
    let mut has_changed = false;
    for closure in kept.values_mut().filter(|closure| closure.is_probed()) {
        closure.trace(diagnostics.captures(closure.statement, compiled));
        has_changed = true;
    }
    has_changed
}

fn question_id(id: &str, ability: Ability) -> String {
    format!("{id} {ability:?}")
}

impl Plan<'_> {
    /// Whether the cell must not run yet, since something about its closures is unknown.
    pub(super) fn asks_about_closures(&self) -> bool {
        !self.suspects().is_empty() || self.closures.all().any(Closure::is_probed)
    }

    /// Where a new variable's value comes from, if it may be a closure.
    pub(super) fn origin(&self, local: &Local) -> Option<&Origin> {
        let statement = self.statements.get(local.first.checked_sub(1)?)?;
        let suspect = statement.suspects.iter().find(|suspect| suspect.name == local.name())?;
        (!local.is_input).then_some(&suspect.origin)
    }

    /// The variables that the first trial has to ask about.
    fn suspects(&self) -> Vec<Local> {
        if self.closures.kept.is_some() {
            return Vec::new();
        }
        let mut suspects: Vec<Local> = Vec::new();
        for local in self.locals().all {
            let Some(origin) = self.origin(&local) else { continue };
            let is_suspect = |name: &str| suspects.iter().any(|earlier| earlier.name() == name);
            let may_be_closure = match origin {
                Origin::Literal => true,
                Origin::Variable(name) => is_suspect(name),
                Origin::Call(name) => self.items.after.makes_closures(name) || is_suspect(name),
            };
            if may_be_closure {
                suspects.push(local);
            }
        }
        suspects.retain(|local| !self.closures.cleared.contains(&local.id()));
        suspects.retain(|local| !self.lessons.unkept.contains_key(&local.id()));
        suspects
    }

    /// The lines that ask about a variable, or give it the form in which it is stored.
    pub(super) fn prepare_closure(&self, local: &Local) -> String {
        let name = local.name();
        let id = local.id();
        if self.suspects().iter().any(|suspect| suspect.id() == id) {
            let probe = format!("::std::mem::drop(&::oomph::cell::closures::signature(&{name}));");
            return Role::Signature.line(&id, &probe);
        }
        let Some(closure @ Closure { form, identity, .. }) = self.closures.get(&id) else {
            return String::new();
        };
        if self.closures.all().any(|it| it.is_traced() && it.identity == *identity) {
            return String::new();
        }
        let mut code = String::new();
        for &ability in &form.abilities {
            code += &Role::Ask.line(&question_id(&id, ability), &form.question(ability, name));
        }
        if !closure.is_converted() {
            return code;
        }
        let conversion = format!("let {name}: {} = {};", form.type_name(), form.conversion(name));
        code + &Role::Keep.line(&id, &conversion)
    }

    /// Whether a variable may be a closure that lives on under another name, or in another closure.
    pub(super) fn may_hand_on_closure(&self, local: &Local) -> bool {
        let End::MovedBy(taker) = local.end else { return false };
        let mut takers = self.statements[taker].suspects.iter();
        self.origin(local) == Some(&Origin::Literal)
            && takers.any(|taker| !matches!(taker.origin, Origin::Call(_)))
    }

    /// Adapts to what the compiler has said about closures. Returns false if it said nothing.
    pub(super) fn adapt_to_closures(&mut self, diagnostics: &Diagnostics, compiled: &str) -> bool {
        if self.closures.kept.is_some() {
            return self.closures.adapt(diagnostics, compiled);
        }
        let mut has_changed = false;
        for mention in diagnostics.errors_at(Role::Signature) {
            if !mention.diagnostic.is_about_a_move() && !mention.diagnostic.is_about_lifetimes() {
                has_changed |= self.closures.cleared.insert(mention.variable.to_owned());
            }
        }
        let trial_passed = diagnostics.errors_at(Role::Trial).next().is_some();
        if trial_passed && !self.searches_for_borrowers() {
            let suspects = self.suspects();
            let found = suspects.iter().map(|it| Some((it.id(), self.closure(it, diagnostics)?)));
            self.closures.kept = Some(found.flatten().collect());
            has_changed = true;
        }
        has_changed
    }

    fn closure(&self, local: &Local, diagnostics: &Diagnostics) -> Option<Closure> {
        let is_literal = self.origin(local) == Some(&Origin::Literal);
        let identity =
            diagnostics.type_of(&local.id()).filter(|it| is_literal || is_closure(it))?;
        let form = Form::new(diagnostics.signature_of(&local.id())?)?;
        let statement = local.first - 1;
        let is_variable = |name: &str| {
            self.inputs.get(name).is_some_and(|input| input.access != Access::Unusable)
                || self.statements[..statement].iter().any(|earlier| earlier.binds(name))
        };
        let literal = Literal::find(&self.statements[statement].quoted, is_variable);
        let literal = literal.filter(|literal| !literal.suspects.is_empty());
        Some(Closure { statement, identity: identity.to_owned(), form, literal, captures: None })
    }

    /// The type in which a variable was stored, if it was a closure that the cell has kept.
    pub(super) fn closure_type(&self, local: &Local) -> Option<String> {
        Some(self.converted_closure(local)?.form.type_name())
    }

    fn converted_closure(&self, local: &Local) -> Option<&Closure> {
        self.closures.get(&local.id()).filter(|closure| closure.is_converted())
    }

    /// What to remember about a variable of this type, if it is a closure of this cell or one that
    /// the cell has moved to another name.
    pub(super) fn closure_facts(&self, local: &Local, type_name: &str) -> Option<ClosureFacts> {
        if local.is_input {
            return self.inputs[local.name()].variable.closure.clone();
        }
        if let Some(closure) = self.converted_closure(local) {
            let types = self.types_behind(closure.statement);
            return Some(ClosureFacts { description: closure.form.description(), types });
        }
        let Origin::Variable(earlier) = self.origin(local)? else { return None };
        let is_callable = words(type_name).any(|it| matches!(it, "fn" | "Fn" | "FnMut" | "FnOnce"));
        self.inputs.get(earlier)?.variable.closure.clone().filter(|_| is_callable)
    }

    /// The types that a statement names, itself or through the variables and functions that it names.
    fn types_behind(&self, statement: usize) -> BTreeSet<String> {
        let mut names: BTreeSet<&str> = words(&self.statements[statement].quoted).collect();
        for earlier in self.statements[..statement].iter().rev() {
            if earlier.bound.iter().any(|binding| names.contains(binding.name.as_str())) {
                names.extend(words(&earlier.quoted));
            }
        }
        for (name, input) in &self.inputs {
            if names.contains(name.as_str()) {
                let variable = &input.variable;
                names.extend(super::first_segments(&variable.type_name));
                names.extend(variable.closure.iter().flat_map(|it| &it.types).map(String::as_str));
            }
        }
        self.items.after.types_behind(names)
    }
}

/// Whether the compiler's name for a type is that of a closure, or of an `impl Trait` or a box
/// around one.
fn is_closure(type_name: &str) -> bool {
    let type_name = type_name.trim_start_matches("std::boxed::Box<");
    type_name.starts_with("{closure@") || type_name.starts_with("impl ")
}
