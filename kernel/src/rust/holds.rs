//! Derives `Holds` for a cell's types, so that `:who` sees through them with no annotation.

use syn::spanned::Spanned;
use syn::{Attribute, Ident, Item, Type};

use super::items::KEEPS_MARKER;
use super::{Code, words};

const DERIVE: &str = "#[derive(::oomph::Holds)] ";

/// The quoted code of a type or a module, with that derive on each type that lacks the trait.
pub(super) fn seen_through(item: &Item, code: &Code, siblings: &[&Item]) -> String {
    let (mut whole, mut code) = (item.span().byte_range(), code.clone());
    let mut places = places(item, siblings);
    // An attribute in front of the marker leaves the item's own columns as they were.
    let front = if places.pop_if(|at| *at == whole.start).is_some() { DERIVE } else { "" };
    for at in places.into_iter().rev() {
        code.text.insert_str(at, DERIVE);
        whole.end += DERIVE.len();
    }
    format!("{front}{KEEPS_MARKER}{}", code.quote(whole))
}

/// Where the types start that need the derive, in order.
fn places(item: &Item, siblings: &[&Item]) -> Vec<usize> {
    let (name, attributes) = match item {
        Item::Struct(item) => (&item.ident, &item.attrs),
        Item::Enum(item) => (&item.ident, &item.attrs),
        Item::Mod(syn::ItemMod { content: Some((_, inner)), .. }) => {
            let inner = Vec::from_iter(inner);
            return inner.iter().flat_map(|item| places(item, &inner)).collect();
        }
        _ => return Vec::new(),
    };
    let has_it =
        attributes.iter().any(derives_it) || siblings.iter().any(|it| implements_it(it, name));
    Vec::from_iter((!has_it).then(|| item.span().byte_range().start))
}

fn derives_it(attribute: &Attribute) -> bool {
    let text = attribute.span().source_text().unwrap_or_default();
    attribute.path().is_ident("derive") && words(&text).any(|word| word == "Holds")
}

fn implements_it(item: &Item, name: &Ident) -> bool {
    let ends_with =
        |path: &syn::Path, word: &str| path.segments.last().is_some_and(|last| last.ident == word);
    matches!(item, Item::Impl(block)
        if block.trait_.as_ref().is_some_and(|implemented| ends_with(&implemented.1, "Holds"))
            && matches!(&*block.self_ty, Type::Path(own) if ends_with(&own.path, &name.to_string())))
}
