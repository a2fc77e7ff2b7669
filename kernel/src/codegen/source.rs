//! A cell's Rust, cut into items, statements and a final expression.

use proc_macro2::TokenStream;
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Block, Expr, Item, Stmt};

use super::bindings::{Binding, bindings_of};
use super::closures::{Suspect, suspects};
use super::code::Code;
use super::definitions::Definitions;
use super::scan::{has_word, is_in_name, words};

/// The name of the macro through which generated code looks at the cell's variables.
pub const SHOW_VARIABLES: &str = "_oomph_variables";

const DIVERGING_MACROS: [&str; 4] = ["panic", "todo", "unimplemented", "unreachable"];
/// These neither declare nor assign a variable, and nor do the diverging ones.
const EXPRESSION_MACROS: [&str; 14] = [
    "assert",
    "assert_eq",
    "assert_ne",
    "dbg",
    "eprint",
    "eprintln",
    "format",
    "matches",
    "print",
    "println",
    "sequential",
    "vec",
    "write",
    "writeln",
];

/// Parsed code.
#[derive(Default)]
pub struct Source {
    /// The attributes of the form `#![…]`, one on each line.
    pub(super) attributes: String,
    pub(super) items: Option<CellItems>,
    pub(super) statements: Vec<Statement>,
}

/// A cell's functions, types and other items, with the code into which their spans point.
pub(super) struct CellItems {
    pub items: Vec<Item>,
    pub code: Code,
}

pub(super) struct Statement {
    pub purpose: Purpose,
    pub quoted: String,
    /// The variables that it binds, if it is a `let`.
    pub bound: Vec<Binding>,
    /// The code that runs before they are bound.
    initializer: String,
    /// Those of them that may be closures.
    pub suspects: Vec<Suspect>,
    /// The names on the left of an `=`, and those that a macro could put there.
    pub assigned: Vec<String>,
    pub form: Form,
    /// The predicates of its `cfg` attributes.
    pub conditions: Vec<String>,
}

impl Statement {
    fn generated(purpose: Purpose, quoted: String, assigned: Vec<String>) -> Self {
        Self {
            purpose,
            quoted,
            bound: Vec::new(),
            initializer: String::new(),
            suspects: Vec::new(),
            assigned,
            form: Form::Open,
            conditions: Vec::new(),
        }
    }

    pub fn binds(&self, name: &str) -> bool {
        self.bound.iter().any(|binding| binding.name == name)
    }

    pub fn assigns(&self, name: &str) -> bool {
        self.assigned.iter().any(|assigned| assigned == name.trim_start_matches("r#"))
    }

    /// Whether it may use a variable.
    pub fn mentions(&self, name: &str) -> bool {
        has_word(&self.quoted, name.trim_start_matches("r#"))
    }
}

/// What a statement leaves to those after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// Only the variables that it binds.
    Closed,
    /// Variables that have no value yet, as in `let x;`.
    Declaration,
    /// Anything, since a macro can declare variables.
    Open,
}

/// What becomes of a statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    /// Its value is shown to the user.
    Show,
    /// It runs, and can call the macro [`SHOW_VARIABLES`].
    Watch,
}

/// Whether a last `let` is unfinished without its semicolon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FinalSemicolon {
    /// In a script, the next line may go on with the expression.
    Required,
    /// Someone who types has pressed Enter, and means it.
    Optional,
}

impl Source {
    /// Parses code, or says why no cell can run it. Invalid Rust goes to the compiler as it is,
    /// because the compiler's errors are better than the parser's.
    pub(super) fn parse(code: &Code, earlier: &Definitions) -> Result<Self, String> {
        code.check_brackets()?;
        let with_semicolon = || parse_body(code.with_text(format!("{}\n;", code.text)));
        let Some(body) = parse_body(code.clone()).or_else(with_semicolon) else {
            return Ok(Self::statement(code.quote_all()));
        };

        let mut source = Self { attributes: body.attribute_lines(), ..Self::default() };
        let mut definitions = earlier.clone();
        let mut items = Vec::new();
        for (index, statement) in body.statements.iter().enumerate() {
            if let Some(item) = as_item(statement, &definitions) {
                definitions.define(&item);
                items.push(item);
                continue;
            }
            let is_last = index + 1 == body.statements.len();
            let purpose =
                if is_last && has_value(statement) { Purpose::Show } else { Purpose::Run };
            let form = form_of(statement, is_last);
            source.add_statement(statement, purpose, form, &body.code)?;
        }
        if !items.is_empty() {
            source.items = Some(CellItems { items, code: body.code });
        }
        Ok(source)
    }

    fn add_statement(
        &mut self,
        statement: &Stmt,
        purpose: Purpose,
        form: Form,
        code: &Code,
    ) -> Result<(), String> {
        let mut effects = Effects::default();
        effects.visit_stmt(statement);
        if let Some(line) = effects.return_line {
            let message = "a cell cannot `return`, since its variables are kept at its end. \
                           Use `if`, or move the code into a `fn`";
            return Err(code.error_at(line, message));
        }

        let mut bytes = statement.span().byte_range();
        let (bound, initializer) = match statement {
            Stmt::Local(local) => {
                (bindings_of(&local.pat), &code.text[local.pat.span().byte_range().end..bytes.end])
            }
            _ => (Vec::new(), ""),
        };
        let attributes = leading_attributes(&code.text[bytes.clone()]);
        if purpose == Purpose::Show
            && let Some(last) = attributes.last()
        {
            // The value becomes an argument, where Rust allows no attribute.
            bytes.start += last.span().byte_range().end;
        }
        let quoted = code.quote_with_marker(bytes);
        self.statements.push(Statement {
            purpose,
            quoted,
            bound,
            initializer: initializer.to_owned(),
            suspects: suspects(statement),
            assigned: effects.assigned,
            form,
            conditions: attributes.iter().filter_map(cfg_predicate).collect(),
        });
        Ok(())
    }

    /// One statement of generated code, which may quote the user's.
    pub fn statement(quoted: String) -> Self {
        let statement = Statement::generated(Purpose::Run, quoted, Vec::new());
        Self { statements: vec![statement], ..Self::default() }
    }

    /// Generated code that runs this in a loop of its own, and looks at the variables in between.
    pub fn watched_by(self, quoted: String) -> Self {
        let assigned = self.statements.into_iter().flat_map(|statement| statement.assigned);
        let statement = Statement::generated(Purpose::Watch, quoted, assigned.collect());
        Self { statements: vec![statement], ..Self::default() }
    }

    /// Whether it may use an earlier cell's variable. A cell that only replaces one does without it,
    /// and so compiles to the same code when it is run again.
    pub(super) fn may_use(&self, name: &str) -> bool {
        let Some(first) = self.statements.iter().find(|statement| statement.mentions(name)) else {
            return false;
        };
        let replaces = first.binds(name) && first.conditions.is_empty();
        !replaces || has_word(&first.initializer, name.trim_start_matches("r#"))
    }

    /// Whether there is nothing but comments.
    pub fn is_empty(&self) -> bool {
        self.attributes.is_empty() && self.items.is_none() && self.statements.is_empty()
    }

    /// Whether text with closed brackets still stops in the middle of a statement.
    pub fn stops_short(text: &str, semicolon: FinalSemicolon) -> bool {
        let Err(error) = Block::parse_within.parse_str(text) else { return false };
        if Block::parse_within.parse_str(&format!("{text}\n;")).is_ok() {
            return semicolon == FinalSemicolon::Required;
        }
        // An error at the end of the input has no place in it.
        error.span().byte_range().is_empty()
    }
}

/// Code that was parsed as the inside of a function.
struct FunctionBody {
    code: Code,
    attributes: Vec<Attribute>,
    statements: Vec<Stmt>,
}

fn parse_body(code: Code) -> Option<FunctionBody> {
    let parser =
        |input: ParseStream<'_>| Ok((Attribute::parse_inner(input)?, Block::parse_within(input)?));
    let (attributes, statements) = parser.parse_str(&code.text).ok()?;
    Some(FunctionBody { code, attributes, statements })
}

impl FunctionBody {
    fn attribute_lines(&self) -> String {
        self.attributes
            .iter()
            .filter(|attribute| !attribute.path().is_ident("doc"))
            .map(|attribute| format!("{}\n", &self.code.text[attribute.span().byte_range()]))
            .collect()
    }
}

/// The statement as an item, if it is one or calls a macro that makes items.
fn as_item(statement: &Stmt, definitions: &Definitions) -> Option<Item> {
    let call = match statement {
        Stmt::Item(item) => return Some(item.clone()),
        Stmt::Macro(call) => call,
        _ => return None,
    };
    let name = call.mac.path.segments.last()?.ident.to_string();
    if !definitions.macro_makes_items(&name) {
        return None;
    }
    let syn::StmtMacro { attrs, mac, semi_token } = call.clone();
    Some(Item::Macro(syn::ItemMacro { attrs, ident: None, mac, semi_token }))
}

/// The attributes at the start of a statement's text, with spans that point into that text.
fn leading_attributes(statement: &str) -> Vec<Attribute> {
    let parser = |input: ParseStream<'_>| {
        let attributes = Attribute::parse_outer(input)?;
        input.parse::<TokenStream>().map(|_rest| attributes)
    };
    parser.parse_str(statement).unwrap_or_default()
}

fn cfg_predicate(attribute: &Attribute) -> Option<String> {
    let list = attribute.meta.require_list().ok()?;
    list.path.is_ident("cfg").then(|| list.tokens.to_string())
}

fn form_of(statement: &Stmt, is_last: bool) -> Form {
    match statement {
        Stmt::Local(local) if local.init.is_none() => Form::Declaration,
        Stmt::Macro(call) if !is_last && !is_expression_macro(&call.mac) => Form::Open,
        _ => Form::Closed,
    }
}

fn is_expression_macro(call: &syn::Macro) -> bool {
    let mut known = EXPRESSION_MACROS.iter().chain(&DIVERGING_MACROS);
    call.path.segments.last().is_some_and(|last| known.any(|name| last.ident == name))
}

/// Whether text calls no macro other than those that are known to define nothing.
pub fn calls_only_known_macros(text: &str) -> bool {
    text.match_indices('!').all(|(mark, _)| {
        let before = &text[..mark];
        let name = &before[before.trim_end_matches(is_in_name).len()..];
        name.is_empty() || EXPRESSION_MACROS.contains(&name) || DIVERGING_MACROS.contains(&name)
    })
}

/// Whether a last statement is an expression that can end with a value.
fn has_value(statement: &Stmt) -> bool {
    let diverges = |call: &syn::Macro| DIVERGING_MACROS.iter().any(|name| call.path.is_ident(name));
    match statement {
        Stmt::Expr(Expr::Macro(call), None) => !diverges(&call.mac),
        Stmt::Expr(Expr::Loop(endless), None) => {
            let mut breaks = Breaks::default();
            breaks.visit_block(&endless.body);
            breaks.any_has_value
        }
        Stmt::Expr(expression, None) => !matches!(expression, Expr::ForLoop(_) | Expr::While(_)),
        Stmt::Macro(call) => call.semi_token.is_none() && !diverges(&call.mac),
        _ => false,
    }
}

/// Looks at the `break`s of a loop.
#[derive(Default)]
struct Breaks {
    any_has_value: bool,
}

impl Visit<'_> for Breaks {
    fn visit_expr_break(&mut self, exit: &syn::ExprBreak) {
        self.any_has_value |= exit.expr.is_some();
    }
}

/// What a statement does to the cell around it.
#[derive(Default)]
struct Effects {
    assigned: Vec<String>,
    /// The line of a `return` that would end the cell as a success.
    return_line: Option<usize>,
    closure_depth: usize,
}

impl Visit<'_> for Effects {
    fn visit_expr_assign(&mut self, assignment: &syn::ExprAssign) {
        let target = assignment.left.span().source_text().unwrap_or_default();
        self.assigned.extend(words(&target).map(String::from));
        visit::visit_expr_assign(self, assignment);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if !is_expression_macro(call) {
            self.assigned.extend(words(&call.tokens.to_string()).map(String::from));
        }
    }

    fn visit_expr_return(&mut self, exit: &syn::ExprReturn) {
        let value = exit.expr.as_ref().and_then(|value| value.span().source_text());
        let is_failure = value.is_some_and(|value| value.starts_with("Err"));
        if self.closure_depth == 0 && !is_failure {
            self.return_line = Some(exit.span().start().line);
        }
        visit::visit_expr_return(self, exit);
    }

    fn visit_expr(&mut self, expression: &Expr) {
        let outer_depth = self.closure_depth;
        if matches!(expression, Expr::Closure(_) | Expr::Async(_)) {
            self.closure_depth += 1;
        }
        visit::visit_expr(self, expression);
        self.closure_depth = outer_depth;
    }

    /// A nested function has its own variables and its own `return`.
    fn visit_item(&mut self, _: &Item) {}
}
