//! A cell as a sequence of commands and stretches of Rust.

use crate::rust::{Balance, Code, Source, balance};

/// One thing that a cell does.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// It starts with `:`, or with `!` for the shell, and can go on while a bracket is open.
    Command(Code),
    Rust(Code),
}

/// Whether a cell can run as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Completeness {
    Complete,
    /// It stops short, inside this many brackets.
    Incomplete(usize),
    Invalid,
}

/// Whether a line starts with a colon and a letter, as `::std` does not.
pub fn looks_like_command(line: &str) -> bool {
    line.trim_start().strip_prefix(':').is_some_and(|name| name.starts_with(char::is_alphabetic))
}

/// Whether a command takes a block of Rust. The text of any other is not scanned.
pub(super) fn takes_block(command: &str) -> bool {
    let name = command.trim_start().split(|c: char| c.is_whitespace() || c == '{').next();
    matches!(name, Some(":leak_check" | ":fit" | ":advise"))
}

/// Cuts a cell into steps. A command counts wherever a statement could start a line.
pub fn steps(cell: u32, text: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        let is_open = |code: &Code| matches!(balance(&code.text), Balance::Open(_));
        let (is_command, is_shell) = (looks_like_command(line), line.starts_with('!'));
        let earlier = match steps.last_mut() {
            Some(Step::Command(code))
                if takes_block(&code.text)
                    && (is_open(code) || line.starts_with('{') && !code.text.contains('{')) =>
            {
                code
            }
            Some(Step::Rust(code)) if !is_command || is_open(code) => code,
            _ if line.trim().is_empty() => continue,
            _ => {
                let code = Code { cell, line: index + 1, text: line.to_owned() };
                steps.push(if is_command || is_shell {
                    Step::Command(code)
                } else {
                    Step::Rust(code)
                });
                continue;
            }
        };
        earlier.text.extend(["\n", line]);
    }
    steps
}

/// Whether more lines have to follow. Someone who types may be `lenient` about a last semicolon.
pub fn completeness(text: &str, lenient: bool) -> Completeness {
    let (code, is_rust) = match steps(0, text).pop() {
        Some(Step::Rust(code)) => (code, true),
        Some(Step::Command(code)) if takes_block(&code.text) => (code, false),
        _ => return Completeness::Complete,
    };
    match balance(&code.text) {
        Balance::Broken => Completeness::Invalid,
        Balance::Open(depth) => Completeness::Incomplete(depth),
        Balance::Closed if is_rust && Source::stops_short(&code.text, lenient) => {
            Completeness::Incomplete(0)
        }
        Balance::Closed => Completeness::Complete,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_and_rust_alternate_and_keep_their_lines() {
        let text = ":mark\r\n\nlet s = \"\n:not a command\";\n::std::mem::drop(s);\n:leak_check {\n  f();\n}\n:mark";
        let outline = steps(1, text).into_iter().map(|step| match step {
            Step::Command(code) => (true, code.line, code.text.lines().count()),
            Step::Rust(code) => (false, code.line, code.text.lines().count()),
        });
        assert_eq!(
            Vec::from_iter(outline),
            [(true, 1, 1), (false, 3, 3), (true, 6, 3), (true, 9, 1)]
        );
    }

    #[test]
    fn a_cell_is_complete_once_nothing_more_is_needed() {
        use Completeness::*;
        for (text, expected) in [
            ("", Complete),
            ("1 + 1", Complete),
            ("let = 3;", Complete),
            (":device sim (", Complete),
            ("fn f() { if a {", Incomplete(2)),
            (":leak_check {", Incomplete(1)),
            ("let x =", Incomplete(0)),
            ("1 +", Incomplete(0)),
            ("x.", Incomplete(0)),
            ("#[derive(Module)]", Incomplete(0)),
            ("/// Documented.", Incomplete(0)),
            ("let x = f()", Incomplete(0)),
            ("f(]", Invalid),
        ] {
            assert_eq!(completeness(text, false), expected, "{text}");
        }
        assert_eq!(completeness("let x = f()", true), Complete);
    }
}
