//! Completion and inspection. Positions are in bytes.

use oomph::Card;

use super::evaluator::{Answer, Question};
use super::{Engine, Forms, Silent, forms, help, looks_like_command};
use crate::rust::is_in_name;

/// What could replace the text from `start` up to the cursor.
#[derive(Default)]
pub struct Completions {
    pub start: usize,
    pub candidates: Vec<String>,
}

fn line_before(text: &str, cursor: usize) -> &str {
    text[..cursor].rsplit('\n').next().unwrap_or_default()
}

impl Engine {
    /// Completes a command, one of its arguments, or Rust.
    pub fn complete(&mut self, text: &str, cursor: usize) -> Completions {
        let line = line_before(text, cursor);
        let is_command =
            (looks_like_command(line) || line.trim_start() == ":") && !line.contains('{');
        let word = match is_command {
            true => line.rsplit(' ').next().unwrap_or_default(),
            false => &line[line.trim_end_matches(is_in_name).len()..],
        };
        let before = &line[..line.len() - word.len()];
        let variables = self.variables.iter().map(|variable| variable.0.to_owned());
        let mut candidates: Vec<String> = match Vec::from_iter(before.split_whitespace())[..] {
            _ if !is_command => {
                let mut found = Vec::from_iter(variables.filter(|_| !before.ends_with(['.', ':'])));
                let (code, cursor) = self.for_analysis(text, cursor);
                let names = match self.analyse(Question::Complete(code, cursor)) {
                    Some(Answer::Completions(names)) => names,
                    _ => Vec::new(),
                };
                // A function comes with placeholders for its arguments, which would be in the way.
                found.extend(names.iter().map(|code| {
                    code.split(['(', '[', '{', ' ']).next().unwrap_or_default().to_owned()
                }));
                found
            }
            [] => help::names().map(String::from).collect(),
            [":del" | ":type" | ":t", ..] => variables.collect(),
            [":device"] => vec!["cpu".into(), "cuda".into(), "sim".into()],
            [":device", _] => Card::all().map(|card| card.name).collect(),
            _ => Vec::new(),
        };
        candidates.retain(|name| name.starts_with(word) && !name.starts_with("_OOMPH_"));
        candidates.sort();
        candidates.dedup();
        Completions { start: cursor - word.len(), candidates }
    }

    /// Describes the command, the variable or the item at the cursor.
    pub fn inspect(&mut self, text: &str, cursor: usize) -> Option<Forms> {
        let end = text.len() - text[cursor..].trim_start_matches(is_in_name).len();
        let line = line_before(text, end).trim_end_matches('(');
        if looks_like_command(line) && !line.contains('{') {
            let entry = help::entry(line.split_whitespace().next()?)?;
            return Some(forms(format!("{}\n{}.", entry.usage(), entry.purpose), None));
        }
        let (before, word) = line.split_at(line.trim_end_matches(is_in_name).len());
        if let Some(type_name) =
            self.variables.type_of(word).filter(|_| !before.ends_with(['.', ':']))
        {
            return Some(forms(format!("{word}: {type_name}"), None));
        }
        let (code, end) = self.for_analysis(&text[..end], end);
        // A method is only found when it is called.
        let code = if before.ends_with('.') && !code.ends_with('(') {
            code[..end].to_owned() + "("
        } else {
            code
        };
        let Answer::Description(plain, html) = self.analyse(Question::Describe(code))? else {
            return None;
        };
        (plain != "No documentation found").then(|| forms(plain, Some(html)))
    }

    /// The text as plain Rust that knows the variables, and the cursor's place in it.
    fn for_analysis(&self, text: &str, cursor: usize) -> (String, usize) {
        let mut code = self.variables.declarations();
        let cursor = code.len() + cursor;
        for line in text.split_inclusive('\n') {
            let command = if looks_like_command(line) {
                line.find(['{', '\n']).unwrap_or(line.len())
            } else {
                0
            };
            code += &format!("{:command$}{}", "", &line[command..]);
        }
        (code, cursor)
    }

    fn analyse(&mut self, question: Question) -> Option<Answer> {
        self.interrupter.clear();
        Some(self.session(&mut Silent).ok()?.analyse(question))
    }
}
