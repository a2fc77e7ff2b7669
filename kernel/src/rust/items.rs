//! The functions, types and impls that cells have defined.
//!
//! evcxr keeps their text, by name. This adds what it lacks: an impl that is run again replaces the
//! earlier one, old code never blocks a new definition, and a changed type is noticed before its old
//! values are misread.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::spanned::Spanned;
use syn::{ImplItem, Item, ItemImpl, UseTree};

use super::holds::seen_through;
use super::{Code, Source, words};

/// What is known about the items so far.
#[derive(Clone, Default)]
pub struct Items {
    /// The tokens of everything that can change a type's layout, by name.
    definitions: BTreeMap<String, String>,
    /// The functions and impls, by the name under which evcxr keeps each.
    bodies: BTreeMap<String, Body>,
}

/// Code that a later definition can break.
#[derive(Clone)]
struct Body {
    /// Such as `fn train` or `impl Forward for Net`.
    title: String,
    cell: u32,
    /// From its first line and column to its last.
    extent: RangeInclusive<[usize; 2]>,
}

impl Body {
    fn new(title: String, code: &Code, node: &impl Spanned) -> Self {
        let [first, last] = [node.span().start(), node.span().end()]
            .map(|end| [code.line + end.line - 1, end.column]);
        Self { title, cell: code.cell, extent: first..=last }
    }
}

/// What a cell's items do.
pub(super) struct Update {
    /// The code that gives them to evcxr.
    pub(super) code: String,
    /// The names that mean something else afterwards.
    pub(super) changed: BTreeSet<String>,
    /// The earlier functions and impls that have to go, with their cells.
    pub(super) retired: Vec<String>,
    /// The functions and impls that the cell itself brings.
    own: BTreeSet<String>,
    pub(super) after: Items,
}

impl Items {
    pub(super) fn update(&self, source: &Source) -> Update {
        let (code, after) = (source.attributes.clone(), self.clone());
        let mut update = Update {
            code,
            changed: BTreeSet::new(),
            retired: Vec::new(),
            own: BTreeSet::new(),
            after,
        };
        let siblings = Vec::from_iter(source.items.iter().map(|item| &item.0));
        for (item, code) in &source.items {
            update.add(item, code, &siblings);
            for (name, definition) in definitions(item) {
                if update.after.definitions.insert(name.clone(), definition.clone())
                    != Some(definition)
                {
                    update.changed.insert(name);
                }
            }
        }
        update.spread_changes();
        update
    }

    /// Whether a macro expands to items, going by the first word of each of its rules.
    pub(super) fn macro_makes_items<'a>(
        &self,
        name: &str,
        newer: impl Iterator<Item = &'a Item>,
    ) -> bool {
        const OPENERS: [&str; 9] =
            ["fn", "impl", "struct", "enum", "trait", "type", "const", "static", "pub"];
        let newest = newer.flat_map(definitions).filter(|definition| definition.0 == name).last();
        let rules =
            newest.map(|definition| definition.1).or_else(|| self.definitions.get(name).cloned());
        let opens_item =
            |rule: &str| words(rule).next().is_some_and(|word| OPENERS.contains(&word));
        matches!(name, "thread_local" | "lazy_static")
            || rules.is_some_and(|rules| rules.split("= >").skip(1).any(opens_item))
    }
}

impl Update {
    fn add(&mut self, item: &Item, code: &Code, siblings: &[&Item]) {
        let text = marked(code, item);
        match item {
            Item::Impl(block) => split_impl(block, code)
                .into_iter()
                .for_each(|(body, text)| self.add_unnamed(body, &text)),
            Item::Macro(call) => match &call.ident {
                // evcxr writes items in any order, and only an imported macro does not mind.
                Some(name)
                    if !call
                        .attrs
                        .iter()
                        .any(|attribute| attribute.path().is_ident("macro_export")) =>
                {
                    let module = holder(&name.to_string());
                    self.code += &format!(
                        "mod {module} {{\n{text}pub(crate) use {name};\n}}\nuse {module}::{name};\n"
                    );
                }
                Some(_) => self.code += &text,
                None => {
                    let first_name = words(&call.mac.tokens.to_string())
                        .find(|word| !["pub", "static", "ref"].contains(word))
                        .map(String::from);
                    let title =
                        format!("{}!({})", tokens(&call.mac.path), first_name.unwrap_or_default());
                    let name = holder(&title);
                    let text = format!("#[::oomph::cell::splice] mod {name} {{\n{text}}}\n");
                    self.add_body(name, Body::new(title, code, item), &text);
                }
            },
            Item::Fn(function) => {
                let name = function.sig.ident.to_string();
                self.add_body(name.clone(), Body::new(format!("fn {name}"), code, item), &text);
            }
            Item::Struct(_) | Item::Enum(_) | Item::Mod(_) => {
                self.code += &seen_through(item, code, siblings)
            }
            _ => self.code += &text,
        }
    }

    /// evcxr files an item with no name under the one before it.
    fn add_unnamed(&mut self, body: Body, text: &str) {
        let name = holder(&body.title);
        self.add_body(name.clone(), body, &format!("const {name}: () = ();\n{text}"));
    }

    fn add_body(&mut self, name: String, body: Body, text: &str) {
        self.code += text;
        self.own.insert(name.clone());
        self.after.bodies.insert(name, body);
    }

    /// Removes the earlier function or impl that has this line and column, if this cell's items can be why it
    /// no longer compiles.
    pub(super) fn retire(&mut self, cell: u32, place: [usize; 2]) -> bool {
        let can_be_why = !self.code.is_empty();
        let has_place = |name: &String, body: &mut Body| {
            can_be_why
                && !self.own.contains(name)
                && body.cell == cell
                && body.extent.contains(&place)
        };
        let broken: Vec<_> = self.after.bodies.extract_if(.., has_place).collect();
        for (name, body) in &broken {
            self.code += &format!("#[cfg(any())] fn {name}() {{}}\n");
            self.retired.push(format!("`{}` of cell {cell}", body.title));
        }
        !broken.is_empty()
    }

    /// A type that contains a changed one has changed too.
    fn spread_changes(&mut self) {
        while let Some((name, _)) = self.after.definitions.iter().find(|(name, definition)| {
            !self.changed.contains(*name)
                && words(definition).any(|word| self.changed.contains(word))
        }) {
            self.changed.insert(name.clone());
        }
    }
}

/// A comment before an item would be lost, so the marker follows an attribute that does nothing.
pub(super) const KEEPS_MARKER: &str = "#[cfg(all())] ";

fn marked(code: &Code, item: &Item) -> String {
    format!("{KEEPS_MARKER}{}", code.quote(item.span().byte_range()))
}

/// The text without its spacing, comments and derives, none of which changes a type's layout.
fn tokens(node: &impl Spanned) -> String {
    fn write(stream: TokenStream, text: &mut Vec<String>) {
        for token in stream {
            let TokenTree::Group(group) = token else {
                text.push(token.to_string());
                continue;
            };
            let is_cosmetic = matches!(words(&group.to_string()).next(), Some("doc" | "derive"));
            if text.pop_if(|last| is_cosmetic && last == "#").is_none() {
                text.push("(".into());
                write(group.stream(), text);
                text.push(")".into());
            }
        }
    }
    let mut text = Vec::new();
    write(
        node.span().source_text().and_then(|text| text.parse().ok()).unwrap_or_default(),
        &mut text,
    );
    text.join(" ")
}

/// A name for something that has none.
fn holder(description: &str) -> String {
    format!("_OOMPH_{}", hex::encode_upper(description))
}

/// Each part of an impl that can be replaced alone, with its code.
fn split_impl(block: &ItemImpl, code: &Code) -> Vec<(Body, String)> {
    let written =
        |span: Span| String::from_iter(span.source_text().unwrap_or_default().split_whitespace());
    let (self_type, whole) = (written(block.self_ty.span()), block.span().byte_range());
    if let Some((_, path, _)) = &block.trait_ {
        let title = format!("impl {} for {self_type}", written(path.span()));
        return vec![(
            Body::new(title, code, block),
            format!("{KEEPS_MARKER}{}", code.quote(whole)),
        )];
    }
    let header = code.quote(whole.start..block.brace_token.span.open().byte_range().end);
    let part = |member: &ImplItem| {
        let name = match member {
            ImplItem::Fn(method) => method.sig.ident.to_string(),
            ImplItem::Const(constant) => constant.ident.to_string(),
            other => tokens(other),
        };
        let text = format!("{KEEPS_MARKER}{header}{}}}\n", code.quote(member.span().byte_range()));
        (Body::new(format!("{self_type}::{name}"), code, member), text)
    };
    block.items.iter().map(part).collect()
}

/// The names that an item defines and on which a type's layout can depend.
fn definitions(item: &Item) -> Vec<(String, String)> {
    let name = match item {
        Item::Struct(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Union(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Const(item) => &item.ident,
        Item::Mod(item) => &item.ident,
        Item::Fn(item) if item.sig.constness.is_some() => &item.sig.ident,
        Item::Macro(syn::ItemMacro { ident: Some(name), .. }) => name,
        Item::Use(item) => return imports(&item.tree, ""),
        _ => return Vec::new(),
    };
    vec![(name.to_string(), tokens(item))]
}

fn imports(tree: &UseTree, path: &str) -> Vec<(String, String)> {
    match tree {
        UseTree::Path(step) => imports(&step.tree, &format!("{path}{}::", step.ident)),
        UseTree::Name(last) => vec![(last.ident.to_string(), format!("{path}{}", last.ident))],
        UseTree::Rename(last) => vec![(last.rename.to_string(), format!("{path}{}", last.ident))],
        UseTree::Group(group) => group.items.iter().flat_map(|tree| imports(tree, path)).collect(),
        UseTree::Glob(_) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(items: &mut Items, text: &str) -> Update {
        let update = items
            .update(&Source::parse(&Code { cell: 1, line: 1, text: text.into() }, items).unwrap());
        items.clone_from(&update.after);
        update
    }

    #[test]
    fn a_change_spreads_to_the_types_that_contain_it() {
        let items = &mut Items::default();
        run(items, "const N: usize = 1; struct A([u8; N]); struct B(A); struct C(u8);");
        assert!(run(items, "/// Again.\n#[derive(Debug)] struct A( [u8; N] );").changed.is_empty());
        assert_eq!(Vec::from_iter(run(items, "const N: usize = 2;").changed), ["A", "B", "N"]);
    }
}
