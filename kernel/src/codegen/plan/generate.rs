//! Writes the code of a plan. For the cell `let y = &x + 1; let z = f(&y);` that is, in outline:
//!
//! ```text
//! oomph::cell::run(…, || {
//!     let x: Tensor = take("x");
//!     attempt(|| {
//!         let y = &x + 1;
//!         'y: {
//!             let Some((z,)) = caught(|| { let z = f(&y); Ok((z,)) }) else { break 'y };
//!             put("z", z);
//!         }
//!         put("y", y);
//!     });
//!     restore("x", x);
//! });
//! ```
//!
//! So a failure skips to the lines that store the variables of the statements before it. A variable
//! that a later statement moves or shadows never gets there, and is stored before each `break`.

use super::locals::{End, Handover, Local, Locals};
use super::{Access, BorrowSearch, Plan, ValueFormat, reassignments};
use crate::codegen::bindings::Binding;
use crate::codegen::diagnostics::TURNED_OFF;
use crate::codegen::source::{Purpose, SHOW_VARIABLES, Statement};
use crate::codegen::tags::Role;
use crate::codegen::variables::{Fate, TENSOR};

impl Plan<'_> {
    /// The code for evcxr.
    pub fn code(&self, format: &ValueFormat) -> String {
        let mut code = self.items.code.clone();
        let stale = &self.stale;
        code += &format!("oomph::cell::run(&{stale:?}, || {{\n");
        for name in self.usable_inputs() {
            let type_name = self.inputs[name].variable.written_type();
            let check = format!("if !::oomph::cell::holds::<{type_name}>({name:?}) {{ return; }}");
            code += &Role::Take.line(name, &check);
        }
        for name in self.inputs_with(Access::Borrowed) {
            code += &self.take(name);
        }

        code += "::oomph::cell::attempt(|| {\n";
        code += &witness(&[]);
        code += &self.condition_probes();
        code += &self.statements(format);
        if self.searches_for_borrowers() || self.asks_about_closures() {
            // A lint is only reached if all else is right, and it keeps the trial from running.
            code += &Role::Trial.line("end", "#[forbid(unused_must_use)] { Err::<(), ()>(()); }");
        }
        code += &Role::Frame.line("cell", "::std::result::Result::Ok(()) });");

        for name in self.inputs_with(Access::Borrowed) {
            let restore = format!("::oomph::cell::restore({name:?}, {name});");
            code += &Role::Restore.line(name, &restore);
        }
        // Items may follow, which are no part of the last statement.
        code + &Role::Begin.line("nothing", "") + "});\n"
    }

    pub(super) fn inputs_with(&self, access: Access) -> impl Iterator<Item = &str> {
        let chosen = self.inputs.iter().filter(move |(_, input)| input.access == access);
        chosen.map(|(name, _)| name.as_str())
    }

    fn usable_inputs(&self) -> impl Iterator<Item = &str> {
        self.inputs_with(Access::Borrowed).chain(self.inputs_with(Access::Moved))
    }

    /// The line that takes an input out of the runtime's store.
    fn take(&self, name: &str) -> String {
        let variable = &self.inputs[name].variable;
        let type_name = variable.written_type();
        let mutable = if variable.is_mutable { "mut " } else { "" };
        let function = if self.stays_in_store(name) { "cloned" } else { "take" };
        let line =
            format!("let {mutable}{name}: {type_name} = ::oomph::cell::{function}({name:?});");
        let line = if variable.is_mutable { line + &note_mutable(name) } else { line };
        Role::Take.line(name, &line)
    }

    /// A second handle costs nothing, and lets `let x = x + 1` fail without losing an earlier `x`.
    fn stays_in_store(&self, name: &str) -> bool {
        let Some(input) = self.inputs.get(name) else { return false };
        let mut statements = self.statements.iter();
        input.access == Access::Moved
            && input.variable.type_name == TENSOR
            && statements.any(|statement| statement.binds(name) || statement.assigns(name))
    }

    /// Lines that fail to compile where a `cfg` attribute turns a statement off.
    fn condition_probes(&self) -> String {
        let mut code = String::new();
        for (index, statement) in self.statements.iter().enumerate() {
            for condition in &statement.conditions {
                let probe =
                    format!("#[cfg(not({condition}))] ::std::compile_error!({TURNED_OFF:?});");
                code += &Role::Condition.line(&index.to_string(), &probe);
            }
        }
        code
    }

    /// The cell's own statements, and then the lines that store their variables, the latest first.
    fn statements(&self, format: &ValueFormat) -> String {
        let locals = self.locals();
        let lasting = |first: usize| {
            locals.all.iter().filter(move |local| local.first == first && local.end == End::Lasts)
        };
        let has_block = |index: usize| self.is_guarded && lasting(index).next().is_some();
        let indices = 0..=self.statements.len();

        let mut code = String::new();
        let mut exit = "return ::std::result::Result::Ok(())".to_owned();
        for index in indices.clone() {
            for name in self.taken_at(index) {
                code += &self.take(name);
                code += &witness(&[name]);
            }
            if matches!(self.lessons.search, BorrowSearch::LearningTypes) {
                // At the cell's end, a probe would make a borrow last longer than the user's code does.
                for local in locals.all.iter().filter(|local| local.first == index) {
                    code += &Role::Keep.line(&local.id(), &type_probe(local.name()));
                }
            }
            for local in locals.all.iter().filter(|local| local.first == index) {
                code += &self.rehearse_keeping(local);
            }
            if has_block(index) {
                code += &Role::Frame.line("block", &format!("'_oomph_{index}: {{"));
                exit = format!("break '_oomph_{index}");
            }
            code +=
                &Role::Begin.line(&index.to_string(), &format!("::oomph::cell::begin({index});"));
            code += &self.statement(index, &locals, &exit, format);
        }
        for index in indices.rev() {
            if has_block(index) {
                code += &Role::Frame.line("block", "}");
            }
            code.extend(lasting(index).rev().map(|local| self.keep(local)));
        }
        code
    }

    /// One statement with its guards. After the last one, the cell waits for its devices.
    fn statement(&self, index: usize, locals: &Locals, exit: &str, format: &ValueFormat) -> String {
        let (code, mut made) = match self.statements.get(index) {
            Some(statement) => (self.own_code(index, statement, format), statement.bound.clone()),
            None => ("::oomph::cell::settle()".to_owned(), Vec::new()),
        };
        let mut code = code + ";\n";

        if self.catches(index, locals) {
            let moved = locals.all.iter().filter(|local| local.end == End::MovedBy(index));
            let returned = self.moved_by(index, Handover::Returned);
            for local in moved.filter(|local| returned.contains(&local.name())) {
                code.insert_str(0, &adopt(local.name()));
                made.push(local.binding.clone());
            }
            let mut shadowed = self.moved_by(index, Handover::Shared);
            shadowed.retain(|name| made.iter().any(|binding| binding.name == *name));
            let passing = locals.all.iter().filter(|local| local.end != End::Lasts);
            let saved = passing.rev().filter(|local| local.survives(index));
            let on_failure: String = saved.map(|local| self.keep(local)).collect();
            code = caught(index, &code, &made, &shadowed, &(on_failure + exit));
        }

        let mut given_away = self.moved_by(index, Handover::GivenAway);
        given_away.retain(|name| !self.stays_in_store(name));
        if !given_away.is_empty() {
            let names = given_away.join(", ");
            code = format!(
                "let _oomph_moving = ::oomph::cell::Moving::start({names:?});\n\
                 {code}::std::mem::drop(_oomph_moving);\n"
            );
        }
        if !made.is_empty() {
            let names: Vec<_> = made.iter().map(|binding| binding.name.as_str()).collect();
            code += &witness(&names);
        }
        code
    }

    fn own_code(&self, index: usize, statement: &Statement, format: &ValueFormat) -> String {
        let mut quoted = self.closures.rewritten(index).unwrap_or_else(|| statement.quoted.clone());
        if self.is_guarded && !statement.assigned.is_empty() {
            quoted = reassignments::guarded(&quoted, &self.moved_by(index, Handover::Shared));
        }
        match statement.purpose {
            Purpose::Run => quoted,
            Purpose::Watch => self.show_variables_macro() + &quoted,
            Purpose::Show => show_value(&quoted, format),
        }
    }

    /// Defines a macro that expands to a closure, which shows the cell's inputs to a tracer.
    fn show_variables_macro(&self) -> String {
        let opening = format!("macro_rules! {SHOW_VARIABLES} {{ () => {{ &|_oomph_tracer| {{");
        let mut code = Role::Show.line("all", &opening);
        for name in self.usable_inputs() {
            let show =
                format!("_oomph_tracer.variable({name:?}, &{name}, ::oomph::__inside!(&{name}));");
            code += &Role::Show.line(name, &show);
        }
        code + &Role::Show.line("all", "} } }")
    }

    /// The line that stores a variable. One that borrows has to be gone before its owner goes. In a
    /// guarded cell, the end of its block sees to that.
    fn keep(&self, local: &Local) -> String {
        let name = local.name();
        let id = local.id();
        let mut preparation = String::new();
        let disposal = match self.lessons.unkept.get(&id) {
            None if self.stores_in_this_attempt(&id) => {
                preparation = self.prepare_closure(local);
                let way_in = if self.opaque.contains(&id) {
                    format!("::oomph::inside::AsOpaque::way_in(&::oomph::inside::probe(&{name}))")
                } else {
                    format!("::oomph::__inside!(&{name})")
                };
                format!("::oomph::cell::put({name:?}, {way_in}, {name});")
            }
            None | Some(Fate::Borrowed) if !self.is_guarded => format!("(|_dropped| ())({name});"),
            _ => return String::new(),
        };
        [Role::Keep.line(&id, &type_probe(name)), preparation, Role::Keep.line(&id, &disposal)]
            .concat()
    }

    /// Lines that never run. They ask about a closure that is moved on before any line could store it.
    fn rehearse_keeping(&self, local: &Local) -> String {
        if !self.may_hand_on_closure(local) || self.searches_for_borrowers() {
            return String::new();
        }
        [
            Role::Frame.line("rehearsal", "if false {"),
            Role::Keep.line(&local.id(), &type_probe(local.name())),
            self.prepare_closure(local),
            Role::Frame.line("rehearsal", "::std::process::abort() }"),
        ]
        .concat()
    }

    fn stores_in_this_attempt(&self, id: &str) -> bool {
        match &self.lessons.search {
            BorrowSearch::LearningTypes => false,
            BorrowSearch::Trying { suspects } => suspects.last().is_some_and(|last| last == id),
            BorrowSearch::NotNeeded | BorrowSearch::Done => true,
        }
    }
}

/// Runs a statement's code in a closure, from which the variables that it has `made` come out. It
/// gets second handles to the `shadowed` tensors, whose first ones go once it has finished.
fn caught(
    index: usize,
    code: &str,
    made: &[Binding],
    shadowed: &[&str],
    on_failure: &str,
) -> String {
    let mut opening =
        "let ::std::option::Option::Some(_oomph_made) = ::oomph::cell::caught(|| {".to_owned();
    let mut on_success = String::new();
    for name in shadowed {
        opening += &reassignments::second_handle(name);
        on_success += &format!("::std::mem::drop({name}); ");
    }
    let mut patterns = String::new();
    let mut values = String::new();
    for Binding { name, is_mutable } in made {
        patterns += &format!("{}{name},", if *is_mutable { "mut " } else { "" });
        values += &format!("{name},");
    }
    let closing = format!("::std::result::Result::Ok(({values})) }}) else {{");
    let going_on = format!("}}; {on_success}let ({patterns}) = _oomph_made;");
    [
        &Role::Catch.line(&index.to_string(), &opening),
        code,
        &Role::Yield.line(&index.to_string(), &closing),
        on_failure,
        &Role::Frame.line("statement", &going_on),
    ]
    .concat()
}

/// Dropping a reference draws a warning, from which the kernel learns the variable's type.
fn type_probe(name: &str) -> String {
    format!("::std::mem::drop(&{name});")
}

/// Moves a variable into a statement's closure, where a failure still weighs it.
fn adopt(name: &str) -> String {
    let adoption = Role::Frame.line(name, &format!("let mut {name} = {name};"));
    format!("{}{adoption}{}", witness(&[]), witness(&[name]))
}

/// A guard that tells an out-of-memory report what dropping these variables freed.
fn witness(variables: &[&str]) -> String {
    format!("let _oomph_witness = ::oomph::cell::Witness({:?});\n", variables.join(", "))
}

fn show_value(expression: &str, format: &ValueFormat) -> String {
    let ValueFormat { pattern, with_type } = format;
    let kind = if pattern.contains('?') { "debug " } else { "" };
    format!("::oomph::cell::show::show!({kind}{pattern:?}, {with_type},\n{expression})")
}

/// Tells an out-of-memory report of a variable that its reader could empty.
fn note_mutable(name: &str) -> String {
    format!(" ::oomph::cell::note_mutable({name:?});")
}
