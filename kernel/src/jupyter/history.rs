//! The cells that have run, which a console asks for.

use serde_json::{Value, json};

use super::wire::Request;

/// The number of this session. No other is remembered.
const SESSION: i64 = 1;
/// The number by which a request means the current session, whichever that is.
const CURRENT_SESSION: i64 = 0;

#[derive(Default)]
pub struct History {
    cells: Vec<String>,
}

struct Entry<'a> {
    /// The cell's execution count.
    number: usize,
    code: &'a str,
}

impl History {
    pub fn add(&mut self, code: &str) {
        self.cells.push(code.to_owned());
    }

    /// The number of the latest cell.
    pub fn execution_count(&self) -> u32 {
        self.cells.len() as u32
    }

    /// The entries that a history request selects, in the form of its reply.
    pub fn select(&self, request: &Request) -> Vec<Value> {
        let mut entries: Vec<_> =
            (1..).zip(&self.cells).map(|(number, code)| Entry { number, code }).collect();
        match request.content["hist_access_type"].as_str() {
            Some("range") => entries.retain(|entry| is_in_range(entry, &request.content)),
            Some("search") => entries.retain(|entry| self.is_found(entry, request)),
            _ => {}
        }
        if let Some(wanted) = request.content["n"].as_u64() {
            entries.drain(..entries.len().saturating_sub(wanted as usize));
        }

        let with_output = request.is_set("output");
        let as_json = |Entry { number, code }| {
            if with_output {
                json!([SESSION, number, [code, null]])
            } else {
                json!([SESSION, number, code])
            }
        };
        entries.into_iter().map(as_json).collect()
    }

    fn is_found(&self, entry: &Entry<'_>, request: &Request) -> bool {
        let pattern = request.content["pattern"].as_str().unwrap_or("*");
        let is_repeated_later =
            || self.cells[entry.number..].iter().any(|later| later == entry.code);
        matches_glob(pattern, entry.code) && !(request.is_set("unique") && is_repeated_later())
    }
}

fn is_in_range(entry: &Entry<'_>, request: &Value) -> bool {
    let session = request["session"].as_i64().unwrap_or(CURRENT_SESSION);
    let start = request["start"].as_i64().unwrap_or(0);
    let stop = request["stop"].as_i64().filter(|&stop| stop > 0).unwrap_or(i64::MAX);
    matches!(session, CURRENT_SESSION | SESSION) && (start..stop).contains(&(entry.number as i64))
}

/// `*` stands for any text, and `?` for any character.
fn matches_glob(pattern: &str, text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    // For each length, whether the pattern so far matches the start of the text of that length.
    let mut matches = vec![false; text.len() + 1];
    matches[0] = true;
    for wanted in pattern.chars() {
        let mut next = vec![false; text.len() + 1];
        if wanted == '*' {
            if let Some(shortest) = matches.iter().position(|&is_match| is_match) {
                next[shortest..].fill(true);
            }
        } else {
            for (index, &character) in text.iter().enumerate() {
                next[index + 1] = matches[index] && (wanted == '?' || wanted == character);
            }
        }
        matches = next;
    }
    matches[text.len()]
}
