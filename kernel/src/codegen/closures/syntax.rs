//! Which variables may be closures. Only their cells pay for asking the compiler.

use syn::spanned::Spanned;
use syn::{Expr, ExprClosure, Pat, Signature, Stmt};

use crate::codegen::scan::{has_word, words};

/// A variable that may be a closure.
pub struct Suspect {
    pub name: String,
    pub origin: Origin,
}

/// Where its value comes from.
#[derive(PartialEq, Eq)]
pub enum Origin {
    /// A closure that is written out, bare or in a `Box`.
    Literal,
    /// Another variable, or a clone of one.
    Variable(String),
    /// A call of the function or the method of this name.
    Call(String),
}

/// The suspects among the variables that a statement binds.
pub fn suspects(statement: &Stmt) -> Vec<Suspect> {
    match statement {
        Stmt::Local(syn::Local { pat, init: Some(init), .. }) => suspects_in(pat, &init.expr),
        _ => Vec::new(),
    }
}

fn suspects_in(pattern: &Pat, value: &Expr) -> Vec<Suspect> {
    match (pattern, tail(value, &mut Vec::new())) {
        (Pat::Ident(variable), value) => {
            let name = variable.ident.to_string();
            Vec::from_iter(origin(value).map(|origin| Suspect { name, origin }))
        }
        // Such a variable lasts as it is, but reports would not see into it.
        (Pat::Type(typed), value) if boxed_closure(value).is_some() => {
            suspects_in(&typed.pat, value)
        }
        (Pat::Tuple(patterns), Expr::Tuple(values)) => {
            let pairs = patterns.elems.iter().zip(&values.elems);
            pairs.flat_map(|(pattern, value)| suspects_in(pattern, value)).collect()
        }
        _ => Vec::new(),
    }
}

fn origin(value: &Expr) -> Option<Origin> {
    match value {
        Expr::Closure(_) => Some(Origin::Literal),
        _ if boxed_closure(value).is_some() => Some(Origin::Literal),
        Expr::Path(variable) => Some(Origin::Variable(variable.path.get_ident()?.to_string())),
        Expr::MethodCall(call) if call.method == "clone" => origin(&call.receiver),
        Expr::MethodCall(call) => Some(Origin::Call(call.method.to_string())),
        Expr::Call(call) => {
            let Expr::Path(function) = &*call.func else { return None };
            Some(Origin::Call(function.path.segments.last()?.ident.to_string()))
        }
        _ => None,
    }
}

/// The closure in `Box::new(|x| …)`.
pub(super) fn boxed_closure(value: &Expr) -> Option<&ExprClosure> {
    let Expr::Call(call) = value else { return None };
    let Expr::Path(function) = &*call.func else { return None };
    let Expr::Closure(closure) = call.args.first()? else { return None };
    let names = function.path.segments.iter().map(|segment| &segment.ident);
    names.eq(["Box", "new"]).then_some(closure)
}

/// The expression that gives its value to a block, after the statements that go to `preceding`.
pub(super) fn tail<'a>(value: &'a Expr, preceding: &mut Vec<&'a Stmt>) -> &'a Expr {
    match value {
        Expr::Paren(inner) => tail(&inner.expr, preceding),
        Expr::Block(block) => match block.block.stmts.split_last() {
            Some((Stmt::Expr(last, None), others)) => {
                preceding.extend(others);
                tail(last, preceding)
            }
            _ => value,
        },
        _ => value,
    }
}

/// Whether a function's result is an `impl Fn` or one of its kin.
pub fn returns_closure(function: &Signature) -> bool {
    let result = function.output.span().source_text().unwrap_or_default();
    has_word(&result, "impl")
        && words(&result).any(|word| matches!(word, "Fn" | "FnMut" | "FnOnce"))
}
