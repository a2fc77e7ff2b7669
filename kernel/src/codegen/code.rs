//! A stretch of a cell, which knows where it stands and can be copied into generated code.

use std::ops::Range;

use oomph::cell::lines::marker;
use proc_macro2::{LineColumn, TokenStream};

use super::scan::{Balance, balance};

/// evcxr drops a comment that precedes an item, so an item's marker follows this attribute, which
/// does nothing.
const KEEPS_MARKER: &str = "#[cfg(all())] ";

/// A stretch of a cell.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Code {
    /// The cell's execution count.
    pub cell: u32,
    /// The line on which the text starts, counted from 1.
    pub line: usize,
    pub text: String,
}

/// A place in a cell. Positions within one cell compare in reading order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub cell: u32,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 0.
    pub column: usize,
}

impl Code {
    /// Other text that is to be reported at the same place.
    pub fn with_text(&self, text: String) -> Self {
        Self { cell: self.cell, line: self.line, text }
    }

    /// A part of the text. What precedes it becomes blank, so it keeps its line and column.
    pub fn part_in_place(&self, bytes: Range<usize>) -> Self {
        let blank = self.text[..bytes.start].replace(|character| character != '\n', " ");
        self.with_text(blank + &self.text[bytes])
    }

    /// Converts the parser's place within the text.
    pub(super) fn position(&self, place: LineColumn) -> Position {
        Position { cell: self.cell, line: self.line + place.line - 1, column: place.column }
    }

    /// A copy of part of the text that keeps its columns,
    /// under a marker that says where it is from.
    pub(super) fn quote_with_marker(&self, bytes: Range<usize>) -> String {
        let before = &self.text[..bytes.start];
        let text = &self.text[bytes];
        let line = self.line + before.matches('\n').count();
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count();
        let marker = marker(self.cell, line, text.lines().count());
        let indent = " ".repeat(column);
        format!("{marker}\n{indent}{text}\n")
    }

    /// Like [`Self::quote_with_marker`], for text that starts an item.
    pub(super) fn quote_item(&self, bytes: Range<usize>) -> String {
        format!("{KEEPS_MARKER}{}", self.quote_with_marker(bytes))
    }

    /// All of the text, for code that is generated around it.
    pub fn quote_all(&self) -> String {
        self.quote_with_marker(0..self.text.len())
    }

    /// An error in the compiler's style, at a line of the text that is counted from 1.
    pub(super) fn error_at(&self, line: usize, message: &str) -> String {
        let text = self.text.lines().nth(line - 1).unwrap_or_default().trim();
        let line_in_cell = self.line + line - 1;
        format!("error: {message}\n --> cell {}, line {line_in_cell}\n    {text}", self.cell)
    }

    /// Refuses unbalanced brackets, which would pair up with generated ones.
    pub fn check_brackets(&self) -> Result<(), String> {
        let message = match balance(&self.text) {
            Balance::Closed => return Ok(()),
            Balance::Open { .. } => "a bracket, a string or a comment is never closed",
            Balance::Broken => "a closing bracket matches no opening one",
        };
        // Only the tokenizer knows the line of the bad bracket.
        let line = match self.text.parse::<TokenStream>() {
            Err(error) => error.span().start().line.max(1),
            Ok(_) => 1,
        };
        Err(self.error_at(line, message))
    }
}
