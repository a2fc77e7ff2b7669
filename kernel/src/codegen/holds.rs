//! Derives `Holds` for a cell's types, so that `:who` sees through them with no annotation.

use syn::spanned::Spanned;
use syn::{Attribute, Ident, Item, Type};

use super::code::Code;
use super::scan::has_word;

const DERIVE: &str = "#[derive(::oomph::Holds)] ";

/// The quoted code of a type or a module, with the derive on each type that lacks the trait.
///
/// `siblings` are the items beside it, among which the user may have implemented the trait.
pub(super) fn quote_with_derives(item: &Item, code: &Code, siblings: &[Item]) -> String {
    let mut bytes = item.span().byte_range();
    let mut code = code.clone();
    let mut before_marker = "";
    for offset in types_without_holds(item, siblings).into_iter().rev() {
        if offset == bytes.start {
            // There the derive leaves the item's own columns as they were.
            before_marker = DERIVE;
        } else {
            code.text.insert_str(offset, DERIVE);
            bytes.end += DERIVE.len();
        }
    }
    format!("{before_marker}{}", code.quote_item(bytes))
}

/// The offset at which each type starts that needs the derive, in order.
fn types_without_holds(item: &Item, siblings: &[Item]) -> Vec<usize> {
    let (name, attributes) = match item {
        Item::Struct(item) => (&item.ident, &item.attrs),
        Item::Enum(item) => (&item.ident, &item.attrs),
        Item::Mod(syn::ItemMod { content: Some((_, inner)), .. }) => {
            return inner.iter().flat_map(|item| types_without_holds(item, inner)).collect();
        }
        _ => return Vec::new(),
    };
    let is_derived = attributes.iter().any(derives_holds);
    let is_implemented = siblings.iter().any(|sibling| implements_holds(sibling, name));
    if is_derived || is_implemented { Vec::new() } else { vec![item.span().byte_range().start] }
}

fn derives_holds(attribute: &Attribute) -> bool {
    let text = attribute.span().source_text().unwrap_or_default();
    attribute.path().is_ident("derive") && has_word(&text, "Holds")
}

fn implements_holds(item: &Item, type_name: &Ident) -> bool {
    let Item::Impl(block) = item else { return false };
    let Some((_, trait_path, _)) = &block.trait_ else { return false };
    let Type::Path(self_type) = &*block.self_ty else { return false };
    ends_with(trait_path, "Holds") && ends_with(&self_type.path, &type_name.to_string())
}

fn ends_with(path: &syn::Path, name: &str) -> bool {
    path.segments.last().is_some_and(|last| last.ident == name)
}
