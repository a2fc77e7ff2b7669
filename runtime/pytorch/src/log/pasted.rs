//! Undoes what terminals, loggers and forums do to a message.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

/// Compiles a pattern that is written in the source.
pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Colour codes, also as JSON writes them or without their escape character,
/// and HTML's line breaks.
static DECORATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)
            (?: \x1b | \\u001[bB] | \\x1[bB] | \\033 | ␛ ) \[ [0-9;?]* [A-Za-z]
            | \[ [0-9]{1,2} (?:;[0-9]+)* m
            | <br\x20?/?> | &nbsp; | &gt;",
    )
});

/// What launchers, loggers and quoting put in front of each line.
/// A shape in brackets is none of it.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)^(?:
              [\s>│|\x23]                                      # indentation, quoting or a comment
            | \[ [^\]]{0,80} [^\]\d,\s] [^\]]{0,80} \] :?      # a tag, as in [rank0]:
            | \[\d+\] :?                                       # a rank in brackets
            | \( [^()]{0,60} pid=[^()]{0,60} \)                # a worker, as in (Actor pid=41)
            | \d{1,4}:\s                                       # a bare rank
            | (?:\d{4}[-/])? \d\d[-/]\d\d [T\s] \d\d:\d\d:\d\d (?:[.,]\d+)? Z? :?  # a date and time
            | \d\d:\d\d:\d\d (?:[.,]\d+)?                      # a time alone
            | (?:ERROR|WARNING|INFO|CRITICAL|E) \s             # a level
            | [\w.-]+ \s+ \|                                   # a container, as in trainer-1 |
        )*",
    )
});

/// The part of a prefix that names one of several processes.
static WRITER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)rank ?\d+|pid=\d+|^\s*\[?\d{1,4}\]?:\s|[\w.-]+\s+\|"));

/// The lines of each process that wrote into the text, without prefixes and colours.
pub(super) fn by_writer(text: &str) -> Vec<String> {
    let text = DECORATION.replace_all(text, "").replace("\\n", "\n");
    // The first text is for the lines before any writer is named.
    let mut texts = vec![String::new()];
    let mut index_by_writer = HashMap::new();
    let mut current = 0;
    for line in text.split(['\n', '\r']) {
        let prefix_length = PREFIX.find(line).map_or(0, |prefix| prefix.end());
        let (prefix, content) = line.split_at(prefix_length);
        // A line with no name goes on from the one above it.
        if let Some(writer) = WRITER.find(prefix) {
            current = *index_by_writer.entry(writer.as_str()).or_insert_with(|| {
                texts.push(String::new());
                texts.len() - 1
            });
        }
        texts[current].push_str(content);
        texts[current].push('\n');
    }
    texts
}

/// The text in lower case, without spacing and markup. A line can be wrapped anywhere, even within
/// a number, so no space can be relied on.
pub(super) fn squeezed(text: &str) -> String {
    const MARKUP: [char; 5] = ['*', '`', '|', '\\', '"'];
    let kept = text.chars().filter(|letter| letter.is_ascii_graphic() && !MARKUP.contains(letter));
    kept.map(|letter| letter.to_ascii_lowercase()).collect()
}
