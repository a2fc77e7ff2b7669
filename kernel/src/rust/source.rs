//! A cell's Rust, cut into items, statements and a final expression.

use std::ops::Range;

use oomph::cell::lines::marker;
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Block, Expr, Item, Stmt};

use super::{Balance, Items, balance};

/// A stretch of a cell.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Code {
    /// The cell's execution count.
    pub cell: u32,
    /// The line on which the text starts, counted from 1.
    pub line: usize,
    pub text: String,
}

impl Code {
    /// A copy of part of the text that keeps its columns, under a marker that says where it is from.
    pub(super) fn quote(&self, part: Range<usize>) -> String {
        let (before, text) = (&self.text[..part.start], &self.text[part]);
        let column = before.rsplit('\n').next().map_or(0, |line| line.chars().count());
        let marker =
            marker(self.cell, self.line + before.matches('\n').count(), text.lines().count());
        format!("{marker}\n{:column$}{text}\n", "")
    }

    /// An error in the compiler's style, at a line of the text that is counted from 1.
    fn problem(&self, line: usize, message: &str) -> String {
        let text = self.text.lines().nth(line - 1).unwrap_or_default();
        format!(
            "error: {message}\n --> cell {}, line {}\n    {}",
            self.cell,
            self.line + line - 1,
            text.trim()
        )
    }

    /// Unbalanced brackets would pair up with generated ones, so they never reach the compiler.
    pub fn check_brackets(&self) -> Result<(), String> {
        let message = match balance(&self.text) {
            Balance::Closed => return Ok(()),
            Balance::Open(_) => "a bracket, a string or a comment is never closed",
            Balance::Broken => "a closing bracket matches no opening one",
        };
        let error = self.text.parse::<proc_macro2::TokenStream>().err();
        Err(self.problem(error.map_or(1, |error| error.span().start().line.max(1)), message))
    }

    /// All of the text, for code that is generated around it.
    pub fn quote_all(&self) -> String {
        self.quote(0..self.text.len())
    }
}

/// What becomes of a statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    Show,
    /// It runs, and can call the macro [`SHOW_VARIABLES`].
    Watch,
}

/// The name of the macro through which generated code looks at the cell's variables.
pub const SHOW_VARIABLES: &str = "_oomph_variables";

pub(super) struct Statement {
    pub(super) purpose: Purpose,
    pub(super) quoted: String,
    /// The variables of a `let`.
    pub(super) bound: Vec<String>,
}

/// Parsed code.
#[derive(Default)]
pub struct Source {
    /// Those of the form `#![…]`.
    pub(super) attributes: String,
    pub(super) items: Vec<(Item, Code)>,
    pub(super) statements: Vec<Statement>,
    /// The names that a top-level `let` binds, and whether they are mutable.
    pub(super) bindings: Vec<(String, bool)>,
    /// The names on the left of an `=`.
    pub(super) assigned: Vec<String>,
}

impl Source {
    /// Parses code, or says why no cell can run it. What is no valid Rust goes to the compiler as
    /// it is, whose errors are better.
    pub fn parse(code: &Code, earlier: &Items) -> Result<Self, String> {
        code.check_brackets()?;
        let parse = |text: &str| {
            let body = |input: ParseStream<'_>| {
                Ok((Attribute::parse_inner(input)?, Block::parse_within(input)?))
            };
            body.parse_str(text).map(|parsed| (parsed, Code { text: text.to_owned(), ..*code }))
        };
        let Ok(((attributes, statements), code)) =
            parse(&code.text).or_else(|_| parse(&format!("{}\n;", code.text)))
        else {
            return Ok(Self::statement(code.quote_all()));
        };
        let (mut source, count) = (Self::default(), statements.len());
        let attributes = attributes.iter().filter(|attribute| !attribute.path().is_ident("doc"));
        source.attributes = attributes
            .map(|attribute| format!("{}\n", &code.text[attribute.span().byte_range()]))
            .collect();
        for (index, statement) in statements.into_iter().enumerate() {
            if let Some(item) = source.as_item(&statement, earlier) {
                source.items.push((item, code.clone()));
                continue;
            }
            let mut effects =
                Effects { assigned: &mut source.assigned, closure_depth: 0, returns_at: None };
            effects.visit_stmt(&statement);
            if let Some(line) = effects.returns_at {
                return Err(code.problem(line, "a cell cannot `return`, since its variables are kept at its end. Use `if`, or move the code into a `fn`"));
            }
            let mut bound = Vec::new();
            if let Stmt::Local(local) = &statement {
                Bindings(&mut source.bindings).visit_pat(&local.pat);
                Bindings(&mut bound).visit_pat(&local.pat);
            }
            let bound = bound.into_iter().map(|binding| binding.0).collect();
            let purpose = if index + 1 == count && has_value(&statement) {
                Purpose::Show
            } else {
                Purpose::Run
            };
            source.statements.push(Statement {
                purpose,
                bound,
                quoted: code.quote(statement.span().byte_range()),
            });
        }
        Ok(source)
    }

    /// An item, or the call of a macro that makes items.
    fn as_item(&self, statement: &Stmt, earlier: &Items) -> Option<Item> {
        let call = match statement {
            Stmt::Item(item) => return Some(item.clone()),
            Stmt::Macro(call) => call,
            _ => return None,
        };
        let name = call.mac.path.segments.last()?.ident.to_string();
        let syn::StmtMacro { attrs, mac, semi_token } = call.clone();
        let makes_items = earlier.macro_makes_items(&name, self.items.iter().map(|item| &item.0));
        makes_items.then_some(syn::ItemMacro { attrs, ident: None, mac, semi_token }.into())
    }

    /// One statement of generated code, which may quote the user's.
    pub fn statement(quoted: String) -> Self {
        let statement = Statement { purpose: Purpose::Run, quoted, bound: Vec::new() };
        Self { statements: vec![statement], ..Self::default() }
    }

    /// Generated code that runs this in a loop of its own, and looks at the variables in between.
    pub fn watched_by(self, quoted: String) -> Self {
        let statement = Statement { purpose: Purpose::Watch, quoted, bound: Vec::new() };
        Self { statements: vec![statement], assigned: self.assigned, ..Self::default() }
    }

    /// Whether there is nothing but comments.
    pub fn is_empty(&self) -> bool {
        self.attributes.is_empty() && self.items.is_empty() && self.statements.is_empty()
    }

    /// Whether text with closed brackets still stops in the middle of a statement. A final `let`
    /// that lacks only its semicolon does so unless `lenient`.
    pub fn stops_short(text: &str, lenient: bool) -> bool {
        let parse = |text: &str| Block::parse_within.parse_str(text);
        let Err(error) = parse(text) else { return false };
        if parse(&format!("{text}\n;")).is_ok() {
            return !lenient;
        }
        // An error at the end of the input has no place in it.
        error.span().byte_range().is_empty()
    }
}

/// Whether a last statement is an expression that can end with a value.
fn has_value(statement: &Stmt) -> bool {
    let diverges = |call: &syn::Macro| {
        ["panic", "todo", "unimplemented", "unreachable"]
            .iter()
            .any(|name| call.path.is_ident(name))
    };
    match statement {
        Stmt::Expr(Expr::Macro(call), None) => !diverges(&call.mac),
        Stmt::Expr(Expr::Loop(body), None) => {
            let mut found = BreakWithValue(false);
            found.visit_block(&body.body);
            found.0
        }
        Stmt::Expr(expression, None) => !matches!(expression, Expr::ForLoop(_) | Expr::While(_)),
        Stmt::Macro(call) => call.semi_token.is_none() && !diverges(&call.mac),
        _ => false,
    }
}

struct BreakWithValue(bool);

impl Visit<'_> for BreakWithValue {
    fn visit_expr_break(&mut self, exit: &syn::ExprBreak) {
        self.0 |= exit.expr.is_some();
    }
}

struct Bindings<'a>(&'a mut Vec<(String, bool)>);

impl Visit<'_> for Bindings<'_> {
    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        let name = pattern.ident.to_string();
        if name != "None" {
            self.0.retain(|earlier| earlier.0 != name);
            self.0.push((name, pattern.mutability.is_some()));
        }
        visit::visit_pat_ident(self, pattern);
    }
}

/// What a statement does to the cell around it.
struct Effects<'a> {
    assigned: &'a mut Vec<String>,
    closure_depth: usize,
    /// The line of a `return` that would end the cell as a success.
    returns_at: Option<usize>,
}

impl Visit<'_> for Effects<'_> {
    fn visit_expr_assign(&mut self, assignment: &syn::ExprAssign) {
        let target = assignment.left.span().source_text().unwrap_or_default();
        self.assigned.extend(super::words(&target).map(String::from));
        visit::visit_expr_assign(self, assignment);
    }

    fn visit_expr(&mut self, expression: &Expr) {
        let is_closure = usize::from(matches!(expression, Expr::Closure(_) | Expr::Async(_)));
        if let (Expr::Return(exit), 0) = (expression, self.closure_depth) {
            let value = exit.expr.as_ref().and_then(|value| value.span().source_text());
            if !value.is_some_and(|value| value.starts_with("Err")) {
                self.returns_at = Some(exit.span().start().line);
            }
        }
        self.closure_depth += is_closure;
        visit::visit_expr(self, expression);
        self.closure_depth -= is_closure;
    }

    fn visit_item(&mut self, _: &Item) {}
}
