//! The definitions on which a type's layout can depend: types, constants, imports and macros.
//!
//! A variable must be dropped when its type changes, or later cells would misread its bytes.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::spanned::Spanned;
use syn::{Item, UseTree};

use super::scan::words;

/// Macros from libraries that are known to expand to items.
const ITEM_MACROS: [&str; 2] = ["thread_local", "lazy_static"];
/// The words with which an item can start.
const ITEM_KEYWORDS: [&str; 9] =
    ["fn", "impl", "struct", "enum", "trait", "type", "const", "static", "pub"];

/// The [`normalized`] text of each definition, by the name that it defines.
#[derive(Clone, Default)]
pub struct Definitions {
    texts: BTreeMap<String, String>,
}

struct Definition {
    name: String,
    text: String,
}

impl Definitions {
    pub(super) fn has(&self, name: &str) -> bool {
        self.texts.contains_key(name)
    }

    /// Whether a name is defined, and neither as a constant nor as a macro.
    pub(super) fn may_be_type(&self, name: &str) -> bool {
        self.texts.get(name).is_some_and(|text| {
            let mut before_name = words(text).take_while(|word| *word != name);
            !before_name.any(|word| matches!(word, "const" | "macro_rules"))
        })
    }

    /// Notes what an item defines, and returns the names that are new or mean something else now.
    pub(super) fn define(&mut self, item: &Item) -> Vec<String> {
        let mut changed = Vec::new();
        for Definition { name, text } in definitions_in(item) {
            if self.texts.get(&name) != Some(&text) {
                self.texts.insert(name.clone(), text);
                changed.push(name);
            }
        }
        changed
    }

    /// Adds to `changed` every definition that mentions a changed one, however indirectly.
    pub(super) fn spread(&self, changed: &mut BTreeSet<String>) {
        while let Some(name) = self.next_affected_by(changed) {
            changed.insert(name.to_owned());
        }
    }

    fn next_affected_by(&self, changed: &BTreeSet<String>) -> Option<&str> {
        let mut unchanged = self.texts.iter().filter(|(name, _)| !changed.contains(*name));
        let (name, _) =
            unchanged.find(|(_, text)| words(text).any(|word| changed.contains(word)))?;
        Some(name)
    }

    /// Whether a macro expands to items, going by the first word of each of its rules.
    pub(super) fn macro_makes_items(&self, name: &str) -> bool {
        if ITEM_MACROS.contains(&name) {
            return true;
        }
        let Some(rules) = self.texts.get(name) else { return false };
        // Normalized text has a space within each `=>`.
        let mut expansions = rules.split("= >").skip(1);
        expansions.any(|text| words(text).next().is_some_and(|word| ITEM_KEYWORDS.contains(&word)))
    }
}

fn definitions_in(item: &Item) -> Vec<Definition> {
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
    vec![Definition { name: name.to_string(), text: normalized(item) }]
}

/// Each name that a `use` brings in, defined as its whole path.
fn imports(tree: &UseTree, prefix: &str) -> Vec<Definition> {
    let (name, original) = match tree {
        UseTree::Name(last) => (&last.ident, &last.ident),
        UseTree::Rename(last) => (&last.rename, &last.ident),
        UseTree::Path(step) => return imports(&step.tree, &format!("{prefix}{}::", step.ident)),
        UseTree::Group(group) => {
            return group.items.iter().flat_map(|tree| imports(tree, prefix)).collect();
        }
        UseTree::Glob(_) => return Vec::new(),
    };
    vec![Definition { name: name.to_string(), text: format!("{prefix}{original}") }]
}

/// A node's text without its spacing, comments and derives, none of which changes a type's layout.
pub(super) fn normalized(node: &impl Spanned) -> String {
    let text = node.span().source_text().unwrap_or_default();
    let mut tokens = Vec::new();
    push_tokens(text.parse().unwrap_or_default(), &mut tokens);
    tokens.join(" ")
}

fn push_tokens(stream: TokenStream, tokens: &mut Vec<String>) {
    for token in stream {
        let TokenTree::Group(group) = token else {
            tokens.push(token.to_string());
            continue;
        };
        let is_attribute = tokens.last().is_some_and(|last| last == "#");
        if is_attribute && matches!(words(&group.to_string()).next(), Some("doc" | "derive")) {
            tokens.pop();
            continue;
        }
        tokens.push("(".into());
        push_tokens(group.stream(), tokens);
        tokens.push(")".into());
    }
}
