//! The functions, types and impls that cells have defined.
//!
//! evcxr keeps their text, by name. This adds what it lacks: an impl that is run again replaces the
//! earlier one, old code never blocks a new definition, and a changed type is noticed before its
//! old values are misread.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use syn::spanned::Spanned;
use syn::{Ident, ImplItem, Item, ItemImpl, ItemMacro};

use super::closures::returns_closure;
use super::code::{Code, Position};
use super::definitions::{Definitions, normalized};
use super::holds::quote_with_derives;
use super::scan::words;
use super::source::{CellItems, Source};

/// What is known about the items so far.
#[derive(Clone, Default)]
pub struct Items {
    definitions: Definitions,
    /// The functions and impls, by the name under which evcxr keeps each.
    bodies: BTreeMap<String, Body>,
    /// The names of the functions and methods that have been defined to return an `impl Fn`.
    closure_makers: BTreeSet<String>,
}

/// A function or an impl, which a later definition can break.
#[derive(Clone)]
struct Body {
    /// Such as `fn train` or `impl Forward for Net`.
    title: String,
    extent: RangeInclusive<Position>,
    text: Arc<str>,
}

impl Body {
    fn new(title: String, code: &Code, node: &impl Spanned) -> Self {
        let span = node.span();
        let extent = code.position(span.start())..=code.position(span.end());
        Self { title, extent, text: code.text[span.byte_range()].into() }
    }
}

/// What a cell's items do.
#[derive(Default)]
pub(super) struct Update {
    /// The code that gives them to evcxr.
    pub code: String,
    /// The names that mean something else afterwards.
    pub changed: BTreeSet<String>,
    /// The earlier functions and impls that have to go, each named with its cell.
    pub retired: Vec<String>,
    /// The items once the cell has compiled.
    pub after: Items,
    /// The names of the bodies that the cell itself brings.
    new_bodies: BTreeSet<String>,
}

impl Items {
    /// Parses a cell's Rust, which may call the macros among these items.
    pub fn parse(&self, code: &Code) -> Result<Source, String> {
        Source::parse(code, &self.definitions)
    }

    /// Whether a cell has defined this name.
    pub fn defines(&self, name: &str) -> bool {
        self.definitions.has(name)
    }

    /// Whether a call of this name may return a closure.
    pub(super) fn makes_closures(&self, name: &str) -> bool {
        self.closure_makers.contains(name)
    }

    /// The types among these names, and those that the functions among them name, however indirectly.
    pub(super) fn types_behind<'a>(&'a self, mut names: BTreeSet<&'a str>) -> BTreeSet<String> {
        let mut unread = Vec::from_iter(names.iter().copied());
        while let Some(name) = unread.pop() {
            let text = self.bodies.get(name).map_or("", |body| &body.text);
            unread.extend(words(text).filter(|word| names.insert(word)));
        }
        names.retain(|name| self.definitions.may_be_type(name));
        names.into_iter().map(String::from).collect()
    }

    fn note_function(&mut self, function: &syn::Signature) {
        if returns_closure(function) {
            self.closure_makers.insert(function.ident.to_string());
        }
    }

    pub(super) fn update(&self, source: &Source) -> Update {
        let mut update =
            Update { code: source.attributes.clone(), after: self.clone(), ..Update::default() };
        if let Some(CellItems { items, code }) = &source.items {
            for item in items {
                update.add(item, code, items);
                update.changed.extend(update.after.definitions.define(item));
            }
        }
        update.after.definitions.spread(&mut update.changed);
        update
    }
}

impl Update {
    /// Whether the cell brings a function of this name, or gives the name a new meaning otherwise.
    pub(super) fn claims(&self, name: &str) -> bool {
        self.new_bodies.contains(name) || self.changed.contains(name)
    }

    fn add(&mut self, item: &Item, code: &Code, siblings: &[Item]) {
        let quoted = code.quote_item(item.span().byte_range());
        match item {
            Item::Impl(block) => self.add_impl(block, code),
            Item::Macro(call) => match &call.ident {
                Some(name) => self.add_macro_rules(call, name, &quoted),
                None => self.add_macro_call(call, code, &quoted),
            },
            Item::Fn(function) => {
                self.after.note_function(&function.sig);
                let name = function.sig.ident.to_string();
                let body = Body::new(format!("fn {name}"), code, item);
                self.add_body(name, body, &quoted);
            }
            Item::Struct(_) | Item::Enum(_) | Item::Mod(_) => {
                self.code += &quote_with_derives(item, code, siblings);
            }
            _ => self.code += &quoted,
        }
    }

    /// Adds a trait's impl whole, and any other member by member, so that each can be replaced.
    fn add_impl(&mut self, block: &ItemImpl, code: &Code) {
        let self_type = without_spaces(&block.self_ty);
        let bytes = block.span().byte_range();
        if let Some((_, trait_path, _)) = &block.trait_ {
            let title = format!("impl {} for {self_type}", without_spaces(trait_path));
            self.add_unnamed(Body::new(title, code, block), &code.quote_item(bytes));
            return;
        }

        let opening_brace = block.brace_token.span.open().byte_range();
        let header = code.quote_item(bytes.start..opening_brace.end);
        for member in &block.items {
            let name = match member {
                ImplItem::Fn(method) => {
                    self.after.note_function(&method.sig);
                    method.sig.ident.to_string()
                }
                ImplItem::Const(constant) => constant.ident.to_string(),
                other => normalized(other),
            };
            let body = Body::new(format!("{self_type}::{name}"), code, member);
            let quoted = code.quote_with_marker(member.span().byte_range());
            self.add_unnamed(body, &format!("{header}{quoted}}}\n"));
        }
    }

    /// evcxr writes items in any order, and only an exported or imported macro does not mind.
    fn add_macro_rules(&mut self, rules: &ItemMacro, name: &Ident, quoted: &str) {
        if rules.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export")) {
            self.code += quoted;
            return;
        }
        let module = invented_name(&name.to_string());
        self.code += &format!("mod {module} {{\n{quoted}pub(crate) use {name};\n}}\n");
        self.code += &format!("use {module}::{name};\n");
    }

    /// A call is known by the first name among its arguments, so running it again replaces it.
    fn add_macro_call(&mut self, call: &ItemMacro, code: &Code, quoted: &str) {
        let arguments = call.mac.tokens.to_string();
        let first_name = words(&arguments).find(|word| !matches!(*word, "pub" | "static" | "ref"));
        let title = format!("{}!({})", normalized(&call.mac.path), first_name.unwrap_or_default());
        let name = invented_name(&title);
        let text = format!("#[::oomph::cell::splice] mod {name} {{\n{quoted}}}\n");
        self.add_body(name, Body::new(title, code, call), &text);
    }

    /// evcxr files an item with no name under the one before it, so a constant goes in front.
    fn add_unnamed(&mut self, body: Body, text: &str) {
        let name = invented_name(&body.title);
        let text = format!("const {name}: () = ();\n{text}");
        self.add_body(name, body, &text);
    }

    fn add_body(&mut self, name: String, body: Body, text: &str) {
        self.code += text;
        self.new_bodies.insert(name.clone());
        self.after.bodies.insert(name, body);
    }

    /// Removes the earlier function or impl in which an error lies, if this cell's items can be why
    /// it no longer compiles. Returns whether there was one.
    pub(super) fn retire(&mut self, error: Position) -> bool {
        if self.code.is_empty() {
            return false;
        }
        let is_broken = |name: &String, body: &mut Body| {
            !self.new_bodies.contains(name) && body.extent.contains(&error)
        };
        let broken: Vec<_> = self.after.bodies.extract_if(.., is_broken).collect();
        for (name, body) in &broken {
            // evcxr cannot forget an item, so one that is never compiled takes its name.
            self.code += &format!("#[cfg(any())] fn {name}() {{}}\n");
            self.retired.push(format!("`{}` of cell {}", body.title, error.cell));
        }
        !broken.is_empty()
    }
}

/// An identifier for something that has none. The same description always gives the same one.
fn invented_name(description: &str) -> String {
    format!("_OOMPH_{}", hex::encode_upper(description))
}

fn without_spaces(node: &impl Spanned) -> String {
    node.span().source_text().unwrap_or_default().split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds the items of a cell, and returns the names that it changes.
    fn define(items: &mut Items, text: &str) -> Vec<String> {
        let source = items.parse(&Code { cell: 1, line: 1, text: text.into() }).unwrap();
        let update = items.update(&source);
        *items = update.after;
        update.changed.into_iter().collect()
    }

    #[test]
    fn a_change_spreads_to_the_types_that_contain_it() {
        let items = &mut Items::default();
        define(items, "const N: usize = 1; struct A([u8; N]); struct B(A); struct C(u8);");
        assert!(define(items, "/// Again.\n#[derive(Debug)] struct A( [u8; N] );").is_empty());
        assert_eq!(define(items, "const N: usize = 2;"), ["A", "B", "N"]);
    }
}
