//! JSON that is read and changed in place, so that every other byte of its file stays as it is.

use std::ops::Range;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::ser::PrettyFormatter;
use serde_json::{Deserializer, Serializer, Value};

const BYTE_ORDER_MARK: char = '\u{feff}';
/// What stands between the keys and values of an object, or the items of an array.
const SEPARATORS: [char; 6] = [' ', '\t', '\r', '\n', ',', ':'];

/// One value within a text of valid JSON.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    text: &'a str,
    /// Where `text` starts in the file.
    start: usize,
}

/// New text for a part of the file.
pub struct Edit {
    replaced: Range<usize>,
    text: String,
}

impl<'a> Node<'a> {
    /// The value that a whole file holds.
    pub fn root(file: &'a str) -> serde_json::Result<Self> {
        let json = file.trim_start_matches(BYTE_ORDER_MARK);
        serde_json::from_str::<IgnoredAny>(json)?;
        Ok(Self { text: json.trim(), start: file.len() - json.trim_start().len() })
    }

    /// The items, if this is an array.
    pub fn items(self) -> Option<Vec<Self>> {
        self.text.starts_with('[').then(|| self.children())
    }

    /// The value under these keys of nested objects.
    pub fn get(self, keys: &[&str]) -> Option<Self> {
        let mut node = self;
        for key in keys {
            node = node.member(key)?;
        }
        Some(node)
    }

    /// The string under these keys of nested objects.
    pub fn string(self, keys: &[&str]) -> Option<String> {
        self.get(keys)?.parse()
    }

    /// The value as a `T`, if it is one.
    pub fn parse<T: DeserializeOwned>(self) -> Option<T> {
        serde_json::from_str(self.text).ok()
    }

    /// Sets a key of an object that has some, in the layout of its other lines. Those are `depth`
    /// levels deep.
    pub fn set(self, key: &str, value: &Value, depth: usize) -> Edit {
        let inside = &self.text[1..];
        let gap_before_key = &inside[..inside.len() - inside.trim_start().len()];
        let text = lay_out(value, gap_before_key, depth);
        if let Some(old) = self.member(key) {
            return Edit { replaced: old.start..old.start + old.text.len(), text };
        }
        let without_brace = &self.text[..self.text.len() - 1];
        let end = self.start + without_brace.trim_end().len();
        Edit { replaced: end..end, text: format!(",{gap_before_key}{}: {text}", Value::from(key)) }
    }

    /// The value under a key, if this is an object. Of two equal keys the last counts.
    fn member(self, wanted: &str) -> Option<Self> {
        if !self.text.starts_with('{') {
            return None;
        }
        let children = self.children();
        let (members, _) = children.as_chunks::<2>();
        let is_wanted = |key: &Self| key.parse::<String>().is_some_and(|key| key == wanted);
        let [_, value] = members.iter().rfind(|[key, _]| is_wanted(key))?;
        Some(*value)
    }

    /// An array's items, or an object's keys and values by turns.
    fn children(self) -> Vec<Self> {
        let end = self.start + self.text.len();
        let mut children = Vec::new();
        let mut rest = &self.text[1..];
        loop {
            rest = rest.trim_start_matches(SEPARATORS);
            let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            // The closing bracket is no value, and ends the search.
            let Some(Ok(_)) = values.next() else { return children };
            let (text, after) = rest.split_at(values.byte_offset());
            children.push(Self { text, start: end - rest.len() });
            rest = after;
        }
    }
}

/// Writes a value with the indentation and the line ends that the gap before a key shows.
fn lay_out(value: &Value, gap_before_key: &str, depth: usize) -> String {
    let Some((before, margin)) = gap_before_key.rsplit_once('\n') else { return value.to_string() };
    let line_end = if before.ends_with('\r') { "\r\n" } else { "\n" };
    let indent = &margin[..margin.len() / depth];

    let mut bytes = Vec::new();
    let formatter = PrettyFormatter::with_indent(indent.as_bytes());
    let mut serializer = Serializer::with_formatter(&mut bytes, formatter);
    value.serialize(&mut serializer).expect("a JSON value has a text");
    String::from_utf8_lossy(&bytes).replace('\n', &format!("{line_end}{margin}"))
}

/// The file with these edits, which do not overlap.
pub fn apply(file: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|edit| edit.replaced.start);
    let mut edited = String::new();
    let mut copied_until = 0;
    for edit in &edits {
        edited += &file[copied_until..edit.replaced.start];
        edited += &edit.text;
        copied_until = edit.replaced.end;
    }
    edited + &file[copied_until..]
}
