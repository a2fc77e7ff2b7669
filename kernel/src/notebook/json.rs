//! JSON that is read and changed in place, so that every other byte of its file stays as it is.

use std::ops::Range;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::ser::PrettyFormatter;
use serde_json::{Deserializer, Serializer, Value};

/// One value within a text of valid JSON.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    text: &'a str,
    /// Where `text` starts in the file.
    start: usize,
}

/// New text for a part of the file.
pub struct Edit(Range<usize>, String);

impl<'a> Node<'a> {
    /// The value that a whole file holds.
    pub fn root(file: &'a str) -> serde_json::Result<Self> {
        let json = file.trim_start_matches('\u{feff}');
        serde_json::from_str::<IgnoredAny>(json)?;
        Ok(Self { text: json.trim(), start: file.len() - json.trim_start().len() })
    }

    /// The items of an array.
    pub fn items(self) -> Option<Vec<Self>> {
        self.text.starts_with('[').then(|| self.children())
    }

    /// The value under these keys of nested objects.
    pub fn get(self, keys: &[&str]) -> Option<Self> {
        keys.iter().try_fold(self, |object, key| {
            let members = object.text.starts_with('{').then(|| object.children())?;
            let is_it = |member: &&[Self]| member[0].parse::<String>().is_some_and(|it| it == *key);
            members.chunks_exact(2).rfind(is_it).map(|member| member[1])
        })
    }

    /// The value as a `T`, if it is one.
    pub fn parse<T: DeserializeOwned>(self) -> Option<T> {
        serde_json::from_str(self.text).ok()
    }

    /// Sets a key of an object that has some, in the layout of its other lines. Those are `depth`
    /// levels deep.
    pub fn set(self, key: &str, value: &Value, depth: usize) -> Edit {
        let inside = &self.text[1..];
        let gap = &inside[..inside.len() - inside.trim_start().len()];
        let text = match gap.rsplit_once('\n') {
            Some((before, margin)) => {
                let line_end = if before.ends_with('\r') { "\r\n" } else { "\n" };
                pretty(value, &margin[..margin.len() / depth])
                    .replace('\n', &format!("{line_end}{margin}"))
            }
            None => value.to_string(),
        };
        match self.get(&[key]) {
            Some(old) => Edit(old.start..old.start + old.text.len(), text),
            None => {
                let end = self.start + self.text[..self.text.len() - 1].trim_end().len();
                Edit(end..end, format!(",{gap}{}: {text}", Value::from(key)))
            }
        }
    }

    /// An array's items, or an object's keys and values by turns.
    fn children(self) -> Vec<Self> {
        let mut rest = &self.text[1..];
        let next = || {
            rest = rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
            let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            // The closing bracket is no value, and ends the search.
            values.next()?.ok()?;
            let start = self.start + self.text.len() - rest.len();
            let text;
            (text, rest) = rest.split_at(values.byte_offset());
            Some(Self { text, start })
        };
        std::iter::from_fn(next).collect()
    }
}

fn pretty(value: &Value, indent: &str) -> String {
    let mut bytes = Vec::new();
    let formatter = PrettyFormatter::with_indent(indent.as_bytes());
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter));
    written.ok().and_then(|()| String::from_utf8(bytes).ok()).expect("a JSON value has a text")
}

/// The file with these edits, which do not overlap.
pub fn apply(file: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|edit| edit.0.start);
    let (mut edited, mut copied) = (String::new(), 0);
    for Edit(range, text) in &edits {
        edited.extend([&file[copied..range.start], text]);
        copied = range.end;
    }
    edited + &file[copied..]
}
