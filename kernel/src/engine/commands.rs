//! Reads a command, and runs it wherever it belongs: here, in the cell process or in evcxr.

use oomph::cell::protocol::Command;
use oomph::report::{Document, Report, Table};
use oomph_memory::nearest;

use super::arguments::{Arguments, invalid};
use super::session::Audience;
use super::{Engine, Failure, Output, forms, help};
use crate::files::{FileCommand, Misuse};
use crate::rust::{Code, Diagnostics, Items};
use crate::toolchain;

fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map(|meant| format!(" Did you mean `{meant}`?")).unwrap_or_default()
}

fn names_archive(word: &str) -> bool {
    word.trim_end_matches(['"', '\'']).ends_with(".pt2")
}

fn run_file_command(text: &str, audience: &mut Audience<'_>) -> Result<(), Failure> {
    let line = text.split(" //").next().unwrap_or(text).trim().trim_start_matches(':');
    let answer = FileCommand::run_line(line.trim_end_matches(';')).map_err(|error| {
        let kind = if error.is::<Misuse>() { "InvalidInput" } else { "File" };
        Failure::new(kind, format!("{error:#}").trim_end())
    })?;
    audience.report(answer.report);
    Ok(())
}

impl Engine {
    pub(super) fn run_command(
        &mut self,
        command: &Code,
        audience: &mut Audience<'_>,
    ) -> Result<(), Failure> {
        let (mut arguments, block) = Arguments::read(&command.text);
        audience.json = arguments.flag("--json");
        let request = match (arguments.name, block) {
            (":leak_check", Some(block)) => {
                return self.leak_check(arguments, command, block, audience);
            }
            (":leak_check", None) => Command::SinceMark,
            (":device", _) => Command::Device(arguments.text()),
            (":allocator", _) => Command::Allocator(arguments.text()),
            (":memory_summary", _) => Command::MemorySummary { full: arguments.flag("--full") },
            (":empty_cache", _) => Command::EmptyCache,
            (":reset_peak", _) => Command::ResetPeak,
            (":mark", _) => Command::Mark,
            (":who", _) if arguments.words.iter().all(|word| word.starts_with("--")) => {
                Command::Who(Vec::new())
            }
            (":who", _) => Command::Who(self.named_variables(&mut arguments)?),
            (":why", _) => Command::Why,
            (":peak", _) => Command::Peak,
            (":timeline", _) => Command::Timeline { since_mark: arguments.flag("--since-mark") },
            (":segments", _) => Command::Segments,
            (":snapshot", _) => Command::Snapshot(
                arguments.text().ok_or_else(|| arguments.misuse("needs the name of a file"))?,
            ),
            (":replay", _) => return run_file_command(&command.text, audience),
            (":explain", _) if !arguments.words.is_empty() => {
                return run_file_command(&command.text, audience);
            }
            (":fit", None) if arguments.words.iter().any(|word| names_archive(word)) => {
                return run_file_command(&command.text, audience);
            }
            (":fit" | ":advise", block) => {
                return self.try_job(arguments, command, block, audience);
            }
            (":del", _) => {
                let names = self.named_variables(&mut arguments)?;
                self.ask_runtime(Command::Delete(names.clone()), audience)?;
                names.iter().for_each(|name| self.variables.remove(name, "was dropped by `:del`"));
                return Ok(());
            }
            _ => return self.run_kernel_command(arguments, command.text.trim(), audience),
        };
        arguments.finish()?;
        self.ask_runtime(request, audience)
    }

    /// The variables that a command names, all of which have to exist.
    fn named_variables(&self, arguments: &mut Arguments<'_>) -> Result<Vec<String>, Failure> {
        let text =
            arguments.text().ok_or_else(|| arguments.misuse("needs the name of a variable"))?;
        arguments.finish()?;
        let mut names: Vec<_> =
            text.split([' ', ',']).filter(|name| !name.is_empty()).map(String::from).collect();
        names.dedup();
        let Some(unknown) = names.iter().find(|name| self.variables.type_of(name).is_none()) else {
            return Ok(names);
        };
        let fate = self.variables.fate_of(unknown).map(|fate| format!(" {fate}"));
        let hint = fate.unwrap_or_else(|| {
            suggestion(unknown, self.variables.iter().map(|variable| variable.0))
        });
        Err(invalid(format!("There is no variable `{unknown}`.{hint}")))
    }

    /// `:help`, and evcxr's commands. Those about variables and errors are answered here, since
    /// evcxr sees neither.
    fn run_kernel_command(
        &mut self,
        mut arguments: Arguments<'_>,
        text: &str,
        audience: &mut Audience<'_>,
    ) -> Result<(), Failure> {
        let name = arguments.name;
        let answer = match name {
            ":help" => {
                audience.report(help::Help::new().render());
                return Ok(());
            }
            ":quit" => {
                self.wants_to_quit = true;
                return Ok(());
            }
            ":vars" => {
                let mut table = Table::new(&["variable", "type"]);
                self.variables.iter().for_each(|(name, type_name)| {
                    table.row([name.to_owned(), type_name.to_owned()])
                });
                match self.variables.iter().next() {
                    Some(_) => Document::default().table(table),
                    None => Document::default().paragraph("There are no variables."),
                }
            }
            ":type" | ":t" => {
                let names = self.named_variables(&mut arguments)?;
                let types: Vec<_> =
                    names.iter().filter_map(|name| self.variables.type_of(name)).collect();
                Document::default().verbatim(types.join("\n"))
            }
            ":explain" => {
                let code = self.last_errors.codes().next().ok_or_else(|| {
                    invalid("There is no compile error with a code to explain.".into())
                })?;
                Document::default().verbatim(
                    toolchain::explain(code)
                        .map_err(|error| Failure::new("Toolchain", error.to_string()))?,
                )
            }
            ":last_error_json" => Document::default().verbatim(&self.last_errors.json),
            _ if name.starts_with('!') || help::names().any(|known| known == name) => {
                return self.run_evcxr_command(&arguments, text, audience);
            }
            _ => {
                let hint = suggestion(name, help::names());
                return Err(invalid(format!(
                    "There is no command `{name}`.{hint} `:help` lists them all."
                )));
            }
        };
        audience.frontend.show(Output::Display(forms(answer.to_text(), Some(answer.to_html()))));
        Ok(())
    }

    fn run_evcxr_command(
        &mut self,
        arguments: &Arguments<'_>,
        text: &str,
        audience: &mut Audience<'_>,
    ) -> Result<(), Failure> {
        let name = arguments.name;
        if name == ":opt"
            && arguments.words.iter().any(|level| !["0", "1", "2", "3"].contains(level))
        {
            return Err(arguments.misuse("takes a level from 0 to 3"));
        }
        let restarts = matches!(name, ":restart" | ":clear");
        let (evaluation, _) = self
            .session(audience.frontend)?
            .evaluate(if restarts { name } else { text }.to_owned(), audience);
        let diagnostics = Diagnostics::parse(evaluation.diagnostics);
        if diagnostics.failed() && self.is_to_blame_on_code(&evaluation.result) {
            return Err(Failure::new(
                "CompileError",
                diagnostics.render(&evaluation.source, |_| None),
            ));
        }
        self.show_evcxr_outputs(evaluation.result, audience)?;
        if restarts {
            self.variables.remove_others(&[], &format!("was dropped by `{name}`"));
        }
        match name {
            ":clear" => self.items = Items::default(),
            ":types" => self.format.with_type ^= true,
            ":fmt" if arguments.words.is_empty() => self.format.pattern = "{:?}".into(),
            ":fmt" => self.format.pattern = arguments.words.join(" "),
            _ => {}
        }
        Ok(())
    }
}
