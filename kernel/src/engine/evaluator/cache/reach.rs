//! Which items a cell cannot reach. They are no part of its key, so that a cell is still a hit when
//! later ones have added functions and types.
//!
//! Only plain functions, types and the `impl` blocks of those types qualify, since code reaches them
//! by name alone.

use std::collections::BTreeSet;

use crate::codegen::{calls_only_known_macros, words};

/// How the attributes start that cannot make an item matter to code that does not name it.
const HARMLESS_ATTRIBUTES: [&str; 4] = ["#[cfg(all())]", "#[derive(", "#[allow(", "#[module("];
/// How the constant starts that stands in front of an `impl`, and that nothing names.
const PLACEHOLDER: &str = "const _OOMPH_";

/// Parts the items into those that `entry` may reach, and the others. Both keep their order.
pub fn partition<'a>(items: Vec<&'a str>, entry: &'a str) -> (Vec<&'a str>, Vec<&'a str>) {
    let mut names: BTreeSet<&str> = words(entry).collect();
    let declarations = items.iter().filter_map(|item| declaration(item));
    let types = declarations.filter(|(keyword, _)| matches!(*keyword, "struct" | "enum"));
    let types: BTreeSet<&str> = types.filter_map(|(_, rest)| first_name(rest)).collect();
    let mut unreached: Vec<_> = items.iter().map(|item| (*item, handle(item, &types))).collect();
    while let Some(index) =
        unreached.iter().position(|(_, handle)| handle.is_none_or(|name| names.contains(name)))
    {
        names.extend(words(unreached.swap_remove(index).0));
    }
    let unreached: BTreeSet<&str> = unreached.into_iter().map(|(item, _)| item).collect();
    items.into_iter().partition(|item| !unreached.contains(item))
}

/// The name without which no code depends on an item. `None` if there may be another way to it.
fn handle<'a>(item: &'a str, cell_types: &BTreeSet<&str>) -> Option<&'a str> {
    if item.starts_with(PLACEHOLDER) && !item.contains('\n') {
        return words(item).nth(1);
    }
    let is_harmless = |at: usize| HARMLESS_ATTRIBUTES.iter().any(|it| item[at..].starts_with(it));
    // An `impl` counts wherever it stands, also within a function, and a macro could hide one.
    let impls = words(item).filter(|word| *word == "impl").count();
    if !item.match_indices("#[").all(|(at, _)| is_harmless(at)) || !calls_only_known_macros(item) {
        return None;
    }
    match declaration(item)? {
        ("fn" | "struct" | "enum", rest) if impls == 0 => first_name(rest),
        ("impl", rest) if impls == 1 => {
            let (header, _) = rest.split_once('{')?;
            let self_type = header.rsplit(" for ").next()?.trim();
            (cell_types.contains(self_type) && !header.contains('<')).then_some(self_type)
        }
        _ => None,
    }
}

/// An item's keyword, and the rest of that line.
fn declaration(item: &str) -> Option<(&str, &str)> {
    let is_preamble = |line: &&str| line.starts_with("//") || is_one_attribute(line);
    // The first line has the kernel's attributes and marker.
    let mut line = item.lines().skip(1).map(str::trim).find(|line| !is_preamble(line))?;
    if line.starts_with("#[derive(") {
        line = line.split_once(")]")?.1.trim_start();
    }
    line.trim_start_matches("pub ").split_once(' ')
}

fn first_name(text: &str) -> Option<&str> {
    words(text).next().filter(|name| text.starts_with(name) && !text.starts_with("r#"))
}

fn is_one_attribute(line: &str) -> bool {
    line.starts_with("#[") && line.find(']') == Some(line.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_reached_by_name_alone_can_be_left_out() {
        let reached = [
            "use c::*;",
            "#[cfg(all())]\nfn called() { Net::new(); }",
            "#[cfg(all())]\n#[derive(Debug)]\npub struct Net;",
            "#[cfg(all())]\nimpl Net {\nfn new() {}}",
            "#[cfg(all())]\nimpl Shout for u8 {}",
            "#[cfg(all())]\nfn hides() { impl Shout for u16 {} }",
            "#[cfg(all())]\n#[unsafe(no_mangle)]\nfn exported() {}",
        ];
        let unreached = [
            "#[cfg(all())]\n/// Unused.\nfn other(_: Log) { called() }",
            "#[cfg(all())]\n#[derive(Clone)] enum Log {}",
            "#[cfg(all())]\nimpl Log {\nfn new() {}}",
            "#[cfg(all())]\nimpl Shout for Log {}",
            "const _OOMPH_AB: () = ();",
        ];
        let items = [&unreached[..], &reached].concat();
        assert_eq!(partition(items, "called()"), (reached.into(), unreached.into()));
    }
}
