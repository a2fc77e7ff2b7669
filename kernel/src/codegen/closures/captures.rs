//! Rust shows no closure's captures. So a closure that owns some is rewritten where it is made, in
//! safe code and with every line in its place. `move |x| &w * x` becomes, in outline:
//!
//! ```text
//! let captures = Arc::new(move |tracer, arguments| {
//!     if let Some(tracer) = tracer { tracer.field("w", &w); }
//!     Some((|x| &w * x)(arguments?.0))
//! });
//! traced(Box::new(move |x| captures(None, Some((x,))).unwrap()), …)
//! ```
//!
//! Looking would use up an `FnOnce`, whose captures wait beside it until it is called.

use std::collections::BTreeSet;
use std::ops::Range;

use oomph::cell::lines::insertion;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Block, Expr, ExprField, Stmt};

use super::form::{Ability, Form};
use super::syntax::{boxed_closure, tail};
use crate::codegen::bindings::bindings_of;
use crate::codegen::scan::{has_word, words};

const SOME: &str = "::std::option::Option::Some";
const NONE: &str = "::std::option::Option::None";
const OPTION: &str = "::std::option::Option";
const BOX: &str = "::std::boxed::Box";
const ARC: &str = "::std::sync::Arc";
const MUTEX: &str = "::std::sync::Mutex";
const HELPERS: &str = "::oomph::cell::closures";

/// The closure that a `let` binds, within the text of that statement.
pub struct Literal {
    statement: String,
    bytes: Range<usize>,
    /// Where its `move` ends, if it has one.
    after_move: Option<usize>,
    /// Where its `Box::new` starts, if it has one.
    box_start: Option<usize>,
    /// The variables and fields that it may capture, with each field before its variable.
    pub suspects: Vec<String>,
}

impl Literal {
    /// Finds the closure. `is_variable` knows the names that are in scope before the statement.
    pub fn find(statement: &str, is_variable: impl Fn(&str) -> bool) -> Option<Self> {
        let parsed = Block::parse_within.parse_str(statement).ok()?;
        let Stmt::Local(local) = parsed.first()? else { return None };
        let mut preceding = Vec::new();
        let (closure, box_start) = match tail(&local.init.as_ref()?.expr, &mut preceding) {
            Expr::Closure(closure) => (closure, None),
            value => (boxed_closure(value)?, Some(value.span().byte_range().start)),
        };

        let mut in_blocks = BTreeSet::new();
        for statement in preceding {
            if let Stmt::Local(local) = statement {
                in_blocks.extend(bindings_of(&local.pat).into_iter().map(|binding| binding.name));
            }
        }
        let parameters: Vec<_> = closure.inputs.iter().flat_map(bindings_of).collect();
        let body = &statement[closure.body.span().byte_range()];
        let mut variables: BTreeSet<&str> = words(body).collect();
        variables.retain(|name| in_blocks.contains(*name) || is_variable(name));
        variables.retain(|name| parameters.iter().all(|parameter| parameter.name != *name));

        let mut fields = Fields::default();
        fields.visit_expr(&closure.body);
        let mut suspects = fields.places;
        suspects.retain(|place| words(place).next().is_some_and(|name| variables.contains(name)));
        suspects.extend(variables.into_iter().map(String::from));
        Some(Self {
            statement: statement.to_owned(),
            bytes: closure.span().byte_range(),
            after_move: closure.capture.map(|keyword| keyword.span.byte_range().end),
            box_start,
            suspects,
        })
    }

    /// The statement with a use of each suspect after the closure. The compiler refuses those that
    /// the closure has taken.
    pub fn with_probes(&self, form: &Form) -> String {
        let probes: String = self.suspects.iter().map(|it| format!("let _ = &{it}; ")).collect();
        let opening = format!("{{ let _oomph_closure = {}(", self.typing(form));
        self.surrounded(&opening, "", &format!("); {probes}_oomph_closure }}"))
    }

    /// The statement with a closure of this form that shows its `captures`.
    pub fn traced(&self, form: &Form, captures: &[String]) -> String {
        let arguments: String =
            (0..form.arguments().len()).map(|index| format!("_oomph_{index},")).collect();
        let mut code = if form.can(Ability::FnMut) {
            self.with_second_purpose(form, captures, &arguments)
        } else {
            self.with_captures_beside(form, captures, &arguments)
        };
        // Reports know the closure by its box, which therefore comes out of the user's.
        if let Some(start) = self.box_start {
            code.insert_str(start, &insertion("*"));
        }
        code
    }

    /// A boxed closure may get its arguments' types from its variable's. Once it is wrapped, a call
    /// of this function gives them instead.
    fn typing(&self, form: &Form) -> String {
        if self.box_start.is_none() {
            return String::new();
        }
        format!("({{ fn _oomph_typed<F: {}>(f: F) -> F {{ f }} _oomph_typed }})", form.bound())
    }

    /// The closure's own `move` goes to one around it, which either calls it or shows the captures.
    fn with_second_purpose(&self, form: &Form, captures: &[String], arguments: &str) -> String {
        let types: String = form.arguments().iter().map(|it| format!("{it},")).collect();
        let object = form.object(
            &format!("{OPTION}<&mut ::oomph::Tracer>, {OPTION}<({types})>"),
            &format!("{OPTION}<{}>", form.result()),
        );
        let opening = format!("{{ let _oomph_captures: {BOX}<{object}> = {BOX}::new(");
        let after_move = format!(
            " |_oomph_tracer, _oomph_arguments| {{ \
             if let {SOME}(_oomph_tracer) = _oomph_tracer {{ {} }} \
             let ({arguments}) = _oomph_arguments?; {SOME}({}(",
            show_each(captures, "&"),
            self.typing(form)
        );

        let look = format!("|captures, tracer| _ = captures({SOME}(tracer), {NONE})");
        let (shared, callee, show) = if form.can(Ability::Fn) {
            ("_oomph_captures".to_owned(), "_oomph_captures".to_owned(), look)
        } else {
            let lent = format!("{HELPERS}::lend(&_oomph_captures)");
            (format!("{MUTEX}::new(_oomph_captures)"), lent, unless_lent(&look))
        };
        let closing = format!(
            ")({arguments})) }}); {} {callee}({NONE}, {SOME}(({arguments}))).unwrap() {}",
            start_of_outer(form, &shared, arguments),
            end_of_outer(&show)
        );
        self.surrounded(&opening, &after_move, &closing)
    }

    /// The captures get their names back, and go into the closure, when the call comes.
    fn with_captures_beside(&self, form: &Form, captures: &[String], arguments: &str) -> String {
        let names: String = captures.iter().map(|name| format!("{name},")).collect();
        let patterns: String = captures.iter().map(|name| format!("mut {name},")).collect();
        let opening = format!(
            "{{ {} let ({patterns}) = {HELPERS}::lend(&_oomph_captures).take().unwrap(); {}(",
            start_of_outer(form, &format!("{MUTEX}::new({SOME}(({names})))"), arguments),
            self.typing(form)
        );
        let look = format!(
            "|captures, _oomph_tracer| if let {SOME}(({names})) = captures {{ {} }}",
            show_each(captures, "&*")
        );
        let closing = format!(")({arguments}) {}", end_of_outer(&unless_lent(&look)));
        self.surrounded(&opening, "", &closing)
    }

    fn surrounded(&self, opening: &str, after_move: &str, closing: &str) -> String {
        let mut code = self.statement.clone();
        code.insert_str(self.bytes.end, &insertion(closing));
        code.insert_str(self.after_move.unwrap_or(self.bytes.start), &insertion(after_move));
        code.insert_str(self.bytes.start, &insertion(opening));
        code
    }
}

/// Opens the closure that users get, which is the one owner of what is `shared` with reports.
fn start_of_outer(form: &Form, shared: &str, arguments: &str) -> String {
    format!(
        "let _oomph_captures = {ARC}::new({shared}); \
         let _oomph_weak = {ARC}::downgrade(&_oomph_captures); \
         let _oomph_closure: {} = {BOX}::new(move |{arguments}| {{",
        form.type_name()
    )
}

fn end_of_outer(show: &str) -> String {
    format!("}}); ::oomph::inside::traced(_oomph_closure, _oomph_weak, {show}) }}")
}

fn unless_lent(look: &str) -> String {
    format!("|captures, tracer| {HELPERS}::show_unless_lent(captures, tracer, {look})")
}

/// Code that shows each place, to which `borrow` gives a reference.
fn show_each(places: &[String], borrow: &str) -> String {
    let show = |place: &String| {
        let value = format!("{borrow}{place}");
        format!("_oomph_tracer.field({place:?}, {value}, ::oomph::__inside!({value})); ")
    };
    places.iter().map(show).collect()
}

/// Collects places such as `net.head.weight`, of which a closure captures no more than it needs.
#[derive(Default)]
struct Fields {
    places: Vec<String>,
}

impl Visit<'_> for Fields {
    fn visit_expr_field(&mut self, field: &ExprField) {
        let text = field.span().source_text().unwrap_or_default();
        let place: String = text.split_whitespace().collect();
        if place.split('.').all(|part| has_word(part, part)) {
            self.places.push(place);
        } else {
            visit::visit_expr_field(self, field);
        }
    }
}
