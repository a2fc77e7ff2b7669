//! The code around a cell, which hands it the variables that it names and keeps its new ones.
//!
//! The first attempt suits an ordinary cell: it borrows old variables, so that they survive any
//! failure, and keeps all new ones. The compiler's errors then say where a cell needs otherwise.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::diagnostics::{Diagnostic, Diagnostics};
use super::items::Update;
use super::source::{Purpose, SHOW_VARIABLES};
use super::variables::Variable;
use super::{Items, Source, Variables, words};

const MOVED: &str = "was moved";
const BORROWS: &str =
    "ended with its cell, because it borrows from another variable. Keep an owned copy instead";
const UNNAMEABLE: &str = "ended with its cell, because a later cell could not name its type. A closure or an iterator lasts if it is boxed, as in `let f: Box<dyn Fn(f64) -> f64> = Box::new(…)`; or define a `fn`";

/// How a final expression is shown.
pub struct ValueFormat {
    /// A format string, such as `{:?}`.
    pub pattern: String,
    pub with_type: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Borrowed,
    Moved,
    /// Its type cannot be written down, so the cell goes without it.
    Unusable,
}

/// The search for new variables that borrow, where the compiler's errors do not name them.
enum Search {
    NotNeeded,
    /// A trial that keeps nothing, to learn the types and whether the cell itself is right.
    Typing,
    /// Trials that each keep only the last of these.
    Trying(Vec<String>),
    Done,
}

/// One way to compile a cell.
pub struct Plan<'a> {
    source: &'a Source,
    items: Update,
    /// The variables whose types the cell redefines.
    stale: Vec<String>,
    old: BTreeMap<String, (Variable, Use)>,
    /// What the cell keeps at its end, and whether it is mutable.
    kept: Vec<(String, bool)>,
    /// What it cannot keep, and why.
    unkept: Vec<(String, &'static str)>,
    search: Search,
}

/// What a cell did to the variables, other than make new ones.
#[derive(Default)]
pub struct Outcome {
    /// Dropped because their types were redefined.
    pub stale: Vec<String>,
    /// Earlier functions and impls that no longer compile, and are gone.
    pub retired: Vec<String>,
    /// Lost in a failure.
    pub lost: Vec<String>,
    /// Kept by the cell process, where no later cell could reach them.
    pub unreachable: Vec<String>,
}

fn names(text: &str, variable: &str) -> bool {
    words(text).any(|word| word == variable.trim_start_matches("r#"))
}

/// Tells an out-of-memory report what dropping these variables freed.
fn witness(variables: &[String]) -> String {
    format!("let _oomph_witness = ::oomph::cell::Witness({:?});\n", variables.join(", "))
}

/// Whether a type has a path that starts with one of these names.
fn depends_on(type_name: &str, changed: &BTreeSet<String>) -> bool {
    let paths = type_name.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'));
    paths.filter_map(|path| path.split("::").next()).any(|first| changed.contains(first))
}

impl<'a> Plan<'a> {
    /// The plan for an ordinary cell.
    pub fn new(source: &'a Source, items: &Items, variables: &Variables) -> Self {
        let items = items.update(source);
        let (stale, usable): (Vec<_>, Vec<_>) = variables
            .alive
            .iter()
            .partition(|(_, variable)| depends_on(&variable.type_name, &items.changed));
        let named = usable.into_iter().filter(|(name, _)| {
            source.statements.iter().any(|statement| names(&statement.quoted, name))
        });
        Self {
            old: named
                .map(|(name, variable)| (name.clone(), (variable.clone(), Use::Borrowed)))
                .collect(),
            stale: stale.into_iter().map(|(name, _)| name.clone()).collect(),
            kept: source.bindings.clone(),
            unkept: Vec::new(),
            search: Search::NotNeeded,
            source,
            items,
        }
    }

    fn old(&self, wanted: Use) -> impl Iterator<Item = (&String, &Variable)> {
        self.old.iter().filter(move |(_, old)| old.1 == wanted).map(|(name, old)| (name, &old.0))
    }

    /// The code for evcxr. Each generated line that concerns a variable says so in a comment.
    pub fn code(&self, format: &ValueFormat) -> String {
        let take = |(name, Variable { type_name, is_mutable }): (&String, &Variable)| {
            let mutable = if *is_mutable { "mut " } else { "" };
            // A second handle costs nothing, and lets `x = x + 1` fail without losing `x`.
            let is_replaced =
                self.old[name].1 == Use::Moved && self.kept.iter().any(|kept| kept.0 == *name);
            let how = if is_replaced && type_name == "oomph::Tensor" { "cloned" } else { "take" };
            format!(
                "let {mutable}{name}: {type_name} = ::oomph::cell::{how}({name:?}); /*oomph take {name}*/\n"
            )
        };
        let mut code = self.items.code.clone();
        _ = writeln!(
            code,
            "oomph::cell::run(::std::include_str!(\"lib.rs\"), &{:?}, || {{",
            self.stale
        );
        for (name, Variable { type_name, .. }) in
            self.old(Use::Borrowed).chain(self.old(Use::Moved))
        {
            _ = writeln!(
                code,
                "if !::oomph::cell::holds::<{type_name}>({name:?}) {{ return; }} /*oomph take {name}*/"
            );
        }
        code.extend(self.old(Use::Borrowed).map(take));
        code += "::oomph::cell::attempt(|| {\n";
        code += &witness(&[]);
        let mut not_yet_taken: Vec<_> = self.old(Use::Moved).collect();
        for statement in &self.source.statements {
            // Taken at the last moment, it survives a failure in the statements before.
            code.extend(
                not_yet_taken.extract_if(.., |old| names(&statement.quoted, old.0)).map(take),
            );
            match statement.purpose {
                Purpose::Run if statement.bound.is_empty() => code += &statement.quoted,
                Purpose::Run => code.extend([statement.quoted.clone(), witness(&statement.bound)]),
                Purpose::Watch => {
                    code += &self.variables_shown();
                    code += &statement.quoted;
                }
                Purpose::Show => {
                    let ValueFormat { pattern, with_type } = format;
                    let kind = if pattern.contains('?') { "debug " } else { "" };
                    _ = write!(
                        code,
                        "::oomph::cell::show::show!({kind}{pattern:?}, {with_type},\n{})",
                        statement.quoted
                    );
                }
            }
        }
        code += "; ::oomph::cell::settle();\n";
        code += &self.ending();
        code += "::std::result::Result::Ok(()) }); /*oomph end cell*/\n";
        for (name, _) in self.old(Use::Borrowed) {
            _ = writeln!(
                code,
                "::oomph::cell::restore({name:?}, {name}); /*oomph restore {name}*/"
            );
        }
        code + "});\n"
    }

    /// A macro for a closure that shows the variables which the cell has taken to a tracer.
    fn variables_shown(&self) -> String {
        let mut code = format!(
            "macro_rules! {SHOW_VARIABLES} {{ () => {{ &|_oomph_tracer| {{ /*oomph show all*/\n"
        );
        for (name, _) in self.old(Use::Borrowed).chain(self.old(Use::Moved)) {
            _ = writeln!(
                code,
                "_oomph_tracer.variable({name:?}, &{name}, ::oomph::__inside!(&{name})); /*oomph show {name}*/"
            );
        }
        code + "} } } /*oomph show all*/\n"
    }

    /// Keeps the new variables, the latest first. One that borrows is dropped before its owner goes.
    fn ending(&self) -> String {
        let mut code = String::new();
        let borrowers =
            self.unkept.iter().filter(|unkept| unkept.1 == BORROWS).map(|unkept| &unkept.0);
        let mut all: Vec<_> = self.kept.iter().map(|kept| &kept.0).chain(borrowers).collect();
        all.sort_by_key(|name| {
            Reverse(self.source.bindings.iter().position(|new| new.0 == **name))
        });
        for name in all {
            let is_stored = match &self.search {
                Search::Typing => false,
                Search::Trying(suspects) => suspects.last() == Some(name),
                Search::NotNeeded | Search::Done => self.kept.iter().any(|kept| kept.0 == *name),
            };
            let fate = if is_stored {
                format!("::oomph::cell::put({name:?}, ::oomph::__inside!(&{name}), {name})")
            } else {
                format!("(|_dropped| ())({name})")
            };
            _ = writeln!(code, "::std::mem::drop(&{name}); {fate}; /*oomph keep {name}*/");
        }
        if matches!(self.search, Search::Typing | Search::Trying(_)) {
            // A lint is only reached if all else is right, and it keeps the trial from running.
            code += "#[forbid(unused_must_use)] { Err::<(), ()>(()); } /*oomph trial end*/\n";
        }
        code
    }

    /// Changes the plan if it is to blame for some errors. False if they are the cell's own.
    /// `source` is what was compiled.
    pub fn adapt(&mut self, diagnostics: &Diagnostics, source: &str) -> bool {
        let unusable = diagnostics.blamed("take", |error, _| error.is_all_generated());
        let newly_unusable =
            self.old.iter_mut().filter(|old| unusable.contains(old.0) && old.1.1 != Use::Unusable);
        newly_unusable.map(|old| old.1.1 = Use::Unusable).count() > 0
            || diagnostics
                .places(source)
                .filter(|&(cell, place)| self.items.retire(cell, place))
                .count()
                > 0
            || self.adapt_to_moves(diagnostics)
            || self.adapt_to_borrows(diagnostics)
    }

    fn adapt_to_moves(&mut self, diagnostics: &Diagnostics) -> bool {
        let is_move = |error: &Diagnostic, _: &str| matches!(error.code(), Some("E0382" | "E0381"));
        let moved = diagnostics.blamed("keep", is_move);
        let borrowers =
            self.unkept.iter_mut().filter(|unkept| moved.contains(&unkept.0) && unkept.1 != MOVED);
        let mut adapted = borrowers.map(|unkept| unkept.1 = MOVED).count() > 0;
        adapted |= self.give_up(&moved, MOVED);
        for name in diagnostics.blamed("restore", is_move) {
            let Some((variable, used)) = self.old.get_mut(&name) else { continue };
            (*used, adapted) = (Use::Moved, true);
            if self.source.assigned.contains(&name)
                && !self.source.bindings.iter().any(|new| new.0 == name)
            {
                self.kept.push((name, variable.is_mutable));
            }
        }
        adapted
    }

    fn adapt_to_borrows(&mut self, diagnostics: &Diagnostics) -> bool {
        let trial_passed = !diagnostics.blamed("trial", |_, _| true).is_empty();
        let mut suspects = match std::mem::replace(&mut self.search, Search::Done) {
            Search::NotNeeded => {
                let named = diagnostics.blamed("keep", |_, label| label.contains("'static"));
                let is_named = self.give_up(&named, BORROWS);
                self.search = if is_named { Search::NotNeeded } else { Search::Typing };
                return is_named
                    || !self.kept.is_empty()
                        && diagnostics.errors().all(Diagnostic::is_about_lifetimes);
            }
            Search::Typing if trial_passed => {
                let can_borrow = |type_name: &str| {
                    type_name.contains(['&', '\'', '{'])
                        || names(type_name, "dyn")
                        || names(type_name, "impl")
                };
                let kept = self.kept.iter().map(|kept| kept.0.clone());
                self.search = Search::Trying(
                    kept.filter(|name| diagnostics.type_of(name).is_some_and(can_borrow)).collect(),
                );
                return true;
            }
            Search::Trying(suspects) => suspects,
            Search::Typing | Search::Done => return false,
        };
        self.give_up(&suspects.pop().filter(|_| !trial_passed).into_iter().collect(), BORROWS);
        if !suspects.is_empty() {
            self.search = Search::Trying(suspects);
        }
        true
    }

    fn give_up(&mut self, names: &BTreeSet<String>, reason: &'static str) -> bool {
        let before = self.unkept.len();
        self.unkept.extend(
            self.kept.extract_if(.., |kept| names.contains(&kept.0)).map(|kept| (kept.0, reason)),
        );
        self.unkept.len() > before
    }

    /// Why the cell could not see a variable that exists.
    pub fn why_hidden(&self, name: &str) -> Option<String> {
        if self.stale.iter().any(|stale| stale == name) {
            return Some(format!(
                "This cell redefines the type of `{name}`, so `{name}` has to be made again."
            ));
        }
        let (_, Variable { type_name, .. }) = self.old(Use::Unusable).find(|old| old.0 == name)?;
        Some(format!(
            "`{name}` has the type `{type_name}`, which a cell cannot name. Make it again with a type written out."
        ))
    }

    /// Books a cell that compiled and ran. `stored` names what the cell process holds now.
    pub fn commit(
        self,
        succeeded: bool,
        diagnostics: &Diagnostics,
        stored: &[String],
        items: &mut Items,
        variables: &mut Variables,
    ) -> Outcome {
        *items = self.items.after;
        self.stale
            .iter()
            .for_each(|name| variables.remove(name, "was dropped when its type was redefined"));
        let mut outcome =
            Outcome { stale: self.stale, retired: self.items.retired, ..Outcome::default() };
        if !succeeded {
            outcome.lost =
                variables.remove_others(stored, "was lost when a cell that had moved it failed");
            return outcome;
        }
        variables.remove_others(stored, MOVED);
        let mut ended = self.unkept;
        for (name, is_mutable) in self.kept {
            let is_nameable =
                |type_name: &&str| !type_name.contains('{') && !names(type_name, "impl");
            match diagnostics.type_of(&name).filter(is_nameable) {
                Some(type_name) => {
                    variables.add(&name, Variable { type_name: type_name.to_owned(), is_mutable })
                }
                None => ended.push((name, UNNAMEABLE)),
            }
        }
        for (name, reason) in ended {
            variables.remove(&name, reason);
            outcome.unreachable.extend(stored.contains(&name).then_some(name));
        }
        outcome
    }
}
