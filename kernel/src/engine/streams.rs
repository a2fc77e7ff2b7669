//! From the bytes that cells print to text and displays.

use super::{Output, Stream};

const BEGIN: &str = "EVCXR_BEGIN_CONTENT ";
const END: &str = "EVCXR_END_CONTENT\n";
/// A block that is longer has lost its end, and is passed on as text.
const LONGEST_BLOCK: usize = 32 << 20;

/// Holds back what is not whole yet: part of a character, or of a block of evcxr's rich content.
pub struct Decoder {
    stream: Stream,
    bytes: Vec<u8>,
    text: String,
}

impl Decoder {
    pub fn new(stream: Stream) -> Self {
        Self { stream, bytes: Vec::new(), text: String::new() }
    }

    /// Takes more bytes. At the end of a cell nothing is held back.
    pub fn push(&mut self, bytes: &[u8], at_end: bool) -> Vec<Output> {
        self.bytes.extend(bytes);
        let last = self.bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_cut_off =
            !at_end && str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let whole = self.bytes.len() - if is_cut_off { last.len() } else { 0 };
        let searched = self.text.floor_char_boundary(self.text.len().saturating_sub(END.len()));
        self.text += &String::from_utf8_lossy(&self.bytes[..whole]);
        self.bytes.drain(..whole);
        let holds_back = !at_end && self.text.len() < LONGEST_BLOCK;
        if holds_back && self.text.starts_with(BEGIN) && !self.text[searched..].contains(END) {
            return Vec::new();
        }

        let mut outputs = Vec::new();
        while let Some((before, rest)) = self.text.split_once(BEGIN)
            && let Some((block, after)) = rest.split_once(END)
        {
            outputs.extend(self.as_output(before));
            let (mime, content) = block.split_once('\n').unwrap_or((block, ""));
            let entry = (mime.trim().to_owned(), content.trim_end_matches('\n').to_owned());
            match outputs.last_mut() {
                // Blocks of several types in a row are one value.
                Some(Output::Display(forms)) if !forms.contains_key(&entry.0) => {
                    forms.extend([entry])
                }
                _ => outputs.push(Output::Display([entry].into())),
            }
            self.text = after.to_owned();
        }
        let last_line = self.text.rfind('\n').map_or(0, |newline| newline + 1);
        let begun = self
            .text
            .find(BEGIN)
            .or(BEGIN.starts_with(&self.text[last_line..]).then_some(last_line));
        let ready: String =
            self.text.drain(..begun.filter(|_| holds_back).unwrap_or(self.text.len())).collect();
        outputs.extend(self.as_output(&ready));
        outputs
    }

    fn as_output(&self, text: &str) -> Option<Output> {
        (!text.is_empty()).then(|| Output::Text(self.stream, text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_with_no_end_is_not_held_for_good() {
        let mut decoder = Decoder::new(Stream::Stdout);
        assert!(decoder.push(BEGIN.as_bytes(), false).is_empty());
        let flood = (0..LONGEST_BLOCK >> 16).flat_map(|_| decoder.push(&[b'x'; 1 << 16], false));
        assert_eq!(flood.count(), 1);
        assert!(decoder.text.is_empty());
    }

    #[test]
    fn any_split_of_the_bytes_gives_the_same_output() {
        let bytes =
            [b"\xff ", "é\nEVCXR_BEGIN_CONTENT text/html\n<b>\nEVCXR_END_CONTENT\nEV".as_bytes()]
                .concat();
        for split in 0..bytes.len() {
            let mut decoder = Decoder::new(Stream::Stdout);
            let outputs =
                [decoder.push(&bytes[..split], false), decoder.push(&bytes[split..], true)];
            let shown = outputs.into_iter().flatten().map(|output| match output {
                Output::Text(_, text) => text,
                other => format!("{other:?}"),
            });
            assert_eq!(String::from_iter(shown), "\u{fffd} é\nDisplay({\"text/html\": \"<b>\"})EV");
        }
    }
}
