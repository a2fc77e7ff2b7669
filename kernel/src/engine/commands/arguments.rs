//! The options, the words and the block of a command.

use crate::codegen::Code;

/// The name with which a command starts, such as `:fit`.
pub fn name_of(command: &str) -> &str {
    let mut pieces = command.trim_start().split(|next: char| next.is_whitespace() || next == '{');
    pieces.next().unwrap_or_default()
}

/// The text without a `//` comment at its end.
pub fn without_comment(text: &str) -> &str {
    text.split_once(" //").map_or(text, |(before, _)| before)
}

/// What follows a command's name. Its handler takes what it knows, and what is left is an error.
pub struct Arguments<'a> {
    pub words: Vec<&'a str>,
    /// The Rust in braces, in its own line and column.
    pub block: Option<Code>,
}

impl<'a> Arguments<'a> {
    /// Reads a command for which a brace is a character like any other.
    pub fn plain(command: &'a Code) -> Self {
        let rest = after_name(command.text.trim_end());
        Self { words: split_words(without_comment(rest)).collect(), block: None }
    }

    /// Reads a command that may have a block, with words on either side of it.
    pub fn with_block(command: &'a Code) -> Self {
        let text = &command.text;
        let Some(start) = text.find('{') else { return Self::plain(command) };
        let end = text.rfind('}').map_or(text.len(), |brace| brace + 1).max(start);
        let before = split_words(after_name(&text[..start]));
        let after = split_words(without_comment(&text[end..]));
        Self {
            words: before.chain(after).collect(),
            block: Some(command.part_in_place(start..end)),
        }
    }

    /// Takes a flag, and returns whether it was there.
    pub fn flag(&mut self, flag: &str) -> bool {
        let is_there = self.words.contains(&flag);
        self.words.retain(|word| *word != flag);
        is_there
    }

    /// Takes the value of `--option N` or of `--option=N`. It is empty if the option comes last.
    pub fn value(&mut self, option: &str) -> Option<&'a str> {
        let index = self.words.iter().position(|word| word.split('=').next() == Some(option))?;
        if let Some((_, value)) = self.words.remove(index).split_once('=') {
            return Some(value);
        }
        Some(if index < self.words.len() { self.words.remove(index) } else { "" })
    }

    /// Whether any word is no option.
    pub fn has_operands(&self) -> bool {
        self.words.iter().any(|word| !is_option(word))
    }

    /// Takes every word that is no option, as one text.
    pub fn operands(&mut self) -> String {
        let operands: Vec<_> = self.words.extract_if(.., |word| !is_option(word)).collect();
        operands.join(" ")
    }

    /// Takes the [`Self::operands`] without any quotes around them, if there are some.
    pub fn text(&mut self) -> Option<String> {
        let text = self.operands();
        if text.is_empty() {
            return None;
        }
        Some(text.trim_matches(['"', '\'']).to_owned())
    }
}

fn after_name(command: &str) -> &str {
    &command.trim_start()[name_of(command).len()..]
}

/// A semicolon separates words too, since people end a command with one out of habit.
fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', '\t', '\n', ';']).filter(|word| !word.is_empty())
}

fn is_option(word: &str) -> bool {
    word.starts_with("--")
}
