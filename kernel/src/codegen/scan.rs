//! Reads text that may be unfinished, and so cannot be parsed.

/// Whether the brackets, strings and comments of some text are closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Balance {
    Closed,
    /// More text could close them.
    Open {
        brackets: usize,
    },
    /// A bracket closes one of another kind, or none.
    Broken,
}

/// Everything in the text that could be a name, also within strings, which can capture variables.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_in_name(character)).filter(|word| !word.is_empty())
}

/// Whether `wanted` is among the text's [`words`].
pub fn has_word(text: &str, wanted: &str) -> bool {
    words(text).any(|word| word == wanted)
}

/// Whether a character can be part of an identifier.
pub fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Scans Rust text for its brackets.
pub fn balance(mut text: &str) -> Balance {
    let mut closers = Vec::new();
    while let Some(first) = text.chars().next() {
        match first {
            '(' => closers.push(')'),
            '[' => closers.push(']'),
            '{' => closers.push('}'),
            ')' | ']' | '}' => {
                let expected = closers.pop();
                if expected != Some(first) {
                    return Balance::Broken;
                }
            }
            _ => {}
        }
        match after_token(text, first) {
            Some(rest) => text = rest,
            None => return Balance::Open { brackets: closers.len() },
        }
    }
    if closers.is_empty() { Balance::Closed } else { Balance::Open { brackets: closers.len() } }
}

/// The text after its first token, or `None` if that token never ends.
fn after_token(text: &str, first: char) -> Option<&str> {
    let rest = &text[first.len_utf8()..];
    match first {
        '/' if rest.starts_with('/') => Some(rest.split_once('\n').map_or("", |(_, after)| after)),
        '/' if rest.starts_with('*') => after_block_comment(&rest[1..]),
        '"' => after_closing_quote(rest, '"'),
        // Anything else after an apostrophe is a lifetime.
        '\'' if rest.starts_with('\\') || rest.chars().nth(1) == Some('\'') => {
            after_closing_quote(rest, '\'')
        }
        _ if is_in_name(first) => after_word(text),
        _ => Some(rest),
    }
}

/// Skips a word, and the raw string that follows if the word is its prefix.
fn after_word(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(is_in_name);
    let word = &text[..text.len() - rest.len()];
    let after_hashes = rest.trim_start_matches('#');
    let hashes = &rest[..rest.len() - after_hashes.len()];

    if matches!(word, "r" | "br" | "cr")
        && let Some(raw_string) = after_hashes.strip_prefix('"')
    {
        let (_, after) = raw_string.split_once(&format!("\"{hashes}"))?;
        return Some(after);
    }
    Some(rest)
}

fn after_closing_quote(text: &str, quote: char) -> Option<&str> {
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character == quote {
            return Some(characters.as_str());
        }
        if character == '\\' {
            characters.next();
        }
    }
    None
}

/// Skips the rest of a block comment, in which others can nest.
fn after_block_comment(text: &str) -> Option<&str> {
    let mut depth = 1;
    let mut offset = 0;
    while depth > 0 {
        match text.as_bytes().get(offset..offset + 2)? {
            b"/*" => {
                depth += 1;
                offset += 2;
            }
            b"*/" => {
                depth -= 1;
                offset += 2;
            }
            _ => offset += 1,
        }
    }
    Some(&text[offset..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_count_only_outside_strings_and_comments() {
        for (text, expected) in [
            ("f(\"(\", '(', '\\'', r#\"\"(\"#) // (", Balance::Closed),
            ("fn f<'a>(x: &'a é) { /* { /* } */ */ [", Balance::Open { brackets: 2 }),
            ("\"a\\\"", Balance::Open { brackets: 0 }),
            ("(]", Balance::Broken),
        ] {
            assert_eq!(balance(text), expected, "{text}");
        }
    }
}
