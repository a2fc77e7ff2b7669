//! Changes to Python source that keep its layout, and that can be made in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use serde::Serialize;

use crate::analysis::trials::survey::{SourceFile, Span};

const INDENTATION: &str = "    ";

/// Lines of the user's code, and those that take their place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Edit {
    /// The file, or a cell such as `cell 3`.
    pub path: String,
    /// The first line that is removed, or the one before which lines are added. It counts from 1.
    pub line: usize,
    /// The lines as they are.
    pub removed: Vec<String>,
    /// The lines as they should be.
    pub added: Vec<String>,
}

/// The changes to one file. Its lines count from 0.
pub(super) struct Draft<'a> {
    file: &'a SourceFile,
    line_starts: Vec<usize>,
    /// By their first byte. Several can add text at one place.
    replacements: Vec<(Range<usize>, String)>,
    blocks: Vec<Block>,
    /// The lines to add before each line.
    additions: BTreeMap<usize, Vec<String>>,
    removed_lines: BTreeSet<usize>,
    imports: BTreeSet<String>,
}

/// Lines that move under a header, such as `with torch.no_grad():`.
struct Block {
    lines: RangeInclusive<usize>,
    header: String,
}

impl<'a> Draft<'a> {
    pub fn new(file: &'a SourceFile) -> Self {
        let after_breaks = file.text.match_indices('\n').map(|(offset, _)| offset + 1);
        Self {
            file,
            line_starts: [0].into_iter().chain(after_breaks).collect(),
            replacements: Vec::new(),
            blocks: Vec::new(),
            additions: BTreeMap::new(),
            removed_lines: BTreeSet::new(),
            imports: BTreeSet::new(),
        }
    }

    /// Puts text in place of some bytes. Its further lines get the indentation of the first.
    pub fn replace(&mut self, bytes: Range<usize>, text: &str) {
        let indentation = self.indentation_of(self.line_of(bytes.start));
        self.replace_verbatim(bytes, text.replace('\n', &format!("\n{indentation}")));
    }

    /// The same for text that has come from the file, and so has its indentation.
    pub fn replace_verbatim(&mut self, bytes: Range<usize>, text: String) {
        let replacement = (bytes, text);
        if !self.replacements.contains(&replacement) {
            self.replacements.push(replacement);
            self.replacements.sort_by_key(|(bytes, _)| (bytes.start, bytes.end));
        }
    }

    pub fn has_text_added_at(&self, byte: usize) -> bool {
        self.replacements.iter().any(|(bytes, _)| *bytes == (byte..byte))
    }

    /// Moves whole statements under a header. Neighbours with the same header share it.
    pub fn wrap(&mut self, statements: &Span, header: &str) {
        let lines = self.lines_of(statements);
        let header = format!("{}{header}", self.indentation_of(*lines.start()));
        for block in self.blocks.iter_mut().filter(|block| block.header == header) {
            if (*block.lines.start()..=block.lines.end() + 1).contains(lines.start()) {
                block.lines = *block.lines.start()..=*lines.end().max(block.lines.end());
                return;
            }
        }
        self.blocks.push(Block { lines, header });
        // An outer block comes before those in it.
        self.blocks.sort_by_key(|block| (*block.lines.start(), usize::MAX - block.lines.end()));
    }

    /// Adds code before a statement, outside any block that starts with it.
    pub fn add_before(&mut self, statement: &Span, code: &str) {
        let line = self.line_of(statement.start);
        let lines = indented(code, self.indentation_of(line));
        self.additions.entry(line).or_default().extend(lines);
    }

    /// Adds code after a statement, outside any block that ends with it.
    pub fn add_after(&mut self, statement: &Span, code: &str) {
        let lines = indented(code, self.indentation_of(self.line_of(statement.start)));
        let next_line = self.line_of(statement.end) + 1;
        self.additions.entry(next_line).or_default().splice(0..0, lines);
    }

    /// Adds code after some statements, inside the blocks that end with them.
    pub fn append_to(&mut self, statements: &Span, code: &str) {
        let lines = indented(code, self.indentation_of(self.line_of(statements.start)));
        let last = self.line_of(statements.end);
        let end = self.line_starts[last] + self.line(last).len();
        self.replace_verbatim(end..end, format!("\n{}", lines.join("\n")));
    }

    pub fn remove(&mut self, statement: &Span) {
        self.removed_lines.extend(self.lines_of(statement));
    }

    /// Adds code at the top level, just before the part of the file that has `usage`.
    pub fn define(&mut self, usage: &Span, code: &str) {
        let file = self.file;
        if let Some(outermost) = file.statements.iter().find(|each| each.end > usage.start) {
            self.add_before(outermost, code);
        }
    }

    /// Makes a module known by its name at `usage`.
    pub fn import(&mut self, usage: &Span, module: &str) {
        let file = self.file;
        let is_known = |known: &String| known == module || known.starts_with(&format!("{module}."));
        if file.modules.iter().any(is_known) || !self.imports.insert(module.into()) {
            return;
        }
        let statement = format!("import {module}");
        let is_at_top = |import: &&Span| import.end <= usage.start;
        match file.imports.iter().rfind(is_at_top) {
            Some(last) => self.add_after(last, &statement),
            None => {
                let first = file.statements.first().map_or(0, |first| self.line_of(first.start));
                self.additions.entry(first).or_default().insert(0, statement);
            }
        }
    }

    /// The first of some names that the file does not use, or the last with a number.
    pub fn unused_name(&self, names: &[&str]) -> String {
        let numbered = (2..).map(|number| format!("{}_{number}", names[names.len() - 1]));
        let mut all = names.iter().map(|&name| name.to_owned()).chain(numbered);
        all.find(|name| !self.file.names.contains(name)).expect("there is no end of numbers")
    }

    /// The number of a line's first byte, and its text.
    pub fn line_numbered(&self, number: usize) -> Option<(usize, &'a str)> {
        let line = number.checked_sub(1)?;
        Some((*self.line_starts.get(line)?, self.line(line)))
    }

    /// Whether nothing stands before a span on its line.
    pub fn starts_its_line(&self, span: &Span) -> bool {
        let line = self.line_of(span.start);
        self.line_starts[line] + self.indentation_of(line).len() == span.start
    }

    /// The indentation of the line on which a span starts.
    pub fn indentation_at(&self, span: &Span) -> &'a str {
        self.indentation_of(self.line_of(span.start))
    }

    /// The changes as runs of whole lines.
    pub fn edits(&self, path: &str) -> Vec<Edit> {
        let mut edits: Vec<Edit> = Vec::new();
        let mut note = |first: usize, removed: Vec<String>, added: Vec<String>| {
            if removed == added {
                return;
            }
            match edits.last_mut() {
                Some(last) if last.line + last.removed.len() == first + 1 => {
                    last.removed.extend(removed);
                    last.added.extend(added);
                }
                _ => edits.push(Edit { path: path.into(), line: first + 1, removed, added }),
            }
        };
        let mut first = 0;
        while first < self.line_starts.len() {
            let (next, added) = self.rewritten_from(first);
            note(first, Vec::new(), self.additions_before(first));
            note(first, (first..next).map(|line| self.line(line).to_owned()).collect(), added);
            first = next;
        }
        edits
    }

    fn additions_before(&self, line: usize) -> Vec<String> {
        let is_around = |block: &&Block| *block.lines.start() < line && block.lines.contains(&line);
        let depth = self.blocks.iter().filter(is_around).count();
        let lines = self.additions.get(&line).into_iter().flatten();
        lines.map(|text| deeper(text, depth)).collect()
    }

    /// A line as it should be, with those that a replacement joins to it. Also gives the next line.
    fn rewritten_from(&self, first: usize) -> (usize, Vec<String>) {
        let mut last = first;
        let mut text = String::new();
        let mut copied_up_to = self.line_starts[first];
        for (bytes, replacement) in &self.replacements {
            if bytes.start >= copied_up_to && self.line_of(bytes.start) <= last {
                text += &self.file.text[copied_up_to..bytes.start];
                text += replacement;
                copied_up_to = bytes.end;
                last = self.line_of(bytes.end);
            }
        }
        text += &self.file.text[copied_up_to..self.line_starts[last] + self.line(last).len()];

        let mut lines = Vec::new();
        let mut depth = 0;
        for block in self.blocks.iter().filter(|block| block.lines.contains(&first)) {
            if *block.lines.start() == first {
                lines.push(deeper(&block.header, depth));
            }
            depth += 1;
        }
        if !self.removed_lines.contains(&first) {
            lines.extend(text.split('\n').map(|line| deeper(line, depth)));
        }
        (last + 1, lines)
    }

    fn line_of(&self, byte: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= byte) - 1
    }

    fn lines_of(&self, span: &Span) -> RangeInclusive<usize> {
        self.line_of(span.start)..=self.line_of(span.end)
    }

    fn line(&self, line: usize) -> &'a str {
        self.file.text[self.line_starts[line]..].split('\n').next().unwrap_or_default()
    }

    fn indentation_of(&self, line: usize) -> &'a str {
        let text = self.line(line);
        &text[..text.len() - text.trim_start().len()]
    }
}

fn indented(code: &str, indentation: &str) -> Vec<String> {
    code.lines().map(|line| format!("{indentation}{line}")).collect()
}

/// Python refuses a file in which tabs and spaces could be compared either way. So a line with tabs
/// gets further tabs.
fn deeper(line: &str, depth: usize) -> String {
    let step = if line.starts_with('\t') { "\t" } else { INDENTATION };
    if line.is_empty() { String::new() } else { format!("{}{line}", step.repeat(depth)) }
}
