//! A cell as a sequence of commands and stretches of Rust.

use super::commands::takes_block;
use crate::codegen::{Balance, Code, FinalSemicolon, Source, balance};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// One thing that a cell does.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// A line that starts with `:`, or with `!` for the shell. A block of Rust can continue it.
    Command(Code),
    Rust(Code),
}

/// Whether a cell can run as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Completeness {
    Complete,
    /// More lines have to follow.
    Incomplete {
        open_brackets: usize,
    },
    Invalid,
}

/// Whether a line starts with a colon and a letter, as `::std` does not.
pub fn looks_like_command(line: &str) -> bool {
    line.trim_start().strip_prefix(':').is_some_and(|name| name.starts_with(char::is_alphabetic))
}

impl Step {
    fn starting_with(code: Code) -> Self {
        if looks_like_command(&code.text) || code.text.starts_with('!') {
            Self::Command(code)
        } else {
            Self::Rust(code)
        }
    }

    /// Takes the next line of the cell if it belongs to this step, and returns whether it did.
    fn absorb(&mut self, line: &str) -> bool {
        let is_open = |code: &Code| matches!(balance(&code.text), Balance::Open { .. });
        let belongs = match &*self {
            Self::Command(code) => {
                let starts_block = line.starts_with('{') && !code.text.contains('{');
                takes_block(&code.text) && (is_open(code) || starts_block)
            }
            Self::Rust(code) => !looks_like_command(line) || is_open(code),
        };
        if belongs {
            let (Self::Command(code) | Self::Rust(code)) = self;
            code.text.push('\n');
            code.text.push_str(line);
        }
        belongs
    }
}

/// Cuts a cell into steps. A command counts wherever a statement could start a line.
pub fn steps(cell: u32, text: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for (index, line) in text.trim_start_matches(BYTE_ORDER_MARK).lines().enumerate() {
        let is_absorbed = steps.last_mut().is_some_and(|step| step.absorb(line));
        if !is_absorbed && !line.trim().is_empty() {
            steps.push(Step::starting_with(Code { cell, line: index + 1, text: line.to_owned() }));
        }
    }
    steps
}

/// Whether more lines have to follow, which depends on the last step alone.
pub fn completeness(text: &str, semicolon: FinalSemicolon) -> Completeness {
    match steps(0, text).pop() {
        Some(Step::Rust(code)) => match completeness_of_brackets(&code) {
            Completeness::Complete if Source::stops_short(&code.text, semicolon) => {
                Completeness::Incomplete { open_brackets: 0 }
            }
            completeness => completeness,
        },
        Some(Step::Command(code)) if takes_block(&code.text) => completeness_of_brackets(&code),
        _ => Completeness::Complete,
    }
}

fn completeness_of_brackets(code: &Code) -> Completeness {
    match balance(&code.text) {
        Balance::Closed => Completeness::Complete,
        Balance::Open { brackets } => Completeness::Incomplete { open_brackets: brackets },
        Balance::Broken => Completeness::Invalid,
    }
}

#[cfg(test)]
mod tests {
    use super::Completeness::{Complete, Incomplete, Invalid};
    use super::*;

    #[test]
    fn commands_and_rust_alternate_and_keep_their_lines() {
        let rust = "let s = \"\n:not a command\";\n::std::mem::drop(s);";
        let leak_check = ":leak_check {\n  f();\n}";
        let at_line = |line, text: &str| Code { cell: 1, line, text: text.into() };
        assert_eq!(
            steps(1, &format!(":mark\r\n\n{rust}\n{leak_check}\n:mark")),
            [
                Step::Command(at_line(1, ":mark")),
                Step::Rust(at_line(3, rust)),
                Step::Command(at_line(6, leak_check)),
                Step::Command(at_line(9, ":mark")),
            ]
        );
    }

    #[test]
    fn a_cell_is_complete_once_nothing_more_is_needed() {
        for (text, expected) in [
            ("", Complete),
            ("1 + 1", Complete),
            ("let = 3;", Complete),
            (":device sim (", Complete),
            ("fn f() { if a {", Incomplete { open_brackets: 2 }),
            (":leak_check {", Incomplete { open_brackets: 1 }),
            ("let x =", Incomplete { open_brackets: 0 }),
            ("1 +", Incomplete { open_brackets: 0 }),
            ("x.", Incomplete { open_brackets: 0 }),
            ("#[derive(Module)]", Incomplete { open_brackets: 0 }),
            ("/// Documented.", Incomplete { open_brackets: 0 }),
            ("let x = f()", Incomplete { open_brackets: 0 }),
            ("f(]", Invalid),
        ] {
            assert_eq!(completeness(text, FinalSemicolon::Required), expected, "{text}");
        }
        assert_eq!(completeness("let x = f()", FinalSemicolon::Optional), Complete);
    }
}
