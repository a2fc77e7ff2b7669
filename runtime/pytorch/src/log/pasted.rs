//! Undoes what terminals, loggers and forums do to a message.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Colour codes, also as JSON writes them or without their escape character, and HTML's line breaks.
static DECORATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033|␛)\[[0-9;?]*[A-Za-z]|\[[0-9]{1,2}(?:;[0-9]+)*m|<br ?/?>|&nbsp;|&gt;",
    )
});

/// What launchers, loggers and quoting put in front of each line. A shape in brackets is none of it.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)^(?: [\s>│|\x23]
            | \[ [^\]]{0,80} [^\]\d,\s] [^\]]{0,80} \] :? | \[\d+\] :?
            | \( [^()]{0,60} pid=[^()]{0,60} \)
            | \d{1,4}:\s
            | (?:\d{4}[-/])? \d\d[-/]\d\d [T\s] \d\d:\d\d:\d\d (?:[.,]\d+)? Z? :? | \d\d:\d\d:\d\d (?:[.,]\d+)?
            | (?:ERROR|WARNING|INFO|CRITICAL|E) \s
            | [\w.-]+ \s+ \|
        )*",
    )
});

/// The part of a prefix that names one of several processes.
static WRITER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)rank ?\d+|pid=\d+|^\s*\[?\d{1,4}\]?:\s|[\w.-]+\s+\|"));

/// The lines of each process that wrote into the text, without prefixes and colours.
pub(super) fn by_writer(text: &str) -> Vec<String> {
    let text = DECORATION.replace_all(text, "").replace("\\n", "\n");
    let (mut positions, mut texts, mut current) = (HashMap::new(), vec![String::new()], 0);
    for line in text.split(['\n', '\r']) {
        let (prefix, rest) = line.split_at(PREFIX.find(line).map_or(0, |prefix| prefix.end()));
        // A line with no name goes on from the one above it.
        if let Some(writer) = WRITER.find(prefix) {
            current = *positions.entry(writer.as_str()).or_insert_with(|| {
                texts.push(String::new());
                texts.len() - 1
            });
        }
        texts[current].extend([rest, "\n"]);
    }
    texts
}

/// A line can be wrapped anywhere, even within a number, so all spacing goes, and Markdown with it.
pub(super) fn squeezed(text: &str) -> String {
    let kept = text.chars().filter(|c| c.is_ascii_graphic() && !"*`|\\\"".contains(*c));
    kept.map(|c| c.to_ascii_lowercase()).collect()
}
