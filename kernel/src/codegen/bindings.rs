//! The variables that a pattern introduces.

use syn::Pat;
use syn::visit::{self, Visit};

/// A variable as a `let` introduces it.
#[derive(Clone)]
pub(super) struct Binding {
    pub name: String,
    pub is_mutable: bool,
}

pub(super) fn bindings_of(pattern: &Pat) -> Vec<Binding> {
    let mut found = PatternBindings::default();
    found.visit_pat(pattern);
    found.bindings
}

/// Adds a binding, which replaces any earlier one of its name.
fn shadow(bindings: &mut Vec<Binding>, new: Binding) {
    bindings.retain(|earlier| earlier.name != new.name);
    bindings.push(new);
}

/// Collects the variables of a pattern.
#[derive(Default)]
struct PatternBindings {
    bindings: Vec<Binding>,
}

impl Visit<'_> for PatternBindings {
    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        let name = pattern.ident.to_string();
        // The parser cannot tell this variant from a variable.
        if name != "None" {
            shadow(&mut self.bindings, Binding { name, is_mutable: pattern.mutability.is_some() });
        }
        visit::visit_pat_ident(self, pattern);
    }
}
