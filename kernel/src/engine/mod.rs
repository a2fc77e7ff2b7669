//! The one engine behind all front ends: it runs cells, and completes and inspects their text.

mod arguments;
mod assist;
mod blocks;
mod channel;
mod commands;
mod evaluator;
mod help;
mod interrupt;
mod script;
mod session;
mod streams;
mod trouble;

use std::collections::BTreeMap;

pub use evaluator::serve_if_asked;
pub use interrupt::Interrupter;
pub use oomph::cell::protocol::Failure;
use oomph::cell::protocol::{Command, Event, State};
use script::looks_like_command;
pub use script::{Completeness, completeness};

use crate::rust::{Diagnostics, Items, Plan, Source, ValueFormat, Variables};
use evaluator::Evaluation;
use script::Step;
use session::{Audience, Session};

/// One value in several forms, by MIME type.
pub type Forms = BTreeMap<String, String>;

/// Something that a cell shows.
#[derive(Debug)]
pub enum Output {
    Text(Stream, String),
    Display(Forms),
    /// The cell's final expression.
    Result(Forms),
    /// How full the device is, in place of the last such reading. `None` takes it away.
    Gauge(Option<Forms>),
    /// The runtime is being built, once for all later starts. This names the crate, if any.
    Building(String),
}

/// Where text was printed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What the engine needs from a notebook or a terminal.
pub trait Frontend {
    /// Shows something as soon as it happens.
    fn show(&mut self, output: Output);

    /// Asks the user for a line. `None` if nobody can answer.
    fn ask(&mut self, _prompt: &str) -> Option<String> {
        None
    }
}

/// A front end that shows nothing.
struct Silent;

impl Frontend for Silent {
    fn show(&mut self, _: Output) {}
}

/// What reaches the engine from its threads, in order.
enum Message {
    CannotStart(String),
    Output(Output),
    Event(u64, Event),
    Evaluated,
}

fn forms(text: String, html: Option<String>) -> Forms {
    let forms = [("text/plain", Some(text)), ("text/html", html)].into_iter();
    forms.filter_map(|(mime, form)| Some((mime.to_owned(), form?))).collect()
}

fn listed(names: &[String]) -> String {
    format!("`{}`", names.join("`, `"))
}

/// A thread for an engine. The parser recurses as deeply as a cell nests, and untouched pages of a
/// stack cost nothing.
pub fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(512 << 20)
}

/// Runs cells, and keeps what they define.
pub struct Engine {
    session: Option<Session>,
    interrupter: Interrupter,
    /// The cell process that holds the variables and has the device set.
    process_id: Option<u32>,
    /// The current device and its allocator's options, which a new cell process takes over.
    device: (Option<String>, Option<String>),
    items: Items,
    variables: Variables,
    format: ValueFormat,
    last_errors: Diagnostics,
    wants_to_quit: bool,
}

impl Engine {
    /// Returns at once, and starts in the background on the device of this name.
    pub fn start(device: Option<String>, interrupter: Interrupter) -> Self {
        Self {
            session: Session::start(interrupter.clone()).ok(),
            interrupter,
            process_id: None,
            device: (device, None),
            items: Items::default(),
            variables: Variables::default(),
            format: ValueFormat { pattern: "{:?}".into(), with_type: false },
            last_errors: Diagnostics::default(),
            wants_to_quit: false,
        }
    }

    /// Runs a cell up to its first failure. `cell` is the number by which reports name it.
    pub fn execute(
        &mut self,
        cell: u32,
        text: &str,
        frontend: &mut dyn Frontend,
    ) -> Result<(), Failure> {
        self.interrupter.clear();
        // The parser keeps all text that it has seen, and nothing refers to earlier cells' now.
        proc_macro2::extra::invalidate_current_thread_spans();
        let mut steps = script::steps(cell, text).into_iter().peekable();
        while let Some(step) = steps.next() {
            let audience = &mut Audience { frontend, json: false, is_last: steps.peek().is_none() };
            match step {
                _ if self.interrupter.count() > 0 => return Err(Failure::interrupted()),
                Step::Command(command) => self.run_command(&command, audience)?,
                Step::Rust(code) => self.run_rust(
                    &Source::parse(&code, &self.items).map_err(compile_error)?,
                    audience,
                )?,
            }
        }
        Ok(())
    }

    /// Whether a cell has said `:quit`.
    pub fn wants_to_quit(&self) -> bool {
        self.wants_to_quit
    }

    /// A session whose cell process is alive and on the right device.
    fn session(&mut self, frontend: &mut dyn Frontend) -> Result<&Session, Failure> {
        if self.session.as_ref().is_some_and(Session::has_ended) {
            frontend.show(Output::Text(Stream::Stderr, self.lose_session().message + "\n"));
        }
        let mut session =
            self.session.take().map_or_else(|| Session::start(self.interrupter.clone()), Ok)?;
        // After a failure the next cell tries again, since the user may have mended the toolchain.
        let has_started = session.wait_until_started(frontend)?;
        let session = self.session.insert(session);
        if !has_started {
            return Err(Failure::interrupted());
        }
        let silent = &mut Audience { frontend: &mut Silent, json: false, is_last: false };
        if session.process_id().is_none() {
            session.evaluate(":restart".into(), silent);
        }
        let process_id = session.process_id();
        if process_id != self.process_id {
            self.process_id = process_id;
            let lost = self.variables.remove_others(&[], "was lost when the cell process ended");
            if !lost.is_empty() {
                frontend.show(Output::Text(
                    Stream::Stderr,
                    format!(
                        "The cell process has ended, and these variables with it: {}.\n",
                        listed(&lost)
                    ),
                ));
            }
            let (device, options) = self.device.clone();
            for command in [
                device.map(|name| Command::Device(Some(name))),
                options.map(|options| Command::Allocator(Some(options))),
            ]
            .into_iter()
            .flatten()
            {
                session.command(command, silent).and_then(|ending| ending.0).map_or(Ok(()), Err)?;
            }
        }
        Ok(session)
    }

    /// What [`Self::session`] has just returned.
    fn started_session(&self) -> &Session {
        self.session.as_ref().expect("the session has started")
    }

    fn run_rust(&mut self, source: &Source, audience: &mut Audience<'_>) -> Result<(), Failure> {
        if source.is_empty() {
            return Ok(());
        }
        self.session(audience.frontend)?;
        let mut plan = Plan::new(source, &self.items, &self.variables);
        let (result, diagnostics, ending) = loop {
            let code = plan.code(&self.format);
            let (Evaluation { result, diagnostics, source }, ending) =
                self.started_session().evaluate(code, audience);
            let diagnostics = Diagnostics::parse(diagnostics);
            if !(diagnostics.failed() && self.is_to_blame_on_code(&result)) {
                break (result, diagnostics, ending);
            }
            trouble::check_same_compiler(&diagnostics)?;
            if !plan.adapt(&diagnostics, &source) {
                let why_missing =
                    |name: &str| plan.why_hidden(name).or_else(|| self.variables.fate_of(name));
                let errors = diagnostics.render(&source, why_missing);
                self.last_errors = diagnostics;
                return Err(compile_error(errors));
            }
        };
        self.show_evcxr_outputs(result, audience)?;
        let (mut failure, state) =
            ending.ok_or_else(|| Failure::new("Error", "evcxr did not run the cell."))?;
        let outcome = plan.commit(
            failure.is_none(),
            &diagnostics,
            &state.variables,
            &mut self.items,
            &mut self.variables,
        );
        self.note_device(state);
        if !outcome.stale.is_empty() {
            let notice =
                format!("Dropped {}, whose type this cell redefines.\n", listed(&outcome.stale));
            audience.frontend.show(Output::Text(Stream::Stderr, notice));
        }
        for retired in &outcome.retired {
            let notice = format!(
                "Dropped {retired}, which no longer compiles with this cell's definitions.\n"
            );
            audience.frontend.show(Output::Text(Stream::Stderr, notice));
        }
        if let Some(failure) = failure.as_mut().filter(|_| !outcome.lost.is_empty()) {
            failure.message +=
                &format!("\n\nLost, because the cell had moved it: {}.", listed(&outcome.lost));
        }
        if !outcome.unreachable.is_empty() {
            let silent = &mut Audience { frontend: &mut Silent, json: false, is_last: false };
            self.ask_runtime(Command::Delete(outcome.unreachable), silent)?;
        }
        failure.map_or(Ok(()), Err)
    }

    /// Runs a command in the cell process, with no compiler.
    fn ask_runtime(
        &mut self,
        command: Command,
        audience: &mut Audience<'_>,
    ) -> Result<(), Failure> {
        let ending = self.session(audience.frontend)?.command(command, audience);
        let (failure, state) = ending.ok_or_else(|| self.crash("The cell process has ended."))?;
        self.note_device(state);
        failure.map_or(Ok(()), Err)
    }

    fn note_device(&mut self, state: State) {
        self.device = state.device.unzip();
    }

    fn show_evcxr_outputs(
        &mut self,
        result: Result<evaluator::Shown, evaluator::Trouble>,
        audience: &mut Audience<'_>,
    ) -> Result<(), Failure> {
        let shown = result.map_err(|trouble| self.failure_of(trouble))?;
        if !shown.forms.is_empty() {
            audience.frontend.show(Output::Display(shown.forms));
        }
        if let Some(took) = shown.took {
            audience
                .frontend
                .show(Output::Text(Stream::Stdout, format!("Took {} ms.\n", took.as_millis())));
        }
        Ok(())
    }
}

fn compile_error(message: String) -> Failure {
    Failure::new("CompileError", message)
}
