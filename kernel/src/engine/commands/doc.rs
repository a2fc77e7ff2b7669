//! `:doc`. rust-analyzer lists no methods, so those of the runtime's types come from its sources.

use oomph::report::Document;
use oomph::sources::{Dir, DirEntry, RUNTIME};
use syn::spanned::Spanned;
use syn::{Attribute, Expr, ExprLit, ImplItem, ImplItemMacro, Item, Lit, Type, Visibility};

use super::evcxr;
use super::invocation::{Invocation, Outcome};

/// The types whose methods all stand in their `impl`s, or in tables within those.
const LISTED_TYPES: [&str; 2] = ["Tensor", "Device"];

pub fn show(call: &mut Invocation<'_, '_>) -> Outcome {
    if let [path] = call.arguments.words[..] {
        let name = path.trim_start_matches("oomph::").trim_start_matches("prelude::");
        if LISTED_TYPES.contains(&name) && !call.runner.items.defines(path) {
            call.audience.show_document(&describe(name));
            return Ok(());
        }
    }
    evcxr::forward(call)
}

/// A type's documentation, and its methods under the subject of the file that has them.
fn describe(name: &str) -> Document {
    let mut about = String::new();
    let mut subjects = Vec::new();
    let mut count = 0;
    for source in sources_under(&RUNTIME.1) {
        if !source.contains(&format!("impl {name} {{")) {
            continue;
        }
        let Ok(file) = syn::parse_file(source) else { continue };
        let mut methods = Vec::new();
        for item in &file.items {
            match item {
                Item::Struct(item) if item.ident == name => about = first_paragraph(&item.attrs),
                Item::Impl(block) if block.trait_.is_none() && is_named(&block.self_ty, name) => {
                    methods.extend(block.items.iter().flat_map(|item| methods_of(item, source)));
                }
                _ => {}
            }
        }
        if !methods.is_empty() {
            count += methods.len();
            subjects.push((first_paragraph(&file.attrs), methods.join("\n")));
        }
    }

    let mut document = Document::new(format!("`{name}`: {about}"))
        .paragraph(format!("It has {count} methods. `:doc {name}::NAME` says more about one."));
    for (subject, methods) in subjects {
        document = document.paragraph(first_sentence(&subject)).verbatim(methods);
    }
    document
}

fn sources_under(folder: &'static Dir<'static>) -> Vec<&'static str> {
    let of_entry = |entry: &'static DirEntry<'static>| match entry {
        DirEntry::Dir(inner) => sources_under(inner),
        DirEntry::File(file) => Vec::from_iter(file.contents_utf8()),
    };
    folder.entries().iter().flat_map(of_entry).collect()
}

fn is_named(subject: &Type, name: &str) -> bool {
    matches!(subject, Type::Path(path) if path.path.is_ident(name))
}

/// A line for each public method that an item of an `impl` makes.
fn methods_of(item: &ImplItem, source: &str) -> Vec<String> {
    match item {
        ImplItem::Fn(method) if matches!(method.vis, Visibility::Public(_)) => {
            // A hidden method has `#[doc(hidden)]`, the only such attribute with a list.
            let is_hidden = method.attrs.iter().any(|attribute| {
                attribute.path().is_ident("doc") && attribute.meta.require_list().is_ok()
            });
            let signature = method.sig.span().source_text().filter(|_| !is_hidden);
            Vec::from_iter(signature.map(|text| line(&text, &first_paragraph(&method.attrs))))
        }
        ImplItem::Macro(table) => methods_in_table(table, source).unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// The methods of a table whose rows are as `name, name_: …;` or `name, name_(parameter) = …;`. They
/// have the signature of the first method in the macro's definition.
fn methods_in_table(table: &ImplItemMacro, source: &str) -> Option<Vec<String>> {
    let (_, definition) =
        source.split_once(&format!("macro_rules! {}", table.mac.path.get_ident()?))?;
    let (_, template) = definition.split_once("pub fn $name")?;
    let (template, _) = template.split_once(" {")?;

    let mut methods = Vec::new();
    let mut comment = String::new();
    for row in table.mac.delimiter.span().join().source_text()?.lines().map(str::trim) {
        if let Some(text) = row.strip_prefix("///") {
            comment += text;
            continue;
        }
        let Some((head, _)) = row.split_once([':', '=']).filter(|_| !comment.is_empty()) else {
            continue;
        };
        let (names, parameters) = head
            .trim_end_matches([' ', ')'])
            .split_once('(')
            .unwrap_or((head.trim_end_matches([' ', ')']), ""));
        let parameters = parameters.split(", ").filter(|name| !name.is_empty());
        let typed: String = parameters.map(|name| format!(", {name}: f64")).collect();
        let signature = template.replace(", $($parameter: f64),*", &typed);
        for (name, about) in names.split(", ").zip([&plain(comment.trim()), "The same in place."]) {
            methods.push(line(&format!("{name}{signature}"), about));
        }
        comment.clear();
    }
    Some(methods)
}

fn line(signature: &str, about: &str) -> String {
    let words: Vec<&str> = signature.trim_start_matches("fn ").split_whitespace().collect();
    let signature = words.join(" ").replace("( ", "(").replace(", )", ")");
    format!("  {signature:<40}  {}", first_sentence(about))
}

fn first_paragraph(attributes: &[Attribute]) -> String {
    let text_of = |attribute: &Attribute| match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    };
    let comments = attributes.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let text: String = comments.filter_map(text_of).take_while(|line| !line.is_empty()).collect();
    plain(text.trim())
}

/// Documentation without the marks of its links, such as ``[`a`](crate::a)``.
fn plain(text: &str) -> String {
    let mut text = text.to_owned();
    while let Some(start) = text.find("`](")
        && let Some(length) = text[start..].find(')')
    {
        text.replace_range(start..=start + length, "`]");
    }
    let pieces: Vec<&str> = text.split('`').collect();
    let is_outside_code = |position: usize| position.is_multiple_of(2);
    let unlinked = pieces.iter().enumerate().map(|(position, piece)| {
        if is_outside_code(position) {
            piece.trim_start_matches(']').trim_end_matches('[')
        } else {
            piece
        }
    });
    unlinked.collect::<Vec<_>>().join("`")
}

fn first_sentence(text: &str) -> &str {
    text.split_inclusive(". ").next().unwrap_or_default().trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensor_lists_its_methods_with_their_types() {
        let text = describe("Tensor").to_text();
        assert!(text.starts_with("`Tensor`: An array on a device."), "{text}");
        for signature in [
            "zeros(shape: impl AsRef<[usize]>) -> Self",
            "backward_with(&self, gradient: Option<&Self>, retain_graph: bool)",
            "exp_(&self) -> Self",
            "add(&self, other: impl Into<Operand>) -> Self",
            "hardtanh_(&self, min: f64, max: f64) -> Self",
            "gelu(&self) -> Self",
        ] {
            assert!(text.contains(&format!("\n  {signature} ")), "{signature} in\n{text}");
        }
        for unwanted in ["{unknown}", "$", "storage_serial", "[`Tensor"] {
            assert!(!text.contains(unwanted), "{unwanted} in\n{text}");
        }
        let device = describe("Device").to_text();
        assert!(device.contains("  synchronize(&self)") && !device.contains("take_requests"));
    }

    #[test]
    fn no_released_method_of_tensor_is_left_out() {
        let text = describe("Tensor").to_text();
        let released = include_str!("../../../../runtime/tensor/tests/released_api/v0_1_0.rs");
        let calls = released.lines().filter_map(|line| line.trim().strip_prefix("oomph::Tensor::"));
        let names: Vec<&str> = calls.filter_map(|call| call.split(['(', ':']).next()).collect();
        assert!(names.len() > 100);
        for name in names {
            let is_listed =
                ['(', '<'].iter().any(|next| text.contains(&format!("\n  {name}{next}")));
            assert!(is_listed, "{name}");
        }
    }
}
