//! The options and the words of a command.

use std::ops::Range;

use super::script::takes_block;
use super::{Failure, help};

pub(super) fn invalid(message: String) -> Failure {
    Failure::new("InvalidInput", message)
}

/// The words after a command's name, from which each reader takes what it knows.
pub(super) struct Arguments<'a> {
    pub(super) name: &'a str,
    pub(super) words: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    /// Reads a command. Also returns where its block of Rust is, if it takes one and has one.
    pub(super) fn read(command: &'a str) -> (Self, Option<Range<usize>>) {
        let text = command.trim();
        let (name, rest) =
            text.split_at(text.find(|c: char| c.is_whitespace() || c == '{').unwrap_or(text.len()));
        let end = command.rfind('}').map_or(command.len(), |brace| brace + 1);
        let block =
            command.find('{').filter(|_| takes_block(name)).map(|start| start..end.max(start));
        let plain = match &block {
            Some(block) => [rest.split('{').next().unwrap_or(rest), &command[block.end..]],
            None => ["", rest],
        };
        let plain = [plain[0], plain[1].split(" //").next().unwrap_or_default()];
        let words = plain.iter().flat_map(|text| text.split([' ', '\t', '\n', ';']));
        (Self { name, words: words.filter(|word| !word.is_empty()).collect() }, block)
    }

    pub(super) fn flag(&mut self, flag: &str) -> bool {
        self.words.extract_if(.., |word| *word == flag).count() > 0
    }

    /// The value of `--option N` or of `--option=N`.
    pub(super) fn value(&mut self, option: &str) -> Option<&'a str> {
        let at = self.words.iter().position(|word| word.split('=').next() == Some(option))?;
        let inline = self.words.remove(at).split_once('=').map(|pair| pair.1);
        Some(
            inline
                .unwrap_or_else(|| if at < self.words.len() { self.words.remove(at) } else { "" }),
        )
    }

    /// Everything that is no option, as one text.
    pub(super) fn code(&mut self) -> String {
        Vec::from_iter(self.words.extract_if(.., |word| !word.starts_with("--"))).join(" ")
    }

    /// The same without any quotes around it, unless there is none.
    pub(super) fn text(&mut self) -> Option<String> {
        let text = Some(self.code()).filter(|text| !text.is_empty())?;
        Some(text.trim_matches(['"', '\'']).to_owned())
    }

    pub(super) fn misuse(&self, problem: &str) -> Failure {
        let usage = help::entry(self.name).map(|entry| format!(" Write `{}`.", entry.usage()));
        invalid(format!("`{}` {problem}.{}", self.name, usage.unwrap_or_default()))
    }

    pub(super) fn finish(&self) -> Result<(), Failure> {
        self.words
            .first()
            .map_or(Ok(()), |word| Err(self.misuse(&format!("does not take `{word}`"))))
    }
}
