//! From the bytes that cells print to text and displays.
//!
//! By evcxr's convention, a cell displays rich content by printing a block such as this:
//!
//! ```text
//! EVCXR_BEGIN_CONTENT text/html
//! <b>Hello</b>
//! EVCXR_END_CONTENT
//! ```

use crate::engine::output::{Forms, Output, Stream};

const BEGIN: &str = "EVCXR_BEGIN_CONTENT ";
const END: &str = "EVCXR_END_CONTENT\n";
/// A block that is longer has lost its end, and is passed on as text.
const LONGEST_BLOCK: usize = 32 << 20;

/// What to do with part of a character, or of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unfinished {
    /// Wait for the rest.
    HoldBack,
    /// Pass it on as text, because the cell has ended.
    Flush,
}

/// Decodes one stream.
pub struct Decoder {
    stream: Stream,
    /// The start of a character.
    bytes: Vec<u8>,
    /// What may be the start of a block.
    text: String,
}

impl Decoder {
    pub fn new(stream: Stream) -> Self {
        Self { stream, bytes: Vec::new(), text: String::new() }
    }

    /// Takes more bytes, and returns the outputs that are whole now.
    pub fn push(&mut self, bytes: &[u8], unfinished: Unfinished) -> Vec<Output> {
        // The text so far has no end of a block, so a long block need not be searched again.
        let unsearched = self.text.floor_char_boundary(self.text.len().saturating_sub(END.len()));
        self.decode(bytes, unfinished);
        let holds_back = unfinished == Unfinished::HoldBack && self.text.len() < LONGEST_BLOCK;
        if holds_back && self.text.starts_with(BEGIN) && !self.text[unsearched..].contains(END) {
            return Vec::new();
        }

        let mut outputs = self.take_blocks();
        let ready = if holds_back { self.start_of_possible_block() } else { self.text.len() };
        self.add_text(&mut outputs, &self.text[..ready]);
        self.text.drain(..ready);
        outputs
    }

    /// Appends the whole characters to the text.
    fn decode(&mut self, bytes: &[u8], unfinished: Unfinished) {
        self.bytes.extend(bytes);
        let mut whole = self.bytes.len();
        if unfinished == Unfinished::HoldBack
            && let Some(last) = self.bytes.utf8_chunks().last()
            && str::from_utf8(last.invalid()).is_err_and(|error| error.error_len().is_none())
        {
            whole -= last.invalid().len();
        }
        self.text += &String::from_utf8_lossy(&self.bytes[..whole]);
        self.bytes.drain(..whole);
    }

    /// Takes each whole block from the text, with what was printed before it.
    fn take_blocks(&mut self) -> Vec<Output> {
        let mut outputs = Vec::new();
        while let Some((before, rest)) = self.text.split_once(BEGIN)
            && let Some((block, after)) = rest.split_once(END)
        {
            self.add_text(&mut outputs, before);
            let (mime, content) = block.split_once('\n').unwrap_or((block, ""));
            let mime = mime.trim().to_owned();
            let content = content.trim_end_matches('\n').to_owned();
            match outputs.last_mut() {
                // Blocks of several types in a row are one value.
                Some(Output::Display(forms)) if !forms.contains_key(&mime) => {
                    forms.insert(mime, content);
                }
                _ => outputs.push(Output::Display(Forms::from([(mime, content)]))),
            }
            self.text = after.to_owned();
        }
        outputs
    }

    /// Where a block begins or may be about to begin, or else the end of the text.
    fn start_of_possible_block(&self) -> usize {
        if let Some(start) = self.text.find(BEGIN) {
            return start;
        }
        let last_line = self.text.rfind('\n').map_or(0, |newline| newline + 1);
        if BEGIN.starts_with(&self.text[last_line..]) { last_line } else { self.text.len() }
    }

    fn add_text(&self, outputs: &mut Vec<Output>, text: &str) {
        if !text.is_empty() {
            outputs.push(Output::Text(self.stream, text.to_owned()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_with_no_end_is_not_held_for_good() {
        let mut decoder = Decoder::new(Stream::Stdout);
        let mut outputs = decoder.push(BEGIN.as_bytes(), Unfinished::HoldBack);
        assert!(outputs.is_empty());
        let piece = [b'x'; 1 << 16];
        for _ in 0..LONGEST_BLOCK / piece.len() {
            outputs.extend(decoder.push(&piece, Unfinished::HoldBack));
        }
        assert_eq!(outputs.len(), 1);
        assert!(decoder.text.is_empty());
    }

    #[test]
    fn any_split_of_the_bytes_gives_the_same_output() {
        let text = "é\nEVCXR_BEGIN_CONTENT text/html\n<b>\nEVCXR_END_CONTENT\nEV";
        let bytes = [b"\xff ", text.as_bytes()].concat();
        for split in 0..bytes.len() {
            let mut decoder = Decoder::new(Stream::Stdout);
            let mut outputs = decoder.push(&bytes[..split], Unfinished::HoldBack);
            outputs.extend(decoder.push(&bytes[split..], Unfinished::Flush));
            let shown: String = outputs
                .into_iter()
                .map(|output| match output {
                    Output::Text(_, text) => text,
                    other => format!("{other:?}"),
                })
                .collect();
            assert_eq!(shown, "\u{fffd} é\nDisplay({\"text/html\": \"<b>\"})EV");
        }
    }
}
