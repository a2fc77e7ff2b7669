//! Gives equal cells equal text. evcxr numbers each entry point, writes the items in an order that
//! differs from process to process, and repeats a glob import each time that a cell has it.

use oomph::cell::lines::parse_marker;

use super::reach;
use crate::codegen::{Balance, balance};

/// The name of the entry point in every library that is compiled for the cache.
pub const ENTRY_POINT: &str = "run_user_code";
/// What evcxr writes between the items and the name of the entry point.
const BEFORE_ENTRY_POINT: &str = "#[unsafe(no_mangle)]\npub extern \"C\" fn ";
/// How the crate's attributes and the items start, as evcxr and `codegen` write them.
const ITEM_STARTS: [&str; 7] =
    ["#![", "#[", "use ", "pub use ", "extern crate ", "const _OOMPH_", "mod _OOMPH_"];

/// The text of the cells' crate.
pub struct Crate {
    /// The entry point, after the items that it may reach.
    pub reached: String,
    /// `reached`, and then the other items.
    pub whole: String,
    /// All items, in an order that does not depend on the entry point.
    pub items: String,
}

/// The same crate with its items in order, or `None` if it does not look like evcxr's.
pub fn rewrite(source: &str) -> Option<Crate> {
    let (items, entry) = source.rsplit_once(&format!("{BEFORE_ENTRY_POINT}{ENTRY_POINT}_"))?;
    if balance(items) != Balance::Closed {
        return None;
    }
    let mut items = split(items);
    items.sort_by_cached_key(|item| (!item.starts_with("#!["), without_cell_numbers(item)));
    items.dedup_by(|item, earlier| item == earlier && item.starts_with("use "));
    let entry = entry.trim_start_matches(|character: char| character.is_ascii_digit());
    let all_items = items.join("\n");
    let (reached, others) = reach::partition(items, entry);
    let reached = format!("{}\n{BEFORE_ENTRY_POINT}{ENTRY_POINT}{entry}\n", reached.join("\n"));
    let whole = format!("{reached}{}\n", others.join("\n"));
    Some(Crate { reached, whole, items: all_items })
}

/// Cuts text between its items. Two that stay together merely make a hit less likely.
fn split(text: &str) -> Vec<&str> {
    let mut items = Vec::new();
    let mut start = 0;
    for (newline, _) in text.match_indices('\n') {
        let item = text[start..newline].trim();
        let may_end = item.ends_with([';', '}']) || item.starts_with("#![");
        let rest = &text[newline + 1..];
        if may_end
            && ITEM_STARTS.iter().any(|opening| rest.starts_with(opening))
            && balance(item) == Balance::Closed
        {
            items.push(item);
            start = newline;
        }
    }
    items.push(text[start..].trim());
    items
}

/// The text with its markers emptied. They are comments, which only the runtime and the kernel read.
pub fn without_cell_numbers(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        match parse_marker(line).and(line.rsplit_once("/*")) {
            Some((code, _)) => kept.extend([code, "/**/\n"]),
            None => kept += line,
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use oomph::cell::lines::marker;

    use super::*;

    fn written(items: &[&str], cell: u32) -> String {
        let items = items.join("\n").replace("MARK", &marker(cell, 1, 1));
        format!("#![allow(unused)]\n{items}\n{BEFORE_ENTRY_POINT}{ENTRY_POINT}_{cell}() {{}}\n")
    }

    #[test]
    fn order_and_numbers_do_not_count_and_no_item_is_cut() {
        let text = "#[cfg(all())] MARK\nconst A: &str = \"z;\nuse z;\nuse a;\n\";";
        let module = "#[cfg(all())] MARK\nmod b {\nuse z;\nuse a;\n}";
        let glob = "use c::*;";
        let first = rewrite(&written(&[text, glob, module], 1)).unwrap().whole;
        let second = rewrite(&written(&[glob, module, glob, text], 22)).unwrap().whole;

        assert_eq!(without_cell_numbers(&first), without_cell_numbers(&second));
        assert!(second.starts_with("#![allow(unused)]\n"));
        for item in [text, module, glob] {
            assert!(second.contains(&item.replace("MARK", &marker(22, 1, 1))), "{second}");
        }
    }
}
