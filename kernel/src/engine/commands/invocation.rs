//! What a command's handler is given, and the steps that several handlers share.

use oomph::cell::protocol::Command;

use super::arguments::Arguments;
use crate::codegen::Code;
use crate::engine::failure::Failure;
use crate::engine::output::Audience;
use crate::engine::runner::Runner;

/// How a command ends. Its answer goes to the audience before that.
pub type Outcome = Result<(), Failure>;

/// One use of a command.
pub struct Invocation<'a, 'frontend> {
    pub name: &'static str,
    /// The name with the arguments that it takes, as `:help` shows them.
    pub usage: Option<String>,
    /// The whole command as the user wrote it.
    pub code: &'a Code,
    pub arguments: Arguments<'a>,
    pub runner: &'a mut Runner,
    pub audience: Audience<'frontend>,
}

impl Invocation<'_, '_> {
    /// A failure whose `problem` completes a sentence that starts with the command's name.
    pub fn misuse(&self, problem: &str) -> Failure {
        let mut message = format!("`{}` {problem}.", self.name);
        if let Some(usage) = &self.usage {
            message += &format!(" Write `{usage}`.");
        }
        Failure::invalid_input(message)
    }

    /// Refuses any word that the handler has not taken.
    pub fn refuse_other_words(&self) -> Outcome {
        match self.arguments.words.first() {
            Some(word) => Err(self.misuse(&format!("does not take `{word}`"))),
            None => Ok(()),
        }
    }

    /// Has the cell process answer, once the handler has taken all words that it knows.
    pub fn ask_runtime(&mut self, command: Command) -> Outcome {
        self.refuse_other_words()?;
        self.runner.ask_runtime(command, &mut self.audience)
    }

    /// Takes the names of variables, all of which have to exist.
    pub fn variable_names(&mut self) -> Result<Vec<String>, Failure> {
        let text =
            self.arguments.text().ok_or_else(|| self.misuse("needs the name of a variable"))?;
        self.refuse_other_words()?;
        let mut names: Vec<_> =
            text.split([' ', ',']).filter(|name| !name.is_empty()).map(String::from).collect();
        names.dedup();

        let variables = &self.runner.variables;
        let Some(unknown) = names.iter().find(|name| variables.type_of(name).is_none()) else {
            return Ok(names);
        };
        let hint = match variables.why_gone(unknown) {
            Some(reason) => format!(" {reason}"),
            None => suggestion(unknown, variables.names()),
        };
        Err(Failure::invalid_input(format!("There is no variable `{unknown}`.{hint}")))
    }
}

/// A question to append to a message, or nothing if no known name is close to what was typed.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    match oomph_memory::nearest(typed, known) {
        Some(meant) => format!(" Did you mean `{meant}`?"),
        None => String::new(),
    }
}
